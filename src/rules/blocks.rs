//! The sites that `crawlgate block` has stopped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::refusal::{Reason, Refusal};
use crate::http::{Host, HostMap, HostPattern};

/// How many blocks may be in force, and also how many that have ended are remembered.
pub const MAX_BLOCKS: usize = 1000;

/// The blocks that are in force.
#[derive(Debug, Default)]
pub struct Blocks {
    list: Vec<(Host, Block)>,
    /// Each block's place in the list, under its name and under its subdomains.
    places: HostMap<usize>,
}

/// Why a site is blocked, and for how long.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub reason: String,
    pub since: Timestamp,
    /// `None` if only `unblock` ends it.
    pub until: Option<Timestamp>,
}

/// The last order for each site, whether to block it or to end its block. Its JSON is the stored format.
///
/// Copies merge in any order to the same result. So any process may put its copy back into a store that
/// has lost data, and an `unblock` that one of them has seen still wins.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Orders(BTreeMap<String, Order>);

/// The fields are in the order in which they decide between two orders. Times are in Unix milliseconds.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
struct Order {
    version: u64,
    /// `None` for an `unblock`.
    reason: Option<String>,
    since: i64,
    until: Option<i64>,
}

impl Blocks {
    /// In alphabetical order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Host, &Block)> {
        self.list.iter().map(|(site, block)| (site, block))
    }

    /// The block on this host or on the nearest name above it.
    pub fn covering(&self, host: &Host) -> Option<(&Host, &Block)> {
        if self.list.is_empty() {
            return None;
        }
        let (site, block) = &self.list[*self.places.matching(host).next()?];
        Some((site, block))
    }

    /// The block on this very site.
    pub fn on(&self, site: &Host) -> Option<&Block> {
        let (blocked, block) = self.covering(site)?;
        (blocked == site).then_some(block)
    }

    /// The refusal for a host that is blocked.
    pub fn refusal(&self, host: &Host) -> Option<Refusal> {
        let (site, block) = self.covering(host)?;
        let cause = block.describe(site);
        let cure = "Skip this site, or ask whoever blocked it to run crawlgate unblock";
        Some(Reason::HostBlocked.because(cause).cured_by(cure))
    }

    /// Whether the time of any of them is up.
    pub fn is_outdated(&self, now: Timestamp) -> bool {
        self.iter()
            .any(|(_, block)| block.until.is_some_and(|until| until <= now))
    }
}

impl PartialEq for Blocks {
    fn eq(&self, other: &Self) -> bool {
        self.list == other.list
    }
}

impl Block {
    pub fn describe(&self, site: &Host) -> String {
        format!("{site} is blocked{}: {}", self.end_in_words(), self.reason)
    }

    /// ` until TIME`, or nothing.
    pub fn end_in_words(&self) -> String {
        let words = self.until.map(|until| format!(" until {until:.0}"));
        words.unwrap_or_default()
    }
}

impl Orders {
    /// Blocks the site, or with `None` ends its block. `clock` is a reading of the store's clock, which
    /// ranks this order above the earlier ones that the store has lost.
    pub fn give(&mut self, site: &Host, block: Option<&Block>, clock: u64) {
        let site = site.to_string();
        let last = self.0.get(&site).map_or(0, |order| order.version);
        let order = Order {
            version: clock.max(last.saturating_add(1)),
            reason: block.map(|block| block.reason.clone()),
            since: block.map_or(0, |block| block.since.as_millisecond()),
            until: block.and_then(|block| Some(block.until?.as_millisecond())),
        };
        self.0.insert(site, order);
    }

    /// Keeps the later order for each site, and forgets the oldest of those that no longer block.
    pub fn merge(&mut self, other: &Self, now: Timestamp) {
        for (site, order) in &other.0 {
            if self.0.get(site).is_none_or(|own| own < order) {
                self.0.insert(site.clone(), order.clone());
            }
        }
        let ended = self
            .0
            .iter()
            .filter(|(_, order)| order.block(now).is_none());
        let mut ended: Vec<_> = ended
            .map(|(site, order)| Reverse((order.version, site.clone())))
            .collect();
        ended.sort();
        for Reverse((_, site)) in ended.iter().skip(MAX_BLOCKS) {
            self.0.remove(site);
        }
    }

