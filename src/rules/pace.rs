//! The arithmetic of one host's pace: when may its next request go?

use std::ops::Add;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// The longest Crawl-delay or Retry-After that counts.
pub const LONGEST_ASKED: Duration = Duration::from_secs(24 * 60 * 60);

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// Halving never reaches a gap of zero, so a back-off ends below this.
const NEGLIGIBLE_BACKOFF: Duration = Duration::from_millis(1);

/// The pace that one request is held to.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Terms {
    pub gap: Duration,
    /// The longest gap that any agent could have at this host.
    pub longest_gap: Duration,
    pub concurrency: usize,
    /// Whether it is a file that goes with its page. The gap between pages takes no notice of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_with_page: bool,
}

impl Terms {
    /// No gap, and no two requests at once.
    pub const ONE_AT_A_TIME: Self = Self {
        gap: Duration::ZERO,
        longest_gap: Duration::ZERO,
        concurrency: 1,
        is_with_page: false,
    };

    /// The terms of a file that goes with its page, and keeps `asset_delay` at most.
    pub fn with_page(self, asset_delay: Duration) -> Self {
        Self {
            gap: self.gap.min(asset_delay),
            is_with_page: true,
            ..self
        }
    }

    /// The gap that holds between an earlier request and this one.
    fn gap_after(self, earlier: Self) -> Duration {
        match (earlier.is_with_page, self.is_with_page) {
            (false, true) => self.gap,
            (true, false) => earlier.gap,
            _ => self.gap.max(earlier.gap),
        }
    }

    /// The same terms, with a gap that is not below `floor`.
    pub fn at_least(self, floor: Duration) -> Self {
        Self {
            gap: self.gap.max(floor),
            longest_gap: self.longest_gap.max(floor),
            ..self
        }
    }
}

/// What lay before a request when it began to wait.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Forecast {
    pub gap: Duration,
    /// Until the host's very next turn, at least.
    pub next_turn: Duration,
    pub requests_ahead: usize,
    /// It waits for hours to open, and not for a turn.
    pub is_outside_hours: bool,
}

/// What an answer does to the pace.
#[derive(Clone, Copy, Debug)]
pub enum Feedback {
    /// Halves a back-off.
    Fine,
    /// Pauses for so long, or else doubles the back-off.
    SlowDown(Option<Duration>),
}

/// A host's next turn, for one request.
pub struct NextTurn<T> {
    /// It cannot come sooner, and this is never in the past.
    pub earliest: T,
    /// A gap has yet to start, so the turn does not come by time alone.
    pub awaits_a_gap: bool,
}

/// `T` is a moment on this process's clock or on the store's. The fields are part of the stored format.
#[derive(Debug, Deserialize, Serialize)]
pub struct HostPace<T = Instant> {
    /// When the site last saw a request, as far as can be known, apart from those in `last_with_page`.
    last: Option<T>,
    /// The same for the files that went with their page.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_with_page: Option<T>,
    /// When the gap of every earlier request, and every pause, has passed.
    not_before: Option<T>,
    /// When no request of any agent would have to wait.
    idle_at: Option<T>,
    backoff: Duration,
    paused_until: Option<T>,
    last_gap: Option<Duration>,
}

impl<T> Default for HostPace<T> {
    fn default() -> Self {
        Self {
            last: None,
            last_with_page: None,
            not_before: None,
            idle_at: None,
            backoff: Duration::ZERO,
            paused_until: None,
            last_gap: None,
        }
    }
}

impl<T: Copy + Ord + Add<Duration, Output = T>> HostPace<T> {
    /// `pending` are the terms of requests in flight whose gaps have not begun to count.
    pub fn next_turn(
        &self,
        now: T,
        terms: Terms,
        pending: impl Iterator<Item = Terms>,
    ) -> NextTurn<T> {
        let pending = pending.map(|earlier| terms.gap_after(earlier)).max();
        let clear_at = if terms.is_with_page {
            self.clear_for_a_file(terms.gap)
        } else {
            self.clear_at(terms.gap)
        };
        // A back-off is left out of this bound, since the pending answer may shorten it.
        let after_pending = now + pending.unwrap_or_default();
        NextTurn {
            earliest: clear_at.map_or(after_pending, |clear| clear.max(after_pending)),
            awaits_a_gap: pending.is_some_and(|gap| !self.gap_with_backoff(gap).is_zero()),
        }
    }

    /// When the gaps that have started let a request with this gap go. `None` if there are none.
    fn clear_at(&self, gap: Duration) -> Option<T> {
        self.not_before
            .max(self.last.map(|last| last + self.gap_with_backoff(gap)))
            .max(self.last_with_page.map(|last| last + self.backoff))
    }

    /// The same for a file that goes with its page, which no page's gap binds.
    fn clear_for_a_file(&self, gap: Duration) -> Option<T> {
        let last = self.last.max(self.last_with_page);
        self.paused_until
            .max(last.map(|last| last + self.gap_with_backoff(gap)))
    }

    fn gap_with_backoff(&self, gap: Duration) -> Duration {
        gap.max(self.backoff)
    }

    /// Starts a request's gap, or starts it again from a later moment.
    pub fn start_gap(&mut self, now: T, terms: Terms) {
        if terms.is_with_page {
            self.last_with_page = self.last_with_page.max(Some(now));
        } else {
            self.last = self.last.max(Some(now));
            self.last_gap = Some(terms.gap);
        }
        self.not_before = self.not_before.max(Some(now + terms.gap));
        self.idle_at = self.idle_at.max(Some(now + terms.longest_gap));
    }

