//! One robots.txt per origin and agent name: fetched once however many ask, and kept until it expires.

mod asked;
mod body;
mod cookies;
mod copies;
mod copy;
mod entry;
mod fetch;
mod hop;
mod line;
mod refresh;
mod sharing;
#[cfg(test)]
mod tests;
mod trail;
mod validators;

use std::sync::Arc;

use dashmap::{DashMap, Entry as Slot};
use tokio::sync::watch;

use self::asked::Asked;
pub use self::copies::{Copies, OriginSummary};
pub use self::copy::Standing;
use self::entry::NameId;
pub use self::fetch::{Fetch, Fetcher};
pub use self::trail::with_trail;
use crate::config::Config;
use crate::http::Origin;
use crate::rules::clients::Mode;
use crate::rules::identity::Agent;
use crate::rules::observer::Observer;
use crate::rules::refusal::Refusal;
use crate::store::Store;

/// Room for 100,000 files of the sizes that real sites have.
const MAX_BYTES: u64 = 224 * 1024 * 1024;
/// A command that fetches each file once keeps them only to judge redirects by.
const MAX_BYTES_IN_A_COMMAND: u64 = 8 * 1024 * 1024;
/// A fetch outlives its request, so the limit on connections does not bound them.
const MAX_PENDING_FETCHES: usize = 10_000;

pub struct RobotsCache<F = Fetcher> {
    pub copies: Copies,
    pub asked: Asked,
    fetcher: F,
    observer: Arc<dyn Observer>,
    /// Waiters take the result from here, since the copy may expire or be evicted at once.
    flights: DashMap<(Origin, NameId), watch::Receiver<Option<Standing>>>,
}

/// Who wants which origin's rules.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub config: &'a Arc<Config>,
    pub origin: &'a Origin,
    pub agent: &'a Agent,
    /// In report mode, a redirect to a page waits for no turn, as no page does.
    pub mode: Mode,
}

impl RobotsCache {
    /// The cache of a running proxy, which shares its copies through the store.
    pub fn new(fetcher: Fetcher, observer: Arc<dyn Observer>) -> Arc<Self> {
        let store = fetcher.pacer.store.clone();
        Self::with_capacity(fetcher, observer, store, MAX_BYTES)
    }

    /// The cache of `check` or `explain`.
    pub fn for_a_command(fetcher: Fetcher, observer: Arc<dyn Observer>) -> Arc<Self> {
        Self::with_capacity(fetcher, observer, None, MAX_BYTES_IN_A_COMMAND)
    }
}

impl<F: Fetch> RobotsCache<F> {
    fn with_capacity(
        fetcher: F,
        observer: Arc<dyn Observer>,
        store: Option<Arc<Store>>,
        bytes: u64,
    ) -> Arc<Self> {
        Arc::new(Self {
            asked: Asked::new(store.clone()),
            copies: Copies::new(store, bytes),
            fetcher,
            observer,
            flights: DashMap::new(),
        })
    }

    /// The rules for this agent, after a fetch if none are fresh.
    pub async fn standing(self: &Arc<Self>, wanted: Wanted<'_>) -> Standing {
        if let Some(standing) = self.copies.fresh(wanted) {
            return standing;
        }
        let key = (wanted.origin.clone(), NameId::of(wanted.agent));
        let is_full = self.flights.len() >= MAX_PENDING_FETCHES;
        let mut flight = match self.flights.entry(key.clone()) {
            Slot::Occupied(flight) => flight.get().clone(),
            // Another fetch may have landed since the first look.
            Slot::Vacant(_) if let Some(standing) = self.copies.fresh(wanted) => return standing,
            Slot::Vacant(_) if is_full => return Err(too_many_fetches()),
            Slot::Vacant(slot) => slot.insert(self.start_fetch(wanted)).clone(),
        };
        let landed = flight.wait_for(Option::is_some).await.ok();
        landed.and_then(|landed| landed.clone()).unwrap_or_else(|| {
            // The fetch was cut off, as at shutdown.
            self.flights
                .remove_if(&key, |_, current| current.same_channel(&flight));
            Err(too_many_fetches())
        })
    }

    /// The fetch has its own task, so that one client leaving does not fail the others.
    fn start_fetch(self: &Arc<Self>, wanted: Wanted) -> watch::Receiver<Option<Standing>> {
        let (sender, receiver) = watch::channel(None);
        let cache = self.clone();
        let config = wanted.config.clone();
        let origin = wanted.origin.clone();
        let agent = wanted.agent.clone();
        let mode = wanted.mode;
        tokio::spawn(async move {
            let wanted = Wanted {
                config: &config,
                origin: &origin,
                agent: &agent,
                mode,
            };
            let standing = cache.refresh(wanted).await;
            cache.flights.remove(&(origin, NameId::of(&agent)));
            sender.send_replace(Some(standing));
        });
        receiver
    }
}

fn too_many_fetches() -> Refusal {
    Refusal::overloaded("too many robots.txt files are being fetched")
}
