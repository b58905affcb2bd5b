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
    sent: Instant,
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
        let sent = now();
        if state
            .last_sweep
            .is_none_or(|last| sent >= last + SWEEP_EVERY)
        {
            state.last_sweep = Some(sent);
            state.queues.retain(|_, queue| !queue.lock().is_idle(sent));
        }
        if state.queues.len() >= MAX_QUEUES && !state.queues.contains_key(&key) {
            return None;
        }
        let queue = state.queues.entry(key).or_default().clone();
        queue.lock().arrive(sent, began, terms);
        Some(ShadowEntry {
            queue,
            sent,
            limits,
        })
    }
}

impl ShadowEntry {
    /// Notes that the request has its answer, or will get none.
    pub fn end(self) -> Foreseen {
        let mut queue = self.queue.lock();
        let now = now();
        queue.answer(now, now - self.sent, self.limits)
    }
}
