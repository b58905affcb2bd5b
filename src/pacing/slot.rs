//! The right to have one request in flight.

use std::sync::Arc;
use std::time::Instant;

use super::handle::QueueHandle;
use super::{Progress, State, now};
use crate::rules::answer::SiteAnswer;
use crate::rules::pace::Terms;
use crate::rules::stop::Outcome;
use crate::rules::streaks::InStreak;
use crate::store::Lease;

/// The exchange with the site owns it, so every way in which a request can end frees it.
pub struct Slot {
    handle: Arc<QueueHandle>,
    progress: Arc<Progress>,
    terms: Terms,
    taken: Instant,
    /// What it would come to if the slot were dropped now. `None` once the site has answered.
    outcome: Option<Outcome>,
    /// The store hears of each change before the next waiter wakes and asks it.
    pub(super) lease: Option<Box<Lease>>,
}

impl Slot {
    pub(super) fn new(handle: Arc<QueueHandle>, progress: Arc<Progress>, terms: Terms) -> Self {
        Self {
            handle,
            progress,
            terms,
            taken: now(),
            outcome: Some(Outcome::Unsent),
            lease: None,
        }
    }

    /// Whether the turn still stands: no pause or stop has begun, and other processes still know of it.
    ///
    /// Nothing may be awaited between this and the write.
    pub async fn confirm(&mut self, has_waited: bool) -> bool {
        if let Some(lease) = &mut self.lease
            && !lease.confirm(has_waited).await
        {
            return false;
        }
        let state = self.handle.queue.lock();
        let now = now();
        !state.in_flight.pace.is_paused(now) && self.handle.check(&state, now).is_ok()
    }

    /// The connection is ready, and the request is being written.
    pub fn sent(&mut self) {
        self.outcome = Some(Outcome::Failed);
        if let Some(lease) = &mut self.lease {
            lease.sent();
        }
        let now = self.progress.touch();
        let mut state = self.handle.queue.lock();
        state.in_flight.sent(now, &self.progress, self.terms);
        state.lanes.wake_first();
    }

    /// The response's head has come, or the site has been silent for too long.
    ///
    /// Returns how the answer counts towards a stop, if it does.
    pub fn answered(&mut self, answer: SiteAnswer) -> Option<InStreak> {
        self.outcome = None;
        let now = self.progress.touch();
        let mut state = self.handle.queue.lock();
        // A stop and a pause go first, or another process could take a turn ahead of them.
        let streak = self.handle.end(&mut state, Outcome::Answered(answer));
        self.adjust_pace(&mut state, now, answer);
        if let Some(lease) = &mut self.lease {
            lease.start_gap();
        }
        state.in_flight.answered(now, &self.progress, self.terms);
        state.lanes.note_answer(now - self.taken);
        state.lanes.wake_first();
        streak
    }

    fn adjust_pace(&self, state: &mut State, now: Instant, answer: SiteAnswer) {
        let backoff = state.in_flight.pace.backoff();
        let gap = self.terms.gap.max(state.history.floor(now));
        let affects_limit = !answer.is_good() || !state.history.is_empty(now);
        if let Some(store) = &self.handle.store
            && (affects_limit || self.lease.is_some())
        {
            let own_backoff = self.lease.is_none().then_some(backoff);
            store.answered(&self.handle.site, answer, self.terms.gap, own_backoff);
        }
        let is_overloaded = affects_limit
            && state.history.change(now, |history, now| {
                history.limit.hear(now, gap.max(backoff), &answer)
            });
        for feedback in answer.feedback(is_overloaded) {
            state.in_flight.pace.hear(now, gap, feedback);
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.handle.queue.lock();
        if let Some(outcome) = self.outcome {
            self.handle.end(&mut state, outcome);
        }
        self.lease = None;
        state.in_flight.finish(now(), &self.progress);
        state.lanes.wake_first();
    }
}
