//! One queue per host.
//!
//! A request takes a [`QueueEntry`] on arrival, and trades it for a [`Slot`] when its turn has come.
//! No turn is handed out in advance, so a client that leaves costs nothing and a pause applies at
//! once. Only a host's first waiter has a timer for the next turn.

mod arrivals;
mod entry;
mod in_flight;
mod lanes;
mod slot;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};

use self::arrivals::{Arrivals, Source};
pub use self::entry::{QueueEntry, Turn};
use self::in_flight::InFlight;
use self::lanes::Lanes;
pub use self::slot::Slot;
use crate::config::PaceConfig;
use crate::http::{Host, Origin};
use crate::progress::{Progress, now};
use crate::rules::refusal::{Reason, Refusal};
use crate::store::Store;

const MAX_HOSTS: usize = 100_000;
/// With a store, which remembers a host for ten minutes more, idle ones go from this many on.
const MAX_IDLE_HOSTS: usize = 20_000;
const SWEEP_AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// Hosts are remembered until there are too many, since a site may raise its Crawl-delay.
pub struct Pacer {
    /// `None` if the pace is this process's alone.
    pub store: Option<Arc<Store>>,
    queues: DashMap<Host, Arc<Queue>, foldhash::fast::RandomState>,
    max_hosts: usize,
    last_sweep: Mutex<Option<Instant>>,
}

struct Queue {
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
}

/// One host's queue at this moment.
#[derive(Clone, Copy, Default)]
pub struct HostStatus {
    /// `None` until a request has been sent.
    pub gap: Option<Duration>,
    pub pause: Duration,
    pub waiting: usize,
    pub in_flight: usize,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            store: None,
            queues: DashMap::default(),
            max_hosts: MAX_HOSTS,
            last_sweep: Mutex::default(),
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
    /// `deadline` is the end of its `max_wait`.
    pub fn arrive(
        &self,
        limits: &PaceConfig,
        origin: &Origin,
        client: &Arc<str>,
        deadline: Instant,
    ) -> Result<QueueEntry, Refusal> {
        let known = self.queues.get(&origin.host).map(|queue| queue.clone());
        let queue = known.map_or_else(|| self.add_queue(&origin.host), Ok)?;
        Ok(QueueEntry::new(
            queue,
            self.store.clone(),
            Source {
                client: client.clone(),
                scheme: origin.scheme,
                port: origin.port,
            },
            limits,
            deadline,
        ))
    }

    pub fn statuses(&self) -> Vec<(Host, HostStatus)> {
        let status = |queue: &Queue| {
            let state = queue.lock();
            let (gap, pause) = state.in_flight.pace.gap_and_pause(now());
            (
                queue.host.clone(),
                HostStatus {
                    gap,
                    pause,
                    waiting: state.lanes.waiting() + state.awaiting_hours.waiting(),
                    in_flight: state.in_flight.count(),
                },
            )
        };
        self.queues.iter().map(|queue| status(&queue)).collect()
    }

    fn add_queue(&self, host: &Host) -> Result<Arc<Queue>, Refusal> {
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
            return Err(Reason::Overloaded
                .because(cause)
                .retry_after(Duration::from_secs(10)));
        }
        let new = || {
            Arc::new(Queue {
                host: host.clone(),
                state: Mutex::default(),
            })
        };
        Ok(self.queues.entry(host.clone()).or_insert_with(new).clone())
    }

    fn forget_idle_hosts(&self) {
        let mut last_sweep = self.last_sweep.lock();
        let now = now();
        if last_sweep.is_none_or(|last| now >= last + SWEEP_AT_MOST_EVERY) {
            *last_sweep = Some(now);
            let is_full = self.queues.len() >= self.max_hosts;
            self.queues.retain(|_, queue| {
                let pace = &queue.lock().in_flight.pace;
                // The store never hears of a host that has no gap.
                Arc::strong_count(queue) > 1
                    || !pace.is_idle(now)
                    || (!is_full && pace.was_used_with_no_gap())
            });
        }
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}
