//! The long-running proxy with its record and admin port: start, reload and stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;

use super::signals::{EarlyHangup, Order, Signals};
use super::{listen, warn_about};
use crate::admin::Admin;
use crate::alerts::{Alert, Alerts};
use crate::config::{self, Config, ConfigError, Overrides};
use crate::failure::Failure;
use crate::log;
use crate::metrics::Metrics;
use crate::record::Recorder;
use crate::server::Proxy;
use crate::store::Store;
use crate::tls::Authority;

pub struct Server {
    /// Port 0 has become a real one in these.
    pub address: SocketAddr,
    pub admin_address: Option<SocketAddr>,
    listener: TcpListener,
    signals: Signals,
    reloader: Reloader,
}

struct Reloader {
    overrides: Overrides,
    as_started: Config,
    proxy: Arc<Proxy>,
    recorder: Arc<Recorder>,
    alerts: Arc<Alerts>,
}

impl Server {
    pub fn start(
        overrides: Overrides,
        mut config: Config,
        authority: Authority,
        store: Option<Arc<Store>>,
        recorder: Arc<Recorder>,
        alerts: Arc<Alerts>,
    ) -> Result<Self, Failure> {
        let signals = Signals::new()
            .map_err(|error| Failure::other(format!("cannot catch signals: {error}")))?;
        let (listener, address) = listen(config.listen, "--listen")?;
        let admin = config
            .admin
            .listen
            .map(|address| listen(address, "--admin-listen, or \"off\""));
        let (admin_listener, admin_address) = admin.transpose()?.unzip();
        config.network.addresses.own = [address].into_iter().chain(admin_address).collect();

        let metrics = Arc::new(Metrics::new().map_err(|error| Failure::other(error.to_string()))?);
        let as_started = config.clone();
        let proxy = Proxy::new(
            config,
            authority,
            store,
            vec![
                Arc::new(log::DecisionLog),
                recorder.clone(),
                metrics.clone(),
                alerts.clone(),
            ],
            None,
        );
        if let Some(listener) = admin_listener {
            tokio::spawn(
                Admin::new(proxy.clone(), address, metrics, recorder.clone()).serve(listener),
            );
        }
        Ok(Self {
            address,
            admin_address,
            listener,
            signals,
            reloader: Reloader {
                overrides,
                as_started,
                proxy,
                recorder,
                alerts,
            },
        })
    }

    /// Serves until SIGINT or SIGTERM. A second one ends the grace period.
    pub async fn run(self, hangup: EarlyHangup) {
        let Self {
            listener,
            mut signals,
            reloader,
            ..
        } = self;
        // The file may have changed since it was read, and no request should meet the old one.
        if hangup.has_come() {
            reloader.reload_or_report();
        }
        let obey = async {
            while let Order::Reload = signals.next().await {
                reloader.reload_or_report();
            }
            tracing::info!("shutting down");
            reloader.proxy.stop();
            // A launcher such as `npx` passes on a Ctrl-C that we had too, which is no second order.
            let echoes_end = Instant::now() + Duration::from_millis(200);
            while matches!(signals.next().await, Order::Reload) || Instant::now() < echoes_end {}
        };
        // On a worker, accepting a connection needs no hand-over between threads.
        tokio::select! {
            ended = tokio::spawn(reloader.proxy.clone().serve(listener)) => ended.expect("accepting failed"),
            () = obey => {}
        }
    }
}

impl Reloader {
    fn reload_or_report(&self) {
        if let Err(error) = self.reload() {
            self.proxy.note_failed_reload(error.to_string());
            self.alerts.raise(Alert::reload_failed(&error.to_string()));
            tracing::error!("the config was not reloaded, and the old one stays: {error}");
        }
    }

    fn reload(&self) -> Result<(), ConfigError> {
        // A file that has gone must be an error, and not a quiet return to the defaults.
        let overrides = Overrides {
            config: self.as_started.file.clone(),
            ..self.overrides.clone()
        };
        if overrides
            .config
            .as_ref()
            .is_some_and(|file| file.metadata().is_ok_and(|file| file.len() == 0))
        {
            return Err(ConfigError::new(
                "the file is empty, as if half saved; if you mean the defaults, write a comment in it",
            ));
        }
        let mut config = config::load(&overrides)?;
        let unapplied = config.keep_fixed_parts(&self.as_started)?;
        log::configure(config.log);
        self.recorder.configure(config.record);
        self.alerts.configure(&config);
        warn_about(&config);
        if config.clients.is_empty() && !self.proxy.config().clients.is_empty() {
            tracing::warn!("no [[clients]] are left, so anyone on this machine may use the proxy");
        }
        self.proxy.reload(config);
        tracing::info!("reloaded the config");
        if !unapplied.is_empty() {
            tracing::warn!("these changes need a restart: {}", unapplied.join(", "));
        }
        Ok(())
    }
}
