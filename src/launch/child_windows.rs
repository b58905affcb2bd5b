//! Runs the command on the same console, which itself passes Ctrl-C to it.

use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command};

use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

/// The command for a program as a shell finds it. Windows itself would miss `npm.cmd` for `npm`.
pub fn command_for(program: &OsStr) -> Command {
    Command::new(which::which(program).unwrap_or_else(|_| program.into()))
}

pub struct Supervisor {
    /// While these live, neither key ends crawlgate before its command.
    _keys: (CtrlC, CtrlBreak),
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            _keys: (ctrl_c()?, ctrl_break()?),
        })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    /// A code that does not fit a byte becomes 1.
    pub fn wait(&mut self, child: &mut Child) -> io::Result<u8> {
        Ok(child
            .wait()?
            .code()
            .and_then(|code| code.try_into().ok())
            .unwrap_or(1))
    }

    /// The console has told the shell itself.
    pub fn follow_ctrl_c(self) {}

    /// Only Linux can find them.
    pub fn end_strays(&self) -> usize {
        0
    }
}
