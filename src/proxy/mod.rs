//! The forward proxy: connections in, one decision per request, and answers out.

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
mod tunnel;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::bodies::Upload;
use crate::config::Config;
use crate::gate::CachedFacts;
use crate::pacing::Pacer;
use crate::rules::decision::Observer;
use crate::tls::Authority;
use crate::upstream::Pool;

pub struct Proxy {
    config: Arc<Config>,
    authority: Authority,
    facts: CachedFacts,
    pacer: Pacer,
    pool: Pool<Upload>,
    observers: Vec<Arc<dyn Observer>>,
    job: Option<Job>,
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
        observers: Vec<Arc<dyn Observer>>,
        job: Option<Job>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: Arc::new(config),
            authority,
            facts: CachedFacts::default(),
            pacer: Pacer::default(),
            pool: Pool::default(),
            observers,
            job,
            stopping: CancellationToken::new(),
        })
    }

    /// Turns away waiting requests and makes [`Self::serve`] wind down.
    pub fn stop(&self) {
        self.stopping.cancel();
    }
}
