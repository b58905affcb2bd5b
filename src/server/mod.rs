//! The proxy's port: it accepts connections, opens their tunnels, and hands each request to the pipeline.

mod blocks;
mod browsers;
mod client_socket;
mod connection;
mod intercept;
mod listener;
pub mod own;
mod own_pages;
mod own_tls;
mod relay;

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::browsers::Browsers;
pub use self::listener::accept;
use crate::cache::Cache;
use crate::config::Config;
use crate::http::Host;
use crate::pacing::Pacer;
use crate::pipeline::Context;
use crate::robots_cache::RobotsCache;
use crate::rules::budget::Standing;
use crate::rules::observer::Observers;
use crate::store::Store;
use crate::tls::Authority;
use crate::upstream::Upstream;

/// A running proxy.
pub struct Proxy {
    context: Context,
    authority: Authority,
    browsers: Browsers,
    feeds: own::Feeds,
    /// The name of the one client that a `run` has.
    client_name: Option<Arc<str>>,
    connections: TaskTracker,
    stopping: CancellationToken,
    failed_reload: Mutex<Option<FailedReload>>,
}

/// The last reload, if it failed and so left an older config in force.
#[derive(Clone)]
pub struct FailedReload {
    pub time: Timestamp,
    pub error: String,
}

/// The one command that a `run` serves.
pub struct Job {
    pub name: Arc<str>,
    pub run: Arc<str>,
}

impl Proxy {
    pub fn new(
        mut config: Config,
        authority: Authority,
        store: Option<Arc<Store>>,
        observers: Observers,
        job: Option<Job>,
    ) -> Arc<Self> {
        let (client_name, run) = job.map(|job| (job.name, job.run)).unzip();
        if let Some(store) = &store {
            config.blocks = store.blocks.borrow().clone();
        }
        let context = Context::new(
            Upstream::new(config.into()),
            store,
            Arc::new(observers),
            run,
        );
        Arc::new(Self {
            context,
            authority,
            browsers: Browsers::default(),
            feeds: own::Feeds::default(),
            client_name,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
            failed_reload: Mutex::default(),
        })
    }

    /// What `/healthz` says: whether paced requests can be served, and a line that names no secret.
    pub fn health(&self) -> (bool, &'static str) {
        let store = self.pacer().store.as_ref();
        match store.filter(|store| store.fault().is_some()) {
            None => (true, "ok"),
            Some(store) if store.refuses_when_down() => (
                false,
                "the pace store is down, so paced requests are refused; the log says why",
            ),
            Some(_) => (
                true,
                "ok, but the pace store is down, so this process paces alone",
            ),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.context.upstream.config()
    }

    pub fn cache(&self) -> &Cache {
        &self.context.gate.cache
    }

    pub fn pacer(&self) -> &Pacer {
        &self.context.pacer
    }

    pub fn robots(&self) -> &RobotsCache {
        &self.context.gate.robots
    }

    /// Puts a new config in force. Connections, queues and cached rules stay, and waiting requests
    /// are judged again.
    pub fn reload(&self, config: Config) {
        if let Some(store) = &self.pacer().store {
            store.configure(&config);
        }
        self.context
            .upstream
            .revise(|old| config.with_blocks(old.blocks.clone()));
        *self.failed_reload.lock() = None;
    }

    /// Notes that a reload has failed, until one succeeds.
    pub fn note_failed_reload(&self, error: String) {
        let time = Timestamp::now();
        *self.failed_reload.lock() = Some(FailedReload { time, error });
    }

    pub fn failed_reload(&self) -> Option<FailedReload> {
        self.failed_reload.lock().clone()
    }

    /// Today's use of the daily budgets at a host, or why the store is down.
    pub async fn budgets(&self, host: &Host) -> Result<Vec<Standing>, String> {
        self.context
            .gate
            .budgets
            .standings(&self.config(), host)
            .await
    }

    pub fn open_connections(&self) -> usize {
        self.connections.len()
    }

    /// Turns away waiting requests and makes [`Self::serve`] wind down.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}

impl fmt::Display for FailedReload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, error } = self;
        write!(
            f,
            "The config was not reloaded at {time:.0}, and the old one stays: {error}"
        )
    }
}
