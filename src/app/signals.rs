//! The signals that `serve` acts on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub enum Order {
    Stop,
    #[cfg_attr(windows, expect(dead_code, reason = "Windows has no SIGHUP"))]
    Reload,
}

/// Makes a write past `ulimit -f` fail as on a full disk, where by default it ends the process.
pub fn outlive_file_size_limit() {
    // A signal that is caught, unlike one that is ignored, is the default again in a child.
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Notes a SIGHUP that comes while `serve` starts, where by default it would end the process.
pub struct EarlyHangup(Arc<AtomicBool>);

impl EarlyHangup {
    pub fn catch() -> Self {
        let has_come = Arc::<AtomicBool>::default();
        // `Signals::new` reports a failure to catch it.
        #[cfg(unix)]
        let _ = signal_hook::flag::register(signal_hook::consts::SIGHUP, has_come.clone());
        Self(has_come)
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Catches the signals from the moment it is made.
#[cfg(unix)]
pub struct Signals([tokio::signal::unix::Signal; 3]);

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) -> Order {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Order::Stop,
            _ = terminate.recv() => Order::Stop,
            _ = hangup.recv() => Order::Reload,
        }
    }
}

#[cfg(windows)]
pub struct Signals(
    tokio::signal::windows::CtrlC,
    tokio::signal::windows::CtrlBreak,
);

#[cfg(windows)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self(ctrl_c()?, ctrl_break()?))
    }

    pub async fn next(&mut self) -> Order {
        tokio::select! {
            _ = self.0.recv() => Order::Stop,
            _ = self.1.recv() => Order::Stop,
        }
    }
}
