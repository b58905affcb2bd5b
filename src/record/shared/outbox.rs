//! Batches on their way to the stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_BYTES: usize = 32 * 1024 * 1024;
const BYTES_PER_PARCEL: usize = 100;
/// A Valkey that restarts may lose a batch before the others have read it, so it is sent again.
const KEPT_AFTERWARDS: Duration = Duration::from_secs(5);

/// One encoded batch.
pub struct Parcel {
    pub number: i64,
    pub decisions: u64,
    pub body: Vec<u8>,
}

/// Parcels in the order of their numbers, which is the order in which they must be appended.
#[derive(Default)]
pub struct Outbox {
    /// Each with the time at which it was first appended.
    parcels: VecDeque<(Arc<Parcel>, Option<Instant>)>,
    /// The number of the last that the present connection has taken.
    appended: i64,
    bytes: usize,
    /// Decisions that were dropped here, of which the other replicas have not been told.
    untold: u64,
}

impl Outbox {
    /// Returns how many decisions had to make room, the oldest first.
    pub fn push(&mut self, parcel: Parcel) -> u64 {
        self.bytes += parcel.bytes();
        self.parcels.push_back((parcel.into(), None));
        let mut dropped = 0;
        while self.bytes > MAX_BYTES
            && let Some((oldest, appended_at)) = self.parcels.pop_front()
        {
            self.bytes -= oldest.bytes();
            if appended_at.is_none() {
                dropped += oldest.decisions;
            }
        }
        self.untold += dropped;
        dropped
    }

    /// The next to append, and how many decisions were dropped before it.
    pub fn next(&self) -> Option<(Arc<Parcel>, u64)> {
        let done = self
            .parcels
            .partition_point(|(parcel, _)| parcel.number <= self.appended);
        let (parcel, appended_at) = self.parcels.get(done)?;
        let untold = if appended_at.is_none() {
            self.untold
        } else {
            0
        };
        Some((parcel.clone(), untold))
    }

    pub fn is_waiting(&self) -> bool {
        self.next().is_some()
    }

    /// Notes that what [`Self::next`] gave is in the stream.
    pub fn appended(&mut self, number: i64, told: u64, now: Instant) {
        self.appended = number;
        self.untold -= told;
        let found = self
            .parcels
            .binary_search_by_key(&number, |(parcel, _)| parcel.number);
        if let Ok(index) = found {
            self.parcels[index].1.get_or_insert(now);
        }
        while let Some((oldest, _)) = self.parcels.pop_front_if(|(parcel, appended_at)| {
            parcel.number <= number && appended_at.is_some_and(|at| now > at + KEPT_AFTERWARDS)
        }) {
            self.bytes -= oldest.bytes();
        }
    }

    /// Starts again from the oldest that is held, for a Valkey that may have lost its data.
    pub fn rewind(&mut self) {
        self.appended = 0;
    }

    /// How many decisions have never been appended.
    pub fn unpublished(&self) -> u64 {
        let waiting = self.parcels.iter().filter(|(_, at)| at.is_none());
        waiting.map(|(parcel, _)| parcel.decisions).sum()
    }
}

impl Parcel {
    fn bytes(&self) -> usize {
        self.body.len() + BYTES_PER_PARCEL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parcel(number: i64, bytes: usize) -> Parcel {
        Parcel {
            number,
            decisions: 10,
            body: vec![0; bytes],
        }
    }

    /// Appends all that waits, and returns each number with what it told of.
    fn drain(outbox: &mut Outbox, now: Instant) -> Vec<(i64, u64)> {
        let mut sent = Vec::new();
        while let Some((parcel, untold)) = outbox.next() {
            outbox.appended(parcel.number, untold, now);
            sent.push((parcel.number, untold));
        }
        sent
    }

    #[test]
    fn a_full_outbox_drops_the_oldest_and_the_next_parcel_tells_of_it() {
        let mut outbox = Outbox::default();
        outbox.push(parcel(1, MAX_BYTES / 3));
        drain(&mut outbox, Instant::now());
        let dropped = [2, 3, 4].map(|number| outbox.push(parcel(number, MAX_BYTES / 3)));
        assert_eq!((dropped, outbox.unpublished()), ([0, 0, 10], 20));
        assert_eq!(drain(&mut outbox, Instant::now()), [(3, 10), (4, 0)]);
    }

    #[test]
    fn only_recent_parcels_are_sent_again_after_an_outage() {
        let mut outbox = Outbox::default();
        let start = Instant::now();
        for number in 1..=3 {
            outbox.push(parcel(number, 1));
            drain(&mut outbox, start + Duration::from_secs(4 * number as u64));
        }
        outbox.rewind();
        assert_eq!(outbox.unpublished(), 0);
        let later = start + Duration::from_secs(600);
        assert_eq!(drain(&mut outbox, later), [(2, 0), (3, 0)]);
    }
}
