//! The copy of crawlgate that enters the namespaces and then becomes the command.
//!
//! It is a process of its own because only one with a single thread may enter a user namespace.

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

use super::passing::{self, Descriptors};
use super::{DNS_ADDRESS, INSIDE_FLAG, dead_ends, interface, names};
use crate::failure::Failure;
use crate::launch::{WEB_PORTS, cannot_start};

const NOTHING: Option<&str> = None;

/// Returns at once in any other crawlgate, and in the copy only if it fails.
pub fn enter_if_asked() -> Option<Failure> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|first| first == INSIDE_FLAG)?;
    let descriptor: RawFd = args
        .next()?
        .to_str()?
        .parse()
        .ok()
        .filter(|&descriptor| descriptor > 2)?;
    let routes: Vec<_> = args
        .next()?
        .to_str()?
        .split(',')
        .map(|address| address.parse().ok())
        .collect::<Option<_>>()?;
    let program = args.next()?;
    // SAFETY: the parent left this descriptor open across exec for us, and nothing else here owns it.
    let channel = unsafe { UnixStream::from_raw_fd(descriptor) };
    let Err(failure) = become_command(&channel, &routes, program, args);
    passing::send_failure(&channel);
    Some(failure)
}

fn become_command(
    channel: &UnixStream,
    routes: &[SocketAddr],
    program: OsString,
    args: impl Iterator<Item = OsString>,
) -> Result<Infallible, Failure> {
    enter_namespaces().map_err(|error| {
        Failure::other(format!(
            "--capture needs namespaces, which this system forbids ({error}), so the command was not started; on Ubuntu set the \
             sysctl kernel.apparmor_restrict_unprivileged_userns=0, elsewhere raise user.max_user_namespaces and \
             user.max_net_namespaces, in Docker add --security-opt seccomp=unconfined --security-opt apparmor=unconfined, \
             or leave out --capture"
        ))
    })?;
    redirect_name_lookups()
        .and_then(|()| open_network(channel, routes))
        .map_err(|error| Failure::other(format!("cannot set up --capture's network: {error}; check each --forward, and that TMPDIR is writable")))?;
    Err(cannot_start(
        &program,
        &Command::new(&program).args(args).exec(),
    ))
}

/// Root needs no user namespace, and inside one would lose its rights over other users' files.
fn enter_namespaces() -> io::Result<()> {
    let (wanted, uid, gid) = (
        CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS,
        geteuid(),
        getegid(),
    );
    if unshare(wanted).is_err() {
        unshare(wanted | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    // The machine's mounts still show up in here, but ours never leave.
    mount(
        NOTHING,
        "/",
        NOTHING,
        MsFlags::MS_REC | MsFlags::MS_SLAVE,
        NOTHING,
    )?;
    interface::bring_up()
}

/// Every name must reach the stub, and not /etc/hosts, nscd or systemd-resolved.
fn redirect_name_lookups() -> io::Result<()> {
    let switches = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    let others: String = switches
        .lines()
        .filter(|line| !line.trim_start().starts_with("hosts"))
        .flat_map(|line| [line, "\n"])
        .collect();
    cover("/etc/nsswitch.conf", &format!("{others}hosts: files dns\n"))?;
    cover(
        "/etc/resolv.conf",
        &format!("nameserver {}\nsearch .\n", DNS_ADDRESS.0),
    )?;
    cover("/etc/hosts", "127.0.0.1 localhost\n")?;
    cover("/var/run/nscd/socket", "")
}

/// Shows this text in place of a file, in this namespace only. An absent file needs no cover.
fn cover(path: &str, text: &str) -> io::Result<()> {
    if Path::new(path).exists() {
        let file = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
            .tempfile()?;
        fs::write(&file, text)?;
        mount(Some(file.path()), path, NOTHING, MsFlags::MS_BIND, NOTHING)?;
    }
    Ok(())
}

fn open_network(channel: &UnixStream, routes: &[SocketAddr]) -> io::Result<()> {
    // With no address but 127.0.0.1, getaddrinfo takes the machine to have no IPv4 at all.
    interface::add_address(names::FIRST.into(), 0)?;
    for (number, route) in (1..)
        .zip(routes)
        .filter(|(_, route)| !route.ip().is_loopback())
    {
        interface::add_address(route.ip(), number)?;
    }
    let web = WEB_PORTS.map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    let others = routes
        .iter()
        .filter(|route| route.is_ipv6() || !WEB_PORTS.contains(&route.port()));
    let listeners = web
        .iter()
        .chain(others)
        .map(|&address| interface::listen(address))
        .collect::<io::Result<Vec<_>>>()?;
    fcntl(channel, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    let descriptors = Descriptors {
        dns: UdpSocket::bind(DNS_ADDRESS)?,
        answers: dead_ends::open_answers().ok(),
        counters: dead_ends::open_counters().ok(),
        listeners,
    };
    passing::send(channel, &descriptors)
}
