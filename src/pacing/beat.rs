//! A common beat for the timers of many hosts, so that their turns share wake-ups and commits.

use std::time::{Duration, Instant};

/// With fewer hosts, two turns would seldom meet.
pub const FROM_HOSTS: usize = 100;
const PERIOD: Duration = Duration::from_millis(8);
/// A shorter gap would lose over 1% of its rate.
const SHORTEST_GAP: Duration = Duration::from_millis(800);

#[derive(Clone, Copy)]
pub struct Beat {
    start: Instant,
}

impl Beat {
    pub fn starting(start: Instant) -> Self {
        Self { start }
    }

    /// The first beat at or after `at`, for a request whose gap can afford that.
    pub fn delay(self, at: Instant, gap: Duration) -> Instant {
        let past_a_beat = (at - self.start).as_nanos() % PERIOD.as_nanos();
        if gap < SHORTEST_GAP || past_a_beat == 0 {
            return at;
        }
        at + PERIOD - Duration::from_nanos(past_a_beat as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_only_ever_delayed_and_only_after_a_long_gap() {
        let start = Instant::now();
        let ms = Duration::from_millis;
        for (at, gap, expected) in [(0, 1000, 0), (1, 1000, 8), (16, 800, 16), (17, 799, 17)] {
            let delayed = Beat::starting(start).delay(start + ms(at), ms(gap));
            assert_eq!(delayed, start + ms(expected), "{at} ms, gap {gap}");
        }
    }
}
