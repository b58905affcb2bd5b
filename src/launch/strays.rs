//! Leaves nothing running: without its proxy, what the command started could only fail.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpid, getsid};

use super::processes::children_by_parent;

/// Lets a `tee` or a browser's helpers finish by themselves.
const ASK_AFTER: Duration = Duration::from_secs(2);
const KILL_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);

pub struct Strays {
    /// Children of the shell that became crawlgate by `exec`.
    pub not_ours: Vec<Pid>,
}

impl Strays {
    /// Makes the command's orphans our children, and not init's.
    pub fn adopt() -> Self {
        let _ = prctl::set_child_subreaper(true);
        Self {
            not_ours: children_in_our_session(),
        }
    }

    pub fn end(&self) -> usize {
        let (start, mut asked) = (Instant::now(), HashSet::new());
        loop {
            reap_all_but(getpid());
            let mut strays = children_in_our_session();
            strays.retain(|stray| !self.not_ours.contains(stray));
            if strays.is_empty() || start.elapsed() > GIVE_UP_AFTER {
                return asked.len();
            }
            for stray in strays {
                if start.elapsed() > KILL_AFTER {
                    let _ = kill(stray, Signal::SIGKILL);
                } else if start.elapsed() > ASK_AFTER && asked.insert(stray) {
                    let _ = kill(stray, Signal::SIGTERM);
                }
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// If crawlgate is killed outright, the command is too.
pub fn end_with_us(command: &mut Command) {
    // SAFETY: between fork and exec this makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Collects the orphans that have ended, so that a long run piles up no zombies.
pub fn reap_all_but(command: Pid) {
    while let Some(ended) = peek_at_ended_child()
        .ok()
        .flatten()
        .filter(|&ended| ended != command)
    {
        let _ = waitpid(ended, None);
    }
}

/// An error if there are no children at all.
fn peek_at_ended_child() -> nix::Result<Option<Pid>> {
    Ok(waitid(
        Id::All,
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT,
    )?
    .pid())
}

/// A daemon such as ssh-agent starts a session of its own, and is meant to stay.
fn children_in_our_session() -> Vec<Pid> {
    if peek_at_ended_child().is_err() {
        return Vec::new();
    }
    let mut children = children_by_parent().remove(&getpid()).unwrap_or_default();
    children.retain(|&child| getsid(Some(child)) == getsid(None));
    children
}
