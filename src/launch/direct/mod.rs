//! Notices the web connections that a command opens around the proxy.
//!
//! One thread samples `/proc`. Another judges what it finds, since that may wait for DNS.

mod no_proxy;
mod sockets;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use nix::unistd::{Pid, getpid};

pub use self::no_proxy::NoProxy;
use super::processes::descendants;

/// A connection that lasts 2 s is then seen twice, even if a sample is slow.
const SAMPLE_EVERY: Duration = Duration::from_millis(700);
const MAX_UNJUDGED: usize = 1000;
const MAX_PROGRAMS: usize = 20;

/// The watch over one command and its children.
pub struct DirectWatch {
    /// Dropping it ends the sampler, and so the judge.
    running: Sender<()>,
    judge: JoinHandle<bool>,
}

/// A connection to port 80 or 443, and the program that holds it.
struct Sighting {
    program: String,
    address: SocketAddr,
}

impl DirectWatch {
    /// Watches all of this process's descendants, apart from `not_ours` and theirs.
    pub fn start(no_proxy: NoProxy, not_ours: Vec<Pid>) -> io::Result<Self> {
        let (running, stopped) = channel();
        let (report, sightings) = sync_channel(MAX_UNJUDGED);
        Builder::new().spawn(move || sample_until(&stopped, &not_ours, &report))?;
        let judge = Builder::new().spawn(move || judge(sightings, no_proxy))?;
        Ok(Self { running, judge })
    }

    /// Whether any connection went around the proxy.
    pub fn finish(self) -> bool {
        drop(self.running);
        self.judge.join().unwrap_or_default()
    }
}

fn sample_until(stopped: &Receiver<()>, not_ours: &[Pid], report: &SyncSender<Sighting>) {
    let mut known = HashSet::new();
    while stopped.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
        let mut open = HashMap::new();
        for pid in descendants(not_ours) {
            for socket in sockets::held_by(pid) {
                open.entry(socket.inode).or_insert(socket);
            }
        }
        known.retain(|inode| open.contains_key(inode));
        open.retain(|inode, _| !known.contains(inode));
        known.extend(open.extract_if(|_, it| !it.may_be_tcp()).map(|it| it.0));
        // The tables list the whole machine's connections, so many runs must not keep reading them.
        if open.is_empty() {
            continue;
        }
        let mut to_sites = HashMap::new();
        for (inode, address) in sockets::far_ends() {
            if let Some(socket) = open.remove(&inode) {
                known.insert(inode);
                to_sites.extend(sockets::is_a_site(address).then_some((inode, (socket, address))));
            }
        }
        if !to_sites.is_empty() {
            // A child that has yet to exec holds the proxy's own.
            for own in sockets::held_by(getpid()) {
                to_sites.remove(&own.inode);
            }
        }
        for (socket, address) in to_sites.into_values() {
            let program = program_of(socket.holder);
            let _ = report.try_send(Sighting { program, address });
        }
    }
}

/// The executable's name. A process may call itself anything, as Node does with `MainThread`.
fn program_of(pid: Pid) -> String {
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    match path.file_name() {
        Some(name) => name.to_string_lossy().into(),
        None => format!("process {pid}"),
    }
}

/// Says once of each program that it went around the proxy, and returns whether any did.
fn judge(sightings: Receiver<Sighting>, mut no_proxy: NoProxy) -> bool {
    let mut named = HashSet::new();
    for Sighting { program, address } in sightings {
        if named.len() < MAX_PROGRAMS && !named.contains(&program) && !no_proxy.names(address) {
            // Both promises are at stake, so even --quiet says it.
            tracing::error!(
                "{program} connected to {address} around the proxy, unchecked and unpaced; make it use the proxy \
                 variables (docs/clients.md says how), add --capture, or name the host in --no-proxy if this is meant"
            );
            named.insert(program);
        }
    }
    !named.is_empty()
}
