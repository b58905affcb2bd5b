//! Stops: a client that a site keeps refusing is kept away from it, but for one probe after each rest.
//!
//! Times are on any one clock. The fields of [`Stops`] are part of the stored format.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::answer::SiteAnswer;
use super::refusal::{Reason, Refusal};
use crate::http::Host;
use crate::text::duration;

const CHALLENGES_IN_A_ROW: usize = 3;
const MAX_REST: Duration = Duration::from_secs(60 * 60);
/// How long a probe of which nothing is heard keeps the next one back, if the rest is shorter.
const PROBE_TIME: Duration = Duration::from_secs(30);
/// From a streak's last refusal, or from the end of its rest.
const KEPT: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_CLIENTS: usize = 256;
const URLS_REMEMBERED: usize = 64;

/// What the config says about stops at one host.
#[derive(Clone, Copy, Debug)]
pub struct StopRules {
    /// The answers of 402 or 403 that lead to a stop. With 0 nothing does.
    pub stop_after: usize,
    pub rest: Duration,
    /// Whether a 403 that is no challenge counts.
    pub counts_403: bool,
}

/// One request, as far as stops go.
#[derive(Clone, Debug)]
pub struct Requester {
    pub client: Arc<str>,
    /// Tells a probe from all other requests of all processes.
    pub id: u64,
    pub rules: StopRules,
}

/// How a request that was let through ended.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Answered(SiteAnswer),
    /// It was sent, or the site could not be reached, and no answer came.
    Failed,
    Unsent,
}

/// Where an answer stands in a streak of refusals.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Counted {
    /// It may yet lead to a stop.
    Refusal,
    /// It began a stop, together with so many refusals before it.
    BeganStop { earlier: usize },
    /// It came while the client was stopped.
    KeptStop,
}

/// A stop, as it is shown.
#[derive(Clone, Debug, PartialEq)]
pub struct Stopped {
    pub client: String,
    /// What the site said, such as `3 refusals in a row, the last a 403`.
    pub said: String,
    /// Zero if the next request is the probe.
    pub rest_left: Duration,
}

/// The clients that one queue's site has refused since its last good answer to them.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Stops(BTreeMap<String, Streak>);

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Streak {
    refusals: usize,
    challenges: usize,
    /// The different URLs that got a 402 or 403, and the hashes of the latest.
    urls: usize,
    url_hashes: VecDeque<u32>,
    /// The latest refusal, in words.
    last: String,
    stop: Option<Stop>,
    expires: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
struct Stop {
    rest: Duration,
    /// When the next probe may go.
    until: Duration,
    /// The request that is trying the site. Only its answer can end or lengthen the stop.
    probe: Option<u64>,
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is stopped after {}; ", self.client, self.said)?;
        match self.rest_left {
            Duration::ZERO => f.write_str("its next request will try the site"),
            left => write!(f, "the next try is in {}", duration(left)),
        }
    }
}

impl Stopped {
    pub fn refusal(&self, host: &Host) -> Refusal {
        let cause = format!("{host} keeps refusing, so {self}");
        Reason::SiteRefusing
            .because(cause)
            .retry_after(self.rest_left)
    }
}

impl StopRules {
    pub fn counts(&self, answer: &SiteAnswer) -> bool {
        let is_refusal = match answer.status {
            _ if answer.challenge.is_some() => true,
            Some(402) => true,
            Some(403) => self.counts_403,
            _ => false,
        };
        is_refusal && self.stop_after > 0
    }
}

impl Stops {
    /// The stop that keeps this request from the site, if there is one.
    pub fn barring(&self, now: Duration, requester: &Requester) -> Option<Stopped> {
        let streak = self.streak_of(requester)?;
        let stop = streak.stop?;
        let is_barred = now < stop.until && stop.probe != Some(requester.id);
        is_barred.then(|| streak.describe(now, &requester.client, stop))
    }

