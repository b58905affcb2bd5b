//! Reads TCP connections, and who holds them, from `/proc`.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use nix::unistd::Pid;
use nix::{NixPath, libc};

use crate::launch::WEB_PORTS;

/// The number by which the kernel knows a socket.
pub type Inode = u64;

/// A socket that a process has open.
pub struct Socket {
    pub inode: Inode,
    pub holder: Pid,
    /// Its link in the holder's `fd` folder.
    path: PathBuf,
}

impl Socket {
    /// False if the kernel says that it is of another kind, and so will never be in the TCP tables.
    pub fn may_be_tcp(&self) -> bool {
        let mut name = [0u8; 32];
        let length = self.path.with_nix_path(|path| {
            let key = c"system.sockprotoname";
            // SAFETY: nix has no getxattr. Both strings end in NUL, and the size is the buffer's own.
            unsafe {
                libc::getxattr(
                    path.as_ptr(),
                    key.as_ptr(),
                    name.as_mut_ptr().cast(),
                    name.len(),
                )
            }
        });
        !matches!(length, Ok(1..)) || name.starts_with(b"TCP") || name.starts_with(b"MPTCP")
    }
}

/// The far end of each TCP socket of this network that listens, connects or is connected.
pub fn far_ends() -> Vec<(Inode, SocketAddr)> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.filter_map(parse_row).collect()
}

/// Whether it is port 80 or 443, and not localhost's.
pub fn is_a_site(address: SocketAddr) -> bool {
    WEB_PORTS.contains(&address.port())
        && address.ip() != Ipv4Addr::LOCALHOST
        && address.ip() != Ipv6Addr::LOCALHOST
}

/// `None` for the heading, and for a connection that no process holds any more.
fn parse_row(row: &str) -> Option<(Inode, SocketAddr)> {
    let mut columns = row.split_whitespace();
    let (ip, port) = columns.nth(2)?.split_once(':')?;
    let inode = columns.nth(6)?.parse().ok().filter(|&inode| inode != 0)?;
    let port = u16::from_str_radix(port, 16).ok()?;
    Some((inode, SocketAddr::new(parse_ip(ip)?, port)))
}

/// The kernel prints each four bytes as a number in the machine's own byte order.
fn parse_ip(hex: &str) -> Option<IpAddr> {
    let mut bytes = Vec::new();
    for start in (0..hex.len()).step_by(8) {
        let word = u32::from_str_radix(hex.get(start..start + 8)?, 16).ok()?;
        bytes.extend(word.to_ne_bytes());
    }
    match <[u8; 4]>::try_from(&*bytes) {
        Ok(v4) => Some(v4.into()),
        Err(_) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical()),
    }
}

/// The sockets that a process has open.
pub fn held_by(pid: Pid) -> impl Iterator<Item = Socket> {
    let files = fs::read_dir(format!("/proc/{pid}/fd"));
    files
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(move |file| {
            let link = fs::read_link(file.path()).ok()?;
            let inode = link.to_str()?.strip_prefix("socket:[")?;
            Some(Socket {
                inode: inode.strip_suffix(']')?.parse().ok()?,
                holder: pid,
                path: file.path(),
            })
        })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_connection_of_this_process_is_found_with_its_far_end() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _connection = TcpStream::connect(address).unwrap();
        // A table that other tests change while it is read may skip a row.
        let is_found = (0..20).any(|_| {
            let rows = far_ends();
            held_by(Pid::this()).any(|it| rows.contains(&(it.inode, address)) && it.may_be_tcp())
        });
        assert!(is_found);
    }

    #[test]
    fn a_socket_of_another_kind_is_told_apart() {
        let (local, _) = UnixStream::pair().unwrap();
        let name = local.as_raw_fd().to_string();
        let socket = held_by(Pid::this()).find(|it| it.path.ends_with(&name));
        assert!(!socket.unwrap().may_be_tcp());
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn only_web_ports_beyond_localhost_count() {
        for (remote, expected) in [
            ("0200007F:0050", Some("127.0.0.2:80")),
            ("0100007F:01BB", None),
            ("0200007F:1F90", None),
            (
                "B80D0120000000000000000001000000:01BB",
                Some("[2001:db8::1]:443"),
            ),
            ("00000000000000000000000001000000:01BB", None),
            ("0000000000000000FFFF00000100007F:0050", None),
        ] {
            let row = format!("1: 0:0 {remote} 01 0:0 00:0 0 1000 0 77 1");
            let (_, address) = parse_row(&row).unwrap();
            let found = is_a_site(address).then(|| address.to_string());
            assert_eq!(found.as_deref(), expected, "{remote}");
        }
    }
}
