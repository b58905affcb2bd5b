//! Leaves nothing running: without its proxy, what the command started could only fail.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{Pid, getpid, getsid};

/// Lets a `tee` or a browser's helpers finish by themselves.
const ASK_AFTER: Duration = Duration::from_secs(2);
const KILL_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);

pub struct Strays {
    /// Children of the shell that became crawlgate by `exec`.
    not_ours: Vec<Pid>,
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
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|process| {
        process
            .file_name()
            .to_str()?
            .parse()
            .ok()
            .map(Pid::from_raw)
    });
    pids.filter(|&pid| parent_of(pid) == Some(getpid()) && getsid(Some(pid)) == getsid(None))
        .collect()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in brackets, may itself hold spaces and brackets. The state and the parent follow it.
    String::from_utf8_lossy(&stat)
        .rsplit_once(") ")?
        .1
        .split(' ')
        .nth(1)?
        .parse()
        .ok()
        .map(Pid::from_raw)
}
