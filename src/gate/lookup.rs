//! Where the gate learns about a site: from the proxy's caches, or afresh for one command.

use std::sync::Arc;

use http::Method;
use tokio::sync::OnceCell;

use super::{Gate, Question};
use crate::config::Config;
use crate::http::{Origin, Target};
use crate::pacing::Pacer;
use crate::robots_cache::{Fetcher, RobotsCache, Standing, Wanted};
use crate::rules::clients::Mode;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::observer::Observer;
use crate::rules::pace::Terms;
use crate::rules::refusal::{Reason, Refusal};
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
    fn held(&self, question: &Question) -> Option<Arc<Robots>>;
}

/// Looks a site up in the caches of a running proxy.
pub struct CachedLookup<'a> {
    pub gate: &'a Gate,
    pub settings: &'a Settings,
    pub mode: Mode,
}

impl CachedLookup<'_> {
    /// The rules for an offline run: the store's while it has them, and else those kept with the pages.
    async fn last_held(&self, question: &Question<'_>) -> Standing {
        let origin = &question.target.origin;
        match self
            .gate
            .robots
            .last_known(question.wanted(self.mode))
            .await
        {
            Some(Err(refusal)) if refusal.reason == Reason::RobotsUnreachable => {}
            Some(standing) => return standing,
            None => {}
        }
        let kept = self
            .gate
            .cache
            .kept_rules(question.config, origin, question.agent);
        kept.await.ok_or_else(|| {
            Reason::NotCached.because(format!(
                "the cache has nothing from {origin} for this agent, not even its robots.txt"
            ))
        })
    }
}

impl SiteLookup for CachedLookup<'_> {
    async fn judge_address(&self, _: &Config, origin: &Origin) -> Result<(), Refusal> {
        self.settings.judge_address(origin).await
    }

    async fn standing(&self, question: &Question<'_>) -> Standing {
        if question.config.cache.is_offline {
            return Box::pin(self.last_held(question)).await;
        }
        self.gate.robots.standing(question.wanted(self.mode)).await
    }

    fn held(&self, question: &Question) -> Option<Arc<Robots>> {
        let copies = &self.gate.robots.copies;
        copies.held(&question.target.origin, question.agent)
    }
}

/// The way to the sites of a command that needs no state, and fetches each robots.txt once.
pub struct OneOff {
    upstream: Arc<Upstream>,
    pub robots: Arc<RobotsCache>,
}

impl OneOff {
    pub fn new(config: Arc<Config>, observer: Arc<dyn Observer>) -> Self {
        let upstream = Arc::new(Upstream::new(config));
        let fetcher = fetcher(upstream.clone(), Arc::default());
        Self {
            upstream,
            robots: RobotsCache::for_a_command(fetcher, observer),
        }
    }

    /// Looks the origin's name up ahead of its fetch, and returns whether it has an address.
    pub async fn resolves(&self, origin: &Origin) -> bool {
        self.upstream.settings().look_up(origin).await.is_ok()
    }
}

/// Looks one origin up afresh, once for all of its URLs.
pub struct FreshLookup<'a> {
    sites: &'a OneOff,
    is_offline: bool,
    address: OnceCell<Result<(), Refusal>>,
    pub standing: OnceCell<Standing>,
}

impl<'a> FreshLookup<'a> {
    /// With `given` rules, it uses no network.
    pub fn new(sites: &'a OneOff, given: Option<Arc<Robots>>) -> Self {
        Self {
            sites,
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
        let settings = self.sites.upstream.settings();
        self.address
            .get_or_init(|| settings.judge_address(origin))
            .await
            .clone()
    }

    async fn standing(&self, question: &Question<'_>) -> Standing {
        let fetch = || self.sites.robots.refresh(question.wanted(Mode::Enforce));
        self.standing.get_or_init(fetch).await.clone()
    }

    fn held(&self, _: &Question) -> Option<Arc<Robots>> {
        self.standing.get()?.clone().ok()
    }
}

impl Question<'_> {
    pub(super) fn wanted(&self, mode: Mode) -> Wanted<'_> {
        Wanted {
            config: self.config,
            origin: &self.target.origin,
            agent: self.agent,
            mode,
        }
    }
}

/// A fetcher of robots.txt whose redirects to pages are judged and paced as any other page is.
pub fn fetcher(upstream: Arc<Upstream>, pacer: Arc<Pacer>) -> Fetcher {
    Fetcher::new(upstream, pacer, judge_page)
}

fn judge_page(
    config: &Arc<Config>,
    target: &Target,
    agent: &Agent,
    held: Option<Arc<Robots>>,
) -> Result<Terms, Refusal> {
    let question = Question {
        config,
        method: &Method::GET,
        target,
        agent,
        purposes: &[],
        grant: None,
    };
    let is_checked = config.entry(&target.origin.host).action == Action::Enforce;
    let ruling = question.rule_by(Ok(held.filter(|_| is_checked)));
    let terms = question.terms(&ruling, false);
    ruling.outcome.map(|_| terms)
}
