//! One robots.txt per origin: fetched once however many ask, and kept until it expires.

mod body;
mod entry;
mod fetch;
mod sharing;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use dashmap::{DashMap, Entry as Slot};
use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use tokio::sync::watch;
use tokio::time::Instant;

use self::entry::Entry;
pub use self::entry::Standing;
pub use self::fetch::{Fetch, with_trail};
use crate::config::Config;
use crate::http::Origin;
use crate::rules::decision::Observer;
use crate::rules::identity::Agent;
use crate::rules::refusal::Reason;
use crate::rules::robots::Robots;
use crate::store::SharedRobots;
use crate::upstream::Upstream;

/// Room for 100,000 files of the sizes that real sites have.
const MAX_BYTES: u64 = 200 * 1024 * 1024;
const MAX_ORIGINS: u64 = 320_000;
/// A fetch outlives its request, so the limit on connections does not bound them.
const MAX_PENDING_FETCHES: usize = 10_000;

pub struct RobotsCache {
    shared_robots: Option<Arc<SharedRobots>>,
    observer: Arc<dyn Observer>,
    entries: Cache<Origin, Arc<Entry>, BySize, RandomState>,
    flights: DashMap<Origin, watch::Receiver<Option<Landed>>>,
}

/// How a fetch ended. Waiters take it from here, since the entry may expire or be evicted at once.
#[derive(Clone)]
struct Landed {
    fetched_as: Option<String>,
    entry: Arc<Entry>,
    standing: Standing,
}

impl RobotsCache {
    pub fn new(observer: Arc<dyn Observer>, shared_robots: Option<Arc<SharedRobots>>) -> Arc<Self> {
        Self::with_capacity(observer, shared_robots, MAX_BYTES)
    }

    fn with_capacity(
        observer: Arc<dyn Observer>,
        shared_robots: Option<Arc<SharedRobots>>,
        bytes: u64,
    ) -> Arc<Self> {
        // Few shards, because an entry must fit its shard's share of the bytes.
        let options = OptionsBuilder::new()
            .shards(4)
            .estimated_items_capacity(50_000)
            .weight_capacity(bytes)
            .build();
        let entries = Cache::with_options(
            options.expect("all options are set"),
            BySize,
            RandomState::default(),
            DefaultLifecycle::default(),
        );
        Arc::new(Self {
            shared_robots,
            observer,
            entries,
            flights: DashMap::new(),
        })
    }

    /// The rules for this agent, after a fetch if none are fresh.
    pub async fn standing(
        self: &Arc<Self>,
        fetcher: &Arc<impl Fetch>,
        config: &Arc<Config>,
        origin: &Origin,
        agent: &Agent,
    ) -> Standing {
        let cached = || {
            self.entries
                .get(origin)?
                .standing(Instant::now().into_std(), config, origin, agent)
        };
        let overloaded = || {
            Reason::Overloaded
                .because("too many robots.txt files are being fetched")
                .retry_after(Duration::from_secs(10))
        };
        loop {
            if let Some(standing) = cached() {
                return standing;
            }
            let is_full = self.flights.len() >= MAX_PENDING_FETCHES;
            let mut flight = match self.flights.entry(origin.clone()) {
                Slot::Occupied(flight) => flight.get().clone(),
                // Another fetch may have landed since the first look.
                Slot::Vacant(_) if let Some(standing) = cached() => return standing,
                Slot::Vacant(_) if is_full => return Err(overloaded()),
                Slot::Vacant(slot) => slot
                    .insert(self.start_fetch(fetcher.clone(), config, origin, agent))
                    .clone(),
            };
            let Ok(Some(landed)) = flight.wait_for(Option::is_some).await.as_deref().cloned()
            else {
                // The fetch was cut off, as at shutdown.
                self.flights
                    .remove_if(origin, |_, current| current.same_channel(&flight));
                return Err(overloaded());
            };
            let fetched_as = landed.fetched_as.as_deref();
            // A 401 or 403 is about one agent, so it settles nothing for another.
            let is_about_an_agent = [fetched_as, agent.name.as_deref()]
                .iter()
                .any(|name| landed.entry.has_shut_out(*name));
            if agent.is_named(fetched_as) || !is_about_an_agent {
                return landed.standing;
            }
        }
    }

    /// The last good copy, however old. Fetches nothing.
    pub fn held(&self, origin: &Origin) -> Option<Arc<Robots>> {
        self.entries.get(origin)?.last_good()
    }

    /// How many origins are cached, and their bytes.
    pub fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.entries.weight())
    }

    /// The fetch has its own task, so that one client leaving does not fail the others.
    fn start_fetch(
        self: &Arc<Self>,
        fetcher: Arc<impl Fetch>,
        config: &Arc<Config>,
        origin: &Origin,
        agent: &Agent,
    ) -> watch::Receiver<Option<Landed>> {
        let (sender, receiver) = watch::channel(None);
        let (cache, config, origin, agent) =
            (self.clone(), config.clone(), origin.clone(), agent.clone());
        tokio::spawn(async move {
            // The copy that may have to stand in could be evicted during the fetch.
            let mut entry = cache
                .entries
                .peek(&origin)
                .map(Arc::unwrap_or_clone)
                .unwrap_or_default();
            let now = || Instant::now().into_std();
            if let Some(shared_robots) = &cache.shared_robots {
                sharing::adopt(shared_robots, &config, &origin, &mut entry).await;
            }
            let standing = match entry.standing(now(), &config, &origin, &agent) {
                Some(standing) => standing,
                None => {
                    let fetched = fetcher.fetch(&config, &origin, &agent).await;
                    cache.observer.fetched(&origin, &agent, fetched.result());
                    if let Some(shared_robots) = &cache.shared_robots {
                        sharing::publish(shared_robots, &config, &origin, &fetched).await;
                    }
                    entry.update(now(), &config, &origin, &agent, fetched)
                }
            };
            let entry = Arc::new(entry);
            cache.entries.insert(origin.clone(), entry.clone());
            cache.flights.remove(&origin);
            sender.send_replace(Some(Landed {
                fetched_as: agent.name,
                entry,
                standing,
            }));
        });
        receiver
    }
}

/// Fetches without keeping anything.
pub async fn fetch_afresh(
    upstream: &Upstream,
    observer: &dyn Observer,
    config: &Arc<Config>,
    origin: &Origin,
    agent: &Agent,
) -> Standing {
    let fetched = upstream.fetch(config, origin, agent).await;
    observer.fetched(origin, agent, fetched.result());
    Entry::default().update(Instant::now().into_std(), config, origin, agent, fetched)
}

/// A floor on each entry's weight turns the one capacity into a bound on their count too.
#[derive(Clone)]
struct BySize;

impl Weighter<Origin, Arc<Entry>> for BySize {
    fn weight(&self, _: &Origin, entry: &Arc<Entry>) -> u64 {
        (entry.bytes_held() as u64).max(MAX_BYTES / MAX_ORIGINS)
    }
}
