//! Sets up the loopback interface of a new network namespace.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;
use socket2::{Domain, SockAddr, Socket, Type};

/// Loopback is the first interface in every namespace.
const LOOPBACK_INDEX: libc::c_int = 1;

pub fn bring_up() -> io::Result<()> {
    let mut request = request_for("lo");
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as libc::c_short;
    ioctl(Domain::IPV4, libc::SIOCSIFFLAGS, &request)
}

/// `number` must differ for each address.
pub fn add_address(address: IpAddr, number: usize) -> io::Result<()> {
    let added = match address {
        IpAddr::V4(address) => {
            let mut request = request_for(&format!("lo:{number}"));
            let mut data = [0; 14];
            // A sockaddr_in: two bytes of port, and then the address.
            data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
            request.ifr_ifru.ifru_addr = libc::sockaddr {
                sa_family: libc::AF_INET as libc::sa_family_t,
                sa_data: data,
            };
            ioctl(Domain::IPV4, libc::SIOCSIFADDR, &request)
        }
        IpAddr::V6(address) => {
            let ifr6_addr = libc::in6_addr {
                s6_addr: address.octets(),
            };
            ioctl(
                Domain::IPV6,
                libc::SIOCSIFADDR,
                &libc::in6_ifreq {
                    ifr6_addr,
                    ifr6_prefixlen: 128,
                    ifr6_ifindex: LOOPBACK_INDEX,
                },
            )
        }
    };
    added.or_else(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// A new IPv6 address is not usable for a moment, so the bind must not insist on it.
pub fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&SockAddr::from(address))?;
    socket.listen(libc::SOMAXCONN)?;
    Ok(socket.into())
}

fn request_for(name: &str) -> libc::ifreq {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name
        .iter_mut()
        .zip(name.bytes())
        .for_each(|(slot, byte)| *slot = byte as libc::c_char);
    libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: 0 },
    }
}

fn ioctl<T>(domain: Domain, operation: libc::c_ulong, request: &T) -> io::Result<()> {
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    // SAFETY: no library wraps these calls. Each caller passes the struct that its operation
    // reads, and the kernel does not write to it.
    Errno::result(unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            operation as _,
            std::ptr::from_ref(request),
        )
    })?;
    Ok(())
}