    /// Makes a request that nothing bars the probe, if its client is stopped.
    pub fn let_through(&mut self, now: Duration, requester: &Requester) {
        if self.has_stopped(requester)
            && let Some(streak) = self.0.get_mut(&*requester.client)
            && let Some(stop) = &mut streak.stop
        {
            stop.probe = Some(requester.id);
            stop.until = now + stop.rest.max(PROBE_TIME);
            streak.expires = stop.until + KEPT;
        }
    }

    /// Also true once the rest is over.
    pub fn has_stopped(&self, requester: &Requester) -> bool {
        self.streak_of(requester)
            .is_some_and(|streak| streak.stop.is_some())
    }

    /// Whether [`Self::hear`] could change anything.
    pub fn is_affected_by(&self, requester: &Requester, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Answered(answer) => {
                requester.rules.counts(answer) || self.streak_of(requester).is_some()
            }
            Outcome::Failed | Outcome::Unsent => self.has_stopped(requester),
        }
    }

    /// `None` if the outcome is no refusal that counts.
    pub fn hear(
        &mut self,
        now: Duration,
        requester: &Requester,
        outcome: Outcome,
    ) -> Option<Counted> {
        self.expire(now);
        if let Outcome::Answered(answer) = &outcome
            && requester.rules.counts(answer)
        {
            return Some(self.streak_for(requester).refuse(now, requester, answer));
        }
        let streak = self.0.get_mut(&*requester.client)?;
        let is_good = matches!(outcome, Outcome::Answered(answer) if answer.is_good());
        match (streak.stop, outcome) {
            (Some(stop), _) if stop.probe != Some(requester.id) => {}
            _ if is_good => drop(self.0.remove(&*requester.client)),
            (Some(stop), Outcome::Unsent) => streak.stop_until(now, stop.rest),
            (Some(stop), _) => streak.stop_until(now + stop.rest, stop.rest),
            (None, _) => {}
        }
        None
    }

    pub fn list(&self, now: Duration) -> Vec<Stopped> {
        let kept = self.0.iter().filter(|(_, streak)| now < streak.expires);
        kept.filter_map(|(client, streak)| Some(streak.describe(now, client, streak.stop?)))
            .collect()
    }

    /// When nothing of it is left. `None` if that is so already.
    pub fn expires(&self) -> Option<Duration> {
        self.0.values().map(|streak| streak.expires).max()
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, streak| now < streak.expires);
    }

    /// Whether any client is stopped, and its next probe is not yet due.
    pub fn has_resting(&self, now: Duration) -> bool {
        self.0.values().any(|streak| streak.is_resting(now))
    }

    /// Takes the rests that it lacks from a copy, whose own clock reads `copy_now`.
    ///
    /// A stop whose rest is over is left out, since another process's probe may have ended it.
    pub fn restore(&mut self, now: Duration, copy: &Self, copy_now: Duration) {
        for (client, streak) in &copy.0 {
            let is_lacking = match self.0.get(client) {
                Some(own) => !own.is_resting(now),
                None => self.0.len() < MAX_CLIENTS,
            };
            if is_lacking && let Some(stop) = streak.stop.filter(|_| streak.is_resting(copy_now)) {
                let until = now + (stop.until - copy_now);
                let restored = Streak {
                    stop: Some(Stop { until, ..stop }),
                    expires: until + KEPT,
                    ..streak.clone()
                };
                self.0.insert(client.clone(), restored);
            }
        }
    }

    fn streak_of(&self, requester: &Requester) -> Option<&Streak> {
        let streak = self.0.get(&*requester.client);
        streak.filter(|_| requester.rules.stop_after > 0)
    }

    fn streak_for(&mut self, requester: &Requester) -> &mut Streak {
        if self.0.len() >= MAX_CLIENTS && !self.0.contains_key(&*requester.client) {
            let worth = |(_, streak): &(_, &Streak)| (streak.stop.is_some(), streak.expires);
            if let Some((client, _)) = self.0.iter().min_by_key(worth) {
                self.0.remove(&client.clone());
            }
        }
        self.0.entry(requester.client.to_string()).or_default()
    }
}

