//! Runs the command as `env` or `time` would: same stdio, same terminal, signals passed on.

use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Origin;

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];

/// A launcher such as `npx` passes on a key's signal, which we had too, within this time.
const ECHO: Duration = Duration::from_secs(1);

/// The command for a program as a shell finds it.
pub fn command_for(program: &OsStr) -> Command {
    Command::new(program)
}

pub struct Supervisor {
    signals: SignalsInfo<WithOrigin>,
    saw_ctrl_c: bool,
    #[cfg(target_os = "linux")]
    strays: super::strays::Strays,
}

impl Supervisor {
    /// Catches signals from here on, so that none is lost while the command starts.
    pub fn new() -> io::Result<Self> {
        // A signal that is ignored, as under nohup, must stay so for the command.
        let caught = PASSED_ON
            .into_iter()
            .filter(|&signal| !is_ignored(signal))
            .chain([Signal::SIGCHLD]);
        Ok(Self {
            signals: SignalsInfo::new(caught.map(|signal| signal as i32))?,
            saw_ctrl_c: false,
            #[cfg(target_os = "linux")]
            strays: super::strays::Strays::adopt(),
        })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        #[cfg(target_os = "linux")]
        super::strays::end_with_us(command);
        command.spawn()
    }

    /// The command's exit code, or 128 and the number of the signal that ended it.
    pub fn wait(&mut self, child: &mut Child) -> io::Result<u8> {
        use std::os::unix::process::ExitStatusExt;
        let pid = Pid::from_raw(child.id() as i32);
        let mut last_key = None;
        loop {
            if let Some(status) = child.try_wait()? {
                self.saw_ctrl_c |= self.signals.pending().any(|caught| is_ctrl_c(&caught));
                self.saw_ctrl_c &= status.signal() == Some(libc::SIGINT);
                return Ok(status
                    .code()
                    .or(status.signal().map(|number| 128 + number))
                    .unwrap_or(1) as u8);
            }
            for caught in self.signals.wait() {
                self.saw_ctrl_c |= is_ctrl_c(&caught);
                if is_from_terminal(&caught) && caught.signal != libc::SIGCHLD {
                    last_key = Some((caught.signal, Instant::now()));
                } else if last_key.is_some_and(|key| is_echo(&caught, key)) {
                    continue;
                }
                match Signal::try_from(caught.signal)? {
                    #[cfg(target_os = "linux")]
                    Signal::SIGCHLD => super::strays::reap_all_but(pid),
                    #[cfg(not(target_os = "linux"))]
                    Signal::SIGCHLD => {}
                    // The terminal has told the command too, and a second Ctrl-C would mean "at once".
                    Signal::SIGINT | Signal::SIGQUIT
                        if is_from_terminal(&caught) && getpgid(Some(pid)) == Ok(getpgrp()) => {}
                    signal => drop(kill(pid, signal)),
                }
            }
        }
    }

    /// If Ctrl-C killed the command, dies of it too: only then does a shell stop its loop.
    pub fn follow_ctrl_c(self) {
        if self.saw_ctrl_c {
            let _ = signal_hook::low_level::emulate_default_handler(libc::SIGINT);
        }
    }

    /// The children that this process had before it started the command.
    #[cfg(target_os = "linux")]
    pub fn not_ours(&self) -> Vec<Pid> {
        self.strays.not_ours.clone()
    }

    /// Ends what the command left running, and returns how many processes that were.
    pub fn end_strays(&self) -> usize {
        #[cfg(target_os = "linux")]
        return self.strays.end();
        #[cfg(not(target_os = "linux"))]
        0
    }
}

#[cfg(target_os = "linux")]
fn is_from_terminal(caught: &Origin) -> bool {
    caught.process.is_none_or(|sender| sender.pid == 0)
}

/// macOS names the terminal's program as a key's sender, so only being in the foreground tells.
#[cfg(not(target_os = "linux"))]
fn is_from_terminal(caught: &Origin) -> bool {
    let is_foreground = |terminal| nix::unistd::tcgetpgrp(terminal) == Ok(getpgrp());
    matches!(caught.signal, libc::SIGINT | libc::SIGQUIT)
        && std::fs::File::open("/dev/tty").is_ok_and(is_foreground)
}

fn is_echo(caught: &Origin, (key, pressed): (i32, Instant)) -> bool {
    let sender = caught.process.map(|sender| Pid::from_raw(sender.pid));
    caught.signal == key && pressed.elapsed() < ECHO && sender == Some(getppid())
}

fn is_ctrl_c(caught: &Origin) -> bool {
    caught.signal == libc::SIGINT && is_from_terminal(caught)
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: nix cannot ask for a disposition without setting one. With no new action, sigaction
    // only fills `current`, for which all zeroes are a valid value.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
