//! Builds the parts from a config, and owns start-up and shutdown.

mod server;
mod signals;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Handle, Runtime};

pub use self::server::Server;
pub use self::signals::{EarlyHangup, outlive_file_size_limit};
use crate::alerts::{Alert, Alerts};
use crate::config::{Config, StoreChoice};
use crate::failure::Failure;
use crate::record::{self, Recorder};
use crate::store::{Store, valkey_client};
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

/// Opens a proxy's store. A failure also raises an alert, since nobody may be watching a job start.
pub fn open_store(config: &Config) -> Result<Option<Arc<Store>>, Failure> {
    Store::open(config).map_err(|error| {
        let alerts = Alerts::start(config, None, None);
        alerts.raise(Alert::store_unopened(&error.to_string()));
        alerts.close();
        log::flush();
        error.into()
    })
}

/// `run` is the id and the client of a run.
pub fn start_recorder(
    config: &Config,
    run: Option<(String, String)>,
) -> Result<Arc<Recorder>, Failure> {
    let valkey = match &config.pace.store {
        StoreChoice::Valkey(url) if !config.cache.is_offline => {
            Some(valkey_client(url, &config.tls.extra_roots)?)
        }
        _ => None,
    };
    Ok(Recorder::start(
        record::path_in(config.state_dir()?),
        config.record,
        run,
        valkey,
    ))
}

pub fn warn_about(config: &Config) {
    config
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    if let Some(whom) = config.who_is_only_reported() {
        tracing::warn!(
            "report mode for {whom}: nothing is paced, and what robots.txt or the identity would refuse is forwarded"
        );
    }
}

/// Also returns the address that it got. `flag` is how the user can choose another.
pub fn listen(address: SocketAddr, flag: &str) -> Result<(TcpListener, SocketAddr), Failure> {
    bind(address).map_err(|error| {
        let cure = if error.kind() == io::ErrorKind::AddrInUse {
            "stop the program that has it, or choose"
        } else {
            "choose"
        };
        Failure::other(format!(
            "cannot listen on {address}: {error}; {cure} another address with {flag}"
        ))
    })
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    // On Windows this option would let another program take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    // Accepted connections inherit it.
    upstream::keep_alive((&socket).into())?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}