impl Streak {
    fn refuse(&mut self, now: Duration, requester: &Requester, answer: &SiteAnswer) -> Counted {
        self.refusals += 1;
        let status = answer.status.unwrap_or_default();
        self.last = match answer.challenge {
            Some(marker) => format!("a {status} that is a challenge ({marker})"),
            None => format!("a {status}"),
        };
        if let Some(Stop { rest, probe, .. }) = self.stop {
            if probe == Some(requester.id) {
                let rest = (rest * 2).min(MAX_REST).max(rest);
                self.stop_until(now + rest, rest);
            }
            return Counted::KeptStop;
        }
        self.challenges += usize::from(answer.challenge.is_some());
        if matches!(status, 402 | 403) {
            self.count_url(answer.url_hash);
        }
        let rules = requester.rules;
        if self.challenges < CHALLENGES_IN_A_ROW && self.urls < rules.stop_after {
            self.expires = now + KEPT;
            return Counted::Refusal;
        }
        self.url_hashes = VecDeque::new();
        self.stop_until(now + rules.rest, rules.rest);
        Counted::BeganStop {
            earlier: self.refusals - 1,
        }
    }

    fn is_resting(&self, now: Duration) -> bool {
        self.stop.is_some_and(|stop| now < stop.until)
    }

    fn count_url(&mut self, url_hash: u32) {
        if !self.url_hashes.contains(&url_hash) {
            self.urls += 1;
            if self.url_hashes.len() >= URLS_REMEMBERED {
                self.url_hashes.pop_front();
            }
            self.url_hashes.push_back(url_hash);
        }
    }

    fn stop_until(&mut self, until: Duration, rest: Duration) {
        self.stop = Some(Stop {
            rest,
            until,
            probe: None,
        });
        self.expires = until + KEPT;
    }

