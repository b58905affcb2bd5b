//! What one client's giving up at one host shows of its time-out.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The usual patience is the median of so many, so that one cancelled request does not set it.
const REMEMBERED: usize = 9;
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// How late a client's timer and its disconnect may be, beside a tenth of its patience.
const LATENESS: Duration = Duration::from_millis(100);

/// The latest waits after which a client left one host's queue.
pub struct GiveUps {
    /// Never empty.
    waits: VecDeque<Duration>,
    usual: Duration,
    last: Instant,
    /// From a turn to the response's head, leaning towards the slowest of late.
    answer_time: Duration,
}

impl GiveUps {
    pub fn new(now: Instant, waited: Duration) -> Self {
        Self {
            waits: [waited].into(),
            usual: waited,
            last: now,
            answer_time: Duration::ZERO,
        }
    }

    pub fn add(&mut self, now: Instant, waited: Duration) {
        self.waits.truncate(REMEMBERED - 1);
        self.waits.push_front(waited);
        let mut sorted = Vec::from(self.waits.clone());
        sorted.sort_unstable();
        self.usual = sorted[sorted.len() / 2];
        self.last = now;
    }

    /// Notes how long the host took to answer any client.
    pub fn note_answer(&mut self, took: Duration) {
        self.answer_time = took.max(self.answer_time * 3 / 4);
    }

    /// Whether the client has stopped giving up.
    pub fn is_over(&self, now: Instant) -> bool {
        now > self.last + self.usual * 2 + FORGET_AFTER
    }

    /// Whether the client will probably leave before the site answers a request of this age.
    pub fn is_about_to_leave(&self, age: Duration) -> bool {
        let needed = (self.answer_time * 2).max(self.usual / 4);
        let has_outwaited = age > self.usual + self.usual / 10 + LATENESS;
        age + needed > self.usual && !has_outwaited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_doomed_from_shortly_before_the_usual_patience_until_it_has_outwaited_that() {
        let (now, seconds) = (Instant::now(), Duration::from_secs);
        let mut give_ups = GiveUps::new(now, seconds(1));
        for waited in [20, 90, 20] {
            give_ups.add(now, seconds(waited));
        }
        let doomed = |give_ups: &GiveUps| {
            let ages = (0..100).filter(|&age| give_ups.is_about_to_leave(seconds(age)));
            ages.collect::<Vec<_>>()
        };
        assert_eq!(doomed(&give_ups), Vec::from_iter(16..=22));
        give_ups.note_answer(seconds(6));
        assert_eq!(doomed(&give_ups), Vec::from_iter(9..=22));
        assert!(!give_ups.is_over(now + seconds(100)) && give_ups.is_over(now + seconds(101)));
    }
}
