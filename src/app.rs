//! Builds the parts from a config, and owns start-up and shutdown.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Handle, Runtime};

use crate::config::Config;
use crate::failure::Failure;
use crate::proxy::Proxy;
use crate::{log, upstream};

const BACKLOG: u32 = 4096;

/// The threads on which a command's work runs. Dropping it ends that work.
pub struct Workers(Option<Runtime>);

impl Workers {
    pub fn start() -> Result<Self, Failure> {
        let failed = |error| {
            Failure::other(format!(
                "cannot start: {error}; check this user's limits on threads and files"
            ))
        };
        Ok(Self(Some(Runtime::new().map_err(failed)?)))
    }

    pub fn handle(&self) -> &Handle {
        self.0.as_ref().expect("it is taken only on drop").handle()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A DNS lookup cannot be cancelled, but dropped requests should still get to log themselves.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_timeout(Duration::from_millis(500));
        }
        log::flush();
    }
}

/// Runs a command's work to its end, and does not wait for what it leaves behind.
pub fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    raise_open_file_limit();
    Workers::start()?.handle().block_on(work)
}

/// Each request can need two sockets, and the usual soft limit is 1024.
pub fn raise_open_file_limit() {
    let _ = rlimit::increase_nofile_limit(u64::MAX);
}

/// Binds `listen`, and notes there the port that it got.
pub fn listen(config: &mut Config) -> Result<TcpListener, Failure> {
    let (listener, address) = bind(config.listen).map_err(|error| {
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
    (config.listen, config.network.addresses.own) = (address, vec![address]);
    Ok(listener)
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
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
pub async fn serve_until_signalled(
    proxy: Arc<Proxy>,
    listener: TcpListener,
    mut signals: StopSignals,
) {
    let stop = async {
        signals.next().await;
        tracing::info!("shutting down");
        proxy.stop();
        signals.next().await;
    };
    tokio::select! {
        () = proxy.clone().serve(listener) => {}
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