    fn describe(&self, now: Duration, client: &str, stop: Stop) -> Stopped {
        Stopped {
            client: client.into(),
            said: match self.refusals {
                1 => self.last.clone(),
                count => format!("{count} refusals in a row, the last {}", self.last),
            },
            rest_left: stop.until.saturating_sub(now).min(stop.rest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const CHALLENGE: u16 = 430;
    const RULES: StopRules = StopRules {
        stop_after: 4,
        rest: MINUTE,
        counts_403: true,
    };

    fn request(id: u64) -> Requester {
        Requester {
            client: "ann".into(),
            id,
            rules: RULES,
        }
    }

    fn answered(status: u16) -> Outcome {
        Outcome::Answered(SiteAnswer::plain(status, 0))
    }

    /// Each answer is to a URL of its own.
    fn after(rules: StopRules, statuses: &[u16]) -> Stops {
        let mut stops = Stops::default();
        for (page, &status) in (0..).zip(statuses) {
            let outcome = Outcome::Answered(SiteAnswer::plain(status, page));
            stops.hear(
                Duration::ZERO,
                &Requester {
                    rules,
                    ..request(0)
                },
                outcome,
            );
        }
        stops
    }

    /// In minutes.
    fn rest_left(stops: &Stops, now: Duration) -> Option<u64> {
        Some(stops.barring(now, &request(0))?.rest_left.as_secs() / 60)
    }

    #[test]
    fn a_streak_of_challenges_or_denials_stops_and_only_a_good_answer_breaks_it() {
        let lenient = StopRules {
            counts_403: false,
            ..RULES
        };
        let never = StopRules {
            stop_after: 0,
            ..RULES
        };
        for (rules, statuses, stops) in [
            (RULES, &[CHALLENGE; 2][..], false),
            (RULES, &[CHALLENGE; 3], true),
            (RULES, &[CHALLENGE, CHALLENGE, 404, CHALLENGE], false),
            (RULES, &[CHALLENGE, 429, CHALLENGE, 500, CHALLENGE], true),
            (RULES, &[403, 402, 403], false),
            (RULES, &[403, 402, 403, 402], true),
            (RULES, &[401, 401, 404, 429, 500], false),
            (lenient, &[403; 9], false),
            (lenient, &[402; 4], true),
            (never, &[CHALLENGE; 9], false),
        ] {
            let found = rest_left(&after(rules, statuses), Duration::ZERO);
            assert_eq!(found, stops.then_some(1), "{rules:?} {statuses:?}");
        }
    }

    #[test]
    fn one_forbidden_url_stops_nothing() {
        let mut stops = Stops::default();
        for _ in 0..9 {
            let counted = stops.hear(Duration::ZERO, &request(0), answered(403));
            assert_eq!(counted, Some(Counted::Refusal));
        }
    }

    #[test]
    fn a_stop_binds_neither_another_client_nor_one_that_is_never_to_stop() {
        let stops = after(RULES, &[CHALLENGE; 3]);
        let bob = Requester {
            client: "bob".into(),
            ..request(1)
        };
        let mut never = request(1);
        never.rules.stop_after = 0;
        for requester in [bob, never] {
            assert_eq!(stops.barring(Duration::ZERO, &requester), None);
        }
    }

    #[test]
    fn the_probes_outcome_ends_the_stop_doubles_the_rest_or_keeps_it() {
        for (outcome, minutes) in [
            (answered(404), None),
            (answered(403), Some(2)),
            (answered(CHALLENGE), Some(2)),
            (answered(429), Some(1)),
            (answered(500), Some(1)),
            (Outcome::Failed, Some(1)),
            (Outcome::Unsent, None),
        ] {
            let mut stops = after(RULES, &[CHALLENGE; 3]);
            assert_eq!(stops.barring(MINUTE, &request(7)), None);
            stops.let_through(MINUTE, &request(7));
            assert_eq!(stops.barring(MINUTE, &request(7)), None);
            assert_eq!(rest_left(&stops, MINUTE), Some(1), "one probe at a time");
            stops.hear(MINUTE * 5, &request(7), outcome);
            assert_eq!(rest_left(&stops, MINUTE * 5), minutes, "{outcome:?}");
            let is_good = matches!(outcome, Outcome::Answered(answer) if answer.is_good());
            assert_eq!(stops.has_stopped(&request(0)), !is_good);
        }
    }

    #[test]
    fn answers_that_were_under_way_neither_end_nor_lengthen_a_stop() {
        let stops = after(RULES, &[CHALLENGE, CHALLENGE, CHALLENGE, 200, CHALLENGE]);
        assert_eq!(rest_left(&stops, Duration::ZERO), Some(1));
    }

    #[test]
    fn the_rest_doubles_up_to_an_hour_and_the_stop_is_forgotten_a_day_after_it() {
        let mut stops = after(RULES, &[CHALLENGE; 3]);
        let mut now = Duration::ZERO;
        for minutes in [2, 4, 8, 16, 32, 60, 60] {
            now += MAX_REST;
            stops.let_through(now, &request(7));
            stops.hear(now, &request(7), answered(CHALLENGE));
            assert_eq!(rest_left(&stops, now), Some(minutes));
        }
        stops.expire(now + MAX_REST + KEPT);
        assert_eq!(stops, Stops::default());
    }

    #[test]
    fn too_many_clients_push_out_streaks_before_stops() {
        let mut stops = after(RULES, &[CHALLENGE; 3]);
        for number in 0..MAX_CLIENTS * 2 {
            let other = Requester {
                client: number.to_string().into(),
                ..request(1)
            };
            stops.hear(MINUTE * 9, &other, answered(403));
        }
        assert_eq!(stops.0.len(), MAX_CLIENTS);
        assert!(stops.has_stopped(&request(0)));
    }
}
