//! What a site has shown that it cannot bear: a gap that is too short, or failure after failure.
//!
//! Times are on any one clock. The fields are part of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::answer::SiteAnswer;

/// Answers that lie further apart than this are no pattern.
const MEMORY: Duration = Duration::from_secs(10 * 60);
const FAILURES_IN_A_ROW: usize = 3;

const MAX_FLOOR: Duration = Duration::from_secs(60);
const FLOOR_KEPT: Duration = Duration::from_secs(24 * 60 * 60);
/// The gap that failed would fail again, so the floor lies above it.
const RISE: f64 = 1.5;
const FALL: f64 = 0.95;
const GOOD_ANSWERS_PER_FALL: u32 = 10;

/// One queue's floor, and the answers that may lead to a floor or a back-off.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Limit {
    last_429: Option<Last429>,
    floor: Option<Floor>,
    failures: Option<Failures>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Last429 {
    /// Whether an answer since then has let the pace pick up again.
    has_eased: bool,
    expires: Duration,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Floor {
    gap: Duration,
    /// Since it last changed.
    good_answers: u32,
    expires: Duration,
}

/// The failures since the last answer of another kind.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Failures {
    /// The first few that differ.
    url_hashes: Vec<u32>,
    expires: Duration,
}

impl Limit {
    /// The gap that no request may go below. Zero if there is none.
    pub fn floor(&self, now: Duration) -> Duration {
        let floor = self.floor.as_ref().filter(|floor| now < floor.expires);
        floor.map_or(Duration::ZERO, |floor| floor.gap)
    }

    /// Takes in the answer to a request that was held to `gap`, any back-off included.
    ///
    /// Returns whether it is a failure that counts as a 503.
    pub fn hear(&mut self, now: Duration, gap: Duration, answer: &SiteAnswer) -> bool {
        self.expire(now);
        if answer.is_failure() {
            return self.count_failure(now, answer.url_hash);
        }
        self.failures = None;
        match answer.status {
            Some(429) => self.hear_429(now, gap),
            Some(503) => {}
            _ => self.ease(answer.is_good()),
        }
        false
    }

    /// When nothing of it is left. `None` if that is so already.
    pub fn expires(&self) -> Option<Duration> {
        let last_429 = self.last_429.as_ref().map(|last| last.expires);
        let floor = self.floor.as_ref().map(|floor| floor.expires);
        let failures = self.failures.as_ref().map(|failures| failures.expires);
        last_429.max(floor).max(failures)
    }

    pub fn expire(&mut self, now: Duration) {
        self.last_429.take_if(|last| last.expires <= now);
        self.floor.take_if(|floor| floor.expires <= now);
        self.failures.take_if(|failures| failures.expires <= now);
    }

    /// Takes the floor of a copy, whose own clock reads `copy_now`, if that is higher.
    pub fn restore(&mut self, now: Duration, copy: &Self, copy_now: Duration) {
        if copy.floor(copy_now) > self.floor(now) {
            self.floor = copy.floor.clone().map(|floor| Floor {
                expires: now + (floor.expires - copy_now),
                ..floor
            });
        }
    }

    fn count_failure(&mut self, now: Duration, url_hash: u32) -> bool {
        let failures = self.failures.get_or_insert_default();
        failures.expires = now + MEMORY;
        let hashes = &mut failures.url_hashes;
        if hashes.len() < FAILURES_IN_A_ROW && !hashes.contains(&url_hash) {
            hashes.push(url_hash);
        }
        hashes.len() >= FAILURES_IN_A_ROW
    }

    fn hear_429(&mut self, now: Duration, gap: Duration) {
        let failed = gap.max(self.floor(now));
        if self.last_429.as_ref().is_some_and(|last| last.has_eased) && !failed.is_zero() {
            self.floor = Some(Floor {
                gap: failed.min(MAX_FLOOR).mul_f64(RISE).min(MAX_FLOOR),
                good_answers: 0,
                expires: now + FLOOR_KEPT,
            });
        }
        // A floor that has sunk too low is raised by the first 429, however late that comes.
        let floor_expires = self.floor.as_ref().map(|floor| floor.expires);
        self.last_429 = Some(Last429 {
            has_eased: false,
            expires: floor_expires.unwrap_or_default().max(now + MEMORY),
        });
    }

    fn ease(&mut self, is_good: bool) {
        if let Some(last) = &mut self.last_429 {
            last.has_eased = true;
        }
        if let Some(floor) = self.floor.as_mut().filter(|_| is_good) {
            floor.good_answers += 1;
            if floor.good_answers >= GOOD_ANSWERS_PER_FALL {
                floor.good_answers = 0;
                floor.gap = floor.gap.mul_f64(FALL);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after(gap: Duration, statuses: &[u16]) -> Limit {
        let mut limit = Limit::default();
        for &status in statuses {
            limit.hear(Duration::ZERO, gap, &SiteAnswer::plain(status, 0));
        }
        limit
    }

    #[test]
    fn only_a_429_that_comes_back_after_the_pace_has_eased_sets_a_floor() {
        for (statuses, millis, why) in [
            (&[429, 200, 200][..], 0, "one 429"),
            (&[429, 429, 429], 0, "the back-off is still growing"),
            (&[429, 500, 503, 429], 0, "nothing halved it"),
            (&[503, 200, 503], 0, "a 503 is no limit"),
            (&[429, 200, 429], 3000, "the limit"),
            (&[429, 200, 429, 429], 3000, "one burst raises it once"),
            (&[429, 200, 429, 200, 429], 4500, "the floor failed too"),
        ] {
            let floor = after(SECOND * 2, statuses).floor(Duration::ZERO);
            assert_eq!(floor.as_millis(), millis, "{why}");
        }
    }

    #[test]
    fn two_429s_that_lie_far_apart_set_no_floor() {
        let mut limit = after(SECOND, &[429, 200]);
        limit.hear(MEMORY, SECOND, &SiteAnswer::plain(429, 0));
        assert_eq!(limit.floor(MEMORY), Duration::ZERO);
    }

    #[test]
    fn a_floor_is_a_minute_at_most_sinks_with_good_answers_and_is_gone_after_a_day() {
        let floor_after = |more: &[u16]| {
            let limit = after(SECOND * 50, &[&[429, 200, 429], more].concat());
            limit.floor(FLOOR_KEPT - SECOND).as_secs_f64().round()
        };
        assert_eq!(floor_after(&[200; 9]), 60.0);
        assert_eq!(floor_after(&[200; 10]), 57.0);
        assert_eq!(floor_after(&[403; 10]), 60.0);
        let mut limit = after(SECOND, &[429, 200, 429]);
        assert_eq!(limit.floor(FLOOR_KEPT), Duration::ZERO);
        limit.expire(FLOOR_KEPT);
        assert_eq!(limit.expires(), None);
    }

    #[test]
    fn failures_count_as_a_503_from_the_third_url_in_a_row() {
        for (answers, expected) in [
            (&[(500, 1), (502, 2), (504, 3), (500, 1)][..], "..!!"),
            (&[(500, 1), (500, 1), (500, 2), (500, 2)], "...."),
            (&[(500, 1), (500, 2), (404, 0), (500, 3)], "...."),
        ] {
            let mut limit = Limit::default();
            let marks = answers.iter().map(|&(status, page)| {
                let counts = limit.hear(Duration::ZERO, SECOND, &SiteAnswer::plain(status, page));
                if counts { '!' } else { '.' }
            });
            assert_eq!(marks.collect::<String>(), expected, "{answers:?}");
        }
    }
}
