//! Runs the command on the same console, which itself passes Ctrl-C to it.

use std::io;
use std::process::{Child, Command};

pub struct Supervisor {
    /// While this lives, Ctrl-C does not end crawlgate before its command.
    _ctrl_c: tokio::signal::windows::CtrlC,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            _ctrl_c: tokio::signal::windows::ctrl_c()?,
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
