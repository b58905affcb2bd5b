//! The forward proxy: connections in, one decision per request, and answers out.

mod admission;
mod alarm;
mod client;
mod decision_guard;
mod download;
mod exchange;
mod form;
mod forward;
mod headers;
mod listener;
mod pipeline;
mod read_ahead;
mod relay;
mod respond;
mod serve;
mod session;
mod settings;
mod transport;
mod tunnel;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::listener::accept;
use self::settings::Settings;
use crate::config::Config;
use crate::pacing::Pacer;
use crate::robots_cache::RobotsCache;
use crate::rules::decision::{Observer, Observers};
use crate::store::Store;
use crate::tls::Authority;

pub struct Proxy {
    settings: ArcSwap<Settings>,
    authority: Authority,
    pub robots: Arc<RobotsCache>,
    pub pacer: Pacer,
    observer: Arc<dyn Observer>,
    job: Option<Job>,
    connections: TaskTracker,
    /// For connections of all kinds.
    max_descriptors: AtomicUsize,
    stopping: CancellationToken,
}

/// The one command that a `run` serves.
pub struct Job {
    pub name: Arc<str>,
    pub run: Arc<str>,
}

impl Proxy {
    pub fn new(
        config: Config,
        authority: Authority,
        store: Option<Arc<Store>>,
        observers: Observers,
        job: Option<Job>,
    ) -> Arc<Self> {
        let observer = Arc::new(observers);
        Arc::new(Self {
            settings: ArcSwap::new(Settings::new(config)),
            authority,
            robots: RobotsCache::new(
                observer.clone(),
                store.as_ref().and_then(|store| store.shared_robots.clone()),
            ),
            pacer: Pacer::new(store),
            observer,
            job,
            connections: TaskTracker::new(),
            max_descriptors: usize::MAX.into(),
            stopping: CancellationToken::new(),
        })
    }

    /// What `/healthz` says: whether paced requests can be served, and a line that names no secret.
    pub fn health(&self) -> (bool, &'static str) {
        match self
            .pacer
            .store
            .as_ref()
            .filter(|store| store.fault().is_some())
        {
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
        self.settings.load().config.clone()
    }

    /// Keeps clients' connections, queues and cached rules. Waiting requests are judged again.
    pub fn reload(&self, config: Config) {
        self.pacer
            .store
            .iter()
            .for_each(|store| store.configure(&config));
        self.settings.swap(Settings::new(config)).retire();
    }

    pub fn open_connections(&self) -> usize {
        self.connections.len()
    }

    /// Turns away waiting requests and makes [`Self::serve`] wind down.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }
}
