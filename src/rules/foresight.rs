//! The waits that a client in report mode would have had, if it were paced.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::{Duration, Instant};

use super::pace::{HostPace, Terms};

/// The shortest default time-out of the usual libraries, which is httpx's.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that lay unused for longer was a spare one, and not a request on its way.
const LOOK_BACK: Duration = Duration::from_secs(2);
const MAX_LAGS: usize = 1024;

/// What pacing would have done to one request.
#[derive(Clone, Copy, Debug, Default)]
pub struct Foreseen {
    pub wait: Duration,
    pub obstacle: Option<Obstacle>,
}

/// A limit that a foreseen wait would have met.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Obstacle {
    /// The client's own, unless it has set a long one.
    Timeout,
    MaxWait,
    MaxHold,
    MaxQueue,
}

/// The limits on one request's wait.
#[derive(Clone, Copy)]
pub struct WaitLimits {
    pub max_wait: Duration,
    /// `None` unless the request has a `Crawlgate-Timeout`.
    pub max_hold: Option<Duration>,
    pub max_queue: usize,
}

/// One client's requests to one site, on the time line that they would have had if they were paced.
///
/// Requests that are in flight together would have queued together. So the nth answer that the client
/// really gets stands for the nth that it would have got, whichever request it belongs to. What the
/// client sends after that answer comes as much later as the answer would have.
#[derive(Default)]
pub struct ShadowQueue {
    pace: HostPace,
    /// One for each request in flight, oldest first.
    waiting: VecDeque<Arrival>,
    /// When the latest requests would have been answered, for `concurrency`.
    answers: BinaryHeap<Reverse<Instant>>,
    /// How far the paced time line had fallen behind by each recent answer, oldest first.
    lags: VecDeque<(Instant, Duration)>,
    /// The lag before all of those, which the next request has at least.
    settled_lag: Duration,
}

struct Arrival {
    at: Instant,
    terms: Terms,
    requests_ahead: usize,
}

impl Obstacle {
    pub const ALL: [Self; 4] = [Self::Timeout, Self::MaxWait, Self::MaxHold, Self::MaxQueue];

    /// Its value in a decision's `would_meet`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "time-out",
            Self::MaxWait => "max_wait",
            Self::MaxHold => "max_hold",
            Self::MaxQueue => "max_queue",
        }
    }
}

impl ShadowQueue {
    /// Adds a request that is being sent now, and that its client began to make at `began`.
    pub fn arrive(&mut self, now: Instant, began: Instant, terms: Terms) {
        let began = if now - began > LOOK_BACK { now } else { began };
        // One that was overtaken on its way takes the lag of the other, which it would have been ahead of.
        self.settle_lags(|since| since <= began);
        self.waiting.push_back(Arrival {
            at: now + self.settled_lag,
            terms,
            requests_ahead: self.waiting.len(),
        });
    }

    /// Ends a request that the site had for `took`.
    pub fn answer(&mut self, now: Instant, took: Duration, limits: WaitLimits) -> Foreseen {
        let Some(arrival) = self.waiting.pop_front() else {
            return Foreseen::default();
        };
        let sent = self.take_turn(&arrival, took);
        self.note_lag(now, (sent + took).saturating_duration_since(now));
        let wait = sent - arrival.at;
        Foreseen {
            wait,
            obstacle: limits.obstacle(&arrival, wait),
        }
    }

    /// Whether forgetting it would change no later request's wait.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.waiting.is_empty() && self.pace.is_idle(now + self.latest_lag())
    }

    /// Returns when the request would have been sent.
    fn take_turn(&mut self, arrival: &Arrival, took: Duration) -> Instant {
        let terms = arrival.terms;
        let turn = self.pace.next_turn(arrival.at, terms, std::iter::empty());
        let mut sent = turn.earliest;
        while let Some(&Reverse(answered)) = self.answers.peek()
            && (answered <= sent || self.answers.len() >= terms.concurrency)
        {
            sent = sent.max(answered);
            self.answers.pop();
        }
        let answered = sent + took;
        self.answers.push(Reverse(answered));
        let gap_starts = if terms.concurrency == 1 {
            answered
        } else {
            sent
        };
        self.pace.start_gap(gap_starts, terms);
        sent
    }

    fn latest_lag(&self) -> Duration {
        self.lags.back().map_or(self.settled_lag, |&(_, lag)| lag)
    }

    /// Pacing never lets a client catch up, so the lag only grows.
    fn note_lag(&mut self, now: Instant, lag: Duration) {
        if lag > self.latest_lag() {
            self.lags.push_back((now, lag));
        }
        self.settle_lags(|since| now - since > LOOK_BACK);
    }

    /// Makes the oldest lags hold for every later request.
    fn settle_lags(&mut self, is_past: impl Fn(Instant) -> bool) {
        while let Some(&(since, lag)) = self.lags.front()
            && (is_past(since) || self.lags.len() > MAX_LAGS)
        {
            self.settled_lag = lag;
            self.lags.pop_front();
        }
    }
}

