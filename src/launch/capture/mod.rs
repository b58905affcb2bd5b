//! `run --capture`: the command gets a network of its own, which leads only to the proxy.
//!
//! A copy of crawlgate enters new namespaces, opens listeners there, passes them out, and becomes
//! the command. Out here, a DNS stub gives each name an address of its own, and each connection
//! to such an address is passed to the proxy as a CONNECT for that name.

mod bridge;
mod dead_ends;
mod dns;
mod inside;
mod interface;
mod names;
mod passing;

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::{io, iter};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

pub use self::bridge::Bridge;
pub use self::inside::enter_if_asked;
use self::names::Names;
use super::Forward;
use crate::failure::Failure;
use crate::http::Host;
use crate::rules::proxy_url::ProxyUrl;

/// The first argument of the copy that enters the namespaces.
const INSIDE_FLAG: &str = "--inside-capture";
const DNS_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 53);
/// Linux passes at most 253 descriptors at once.
const MAX_ROUTES: usize = 200;

pub struct Capture {
    bridge: Bridge,
    ours: UnixStream,
    theirs: UnixStream,
}

impl Capture {
    pub fn new(proxy: &ProxyUrl, forwards: &[Forward]) -> Result<Self, Failure> {
        let (mut names, mut routes) = (Names::default(), Vec::<(SocketAddr, Forward)>::new());
        let to_proxy = Forward {
            host: proxy.host.clone(),
            port: proxy.port,
        };
        for forward in iter::once(&to_proxy).chain(forwards) {
            let ip = match &forward.host {
                Host::Address(ip) => *ip,
                Host::Name(name) => IpAddr::V4(names.pin(name)),
            };
            let address = SocketAddr::new(ip, forward.port);
            if routes.iter().all(|(taken, _)| *taken != address) {
                routes.push((address, forward.clone()));
            }
        }
        if routes.len() > MAX_ROUTES {
            return Err(Failure::usage(format!(
                "--forward can be given fewer than {MAX_ROUTES} times"
            )));
        }
        let channel = UnixStream::pair().and_then(|(ours, theirs)| {
            fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
            Ok((ours, theirs))
        });
        let (ours, theirs) = channel
            .map_err(|error| Failure::other(format!("cannot prepare --capture: {error}")))?;
        Ok(Self {
            bridge: Bridge::new(proxy.clone(), names, routes),
            ours,
            theirs,
        })
    }

    /// What to start in place of the command.
    pub fn command(&self, command: &[OsString]) -> Command {
        let addresses: Vec<_> = self
            .bridge
            .route_addresses()
            .map(|address| address.to_string())
            .collect();
        let mut inside = Command::new("/proc/self/exe");
        inside
            .args([
                INSIDE_FLAG,
                &self.theirs.as_raw_fd().to_string(),
                &addresses.join(","),
            ])
            .args(command);
        inside
    }

    /// Serves the listeners from inside. `None` if the command was not started: the copy has said why.
    pub fn serve(self) -> io::Result<Option<Arc<Bridge>>> {
        drop(self.theirs);
        passing::receive(self.ours)?
            .map(|descriptors| self.bridge.spawn(descriptors))
            .transpose()
    }
}
