//! The requests in flight to one host, and when they leave room for the next.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::rules::pace::{Feedback, HostPace, NextTurn, Terms};

/// An upload or a response that makes no progress for this long gives up its slot.
const STALL: Duration = Duration::from_secs(10);

/// When a request's bodies last moved. The next waiter looks at it, so a stall needs no timer.
#[derive(Debug)]
pub struct Progress(Mutex<Movement>);

#[derive(Clone, Copy, Debug)]
struct Movement {
    at: Instant,
    is_uploading: bool,
}

impl Progress {
    pub fn new(has_upload: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Movement {
            at: super::now(),
            is_uploading: has_upload,
        })))
    }

    /// Returns the time.
    pub fn touch(&self) -> Instant {
        let now = super::now();
        self.movement().at = now;
        now
    }

    pub fn end_upload(&self) {
        *self.movement() = Movement {
            at: super::now(),
            is_uploading: false,
        };
    }

    pub fn is_uploading(&self) -> bool {
        self.movement().is_uploading
    }

    pub fn last_moved(&self) -> Instant {
        self.movement().at
    }

    fn movement(&self) -> std::sync::MutexGuard<'_, Movement> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    Connecting,
    Sent,
    Answered,
}

struct Flight {
    progress: Arc<Progress>,
    terms: Terms,
    stage: Stage,
}

impl Flight {
    /// Connecting and waiting for the head are no stalls.
    fn stalls_at(&self) -> Option<Instant> {
        let Movement { at, is_uploading } = *self.progress.movement();
        (self.stage == Stage::Answered || (self.stage == Stage::Sent && is_uploading))
            .then(|| at + STALL)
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
pub struct Flights {
    pub pace: HostPace,
    flights: Vec<Flight>,
}

impl Flights {
    /// What the host's very next turn looks like for a request on these terms.
    pub fn outlook(&mut self, now: Instant, terms: Terms) -> Outlook {
        // A stall matters only to a request that a flight could hold up.
        if self.flights.len() >= terms.concurrency
            || self.flights.iter().any(Flight::gap_is_pending)
        {
            self.release_stalled(now);
        }
        let pending = self.flights.iter().filter(|flight| flight.gap_is_pending());
        let NextTurn {
            earliest,
            awaits_a_gap,
        } = self
            .pace
            .next_turn(now, terms.gap, pending.map(|flight| flight.terms.gap));
        if awaits_a_gap || self.flights.len() >= terms.concurrency {
            let next_stall = self.flights.iter().filter_map(Flight::stalls_at).min();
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

    pub fn take_off(&mut self, progress: &Arc<Progress>, terms: Terms) {
        self.flights.push(Flight {
            progress: progress.clone(),
            terms,
            stage: Stage::Connecting,
        });
    }

    pub fn sent(&mut self, now: Instant, progress: &Arc<Progress>, terms: Terms) {
        self.set_stage(progress, Stage::Sent);
        self.pace.start_gap(now, terms);
    }

    /// Counts even if the flight has lost its slot to a stall.
    pub fn answered(
        &mut self,
        now: Instant,
        progress: &Arc<Progress>,
        terms: Terms,
        feedback: Feedback,
    ) {
        self.set_stage(progress, Stage::Answered);
        // Connecting and sending take uneven time. Only the head proves that the site has seen it.
        if terms.concurrency == 1 {
            self.pace.start_gap(now, terms);
        }
        self.pace.hear(now, terms.gap, feedback);
    }

    pub fn land(&mut self, now: Instant, progress: &Arc<Progress>) {
        if let Some(at) = self
            .flights
            .iter()
            .position(|flight| Arc::ptr_eq(&flight.progress, progress))
        {
            self.release(now, at);
        }
    }

    /// Also true once it has landed.
    pub fn has_stalled(&self, now: Instant, progress: &Arc<Progress>) -> bool {
        let flight = self
            .flights
            .iter()
            .find(|flight| Arc::ptr_eq(&flight.progress, progress));
        flight.is_none_or(|flight| flight.stalls_at().is_some_and(|stalled| stalled <= now))
    }

    pub fn count(&self) -> usize {
        self.flights.len()
    }

    fn set_stage(&mut self, progress: &Arc<Progress>, stage: Stage) {
        if let Some(flight) = self
            .flights
            .iter_mut()
            .find(|flight| Arc::ptr_eq(&flight.progress, progress))
        {
            flight.stage = stage;
        }
    }

    fn release_stalled(&mut self, now: Instant) {
        for at in (0..self.flights.len()).rev() {
            if let Some(stalled) = self.flights[at]
                .stalls_at()
                .filter(|stalled| *stalled <= now)
            {
                self.release(stalled, at);
            }
        }
    }

    /// A request that was sent and ends with no answer starts its gap then.
    fn release(&mut self, now: Instant, at: usize) {
        let flight = self.flights.swap_remove(at);
        if flight.stage == Stage::Sent && flight.gap_is_pending() {
            self.pace.start_gap(now, flight.terms);
        }
        if self.flights.is_empty() {
            self.flights = Vec::new();
        }
    }
}
