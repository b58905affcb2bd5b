//! The forward proxy: connections in, one decision per request, and answers out.

mod admission;
mod bodies;
mod client_io;
mod form;
mod forward;
mod headers;
mod journal;
mod listener;
mod pipeline;
mod relay;
mod respond;
mod session;
mod settings;
mod tunnel;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::listener::accept;
use self::settings::Settings;
use crate::config::Config;
use crate::pacing::Pacer;
use crate::robots_cache::RobotsCache;
use crate::rules::decision::{Observer, Observers};
use crate::tls::Authority;

pub struct Proxy {
    settings: ArcSwap<Settings>,
    authority: Authority,
    pub robots: Arc<RobotsCache>,
    pub pacer: Pacer,
    observer: Arc<dyn Observer>,
    job: Option<Job>,
    connections: TaskTracker,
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
        observers: Observers,
        job: Option<Job>,
    ) -> Arc<Self> {
        let observer = Arc::new(observers);
        Arc::new(Self {
            settings: ArcSwap::new(Settings::new(config)),
            authority,
            robots: RobotsCache::new(observer.clone()),
            pacer: Pacer::default(),
            observer,
            job,
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.load().config.clone()
    }

    /// Keeps clients' connections, queues and cached rules. Waiting requests are judged again.
    pub fn reload(&self, config: Config) {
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
