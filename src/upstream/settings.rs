//! A config, and what is built from it. A reload replaces all of it at once.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::pool::Pool;
use super::resolve::{Resolver, judge_without_dns};
use crate::config::Config;
use crate::http::{Host, Origin};
use crate::rules::blocks::Blocks;
use crate::rules::refusal::{Reason, Refusal};
use crate::tls;

/// One config, with the lookups, roots and idle connections that were made under it.
pub struct Settings {
    pub config: Arc<Config>,
    pub(super) resolver: Resolver,
    pub(super) pool: Pool,
    /// The blocks of the newest settings, which also bind the exchanges that began under these.
    pub(super) latest_blocks: Arc<ArcSwap<Blocks>>,
    tls: OnceCell<TlsConnector>,
    unverified_tls: OnceCell<TlsConnector>,
    replaced: CancellationToken,
}

impl Settings {
    pub(super) fn new(config: Arc<Config>, latest_blocks: Arc<ArcSwap<Blocks>>) -> Arc<Self> {
        latest_blocks.store(config.blocks.clone());
        Arc::new(Self {
            config,
            resolver: Resolver::default(),
            pool: Pool::default(),
            latest_blocks,
            tls: OnceCell::new(),
            unverified_tls: OnceCell::new(),
            replaced: CancellationToken::new(),
        })
    }

    /// Refuses a host none of whose addresses may be dialled. One that does not resolve passes,
    /// and fails with that cause when it is dialled.
    pub async fn judge_address(&self, origin: &Origin) -> Result<(), Refusal> {
        let network = &self.config.network;
        if network.upstream_proxy.is_some() || self.config.cache.is_offline {
            return judge_without_dns(network, &origin.host, origin.port);
        }
        match self
            .resolver
            .permitted(network, &origin.host, origin.port)
            .await
        {
            Err(refusal) if refusal.reason == Reason::AddressDenied => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Waits until the origin's name has been looked up, unless that is left to a parent proxy.
    pub async fn look_up(&self, origin: &Origin) -> Result<(), Refusal> {
        let network = &self.config.network;
        if network.upstream_proxy.is_some() || self.config.cache.is_offline {
            return Ok(());
        }
        let addresses = self.resolver.addresses(network, &origin.host, origin.port);
        addresses.await.map(drop)
    }

    /// Whether the lookup that failed on the way to this origin may succeed soon. If so, the next asks anew.
    pub fn forget_passing_dns_failure(&self, origin: &Origin) -> bool {
        let parent = self.config.network.upstream_proxy.as_ref();
        let host = parent.map_or(&origin.host, |parent| &parent.host);
        self.resolver.forget_passing_failure(host)
    }

    pub fn is_replaced(&self) -> bool {
        self.replaced.is_cancelled()
    }

    /// Runs the work, and returns `None` if a reload comes first.
    pub async fn until_replaced<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.replaced.run_until_cancelled(work).await
    }

    /// Pools a connection that was dialled under these settings, while they are in force.
    pub(super) fn keep(&self, connection: Box<Connection>) {
        if !self.is_replaced() {
            self.pool.put(connection);
        }
    }

    /// An open stream may keep these settings alive for long, but not their idle connections.
    pub(super) fn retire(&self) {
        self.replaced.cancel();
        self.pool.close(usize::MAX);
    }

    /// The connector for a host. The roots are read on first use, which keeps start-up quick.
    pub(super) async fn tls_connector(&self, host: &Host) -> Result<&TlsConnector, String> {
        if self.config.entry(host).skips_verification {
            let load = || async { tls::unverified_config().map(TlsConnector::from) };
            let connector = self.unverified_tls.get_or_try_init(load).await;
            return connector.map_err(|error| error.to_string());
        }
        let load = || async {
            let config = self.config.clone();
            let loaded = tokio::task::spawn_blocking(move || tls::site_config(&config)).await;
            let loaded = loaded.map_err(|error| error.to_string())?;
            loaded
                .map(TlsConnector::from)
                .map_err(|error| error.to_string())
        };
        self.tls.get_or_try_init(load).await
    }
}
