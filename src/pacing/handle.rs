//! One request's dealings with its queue's history: whether it is stopped, and what its answer shows.

use std::sync::Arc;
use std::time::Instant;

use super::{Queue, State, now};
use crate::rules::answer::SiteAnswer;
use crate::rules::refusal::Refusal;
use crate::rules::stop::{Counted, Outcome, Requester};
use crate::rules::streaks::InStreak;
use crate::store::{Site, Store};

/// One request's link to its queue and to the store, from its arrival to its end.
pub(super) struct QueueHandle {
    pub queue: Arc<Queue>,
    pub store: Option<Arc<Store>>,
    pub site: Site,
    pub requester: Requester,
}

/// Follows a request that report mode lets pass. It counts towards its own client's stop, and
/// affects nothing else.
pub struct Watch {
    handle: QueueHandle,
    is_answered: bool,
}

impl QueueHandle {
    /// The refusal for a client that is stopped, as far as this process knows.
    pub fn check(&self, state: &State, now: Instant) -> Result<(), Refusal> {
        let history = state.history.get(now);
        let stop = history.and_then(|(history, now)| history.stops.barring(now, &self.requester));
        stop.map_or(Ok(()), |stop| Err(stop.refusal(&self.site.host)))
    }

    /// Whether a request with no gap may go without a turn. It asks the store, unless the copy will do.
    pub async fn admit(&self) -> bool {
        let Some(store) = &self.store else {
            return true;
        };
        let will_do = {
            let state = self.queue.lock();
            // Only the store can tell which process gets the probe.
            state.history.admits(now()) && !self.is_stopped(&state)
        };
        if will_do {
            return true;
        }
        let Some((is_admitted, snapshot)) = store.admit(&self.site, &self.requester).await else {
            return true;
        };
        let history = &mut self.queue.lock().history;
        history.adopt_admission(is_admitted, snapshot);
        is_admitted
    }

    /// Reads the history again before an old copy refuses, since another process's probe may have
    /// ended the stop.
    pub async fn confirm_stop(&self) {
        let Some(store) = &self.store else {
            return;
        };
        let is_in_doubt = {
            let state = self.queue.lock();
            self.is_stopped(&state) && !state.history.is_fresh(now())
        };
        // Boxed, so that all other requests are spared its memory.
        if is_in_doubt && let Ok((_, snapshot)) = Box::pin(store.look(&self.site)).await {
            self.queue.lock().history.adopt(snapshot);
        }
    }

    /// The last step before a request goes. If its client is stopped, it is the probe from here on.
    pub fn let_through(&self, state: &mut State) -> Result<(), Refusal> {
        let now = now();
        self.check(state, now)?;
        if self.is_stopped(state) {
            state.history.change(now, |history, now| {
                history.stops.let_through(now, &self.requester);
            });
        }
        Ok(())
    }

    /// Counts the outcome for or against a stop.
    pub fn end(&self, state: &mut State, outcome: Outcome) -> Option<InStreak> {
        let now = now();
        let matters = match (state.history.get(now), &outcome) {
            (Some((history, _)), _) => history.stops.is_affected_by(&self.requester, &outcome),
            (None, Outcome::Answered(answer)) => self.requester.rules.counts(answer),
            (None, _) => false,
        };
        if !matters {
            return None;
        }
        if let Some(store) = &self.store {
            store.ended(&self.site, &self.requester, outcome);
        }
        let counted = state.history.change(now, |history, now| {
            history.stops.hear(now, &self.requester, outcome)
        });
        if matches!(counted, Some(Counted::BeganStop { .. } | Counted::KeptStop)) {
            state.lanes.wake_client(&self.requester.client);
        }
        let queue = self.site.queue.clone();
        counted.map(|counted| InStreak { queue, counted })
    }

    fn is_stopped(&self, state: &State) -> bool {
        let history = state.history.get(now());
        history.is_some_and(|(history, _)| history.stops.has_stopped(&self.requester))
    }
}

impl Watch {
    /// Also returns the refusal that the request would get if it were enforced.
    pub(super) async fn start(handle: QueueHandle) -> (Self, Option<Refusal>) {
        let watch = Self {
            handle,
            is_answered: false,
        };
        let handle = &watch.handle;
        handle.confirm_stop().await;
        let mut verdict = handle.check(&handle.queue.lock(), now());
        if verdict.is_ok() {
            handle.admit().await;
            verdict = handle.let_through(&mut handle.queue.lock());
        }
        (watch, verdict.err())
    }

    pub fn answered(&mut self, answer: SiteAnswer) -> Option<InStreak> {
        self.is_answered = true;
        let state = &mut self.handle.queue.lock();
        self.handle.end(state, Outcome::Answered(answer))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.is_answered {
            self.handle
                .end(&mut self.handle.queue.lock(), Outcome::Failed);
        }
    }
}
