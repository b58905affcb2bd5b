//! Notices the web connections that a command opens around the proxy.
//!
//! One thread samples `/proc`. Another judges what it finds, since that may wait for DNS.

mod no_proxy;
mod sockets;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use nix::unistd::{Pid, getpid};

pub use self::no_proxy::NoProxy;
use super::processes::children_by_parent;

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
        let mut new = sockets::to_the_web();
        let current = new.keys().copied().collect();
        new.retain(|inode, _| !known.contains(inode));
        known = current;
        if !new.is_empty() {
            // Most are the proxy's own, and then no other process need be looked at.
            for inode in sockets::held_by(getpid()) {
                new.remove(&inode);
            }
        }
        if new.is_empty() {
            continue;
        }
        for pid in descendants(not_ours) {
            for address in sockets::held_by(pid).filter_map(|inode| new.remove(&inode)) {
                let program = program_of(pid);
                let _ = report.try_send(Sighting { program, address });
            }
        }
    }
}

fn descendants(not_ours: &[Pid]) -> Vec<Pid> {
    let mut children = children_by_parent();
    let mut unvisited = children.remove(&getpid()).unwrap_or_default();
    unvisited.retain(|child| !not_ours.contains(child));
    let mut found = Vec::new();
    while let Some(pid) = unvisited.pop() {
        unvisited.extend(children.remove(&pid).unwrap_or_default());
        found.push(pid);
    }
    found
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