    pub fn in_force(&self, now: Timestamp) -> Blocks {
        let mut blocks = Blocks::default();
        for (site, order) in &self.0 {
            let Some((site, block)) = Host::parse(site).zip(order.block(now)) else {
                continue;
            };
            let place = blocks.list.len();
            if let Host::Name(name) = &site {
                let subdomains = HostPattern::Subdomains(name.clone());
                blocks.places.insert(subdomains, place);
            }
            blocks
                .places
                .insert(HostPattern::Exact(site.clone()), place);
            blocks.list.push((site, block));
        }
        blocks
    }
}

impl Order {
    /// `None` unless it blocks at this moment.
    fn block(&self, now: Timestamp) -> Option<Block> {
        let time = |millis| Timestamp::from_millisecond(millis).ok();
        let block = Block {
            reason: self.reason.clone()?,
            since: time(self.since).unwrap_or_default(),
            until: self.until.and_then(time),
        };
        block.until.is_none_or(|until| now < until).then_some(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn host(name: &str) -> Host {
        Host::parse(name).unwrap()
    }

    fn block(until: Option<i64>) -> Block {
        Block {
            reason: "asked".into(),
            since: at(0),
            until: until.map(at),
        }
    }

    fn is_blocked(orders: &Orders, name: &str, second: i64) -> bool {
        orders.in_force(at(second)).covering(&host(name)).is_some()
    }

    #[test]
    fn a_block_covers_its_name_and_every_subdomain_until_its_end() {
        let mut orders = Orders::default();
        orders.give(&host("shop.test"), Some(&block(Some(60))), 1);
        orders.give(&host("[::1]"), Some(&block(None)), 2);
        for (name, second, expected) in [
            ("shop.test", 59, true),
            ("a.b.Shop.test.", 59, true),
            ("shop.test", 60, false),
            ("myshop.test", 0, false),
            ("shop.test.a.test", 0, false),
            ("test", 0, false),
            ("[0::1]", 99, true),
        ] {
            assert_eq!(is_blocked(&orders, name, second), expected, "{name}");
        }
    }

    #[test]
    fn the_later_order_wins_whichever_copy_is_put_back_first() {
        let site = host("a.test");
        let mut blocked = Orders::default();
        blocked.give(&site, Some(&block(None)), 100);
        let mut ended = blocked.clone();
        ended.give(&site, None, 5);
        let mut blocked_after_a_loss = Orders::default();
        blocked_after_a_loss.give(&site, Some(&block(None)), 200);
        for (earlier, later) in [(&blocked, &ended), (&ended, &blocked_after_a_loss)] {
            for (first, second) in [(earlier, later), (later, earlier)] {
                let mut merged = first.clone();
                merged.merge(second, at(0));
                assert_eq!(merged, *later);
            }
        }
    }

    #[test]
    fn only_the_oldest_ended_blocks_are_forgotten() {
        let mut orders = Orders::default();
        orders.give(&host("kept.test"), Some(&block(None)), 1);
        for number in 0..=MAX_BLOCKS as u64 {
            orders.give(&host(&format!("h{number}.test")), None, 2 + number);
        }
        orders.merge(&Orders::default(), at(0));
        let has = |site| orders.0.contains_key(site);
        assert!(has("kept.test") && has("h1.test") && !has("h0.test"));
    }

    #[test]
    fn format_1_is_read() {
        let text = r#"{"a.test":{"version":7,"reason":"asked","since":1000,"until":9000},
            "b.test":{"version":8,"reason":null,"since":0,"until":null}}"#;
        let orders = serde_json::from_str(text).unwrap();
        assert!(is_blocked(&orders, "a.test", 8) && !is_blocked(&orders, "a.test", 9));
        assert!(!is_blocked(&orders, "b.test", 0));
    }
}
