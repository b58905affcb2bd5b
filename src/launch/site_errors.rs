//! Counts the errors with which each host answered a run's requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::http::Host;
use crate::rules::answer::SiteAnswer;

const MAX_HOSTS: usize = 1000;

#[derive(Default)]
pub struct SiteErrors {
    hosts: HashMap<Host, Errors>,
    /// Those of the hosts that found no room.
    others: Errors,
}

/// Counts by status, and by whether the answer was a challenge.
#[derive(Clone, Default)]
struct Errors(BTreeMap<(u16, bool), u64>);

impl SiteErrors {
    pub fn add(&mut self, host: &Host, answer: &SiteAnswer) {
        let is_challenge = answer.challenge.is_some();
        let Some(status) = answer
            .status
            .filter(|&status| status >= 400 || is_challenge)
        else {
            return;
        };
        let errors = if self.hosts.len() < MAX_HOSTS || self.hosts.contains_key(host) {
            self.hosts.entry(host.clone()).or_default()
        } else {
            &mut self.others
        };
        errors.add((status, is_challenge), 1);
    }

    /// One for each of the `max_lines` hosts with the most errors, and one for the rest.
    pub fn lines(&self, max_lines: usize) -> Vec<String> {
        let named = self
            .hosts
            .iter()
            .map(|(host, errors)| (host.to_string(), errors));
        let mut hosts: Vec<_> = named.collect();
        hosts.sort_by_cached_key(|(host, errors)| (Reverse(errors.total()), host.clone()));
        let mut others = self.others.clone();
        for (_, errors) in hosts.split_off(max_lines.min(hosts.len())) {
            for (&kind, &count) in &errors.0 {
                others.add(kind, count);
            }
        }
        if others.total() > 0 {
            hosts.push(("other hosts".into(), &others));
        }
        hosts
            .iter()
            .map(|(host, errors)| errors.line(host))
            .collect()
    }
}

impl Errors {
    fn add(&mut self, kind: (u16, bool), count: u64) {
        *self.0.entry(kind).or_default() += count;
    }

    fn total(&self) -> u64 {
        self.0.values().sum()
    }

    fn line(&self, host: &str) -> String {
        let part = |(&(status, is_challenge), count)| {
            let note = if is_challenge { " (a challenge)" } else { "" };
            format!("{count} with {status}{note}")
        };
        let parts: Vec<_> = self.0.iter().map(part).collect();
        format!("{host} answered {}", parts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_with_the_most_errors_are_named_and_the_rest_add_up() {
        let mut errors = SiteErrors::default();
        let mut add = |host: &str, status| {
            errors.add(&Host::parse(host).unwrap(), &SiteAnswer::plain(status, 0));
        };
        for status in [200, 302, 502, 403, 403, 430] {
            add("a.test", status);
        }
        for number in 0..MAX_HOSTS * 2 {
            add(&format!("s{number}.test"), 404);
        }
        assert_eq!(
            errors.lines(1),
            [
                "a.test answered 2 with 403, 1 with 430 (a challenge), 1 with 502",
                "other hosts answered 2000 with 404"
            ]
        );
    }
}
