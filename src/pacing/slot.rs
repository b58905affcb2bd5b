//! The right to have one request in flight.

use std::sync::Arc;

use super::flights::Flights;
use super::{Progress, Queue, now};
use crate::rules::pace::{Feedback, Terms};

/// The response's body owns it, so every way in which a request can end frees it.
pub struct Slot {
    queue: Arc<Queue>,
    progress: Arc<Progress>,
    terms: Terms,
}

impl Slot {
    pub(super) fn new(queue: Arc<Queue>, progress: Arc<Progress>, terms: Terms) -> Self {
        Self { queue, progress, terms }
    }

    /// The connection is ready, and the request is being written.
    pub fn sent(&self) {
        self.progress.touch();
        self.change(|flights| flights.sent(now(), &self.progress, self.terms));
    }

    /// The response's head has come.
    pub fn answered(&self, feedback: Feedback) {
        self.progress.touch();
        self.change(|flights| flights.answered(now(), &self.progress, self.terms, feedback));
    }

    fn change(&self, change: impl FnOnce(&mut Flights)) {
        let mut state = self.queue.lock();
        change(&mut state.flights);
        state.lanes.wake_first();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.change(|flights| flights.land(now(), &self.progress));
    }
}
