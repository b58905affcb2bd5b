//! Which hosts are one site, and so share one queue and one pace.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::http::{Host, HostMap, HostPattern};

/// What has a queue of its own, unless an entry has `shared_pace`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Per {
    /// A name, together with its `www.`.
    #[default]
    Host,
    /// A registrable domain, by the Public Suffix List.
    Domain,
}

/// The name of a queue. Its text is the queue's key in the store.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum QueueKey {
    Site(Host),
    /// The hosts of an entry with `shared_pace`, named by the first of its patterns in alphabetical order.
    Shared(Arc<str>),
}

impl QueueKey {
    /// Its hosts, in words.
    pub fn describe(&self, per: Per) -> String {
        match (self, per) {
            (Self::Site(address @ Host::Address(_)), _) => format!("{address} alone"),
            (Self::Site(name), Per::Host) => format!("{name} and www.{name}"),
            (Self::Site(name), Per::Domain) => format!("{name} and all its subdomains"),
            (Self::Shared(pattern), _) => {
                format!("all hosts that have a shared_pace with {pattern}")
            }
        }
    }
}

impl fmt::Display for QueueKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Site(host) => host.fmt(f),
            Self::Shared(pattern) => write!(f, "shared:{pattern}"),
        }
    }
}

/// Sorts hosts into queues.
///
/// Sharing is transitive: `*.shop.example` with `shared_pace` covers `www.shop.example`, which
/// brings `shop.example` along, and with it any other entry that shares that name's pace.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    per: Per,
    /// Empty unless any of them has `shared_pace`.
    patterns: Vec<(HostPattern, Option<Arc<str>>)>,
    entries: HostMap<Option<Arc<str>>>,
    /// Each queue that has become part of another, with the one that stands for them all.
    merged: HashMap<QueueKey, QueueKey>,
}

impl PartialEq for Grouping {
    fn eq(&self, other: &Self) -> bool {
        self.per == other.per && self.patterns == other.patterns
    }
}

impl Grouping {
    /// `patterns` are those of all entries, each with its entry's name if that has `shared_pace`.
    pub fn new(per: Per, patterns: Vec<(HostPattern, Option<Arc<str>>)>) -> Self {
        let mut grouping = Self {
            per,
            ..Self::default()
        };
        if patterns.iter().all(|(_, shared)| shared.is_none()) {
            return grouping;
        }
        for (pattern, shared) in patterns.iter().cloned() {
            grouping.entries.insert(pattern, shared);
        }
        for host in patterns
            .iter()
            .flat_map(|(pattern, _)| hosts_at_the_edge(pattern))
        {
            if let Some(shared) = grouping.shared_by(&host) {
                grouping.merge(grouping.site_of(&host), shared);
            }
        }
        Self {
            patterns,
            ..grouping
        }
    }

    pub fn queue_of(&self, host: &Host) -> QueueKey {
        if self.patterns.is_empty() {
            return self.site_of(host);
        }
        self.resolve(self.shared_by(host).unwrap_or_else(|| self.site_of(host)))
    }

    fn shared_by(&self, host: &Host) -> Option<QueueKey> {
        self.entries
            .matching(host)
            .next()?
            .clone()
            .map(QueueKey::Shared)
    }

    fn site_of(&self, host: &Host) -> QueueKey {
        let Host::Name(name) = host else {
            return QueueKey::Site(host.clone());
        };
        let bare = name.trim_start_matches("www.");
        let site = match self.per {
            Per::Host => bare,
            Per::Domain => psl::domain_str(bare).unwrap_or(bare),
        };
        if site.len() == name.len() {
            QueueKey::Site(host.clone())
        } else {
            QueueKey::Site(Host::Name(site.into()))
        }
    }

    fn resolve(&self, key: QueueKey) -> QueueKey {
        self.merged.get(&key).cloned().unwrap_or(key)
    }

    fn merge(&mut self, site: QueueKey, shared: QueueKey) {
        let (from, into) = (self.resolve(site), self.resolve(shared));
        if from == into {
            return;
        }
        if matches!(from, QueueKey::Shared(_)) {
            for target in self.merged.values_mut().filter(|target| **target == from) {
                *target = into.clone();
            }
        }
        self.merged.insert(from, into);
    }
}

/// The hosts at which a pattern can cut through a site: the name in it, with and without `www.`.
fn hosts_at_the_edge(pattern: &HostPattern) -> Vec<Host> {
    let name = match pattern {
        HostPattern::Exact(Host::Name(name)) | HostPattern::Subdomains(name) => name,
        HostPattern::Exact(Host::Address(_)) | HostPattern::Any => return Vec::new(),
    };
    let bare = name.trim_start_matches("www.");
    let www = format!("www.{bare}");
    [name, bare, &www]
        .map(|name| Host::Name(name.into()))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is its patterns, with a `+` in front if it has `shared_pace`.
    fn share_a_queue(per: Per, entries: &[&str], hosts: [&str; 2]) -> bool {
        let mut patterns = Vec::new();
        for entry in entries {
            for pattern in entry.trim_start_matches('+').split(' ') {
                let shared = entry.strip_prefix('+').map(Arc::from);
                patterns.push((HostPattern::parse(pattern).unwrap(), shared));
            }
        }
        let grouping = Grouping::new(per, patterns);
        let [first, second] = hosts.map(|host| grouping.queue_of(&Host::parse(host).unwrap()));
        first == second
    }

    #[test]
    fn a_name_shares_with_its_www_and_per_domain_with_its_registrable_domain() {
        for (hosts, per_host, per_domain) in [
            (["shop.test", "www.shop.test"], true, true),
            (["eu.shop.test", "www.eu.shop.test"], true, true),
            (["shop.test", "m.shop.test"], false, true),
            (["shop.test", "www2.shop.test"], false, true),
            (["shop.test", "wwwshop.test"], false, false),
            (["a.shop.co.uk", "b.shop.co.uk"], false, true),
            (["one.co.uk", "two.co.uk"], false, false),
            (["ann.github.io", "bob.github.io"], false, false),
            (["10.0.0.1", "10.1.0.1"], false, false),
        ] {
            let found = [Per::Host, Per::Domain].map(|per| share_a_queue(per, &[], hosts));
            assert_eq!(found, [per_host, per_domain], "{hosts:?}");
        }
    }

    #[test]
    fn an_entry_that_shares_its_pace_brings_in_whole_sites() {
        for (entries, hosts, shares) in [
            (&["+*.a.test b.test"][..], ["x.a.test", "b.test"], true),
            (&["+*.a.test b.test"], ["a.test", "www.b.test"], true),
            (&["+*.a.test b.test"], ["x.a.test", "m.b.test"], false),
            (&["*.a.test"], ["x.a.test", "y.a.test"], false),
            (&["+*.a.test", "+*.b.test"], ["x.a.test", "x.b.test"], false),
            (
                &["+*.a.test", "+a.test b.test"],
                ["x.a.test", "b.test"],
                true,
            ),
            (&["+*", "*.a.test"], ["x.a.test", "b.test"], false),
            (&["+*", "*.a.test"], ["www.a.test", "a.test"], true),
            (&["+10.0.0.1 a.test"], ["10.0.0.1", "a.test"], true),
        ] {
            let found = share_a_queue(Per::Host, entries, hosts);
            assert_eq!(found, shares, "{entries:?} {hosts:?}");
        }
        let entries = ["+img.a.test img.b.test"];
        assert!(share_a_queue(Per::Domain, &entries, ["m.a.test", "b.test"]));
    }
}
