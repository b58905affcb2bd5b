//! Works out the time-out that would have been enough for a client that gave up.

use std::time::Duration;

use crate::rules::decision::Decision;
use crate::rules::pace::Forecast;
use crate::text::duration;

/// How long one host takes to answer.
#[derive(Clone, Copy, Default)]
pub struct AnswerTime {
    count: u32,
    sum: Duration,
}

impl AnswerTime {
    pub fn add(&mut self, time: Duration) {
        (self.count, self.sum) = (self.count.saturating_add(1), self.sum + time);
    }
}

/// The longest time-out that a run's client has shown: in a header, or by a wait that it sat through.
#[derive(Clone, Copy, Default)]
pub struct ShownTimeout(Duration);

impl ShownTimeout {
    pub fn add(&mut self, decision: &Decision) {
        self.0 = self
            .0
            .max(decision.elapsed)
            .max(decision.timeout.unwrap_or_default());
    }
}

/// The worst that one host's abandoned requests met.
#[derive(Default)]
pub struct Patience {
    longest: Duration,
    /// Before the queue: looking up the host, and its robots.txt.
    judging: Duration,
    /// With the site, and still no answer.
    unanswered: Duration,
    line: Forecast,
    /// Whether any had no `Crawlgate-Timeout`, so that its wait used up its client's time-out.
    was_timed: bool,
}

impl Patience {
    pub fn add(&mut self, abandoned: &Decision) {
        let with_site = abandoned.with_site.unwrap_or_default();
        self.was_timed |= abandoned.timeout.is_none();
        self.longest = self.longest.max(abandoned.elapsed);
        self.judging = self
            .judging
            .max(abandoned.elapsed.saturating_sub(abandoned.wait + with_site));
        self.unanswered = self.unanswered.max(with_site);
        let weight = |line: &Forecast| (wait_in(line, Duration::ZERO), line.requests_ahead);
        self.line = abandoned
            .forecast
            .filter(|line| weight(line) >= weight(&self.line))
            .unwrap_or(self.line);
    }

    pub fn advice(&self, answers: AnswerTime, shown: ShownTimeout, max_wait: Duration) -> String {
        let answer_time = (answers.sum / answers.count.max(1)).max(self.unanswered);
        let wait = wait_in(&self.line, answer_time);
        // With a margin, because the site's answers vary.
        let enough = (self.judging + wait + answer_time)
            .max(self.longest)
            .mul_f64(1.2)
            .as_secs()
            + 1;
        let why = match answers.count {
            0 if self.unanswered.is_zero() && wait.is_zero() => {
                "before the site's robots.txt had come".into()
            }
            0 if !self.unanswered.is_zero() => "before the site had answered any request".into(),
            _ if wait.is_zero() => "before the site answered".into(),
            _ => format!(
                "in a queue that moves every {}",
                duration(self.line.gap + answer_time)
            ),
        };
        let gave_up = format!(
            "the client gave up within {}, {why}",
            duration(self.longest)
        );
        if !self.was_timed || Duration::from_secs(enough) <= shown.0 {
            return format!(
                "{gave_up}. Its usual time-out is not the cause, so look for a deadline or a cancellation in the \
                 script, or an early exit."
            );
        }
        let bound = if answers.count == 0 || wait.is_zero() {
            "at least "
        } else {
            ""
        };
        let also = if Duration::from_secs(enough) > max_wait {
            ", and [pace] max_wait with it"
        } else {
            ""
        };
        let or = if self.line.requests_ahead > 0 {
            ", or send fewer requests at once"
        } else {
            ""
        };
        format!("{gave_up}. Raise its time-out to {bound}{enough}s{also}{or}.")
    }
}

/// How long a request would have waited if no client ahead of it had given up.
fn wait_in(line: &Forecast, answer_time: Duration) -> Duration {
    let step = line.gap + answer_time;
    if line.gap.is_zero() && line.next_turn.is_zero() && line.requests_ahead == 0 {
        return Duration::ZERO;
    }
    line.next_turn.max(step) + step * line.requests_ahead as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// For a client with a 5 s time-out, whose last request had 18 others ahead at a gap of 1 s.
    fn advice(judging: u32, unanswered: u32, answer: Option<u32>) -> String {
        let abandoned = || Decision {
            elapsed: 5 * SECOND,
            ..Decision::new("job".into(), None, http::Method::GET)
        };
        let (mut patience, mut answers) = (Patience::default(), AnswerTime::default());
        let forecast = (judging < 5).then_some(Forecast {
            is_outside_hours: false,
            gap: SECOND,
            next_turn: SECOND,
            requests_ahead: 18,
        });
        patience.add(&Decision {
            forecast,
            wait: (5 - judging) * SECOND,
            ..abandoned()
        });
        patience.add(&Decision {
            with_site: Some(unanswered * SECOND),
            wait: (5 - unanswered) * SECOND,
            ..abandoned()
        });
        answer
            .into_iter()
            .for_each(|seconds| answers.add(seconds * SECOND));
        patience.advice(answers, ShownTimeout::default(), 270 * SECOND)
    }

    #[test]
    fn the_advice_covers_robots_txt_the_whole_queue_and_a_slow_site() {
        for (found, expected) in [
            (
                advice(0, 0, Some(0)),
                "within 5s, in a queue that moves every 1s. Raise its time-out to 23s, or send fewer",
            ),
            (advice(4, 0, Some(0)), "to 28s"),
            (
                advice(0, 0, Some(2)),
                "moves every 3s. Raise its time-out to 71s",
            ),
            (
                advice(0, 5, None),
                "before the site had answered any request. Raise its time-out to at least 143s",
            ),
            (
                advice(5, 0, None),
                "robots.txt had come. Raise its time-out to at least 7s.",
            ),
        ] {
            assert!(found.contains(expected), "{found}");
        }
    }

    #[test]
    fn no_timeout_is_named_below_one_that_was_shown_or_for_a_client_that_would_have_waited() {
        let request = |elapsed: u32, timeout: Option<u32>| Decision {
            elapsed: elapsed * SECOND,
            timeout: timeout.map(|seconds| seconds * SECOND),
            ..Decision::new("job".into(), None, http::Method::GET)
        };
        for (answered, abandoned, names_one) in [
            (request(6, None), request(5, None), true),
            (request(8, None), request(5, None), false),
            (request(0, Some(8)), request(5, None), false),
            (request(0, None), request(5, Some(1)), false),
        ] {
            let (mut patience, mut shown) = (Patience::default(), ShownTimeout::default());
            shown.add(&answered);
            patience.add(&abandoned);
            let advice = patience.advice(AnswerTime::default(), shown, 270 * SECOND);
            assert_eq!(
                advice.contains("time-out to at least 7s"),
                names_one,
                "{advice}"
            );
        }
    }
}
