//! The time to prune by. A clock that is set far ahead by mistake must not empty the record.

use std::time::{Duration, Instant};

/// How far the wall clock may gain between two readings and still be believed, in milliseconds.
const SLACK: i64 = 60_000;
const BELIEVE_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

pub struct WaryClock {
    /// The last reading of the wall clock that was believed.
    believed: (Instant, i64),
}

impl WaryClock {
    pub fn new(now: Instant, wall: i64) -> Self {
        Self {
            believed: (now, wall),
        }
    }

    pub fn read(&mut self, now: Instant, wall: i64) -> i64 {
        let elapsed = now - self.believed.0;
        let expected = self.believed.1 + elapsed.as_millis() as i64;
        if wall > expected + SLACK && elapsed < BELIEVE_AFTER {
            return expected;
        }
        self.believed = (now, wall);
        wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{DAY, HOUR};

    #[test]
    fn a_jump_forwards_is_believed_only_after_a_day_and_one_backwards_at_once() {
        let start = Instant::now();
        let mut clock = WaryClock::new(start, 0);
        for (elapsed, wall, expected) in [
            (HOUR, HOUR, HOUR),
            (2 * HOUR, 400 * DAY, 2 * HOUR),
            (3 * HOUR, -DAY, -DAY),
            (4 * HOUR, 400 * DAY, HOUR - DAY),
            (3 * HOUR + DAY, 401 * DAY, 401 * DAY),
        ] {
            assert_eq!(
                clock.read(start + Duration::from_millis(elapsed as u64), wall),
                expected
            );
        }
    }
}