    pub fn hear(&mut self, now: T, gap: Duration, feedback: Feedback) {
        let pause = match feedback {
            Feedback::Fine => {
                self.backoff /= 2;
                if self.backoff <= gap.max(NEGLIGIBLE_BACKOFF) {
                    self.backoff = Duration::ZERO;
                }
                return;
            }
            Feedback::SlowDown(Some(retry_after)) => retry_after,
            Feedback::SlowDown(None) => {
                self.backoff = (self.gap_with_backoff(gap) * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
                self.backoff
            }
        };
        self.paused_until = self.paused_until.max(Some(now + pause));
        self.not_before = self.not_before.max(self.paused_until);
    }

    pub fn backoff(&self) -> Duration {
        self.backoff
    }

    pub fn paused_until(&self) -> Option<T> {
        self.paused_until
    }

    pub fn is_paused(&self, now: T) -> bool {
        self.paused_until.is_some_and(|until| now < until)
    }

    /// From when forgetting this host could not let any request go early.
    pub fn idle_from(&self) -> Option<T> {
        self.idle_at.max(self.clear_at(Duration::ZERO))
    }
}

impl HostPace {
    /// The gap in force, and what is left of a pause.
    pub fn gap_and_pause(&self, now: Instant) -> (Option<Duration>, Duration) {
        (
            self.last_gap.map(|gap| self.gap_with_backoff(gap)),
            self.paused_until
                .map(|until| until - now)
                .unwrap_or_default(),
        )
    }

    pub fn was_used_with_no_gap(&self) -> bool {
        self.last.is_some() && self.idle_at == self.last
    }

    pub fn is_idle(&self, now: Instant) -> bool {
        self.idle_from() <= Some(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn terms(gap: u64) -> Terms {
        Terms {
            gap: seconds(gap),
            longest_gap: seconds(100),
            concurrency: 1,
            is_with_page: false,
        }
    }

    /// The wait after each answer, when every request goes as early as it may.
    fn waits(gap: u64, answers: &[Feedback]) -> Vec<f64> {
        let (mut pace, mut now) = (HostPace::default(), Instant::now());
        let wait_after = |&feedback: &Feedback| {
            pace.start_gap(now, terms(gap));
            pace.hear(now, seconds(gap), feedback);
            let wait = pace.clear_at(seconds(gap)).unwrap() - now;
            now += wait;
            wait.as_secs_f64()
        };
        answers.iter().map(wait_after).collect()
    }

    #[test]
    fn between_two_requests_the_larger_gap_holds() {
        let (mut pace, start) = (HostPace::default(), Instant::now());
        assert_eq!(pace.clear_at(seconds(9)), None);
        pace.start_gap(start, terms(5));
        assert_eq!(pace.clear_at(seconds(1)), Some(start + seconds(5)));
        assert_eq!(pace.clear_at(seconds(9)), Some(start + seconds(9)));
    }

    #[test]
    fn a_gap_that_has_yet_to_start_holds_the_next_turn() {
        let (mut pace, now) = (HostPace::default(), Instant::now());
        let turn = |pace: &HostPace, gap, pending: &[u64]| {
            let turn = pace.next_turn(
                now + seconds(9),
                terms(gap),
                pending.iter().copied().map(terms),
            );
            ((turn.earliest - now).as_secs() - 9, turn.awaits_a_gap)
        };
        assert_eq!([turn(&pace, 3, &[]), turn(&pace, 0, &[0])], [(0, false); 2]);
        assert_eq!(
            [turn(&pace, 3, &[1]), turn(&pace, 1, &[3, 2])],
            [(3, true); 2]
        );
        pace.hear(now, Duration::ZERO, Feedback::SlowDown(None));
        assert_eq!(
            [turn(&pace, 0, &[]), turn(&pace, 0, &[0])],
            [(0, false), (0, true)]
        );
    }

    #[test]
    fn a_backoff_doubles_within_its_bounds_and_halves_back() {
        let (busy, fine) = (Feedback::SlowDown(None), Feedback::Fine);
        assert_eq!(waits(0, &[busy, busy, fine, fine]), [1.0, 2.0, 1.0, 0.5]);
        assert_eq!(
            waits(20, &[busy, busy, fine, fine]),
            [40.0, 60.0, 30.0, 20.0]
        );
        assert_eq!(
            waits(90, &[busy]),
            [90.0],
            "a back-off never shortens the gap"
        );
    }

    #[test]
    fn retry_after_pauses_once_and_never_shortens_the_gap() {
        let pause = |count| Feedback::SlowDown(Some(seconds(count)));
        assert_eq!(
            waits(2, &[pause(30), Feedback::Fine, pause(0)]),
            [30.0, 2.0, 2.0]
        );
    }

    #[test]
    fn a_host_is_idle_only_after_its_longest_gap_and_its_pause() {
        let (mut pace, start) = (HostPace::default(), Instant::now());
        pace.start_gap(start, terms(1));
        assert!(!pace.is_idle(start + seconds(99)) && pace.is_idle(start + seconds(100)));
        pace.hear(start, seconds(1), Feedback::SlowDown(Some(seconds(500))));
        assert!(!pace.is_idle(start + seconds(499)) && pace.is_idle(start + seconds(500)));
    }
}
