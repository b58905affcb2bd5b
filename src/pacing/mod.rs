//! One queue per site: a host and those that share its pace.
//!
//! A request takes a [`QueueEntry`] on arrival, and trades it for a [`Slot`] when its turn has come.
//! No turn is handed out in advance, so a client that leaves costs nothing and a pause applies at
//! once. Only a queue's first waiter has a timer for the next turn.

mod arrivals;
mod beat;
mod entry;
mod give_ups;
mod handle;
mod history;
mod holds;
mod in_flight;
mod lanes;
#[cfg(test)]
mod refusal_tests;
mod shadows;
mod slot;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};

use self::arrivals::Arrivals;
use self::beat::Beat;
pub use self::entry::{QueueEntry, Turn};
use self::handle::QueueHandle;
pub use self::handle::Watch;
use self::history::LocalHistory;
use self::holds::{Hold, Holds};
use self::in_flight::InFlight;
use self::lanes::Lanes;
pub use self::lanes::{Place, Rank};
pub use self::shadows::ShadowEntry;
use self::shadows::Shadows;
pub use self::slot::Slot;
use crate::config::Config;
use crate::http::{Host, Origin};
use crate::progress::{Progress, now};
use crate::rules::pace::Feedback;
use crate::rules::queue::QueueKey;
use crate::rules::refusal::Refusal;
use crate::rules::stop::{Requester, Stopped};
use crate::rules::visit::Visits;
use crate::store::{Site, Store};

const MAX_HOSTS: usize = 100_000;
/// With a store, which remembers a host for ten minutes more, idle ones go from this many on.
const MAX_IDLE_HOSTS: usize = 20_000;
const SWEEP_AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// Hosts are remembered until there are too many, since a site may raise its Crawl-delay.
pub struct Pacer {
    /// `None` if the pace is this process's alone.
    pub store: Option<Arc<Store>>,
    pub visits: Mutex<Visits>,
    pub shadows: Shadows,
    queues: DashMap<QueueKey, Arc<Queue>, foldhash::fast::RandomState>,
    holds: Arc<Holds>,
    /// Set once there are enough hosts to gain by it.
    beat: OnceLock<Beat>,
    max_hosts: usize,
    last_sweep: Mutex<Option<Instant>>,
    /// It starts at random, so that no two processes give a request the same id.
    next_request: AtomicU64,
}

struct Queue {
    /// The first of its hosts that was asked for.
    host: Host,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    arrivals: Arrivals,
    lanes: Lanes,
    /// Those that wait for hours to open, and are not in `lanes`.
    awaiting_hours: Lanes,
    in_flight: InFlight,
    history: LocalHistory,
}

/// One queue at this moment.
pub struct QueueStatus {
    pub key: QueueKey,
    /// The first of its hosts that was asked for.
    pub host: Host,
    /// `None` until a request has been sent.
    pub gap: Option<Duration>,
    pub floor: Duration,
    pub pause: Duration,
    pub stops: Vec<Stopped>,
    pub waiting: usize,
    pub in_flight: usize,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            store: None,
            visits: Mutex::default(),
            shadows: Shadows::default(),
            queues: DashMap::default(),
            holds: Arc::default(),
            beat: OnceLock::new(),
            max_hosts: MAX_HOSTS,
            last_sweep: Mutex::default(),
            next_request: getrandom::u64().unwrap_or_default().into(),
        }
    }
}

impl Pacer {
    pub fn new(store: Option<Arc<Store>>) -> Self {
        Self {
            store,
            ..Self::default()
        }
    }

    /// Called before the request is judged, to fix its order among its client's.
    /// `deadline` is the end of its `max_wait` or `max_hold`.
    pub fn arrive(
        &self,
        config: &Config,
        origin: &Origin,
        place: impl Into<Place>,
        deadline: Instant,
    ) -> Result<QueueEntry, Refusal> {
        let place = place.into();
        let handle = self.handle(config, &origin.host, &place.client)?;
        let hold = place.will_wait.then(|| {
            let begins = place.arrived + config.pace.max_wait;
            let limit = config.network.max_connections / 2;
            Hold::new(self.holds.clone(), place.client.clone(), begins, limit).into()
        });
        Ok(QueueEntry::new(
            handle,
            origin,
            place,
            hold,
            &config.pace,
            deadline,
            self.beat.get().copied(),
        ))
    }

    /// Follows a request that report mode lets pass, and returns the refusal that a stop would give it.
    ///
    /// `None` if there is no room for its queue.
    pub async fn watch(
        &self,
        config: &Config,
        host: &Host,
        client: &Arc<str>,
    ) -> Option<(Watch, Option<Refusal>)> {
        let handle = self.handle(config, host, client).ok()?;
        Some(Watch::start(handle).await)
    }

