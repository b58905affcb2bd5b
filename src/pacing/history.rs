//! This process's copy of a queue's history.
//!
//! It hears of every answer that this process gets, and is replaced whenever the store answers. So
//! it decides alone where there is no store, or the store is down.

use std::time::{Duration, Instant};

use crate::rules::history::History;
use crate::store::Snapshot;

/// How long a request that takes no turn in the store may go by the copy.
const FRESH_FOR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct LocalHistory {
    /// `None` while it is empty, as it is for nearly every site.
    held: Option<Box<Snapshot>>,
    read_at: Option<Instant>,
    /// When the store last let a request go without a turn, unless it has since denied that.
    admitted_at: Option<Instant>,
}

impl LocalHistory {
    /// The history, and the time on its own clock. `None` if it is empty.
    pub fn get(&self, now: Instant) -> Option<(&History, Duration)> {
        let held = self.held.as_ref()?;
        Some((&held.history, held.clock_at(now)))
    }

    /// `change` gets the time on the history's own clock.
    pub fn change<T>(
        &mut self,
        now: Instant,
        change: impl FnOnce(&mut History, Duration) -> T,
    ) -> T {
        let held = self.held.get_or_insert_with(|| {
            Box::new(Snapshot {
                history: History::default(),
                clock: Duration::ZERO,
                taken_at: now,
            })
        });
        let clock = held.clock_at(now);
        held.history.expire(clock);
        let result = change(&mut held.history, clock);
        self.held.take_if(|held| held.history.expires().is_none());
        result
    }

    /// Takes the store's word, unless a later one has overtaken it.
    pub fn adopt(&mut self, snapshot: Snapshot) {
        if self.read_at <= Some(snapshot.taken_at) {
            self.read_at = Some(snapshot.taken_at);
            self.held = snapshot.history.expires().map(|_| Box::new(snapshot));
        }
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        self.read_at.is_some_and(|at| now < at + FRESH_FOR)
    }

    /// Takes the store's answer to a request that has no gap.
    pub fn adopt_admission(&mut self, is_admitted: bool, snapshot: Snapshot) {
        self.admitted_at = is_admitted.then_some(snapshot.taken_at);
        self.adopt(snapshot);
    }

    /// Whether a request with no gap may go without asking the store.
    pub fn admits(&self, now: Instant) -> bool {
        self.admitted_at.is_some_and(|at| now < at + FRESH_FOR)
    }

    pub fn floor(&self, now: Instant) -> Duration {
        self.get(now)
            .map_or(Duration::ZERO, |(history, now)| history.limit.floor(now))
    }

    pub fn is_empty(&self, now: Instant) -> bool {
        self.get(now)
            .is_none_or(|(history, now)| history.expires() <= Some(now))
    }
}
