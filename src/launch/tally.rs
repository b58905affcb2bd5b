//! Counts a run's requests, and above all the pages that the job silently went without.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::rules::decision::{Decision, Ending, Observer};
use crate::rules::pace::Forecast;
use crate::rules::refusal::Reason;
use crate::rules::text::duration;

const MAX_GROUPS: usize = 1000;
const MAX_LOST_URLS: usize = 1_000_000;
const MAX_LINES: usize = 20;
const OTHER_HOSTS: &str = "other hosts";

#[derive(Default)]
pub struct Tally {
    counts: Mutex<Counts>,
    hasher: RandomState,
}

#[derive(Default)]
struct Counts {
    requests: u64,
    allowed: u64,
    refused: u64,
    groups: Vec<Group>,
    group_numbers: HashMap<(String, Option<Reason>), usize>,
    /// From a lost URL's hash to its group, until the URL is fetched after all.
    lost_urls: HashMap<u64, usize>,
    answers: u32,
    answer_time: Duration,
}

/// The requests to one host that ended in one way.
#[derive(Default)]
struct Group {
    host: String,
    /// `None` for abandoned requests.
    reason: Option<Reason>,
    refused: u64,
    lost: u64,
    longest_line: Forecast,
    longest_patience: Duration,
}

pub struct Summary {
    pub requests: u64,
    pub refused: u64,
    pub lost: u64,
    pub lines: Vec<String>,
}

impl Observer for Tally {
    fn decided(&self, decision: &Decision) {
        let url = decision
            .target
            .as_ref()
            .map(|target| self.hasher.hash_one((&target.origin, target.path_and_query())));
        let mut counts = self.lock();
        counts.requests += 1;
        if let Some(earlier) = url.and_then(|url| counts.lost_urls.remove(&url)) {
            counts.groups[earlier].lost -= 1;
        }
        if let Ending::Allowed(_) = decision.ending {
            counts.allowed += 1;
            counts.answers = counts.answers.saturating_add(1);
            counts.answer_time += decision.with_site.unwrap_or_default();
        } else {
            counts.add_miss(decision, url);
        }
    }
}

impl Tally {
    pub fn summary(&self, max_wait: Duration) -> Summary {
        let counts = self.lock();
        let Counts { requests, allowed, refused, .. } = *counts;
        let lost = counts.groups.iter().map(|group| group.lost).sum();
        let answer_time = counts.answer_time / counts.answers.max(1);
        let mut lines = counts.lines(
            |group| group.refused,
            |group| format!("{} refused at {}: {}", group.refused, group.host, group.code()),
        );
        lines.extend(counts.lines(
            |group| group.lost,
            |group| {
                format!(
                    "{} lost at {}: {}",
                    group.lost,
                    group.host,
                    group.why_lost(answer_time, max_wait)
                )
            },
        ));
        let silence = "; no requests came: the command may ignore the proxy variables (try --capture), distrust the CA, \
                       or use only hosts in no_proxy";
        lines.push(format!(
            "{requests} requests, {allowed} allowed, {refused} refused, {lost} lost{}",
            if requests == 0 { silence } else { "" }
        ));
        Summary { requests, refused, lost, lines }
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Counts {
    fn add_miss(&mut self, decision: &Decision, url: Option<u64>) {
        let reason = decision.refusal().map(|refusal| refusal.reason);
        let is_refused = reason.is_some_and(|reason| !reason.is_failure());
        self.refused += u64::from(is_refused);
        self.allowed += u64::from(reason.is_some_and(Reason::is_failure));
        let number = self.group_number(decision, reason);
        if decision.is_loss() && self.lost_urls.len() < MAX_LOST_URLS {
            self.lost_urls.extend(url.map(|url| (url, number)));
        }
        let group = &mut self.groups[number];
        group.refused += u64::from(is_refused);
        group.lost += u64::from(decision.is_loss());
        group.longest_patience =
            group.longest_patience.max(decision.wait + decision.with_site.unwrap_or_default());
        if let Some(forecast) = decision.forecast.filter(|forecast| {
            wait_in(forecast, Duration::ZERO) >= wait_in(&group.longest_line, Duration::ZERO)
        }) {
            group.longest_line = forecast;
        }
    }

    fn group_number(&mut self, decision: &Decision, reason: Option<Reason>) -> usize {
        let host = decision
            .target
            .as_ref()
            .map_or("the proxy".into(), |target| target.origin.host.to_string());
        let mut key = (host, reason);
        if self.groups.len() >= MAX_GROUPS && !self.group_numbers.contains_key(&key) {
            key.0 = OTHER_HOSTS.into();
        }
        *self.group_numbers.entry(key).or_insert_with_key(|(host, _)| {
            self.groups.push(Group { host: host.clone(), reason, ..Group::default() });
            self.groups.len() - 1
        })
    }

    /// The largest groups, and then the rest in one line.
    fn lines(&self, count: fn(&Group) -> u64, describe: impl Fn(&Group) -> String) -> Vec<String> {
        let mut groups: Vec<_> = self.groups.iter().filter(|group| count(group) > 0).collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(count(group)), &group.host));
        let mut rest = BTreeMap::<_, u64>::new();
        groups
            .iter()
            .skip(MAX_LINES)
            .for_each(|group| *rest.entry(group.code()).or_default() += count(group));
        let rest =
            rest.into_iter().map(|(code, count)| format!("and {count} at {OTHER_HOSTS}: {code}"));
        groups.iter().take(MAX_LINES).map(|group| describe(group)).chain(rest).collect()
    }
}