    /// Pauses a host and its queue, in every process, for an answer that was no page's.
    pub fn pause(&self, config: &Config, host: &Host, length: Duration) {
        let site = Site::of(config, host);
        if let Some(store) = &self.store {
            store.pause(&site, length);
        }
        if let Ok(queue) = self.queue_of(&site) {
            let mut state = queue.lock();
            let pause = Feedback::SlowDown(Some(length));
            state.in_flight.pace.hear(now(), Duration::ZERO, pause);
            state.lanes.wake_first();
        }
    }

    /// What is left of a pause that this process knows of.
    pub fn pause_left_here(&self, config: &Config, host: &Host) -> Duration {
        let queue = self.queues.get(&config.queue_of(host));
        let until = queue.and_then(|queue| queue.lock().in_flight.pace.paused_until());
        until.map_or(Duration::ZERO, |until| until - now())
    }

    /// What is left of a pause that any process knows of, as far as the store can be read.
    pub async fn pause_left(&self, config: &Config, host: &Host) -> Duration {
        let mut left = Duration::ZERO;
        if let Some(store) = &self.store
            && let Ok((stored, _)) = store.look(&Site::of(config, host)).await
        {
            left = stored;
        }
        left.max(self.pause_left_here(config, host))
    }

    pub fn status(&self, key: &QueueKey) -> Option<QueueStatus> {
        Some(self.queues.get(key)?.status(key))
    }

    pub fn statuses(&self) -> Vec<QueueStatus> {
        let queues = self.queues.iter();
        queues.map(|queue| queue.status(queue.key())).collect()
    }

    fn handle(
        &self,
        config: &Config,
        host: &Host,
        client: &Arc<str>,
    ) -> Result<QueueHandle, Refusal> {
        let site = Site::of(config, host);
        Ok(QueueHandle {
            queue: self.queue_of(&site)?,
            store: self.store.clone(),
            site,
            requester: Requester {
                client: client.clone(),
                id: self.next_request.fetch_add(1, Ordering::Relaxed),
                rules: config.stop_rules(host),
            },
        })
    }

    fn queue_of(&self, site: &Site) -> Result<Arc<Queue>, Refusal> {
        let known = self.queues.get(&site.queue).map(|queue| queue.clone());
        known.map_or_else(|| self.add_queue(site), Ok)
    }

    fn add_queue(&self, site: &Site) -> Result<Arc<Queue>, Refusal> {
        if self.queues.len() >= beat::FROM_HOSTS {
            self.beat.get_or_init(|| Beat::starting(now()));
        }
        let crowded = if self.store.is_some() {
            MAX_IDLE_HOSTS
        } else {
            self.max_hosts
        };
        if self.queues.len() >= crowded {
            self.forget_idle_hosts();
        }
        // Forgetting a host that is still in its gap would let its next request go early.
        if self.queues.len() >= self.max_hosts {
            let cause = format!("{} hosts are being paced at once", self.max_hosts);
            return Err(Refusal::overloaded(cause));
        }
        let new = || {
            Arc::new(Queue {
                host: site.host.clone(),
                state: Mutex::default(),
            })
        };
        Ok(self
            .queues
            .entry(site.queue.clone())
            .or_insert_with(new)
            .clone())
    }

    fn forget_idle_hosts(&self) {
        let mut last_sweep = self.last_sweep.lock();
        let now = now();
        if last_sweep.is_none_or(|last| now >= last + SWEEP_AT_MOST_EVERY) {
            *last_sweep = Some(now);
            let is_full = self.queues.len() >= self.max_hosts;
            self.queues.retain(|_, queue| {
                let state = queue.lock();
                let pace = &state.in_flight.pace;
                // A store holds the history, but never hears of the turns at a host that has no gap.
                let is_only_here = pace.was_used_with_no_gap()
                    || (self.store.is_none() && !state.history.is_empty(now));
                Arc::strong_count(queue) > 1 || !pace.is_idle(now) || (!is_full && is_only_here)
            });
        }
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn status(&self, key: &QueueKey) -> QueueStatus {
        let state = self.lock();
        let now = now();
        let (gap, pause) = state.in_flight.pace.gap_and_pause(now);
        let floor = state.history.floor(now);
        let history = state.history.get(now);
        QueueStatus {
            key: key.clone(),
            host: self.host.clone(),
            gap: gap.map(|gap| gap.max(floor)),
            floor,
            pause,
            stops: history.map_or(Vec::new(), |(history, now)| history.stops.list(now)),
            waiting: state.lanes.waiting() + state.awaiting_hours.waiting(),
            in_flight: state.in_flight.count(),
        }
    }
}
