//! Finds what crawling has left in force at a host, for the API calls that must keep it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::Case;
use crate::http::Origin;
use crate::pacing::Pacer;
use crate::progress::now;
use crate::robots_cache::RobotsCache;
use crate::rules::api_call::Restraint;
use crate::rules::stop::Stopped;
use crate::store::Site;

/// How long an API call may go by the store's last word.
const FRESH_FOR: Duration = Duration::from_millis(250);
const MAX_REMEMBERED: usize = 4096;

/// Looks restraints up in this process and in the store. It never asks a site for anything.
pub struct Restraints {
    pacer: Arc<Pacer>,
    robots: Arc<RobotsCache>,
    /// By origin and agent name, which is how copies of robots.txt are kept.
    stored: Cache<(Origin, String), Arc<Stored>>,
}

/// What the store said of a host's gap, pause and stops.
struct Stored {
    asked_at: Instant,
    gap: Option<Duration>,
    paused_until: Instant,
    stops: Vec<Stopped>,
}

impl Restraints {
    pub fn new(pacer: Arc<Pacer>, robots: Arc<RobotsCache>) -> Self {
        Self {
            pacer,
            robots,
            stored: Cache::new(MAX_REMEMBERED),
        }
    }

    /// The restraint on a call, whichever process did the crawling.
    pub async fn on(&self, case: &Case<'_>) -> Restraint {
        let stored = self.ask_store(case).await;
        let gap = stored.as_ref().and_then(|stored| stored.gap);
        let is_halted = stored.is_some_and(|stored| {
            now() < stored.paused_until || has_stopped(&stored.stops, &case.client)
        });
        self.known_on(case)
            .max(gap.map_or(Restraint::halt_if(is_halted), Restraint::Gap))
    }

    /// The restraint as far as this process knows. It never waits.
    pub fn known_on(&self, case: &Case) -> Restraint {
        let question = case.question();
        let wanted = question.wanted(case.mode);
        let at_host = self.robots.copies.gap_in_force(wanted);
        if let Some(gap) = at_host.max(self.robots.asked.known(wanted)) {
            return Restraint::Gap(gap);
        }
        let queue = question.config.queue_of(&case.target.origin.host);
        Restraint::halt_if(self.pacer.status(&queue).is_some_and(|status| {
            !status.pause.is_zero() || has_stopped(&status.stops, &case.client)
        }))
    }

    /// `None` if there is no store. One that is down restrains nothing, as for an exempt host.
    async fn ask_store(&self, case: &Case<'_>) -> Option<Arc<Stored>> {
        let store = self.pacer.store.as_ref()?;
        let key = (case.target.origin.clone(), case.agent.key());
        let is_fresh = |stored: &Arc<Stored>| now() < stored.asked_at + FRESH_FOR;
        if let Some(stored) = self.stored.get(&key).filter(is_fresh) {
            return Some(stored);
        }
        let asked_at = now();
        let question = case.question();
        let site = Site::of(question.config, &case.target.origin.host);
        let wanted = question.wanted(case.mode);
        let (looked, gap) = tokio::join!(store.look(&site), self.robots.asked.stored(wanted));
        let (pause, snapshot) = looked.ok()?;
        self.robots.adopt_shared(wanted).await;
        let stored = Arc::new(Stored {
            asked_at,
            gap,
            paused_until: asked_at + pause,
            stops: snapshot.history.stops.list(snapshot.clock),
        });
        self.stored.insert(key, stored.clone());
        Some(stored)
    }
}

fn has_stopped(stops: &[Stopped], client: &str) -> bool {
    stops.iter().any(|stop| *stop.client == *client)
}
