//! The requests in flight to one host, and when they leave room for the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::progress::{Progress, now};
use crate::rules::pace::{HostPace, NextTurn, Terms};

/// An upload or a response that makes no progress for this long gives up its slot.
const STALL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    Connecting,
    Sent,
    Answered,
}

struct InFlightRequest {
    progress: Arc<Progress>,
    terms: Terms,
    stage: Stage,
    started: Instant,
}

impl InFlightRequest {
    /// Connecting and waiting for the head are no stalls.
    fn stalls_at(&self) -> Option<Instant> {
        let is_uploading = self.progress.is_uploading();
        (self.stage == Stage::Answered || (self.stage == Stage::Sent && is_uploading))
            .then(|| self.progress.last_moved() + STALL)
    }

    /// Whether the moment from which its gap counts is still to come.
    fn gap_is_pending(&self) -> bool {
        self.stage == Stage::Connecting
            || (self.stage == Stage::Sent && self.terms.concurrency == 1)
    }
}

pub struct Outlook {
    /// The next turn cannot come sooner than this.
    pub earliest: Instant,
    /// When to look again. `None` if only another request's progress can change anything.
    pub look_again: Option<Instant>,
    pub is_free: bool,
}

#[derive(Default)]
pub struct InFlight {
    pub pace: HostPace,
    requests: Vec<InFlightRequest>,
}

impl InFlight {
    /// What the host's very next turn looks like for a request on these terms.
    pub fn outlook(&mut self, now: Instant, terms: Terms) -> Outlook {
        // A stall matters only to a request that one in flight could hold up.
        if self.requests.len() >= terms.concurrency
            || self.requests.iter().any(InFlightRequest::gap_is_pending)
        {
            self.release_stalled(now);
        }
        let pending = self
            .requests
            .iter()
            .filter(|request| request.gap_is_pending());
        let NextTurn {
            earliest,
            awaits_a_gap,
        } = self
            .pace
            .next_turn(now, terms, pending.map(|request| request.terms));
        if awaits_a_gap || self.requests.len() >= terms.concurrency {
            let next_stall = self
                .requests
                .iter()
                .filter_map(InFlightRequest::stalls_at)
                .min();
            return Outlook {
                earliest,
                look_again: next_stall,
                is_free: false,
            };
        }
        Outlook {
            earliest,
            look_again: Some(earliest),
            is_free: earliest == now,
        }
    }

    pub fn start(&mut self, progress: &Arc<Progress>, terms: Terms) {
        self.requests.push(InFlightRequest {
            progress: progress.clone(),
            terms,
            stage: Stage::Connecting,
            started: now(),
        });
    }

    pub fn sent(&mut self, now: Instant, progress: &Arc<Progress>, terms: Terms) {
        self.set_stage(progress, Stage::Sent);
        self.pace.start_gap(now, terms);
    }

    /// Counts even if the request has lost its slot to a stall.
    pub fn answered(&mut self, now: Instant, progress: &Arc<Progress>, terms: Terms) {
        self.set_stage(progress, Stage::Answered);
        // Connecting and sending take uneven time. Only the head proves that the site has seen it.
        if terms.concurrency == 1 {
            self.pace.start_gap(now, terms);
        }
    }

    pub fn finish(&mut self, now: Instant, progress: &Arc<Progress>) {
        if let Some(at) = self
            .requests
            .iter()
            .position(|request| Arc::ptr_eq(&request.progress, progress))
        {
            self.release(now, at);
        }
    }

    /// Also true once it has finished.
    pub fn has_stalled(&self, now: Instant, progress: &Arc<Progress>) -> bool {
        let request = self
            .requests
            .iter()
            .find(|request| Arc::ptr_eq(&request.progress, progress));
        request.is_none_or(|request| request.stalls_at().is_some_and(|stalled| stalled <= now))
    }

    /// When the oldest request started, if there is no room for another on these terms.
    pub fn full_since(&self, terms: Terms) -> Option<Instant> {
        let oldest = self.requests.iter().map(|request| request.started).min();
        oldest.filter(|_| self.requests.len() >= terms.concurrency)
    }

    pub fn count(&self) -> usize {
        self.requests.len()
    }

    fn set_stage(&mut self, progress: &Arc<Progress>, stage: Stage) {
        if let Some(request) = self
            .requests
            .iter_mut()
            .find(|request| Arc::ptr_eq(&request.progress, progress))
        {
            request.stage = stage;
        }
    }

    fn release_stalled(&mut self, now: Instant) {
        for at in (0..self.requests.len()).rev() {
            if let Some(stalled) = self.requests[at]
                .stalls_at()
                .filter(|stalled| *stalled <= now)
            {
                self.release(stalled, at);
            }
        }
    }

    /// A request that was sent and ends with no answer starts its gap then.
    fn release(&mut self, now: Instant, at: usize) {
        let request = self.requests.swap_remove(at);
        if request.stage == Stage::Sent && request.gap_is_pending() {
            self.pace.start_gap(now, request.terms);
        }
        if self.requests.is_empty() {
            self.requests = Vec::new();
        }
    }
}