impl WaitLimits {
    fn obstacle(self, arrival: &Arrival, wait: Duration) -> Option<Obstacle> {
        match self.max_hold {
            _ if arrival.requests_ahead > self.max_queue => Some(Obstacle::MaxQueue),
            // No request is held for a very next turn that is so far off.
            _ if wait.min(arrival.terms.gap) > self.max_wait => Some(Obstacle::MaxWait),
            Some(max_hold) => (wait > max_hold).then_some(Obstacle::MaxHold),
            None if wait > self.max_wait => Some(Obstacle::MaxWait),
            None => (wait >= SHORTEST_TIMEOUT).then_some(Obstacle::Timeout),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: WaitLimits = WaitLimits {
        max_wait: Duration::from_secs(270),
        max_hold: None,
        max_queue: 1000,
    };

    fn terms(gap: u64, concurrency: usize) -> Terms {
        Terms {
            gap: Duration::from_secs(gap),
            longest_gap: Duration::from_secs(gap),
            concurrency,
            is_with_page: false,
        }
    }

    /// Each request is when it was begun, sent and answered, in milliseconds. Returns the waits
    /// in the order of the answers.
    fn waits(terms: Terms, requests: &[[u64; 3]]) -> Vec<u128> {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let events =
            |request: &[u64; 3]| [(request[1], false, *request), (request[2], true, *request)];
        let mut events: Vec<_> = requests.iter().flat_map(events).collect();
        events.sort_by_key(|&(time, is_answer, _)| (time, !is_answer));
        let mut queue = ShadowQueue::default();
        let mut waits = Vec::new();
        for (time, is_answer, [began, sent, _]) in events {
            if is_answer {
                let foreseen = queue.answer(at(time), at(time) - at(sent), LIMITS);
                waits.push(foreseen.wait.as_millis());
            } else {
                queue.arrive(at(time), at(began), terms);
            }
        }
        waits
    }

    #[test]
    fn requests_that_are_sent_together_queue_by_the_gap_and_the_sites_own_time() {
        let together = [[0, 0, 500]; 4];
        assert_eq!(waits(terms(10, 1), &together), [0, 10_500, 21_000, 31_500]);
        assert_eq!(waits(terms(10, 2), &together), [0, 10_000, 20_000, 30_000]);
        assert_eq!(waits(terms(0, 2), &together), [0, 0, 500, 500]);
    }

    #[test]
    fn a_client_that_awaits_each_answer_waits_for_what_it_leaves_of_one_gap() {
        let requests = [
            [0, 0, 100],
            [100, 100, 200],
            [4200, 4200, 4300],
            [60_000, 60_000, 60_100],
        ];
        assert_eq!(waits(terms(10, 1), &requests), [0, 10_000, 6000, 0]);
    }

    #[test]
    fn a_request_that_was_begun_before_an_answer_did_not_wait_for_it() {
        let staggered = [[0, 10, 15], [1, 20, 25], [2, 30, 35]];
        assert_eq!(waits(terms(10, 1), &staggered), [0, 9995, 19_990]);
        let on_a_spare_connection = [[0, 10, 15], [20, 20, 25], [2, 5025, 5030]];
        assert_eq!(waits(terms(10, 1), &on_a_spare_connection), [0, 9995, 5000]);
    }

    #[test]
    fn a_worker_that_is_slow_to_connect_does_not_queue_behind_all_that_overtook_it() {
        let mut requests = vec![[0, 990, 991]];
        requests.extend((0..9).map(|step| [0, 0, 1].map(|time| step * 100 + time)));
        let longest = waits(terms(10, 1), &requests).into_iter().max();
        assert!((19_000..=20_000).contains(&longest.unwrap()), "{longest:?}");
    }

    #[test]
    fn one_long_exchange_makes_no_queue_of_requests_that_keep_the_gap() {
        let mut requests = vec![[0, 0, 100_000]];
        requests.extend((1..9).map(|step| [0, 0, 10].map(|time| step * 10_000 + time)));
        assert_eq!(waits(terms(1, 2), &requests), [0; 9]);
    }

    #[test]
    fn a_wait_meets_the_limit_that_would_bind_its_request() {
        use Obstacle::*;
        for (gap, requests_ahead, wait, is_held, expected) in [
            (1, 4, 4, false, None),
            (1, 5, 5, false, Some(Timeout)),
            (1, 271, 271, false, Some(MaxWait)),
            (1, 271, 271, true, None),
            (10, 721, 7210, true, Some(MaxHold)),
            (300, 0, 300, true, Some(MaxWait)),
            (1, 1001, 1001, true, Some(MaxQueue)),
        ] {
            let limits = WaitLimits {
                max_hold: is_held.then_some(Duration::from_secs(7200)),
                ..LIMITS
            };
            let arrival = Arrival {
                at: Instant::now(),
                terms: terms(gap, 1),
                requests_ahead,
            };
            let found = limits.obstacle(&arrival, Duration::from_secs(wait));
            assert_eq!(found, expected, "{wait} s, held: {is_held}");
        }
    }
}
