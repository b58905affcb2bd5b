//! Which hosts are one site, and so share one queue and one pace.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::http::{Host, HostPattern};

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
    /// Each queue that has become part of another, with the one that stands for them all.
    merged: HashMap<QueueKey, QueueKey>,
}

impl Grouping {
    /// `patterns` are those of all entries. `shared_of` names a host's entry, if it has `shared_pace`.
    pub fn new<'a>(
        per: Per,
        patterns: &[HostPattern],
        shared_of: impl Fn(&Host) -> Option<&'a Arc<str>>,
    ) -> Self {
        let mut grouping = Self {
            per,
            merged: HashMap::new(),
        };
        for host in patterns.iter().flat_map(hosts_at_the_edge) {
            if let Some(shared) = shared_of(&host) {
                grouping.merge(grouping.site_of(&host), QueueKey::Shared(shared.clone()));
            }
        }
        grouping
    }

    /// `shared` names the host's entry, if it has `shared_pace`.
    pub fn queue_of(&self, host: &Host, shared: Option<&Arc<str>>) -> QueueKey {
        let own = match shared {
            Some(shared) => QueueKey::Shared(shared.clone()),
            None => self.site_of(host),
        };
        self.resolve(own)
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
    use crate::http::HostMap;

    /// Each entry is its patterns, with a `+` in front if it has `shared_pace`.
    fn share_a_queue(per: Per, entries: &[&str], hosts: [&str; 2]) -> bool {
        let mut map = HostMap::<Option<Arc<str>>>::default();
        let mut patterns = Vec::new();
        for entry in entries {
            for pattern in entry.trim_start_matches('+').split(' ') {
                let pattern = HostPattern::parse(pattern).unwrap();
                map.insert(pattern.clone(), entry.strip_prefix('+').map(Arc::from));
                patterns.push(pattern);
            }
        }
        let shared_of = |host: &Host| map.matching(host).next()?.as_ref();
        let grouping = Grouping::new(per, &patterns, shared_of);
        let [first, second] = hosts.map(|host| {
            let host = Host::parse(host).unwrap();
            grouping.queue_of(&host, shared_of(&host))
        });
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
