//! Both promises, while rules, reloads, hours and pauses change under requests that wait and dial.

use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::world::{Visit, World};

const NOON: u64 = 5000;
const ZONES: u8 = 3;

/// What a config says, beside the pace.
#[derive(Clone, Copy, Debug)]
enum Policy {
    Open,
    Blocked,
    UntilNoon,
    FromNoon,
}

/// A robots.txt: the zone that it disallows, and its Crawl-delay in milliseconds.
type Rules = (u8, u64);

#[derive(Debug)]
struct Scenario {
    concurrency: usize,
    visits: Vec<Visit>,
    dials: Vec<u64>,
    /// In the order of their times.
    reloads: Vec<(u64, Policy)>,
    rule_changes: Vec<(u64, Rules)>,
}

impl Policy {
    fn settings(self, concurrency: usize) -> String {
        let policy = match self {
            Self::Open => "",
            Self::Blocked => "hosts = [{match = 'a.test', action = 'block'}]",
            Self::UntilNoon => "pace.hours = '11:00-12:00'",
            Self::FromNoon => "pace.hours = '12:00-13:00'",
        };
        format!("robots.ttl = '300ms'\npace.delay = 0\npace.concurrency = {concurrency}\n{policy}")
    }

    fn allows(self, time: u64) -> bool {
        match self {
            Self::Open => true,
            Self::Blocked => false,
            Self::UntilNoon => time < NOON,
            Self::FromNoon => time >= NOON,
        }
    }
}

fn text((zone, delay): Rules) -> String {
    format!(
        "Disallow: /zone-{zone}\nCrawl-delay: {}",
        delay as f64 / 1000.0
    )
}

fn crawl_delay(text: &str) -> u64 {
    let seconds = text
        .split_once("Crawl-delay: ")
        .map_or(0.0, |(_, value)| value.trim().parse().unwrap());
    (seconds * 1000.0) as u64
}

/// The values that may be in force at a time: the last before it, and any from that very moment.
fn in_force<T>(changes: &[(u64, T)], time: u64) -> impl Iterator<Item = &T> {
    let last_before = changes.iter().rposition(|(at, _)| *at < time);
    let since = changes[last_before.unwrap_or(0)..].iter();
    since
        .filter(move |(at, _)| *at <= time)
        .map(|(_, value)| value)
}

fn any_scenario() -> impl Strategy<Value = Scenario> {
    let visit = (
        0..ZONES,
        0..8000_u64,
        weighted(0.2, 1..1500_u64),
        0..900_u64,
        weighted(0.1, 1..3_u64),
    )
        .prop_map(|(zone, arrives, patience, thinking, retry_after)| Visit {
            patience,
            thinking,
            retry_after,
            ..Visit::to(&format!("/zone-{zone}")).at(arrives)
        });
    let policies = &[
        Policy::Open,
        Policy::Open,
        Policy::Blocked,
        Policy::UntilNoon,
        Policy::FromNoon,
    ];
    let reloads = vec((1..9000_u64, select(policies)), 0..6);
    let rules = (0..ZONES, select(&[0, 250, 500]));
    let dials = vec(prop_oneof![Just(0), 0..1500_u64], 60);
    (
        1..4_usize,
        vec(visit, 1..25),
        dials,
        reloads,
        vec((0..9000_u64, rules), 0..8),
    )
        .prop_map(|(concurrency, visits, dials, mut reloads, rule_changes)| {
            reloads.push((0, Policy::Open));
            reloads.sort_by_key(|(time, _)| *time);
            reloads.dedup_by_key(|(time, _)| *time);
            Scenario {
                concurrency,
                visits,
                dials,
                reloads,
                rule_changes,
            }
        })
}

async fn play(scenario: &Scenario) -> World {
    let world = World::new(&Policy::Open.settings(scenario.concurrency), "");
    world.site().dials = scenario.dials.clone().into();
    let reloads = scenario.reloads.iter().map(async |(time, policy)| {
        world
            .reload_at(*time, &policy.settings(scenario.concurrency))
            .await
    });
    let changes = scenario
        .rule_changes
        .iter()
        .map(async |(time, rules)| world.change_rules_at(*time, &text(*rules)).await);
    tokio::join!(
        world.play(&scenario.visits),
        join_all(reloads),
        join_all(changes)
    );
    world
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn no_page_reaches_the_site_against_what_the_proxy_holds_at_that_moment(scenario in any_scenario()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let world = runtime.block_on(play(&scenario));
        prop_assert_eq!(world.decisions().len(), scenario.visits.len());
        let site = world.site();
        for (time, _) in &site.served {
            let mut policies = in_force(&scenario.reloads, *time);
            prop_assert!(policies.any(|policy| !matches!(policy, Policy::Blocked)), "robots.txt at {time}");
        }
        for (number, page) in site.seen.iter().enumerate() {
            let now = page.arrives;
            let earlier = &site.seen[..number];
            prop_assert!(in_force(&scenario.reloads, now).any(|policy| policy.allows(now)), "the config: {page:?}");
            prop_assert!(in_force(&site.served, now).any(|text| !text.contains(&page.path)), "the rules: {page:?}");
            let gap = in_force(&site.served, now).map(|text| crawl_delay(text)).min().unwrap();
            prop_assert!(earlier.last().is_none_or(|last| now >= last.arrives + gap), "a short gap: {page:?}");
            let answered = |other: &Visit| other.arrives + other.thinking;
            let at_work = earlier.iter().filter(|other| answered(other) > now).count();
            prop_assert!(at_work < scenario.concurrency, "too many at once: {page:?}");
            for other in earlier.iter().filter(|other| answered(other) < now) {
                let pause = 1000 * other.retry_after.unwrap_or(0);
                prop_assert!(now >= answered(other) + pause, "a pause was cut: {page:?}");
            }
        }
    }
}
