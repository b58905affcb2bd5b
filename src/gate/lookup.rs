//! Where the gate learns about a site: from the proxy's caches, or afresh for one command.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Gate, Question};
use crate::config::Config;
use crate::http::Origin;
use crate::robots_cache::{Standing, fetch_afresh};
use crate::rules::decision::Observer;
use crate::rules::refusal::Refusal;
use crate::rules::robots::Robots;
use crate::upstream::{Settings, Upstream, judge_without_dns};

/// The source of what the gate must know of a site: its address and its rules.
pub trait SiteLookup: Sync {
    fn judge_address(
        &self,
        config: &Config,
        origin: &Origin,
    ) -> impl Future<Output = Result<(), Refusal>> + Send;

    fn standing(&self, question: &Question) -> impl Future<Output = Standing> + Send;

    /// The rules that are at hand without a fetch.
    fn held(&self, origin: &Origin) -> Option<Arc<Robots>>;
}

/// Looks a site up in the caches of a running proxy.
pub struct CachedLookup<'a> {
    pub gate: &'a Gate,
    pub settings: &'a Settings,
}

impl SiteLookup for CachedLookup<'_> {
    async fn judge_address(&self, _: &Config, origin: &Origin) -> Result<(), Refusal> {
        self.settings.judge_address(origin).await
    }

    async fn standing(&self, question: &Question<'_>) -> Standing {
        self.gate
            .robots
            .standing(
                &self.gate.upstream,
                question.config,
                &question.target.origin,
                question.agent,
            )
            .await
    }

    fn held(&self, origin: &Origin) -> Option<Arc<Robots>> {
        self.gate.robots.held(origin)
    }
}

/// Looks one origin up afresh, once for all of its URLs.
pub struct FreshLookup<'a> {
    upstream: &'a Upstream,
    observer: &'a dyn Observer,
    is_offline: bool,
    address: OnceCell<Result<(), Refusal>>,
    pub standing: OnceCell<Standing>,
}

impl<'a> FreshLookup<'a> {
    /// With `given` rules, it uses no network.
    pub fn new(
        upstream: &'a Upstream,
        observer: &'a dyn Observer,
        given: Option<Arc<Robots>>,
    ) -> Self {
        Self {
            upstream,
            observer,
            is_offline: given.is_some(),
            address: OnceCell::new(),
            standing: OnceCell::new_with(given.map(Ok)),
        }
    }
}

impl SiteLookup for FreshLookup<'_> {
    async fn judge_address(&self, config: &Config, origin: &Origin) -> Result<(), Refusal> {
        if self.is_offline {
            return judge_without_dns(&config.network, &origin.host, origin.port);
        }
        let settings = self.upstream.settings();
        self.address
            .get_or_init(|| settings.judge_address(origin))
            .await
            .clone()
    }

    async fn standing(&self, question: &Question<'_>) -> Standing {
        let Question {
            config,
            target,
            agent,
            ..
        } = question;
        let fetch = || fetch_afresh(self.upstream, self.observer, config, &target.origin, agent);
        self.standing.get_or_init(fetch).await.clone()
    }

    fn held(&self, _: &Origin) -> Option<Arc<Robots>> {
        self.standing.get()?.clone().ok()
    }
}
