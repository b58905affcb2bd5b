//! The shadow queues in which report mode foresees its clients' waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::progress::now;
use crate::rules::foresight::{Foreseen, ShadowQueue, WaitLimits};
use crate::rules::pace::Terms;
use crate::rules::queue::QueueKey;

const MAX_QUEUES: usize = 100_000;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// One shadow queue for each client at each site.
#[derive(Default)]
pub struct Shadows(Mutex<State>);

#[derive(Default)]
struct State {
    queues: HashMap<(Arc<str>, QueueKey), Arc<Mutex<ShadowQueue>>>,
    last_sweep: Option<Instant>,
}

/// A request's place in its shadow queue. It must be ended, however the request does.
pub struct ShadowEntry {
    queue: Arc<Mutex<ShadowQueue>>,
    joined: Instant,
    limits: WaitLimits,
}

impl Shadows {
    /// Adds a request that is being sent now. `None` if there is no room for its queue.
    pub fn join(
        &self,
        key: (Arc<str>, QueueKey),
        began: Instant,
        terms: Terms,
        limits: WaitLimits,
    ) -> Option<ShadowEntry> {
        let state = &mut *self.0.lock();
        let joined = now();
        if state
            .last_sweep
            .is_none_or(|last| joined >= last + SWEEP_EVERY)
        {
            state.last_sweep = Some(joined);
            state
                .queues
                .retain(|_, queue| !queue.lock().is_idle(joined));
        }
        if state.queues.len() >= MAX_QUEUES && !state.queues.contains_key(&key) {
            return None;
        }
        let queue = state.queues.entry(key).or_default().clone();
        queue.lock().arrive(joined, began, terms);
        Some(ShadowEntry {
            queue,
            joined,
            limits,
        })
    }
}

impl ShadowEntry {
    /// Notes that the request has its answer, or will get none.
    ///
    /// `with_site` leaves out the time to connect, since paced requests would share one connection.
    pub fn end(self, with_site: Option<Duration>) -> Foreseen {
        let mut queue = self.queue.lock();
        let now = now();
        queue.answer(now, with_site.unwrap_or(now - self.joined), self.limits)
    }
}
