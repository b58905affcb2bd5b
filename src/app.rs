//! Builds the parts from a config, and owns start-up and shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::failure::Failure;
use crate::proxy::Proxy;
use crate::tls::Authority;
use crate::{log, upstream};

const BACKLOG: u32 = 4096;

/// Runs a command's work to its end, and does not wait for what it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    // Each request can need two sockets, and the usual soft limit is 1024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let runtime = Runtime::new().map_err(|error| {
        Failure::other(format!(
            "cannot start: {error}; check this user's limits on threads and files"
        ))
    })?;
    let result = runtime.block_on(work);
    // A DNS lookup cannot be cancelled, but dropped requests should still get to log themselves.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    log::flush();
    result
}

/// A proxy that is listening but not yet serving.
pub struct Bound {
    pub proxy: Arc<Proxy>,
    pub listener: TcpListener,
    pub address: SocketAddr,
}

pub fn bind(mut config: Config, authority: Authority) -> Result<Bound, Failure> {
    let (listener, address) = listen(config.listen).map_err(|error| {
        let cure = if error.kind() == io::ErrorKind::AddrInUse {
            "stop the program that has it, or choose"
        } else {
            "choose"
        };
        Failure::other(format!(
            "cannot listen on {}: {error}; {cure} another address with --listen",
            config.listen
        ))
    })?;
    // Port 0 has become a real one.
    config.network.addresses.own = vec![address];
    Ok(Bound { proxy: Proxy::new(config, authority), listener, address })
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    // Accepted connections inherit it.
    upstream::keep_alive((&socket).into())?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

/// Serves until SIGINT or SIGTERM. A second signal ends the grace period.
pub async fn serve_until_signalled(bound: Bound, mut signals: StopSignals) {
    let stop = async {
        signals.next().await;
        tracing::info!("shutting down");
        bound.proxy.stop();
        signals.next().await;
    };
    tokio::select! {
        () = bound.proxy.clone().serve(bound.listener) => {}
        () = stop => {}
    }
}

/// Catches the signals from the moment it is made.
pub struct StopSignals {
    #[cfg(unix)]
    signals: (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)]
    signals: (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlClose),
}

impl StopSignals {
    #[cfg(unix)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { signals: (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?) })
    }

    #[cfg(windows)]
    pub fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        Ok(Self { signals: (ctrl_c()?, ctrl_close()?) })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.signals.0.recv() => {}
            _ = self.signals.1.recv() => {}
        }
    }
}
