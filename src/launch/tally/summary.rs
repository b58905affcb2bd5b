//! Puts a run's counts into the lines that it prints at its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Cause, Counts, Group, MAX_LINES, OTHER_HOSTS, Tally};
use crate::http::Host;
use crate::rules::observer::Unfinished;

pub struct Summary {
    pub requests: u64,
    /// Answers of 2xx or 3xx that were no challenge.
    pub pages: u64,
    pub refused: u64,
    pub lost: u64,
    pub unfinished: u64,
    pub lines: Vec<String>,
}

impl Tally {
    pub fn summary(&self, max_wait: Duration, is_captured: bool) -> Summary {
        let counts = self.counts.lock();
        let Counts {
            requests,
            allowed,
            refused,
            ..
        } = *counts;
        let lost = counts.groups.iter().map(|group| group.lost).sum();
        let mut lines = counts.lines(
            |group| group.refused,
            |group| {
                format!(
                    "{} refused at {}: {}",
                    group.refused,
                    group.host,
                    group.code()
                )
            },
        );
        lines.extend(counts.site_errors.lines(MAX_LINES));
        lines.extend(counts.lines(
            |group| group.lost,
            |group| {
                format!(
                    "{} lost at {}: {}",
                    group.lost,
                    group.host,
                    counts.why_lost(group, max_wait)
                )
            },
        ));
        lines.extend(counts.unfinished_lines());
        let silence = if is_captured {
            "; no requests came: --capture leads only names on ports 80 and 443 to the proxy, so the command may use an \
             address or another port, or distrust the CA"
        } else {
            "; no requests came: the command may ignore the proxy variables (on Linux, try --capture), distrust the CA, \
             or use only hosts in no_proxy"
        };
        let ending = match counts.hits {
            _ if requests == 0 => silence.into(),
            0 => String::new(),
            hits => format!(", {hits} from the cache"),
        };
        lines.push(format!(
            "{requests} requests, {allowed} allowed, {refused} refused, {lost} lost{ending}"
        ));
        Summary {
            requests,
            pages: counts.pages(),
            refused,
            lost,
            unfinished: counts.unfinished.values().sum(),
            lines,
        }
    }
}

impl Counts {
    fn why_lost(&self, group: &Group, max_wait: Duration) -> String {
        let answers =
            Host::parse(&group.host).and_then(|host| self.answer_times.get(&host).copied());
        match group.cause {
            Cause::Site(loss) => format!("{}. {}.", loss.cause(), loss.cure()),
            Cause::Reason(reason) => format!(
                "{} ({}). {}.",
                reason.code(),
                group.last_cause,
                group.last_cure
            ),
            Cause::Abandoned => {
                group
                    .patience
                    .advice(answers.unwrap_or_default(), self.shown_timeout, max_wait)
            }
        }
    }

    fn unfinished_lines(&self) -> BTreeSet<String> {
        let line = |((host, what), count): (&(Option<Host>, Unfinished), &u64)| {
            let why = match what {
                Unfinished::Body => {
                    "the site or the client broke off the body. If it was the client, raise its time-out."
                }
                Unfinished::Handshake => {
                    "the client went no further than the certificate. Make it trust the CA."
                }
            };
            format!(
                "{count} unfinished at {}: {why}",
                host.as_ref().map_or(OTHER_HOSTS.into(), Host::to_string)
            )
        };
        self.unfinished.iter().map(line).collect()
    }

    /// The largest groups, and then the rest in one line.
    fn lines(&self, count: fn(&Group) -> u64, describe: impl Fn(&Group) -> String) -> Vec<String> {
        let mut groups: Vec<_> = self
            .groups
            .iter()
            .filter(|group| count(group) > 0)
            .collect();
        groups.sort_by_key(|group| (std::cmp::Reverse(count(group)), &group.host));
        let mut rest = BTreeMap::<_, u64>::new();
        groups
            .iter()
            .skip(MAX_LINES)
            .for_each(|group| *rest.entry(group.code()).or_default() += count(group));
        let rest = rest
            .into_iter()
            .map(|(code, count)| format!("and {count} at {OTHER_HOSTS}: {code}"));
        groups
            .iter()
            .take(MAX_LINES)
            .map(|group| describe(group))
            .chain(rest)
            .collect()
    }
}

impl Group {
    fn code(&self) -> &'static str {
        match self.cause {
            Cause::Abandoned => "abandoned",
            Cause::Reason(reason) => reason.code(),
            Cause::Site(loss) => loss.cause(),
        }
    }
}
