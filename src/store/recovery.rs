//! The pauses, floors and stops that this process has seen in the store, to put back if that loses them.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::queue_state::{Change, Site};
use super::{Moment, Snapshot};
use crate::http::Host;
use crate::rules::history::History;
use crate::rules::queue::QueueKey;

/// Of each kind.
const MAX_KEPT: usize = 20_000;
const TIDY_EVERY: Duration = Duration::from_secs(10);

/// This process's copy of what sites' answers have put in force.
pub struct Recovery {
    /// With their ends.
    pauses: HashMap<Host, (Site, Instant)>,
    histories: HashMap<QueueKey, (Site, Snapshot)>,
    /// The store's latest loss after which all of it was put back.
    pub made_good: Option<Duration>,
    tidied: Instant,
}

impl Recovery {
    pub fn new(lost_at: Option<Duration>) -> Self {
        Self {
            pauses: HashMap::default(),
            histories: HashMap::default(),
            made_good: lost_at,
            tidied: Instant::now(),
        }
    }

    pub fn note_pause(&mut self, site: &Site, left: Duration) {
        if left.is_zero() {
            return;
        }
        let end = Instant::now() + left;
        if let Some((_, known)) = self.pauses.get_mut(&site.host) {
            *known = end.max(*known);
        } else if self.pauses.len() < MAX_KEPT {
            self.pauses.insert(site.host.clone(), (site.clone(), end));
        }
    }

    pub fn note_history(&mut self, site: &Site, moment: Moment, history: &History) {
        // What the store holds just after a loss says nothing of what has ended.
        if moment.lost_at != self.made_good && self.histories.contains_key(&site.queue) {
            return;
        }
        if !self.histories.is_empty() {
            self.histories.remove(&site.queue);
        }
        if history.restrains(moment.now) && self.histories.len() < MAX_KEPT {
            let snapshot = Snapshot {
                history: history.clone(),
                clock: moment.now,
                taken_at: Instant::now(),
            };
            self.histories
                .insert(site.queue.clone(), (site.clone(), snapshot));
        }
    }

    /// The changes that put all of it back.
    pub fn changes(&self) -> impl Iterator<Item = (Site, Change)> {
        let now = Instant::now();
        let pauses = self.pauses.values().filter(move |(_, end)| now < *end);
        let pauses = pauses.map(move |(site, end)| (site, Change::RestorePause(*end - now)));
        let histories = self
            .histories
            .values()
            .map(|(site, known)| (site, Change::RestoreHistory(known.clone().into())));
        pauses
            .chain(histories)
            .map(|(site, change)| (site.clone(), change))
    }

    /// Forgets what has ended.
    pub fn tidy_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.tidied + TIDY_EVERY {
            self.tidied = now;
            self.pauses.retain(|_, (_, end)| now < *end);
            self.histories
                .retain(|_, (_, known)| known.history.restrains(known.clock_at(now)));
        }
    }
}
