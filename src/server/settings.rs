//! A config, and what is built from it. A reload replaces all of it at once.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::upstream::{Pool, Upstream};

pub struct Settings {
    pub config: Arc<Config>,
    /// Holds the roots and the lookups.
    pub upstream: Arc<Upstream>,
    /// Holds only connections that this config let be dialled.
    pub pool: Pool,
    replaced: CancellationToken,
}

impl Settings {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            config: Arc::new(config),
            upstream: Arc::default(),
            pool: Pool::default(),
            replaced: CancellationToken::new(),
        })
    }

    /// An open stream may keep these settings alive for long, but not their idle connections.
    pub fn retire(&self) {
        self.replaced.cancel();
        self.pool.close(usize::MAX);
    }

    pub fn is_replaced(&self) -> bool {
        self.replaced.is_cancelled()
    }

    /// `None` if a reload came first.
    pub async fn until_replaced<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.replaced.run_until_cancelled(work).await
    }
}
