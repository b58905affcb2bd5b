//! The right to have one request in flight.

use std::sync::Arc;

use super::in_flight::InFlight;
use super::{Progress, Queue, now};
use crate::rules::pace::{Feedback, Terms};
use crate::store::Lease;

/// The exchange with the site owns it, so every way in which a request can end frees it.
pub struct Slot {
    queue: Arc<Queue>,
    progress: Arc<Progress>,
    terms: Terms,
    /// The store hears of each change before the next waiter wakes and asks it.
    pub(super) lease: Option<Box<Lease>>,
}

impl Slot {
    pub(super) fn new(queue: Arc<Queue>, progress: Arc<Progress>, terms: Terms) -> Self {
        Self {
            queue,
            progress,
            terms,
            lease: None,
        }
    }

    /// Whether the turn still stands: no pause has begun, and other processes still know of it.
    ///
    /// Nothing may be awaited between this and the write.
    pub async fn confirm(&mut self, has_waited: bool) -> bool {
        if let Some(lease) = &mut self.lease
            && !lease.confirm(has_waited).await
        {
            return false;
        }
        !self.queue.lock().in_flight.pace.is_paused(now())
    }

    /// The connection is ready, and the request is being written.
    pub fn sent(&mut self) {
        self.lease.iter_mut().for_each(|lease| lease.sent());
        let now = self.progress.touch();
        self.change(|in_flight| in_flight.sent(now, &self.progress, self.terms));
    }

    /// The response's head has come.
    pub fn answered(&mut self, feedback: Feedback) {
        self.lease
            .iter_mut()
            .for_each(|lease| lease.answered(feedback));
        let now = self.progress.touch();
        self.change(|in_flight| in_flight.answered(now, &self.progress, self.terms, feedback));
    }

    fn change(&self, change: impl FnOnce(&mut InFlight)) {
        let mut state = self.queue.lock();
        change(&mut state.in_flight);
        state.lanes.wake_first();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.lease = None;
        self.change(|in_flight| in_flight.finish(now(), &self.progress));
    }
}