impl Group {
    fn code(&self) -> &'static str {
        self.reason.map_or("abandoned", Reason::code)
    }

    fn why_lost(&self, answer_time: Duration, max_wait: Duration) -> String {
        if let Some(reason) = self.reason {
            return format!("{}. {}.", reason.code(), reason.cure());
        }
        let gave_up = format!("the client gave up within {}", duration(self.longest_patience));
        let wait = wait_in(&self.longest_line, answer_time);
        if wait.is_zero() {
            return format!(
                "{gave_up}, before the site answered. Raise its time-out, and let it finish."
            );
        }
        // With a margin, because the site's answers vary.
        let enough = Duration::from_secs(
            (wait + answer_time).max(self.longest_patience).mul_f64(1.2).as_secs() + 1,
        );
        let also = if enough > max_wait { ", and [pace] max_wait with it" } else { "" };
        let gap = duration(self.longest_line.gap);
        format!(
            "{gave_up}, in a queue that moves every {gap}. Raise its time-out to {}s{also}, or send fewer requests at once.",
            enough.as_secs()
        )
    }
}

/// How long a request would have waited if no client ahead of it had given up.
fn wait_in(line: &Forecast, answer_time: Duration) -> Duration {
    line.next_turn.max(line.gap) + (line.gap + answer_time) * line.requests_ahead as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::target::Target;

    fn decision(url: &str, ending: Ending) -> Decision {
        Decision {
            target: Target::parse(url).ok(),
            ending,
            ..Decision::new("job".into(), None, http::Method::GET)
        }
    }

    fn refused(reason: Reason, for_now: bool) -> Ending {
        let refusal = reason.because("");
        Ending::Refused(None, if for_now { refusal.retry_after(Duration::ZERO) } else { refusal })
    }

    fn summary(decisions: impl IntoIterator<Item = Decision>) -> Vec<String> {
        let tally = Tally::default();
        decisions.into_iter().for_each(|decision| tally.decided(&decision));
        tally.summary(Duration::from_secs(270)).lines
    }

    #[test]
    fn a_url_is_lost_once_unless_it_is_later_fetched_or_forbidden() {
        let lines = summary([
            decision("http://a.test/twice", refused(Reason::QueueFull, true)),
            decision("http://a.test/twice", refused(Reason::UpstreamTimeout, false)),
            decision("http://a.test/later", Ending::Abandoned),
            decision("http://a.test/later", Ending::Allowed(Some(404))),
            decision("http://b.test/private", refused(Reason::RobotsUnreachable, true)),
            decision("http://b.test/private", refused(Reason::RobotsDisallow, false)),
        ]);
        assert_eq!(lines[0], "1 refused at a.test: queue-full");
        assert!(lines[3].starts_with("1 lost at a.test: upstream-timeout. Try again"), "{lines:?}");
        assert_eq!(lines[4..], ["6 requests, 2 allowed, 3 refused, 1 lost"]);
    }

    #[test]
    fn the_cure_is_a_time_out_that_covers_the_whole_queue() {
        let second = Duration::from_secs(1);
        let lines = summary((0..20).map(|requests_ahead| Decision {
            forecast: Some(Forecast { gap: second, next_turn: second, requests_ahead }),
            wait: 5 * second,
            ..decision(&format!("http://a.test/{requests_ahead}"), Ending::Abandoned)
        }));
        let expected = "20 lost at a.test: the client gave up within 5s, in a queue that moves every 1s. Raise its time-out to 25s, or";
        assert!(lines[0].starts_with(expected), "{lines:?}");
    }

    #[test]
    fn many_hosts_make_a_short_summary_with_the_right_total() {
        let lines = summary((0..3000).map(|n| {
            decision(&format!("http://s{n}.test/"), refused(Reason::RobotsDisallow, false))
        }));
        assert_eq!(lines[0], "2000 refused at other hosts: robots-disallow");
        assert_eq!(
            lines[MAX_LINES..],
            [
                "and 981 at other hosts: robots-disallow",
                "3000 requests, 0 allowed, 3000 refused, 0 lost"
            ]
        );
    }
}
