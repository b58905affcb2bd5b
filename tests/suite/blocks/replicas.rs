//! Blocks and budgets among four replicas under load, and on a Valkey that fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use super::budgets::{SPENT, avoid_midnight};
use super::{BLOCKED, await_outcome, block, is_listed};
use crate::harness::*;

const WORKERS_EACH: usize = 4;
/// With no gap, a request takes no turn in the store.
const PACES: [&str; 2] = [
    "pace.concurrency = 16",
    "pace.concurrency = 16\npace.delay = '1ms'",
];

/// Sends requests through every replica, until each worker is refused with `reason` or loses its replica.
///
/// Returns how many met a store that was silent for too long, as on a starved machine it can be.
fn under_load(ports: &[u16], site: &Site, reason: &str, meanwhile: impl FnOnce()) -> usize {
    let has_failed = AtomicBool::new(false);
    let work = |port| {
        let mut wire = Wire::to(port);
        let request = format!("GET {} HTTP/1.1\r\n\r\n", site.url("/"));
        let deadline = Instant::now() + PATIENCE * 4;
        while !has_failed.load(Ordering::Relaxed) {
            assert!(Instant::now() < deadline, "no request got {reason}");
            wire.write(&request).ok()?;
            let response = wire.try_response().ok()?;
            match response.outcome() {
                "200" => {}
                found if found == reason => break,
                "pace-store-down" => return Some(()),
                _ => {
                    has_failed.store(true, Ordering::Relaxed);
                    panic!("{}", response.text());
                }
            }
        }
        None
    };
    thread::scope(|scope| {
        let ports = ports.repeat(WORKERS_EACH).into_iter();
        let workers: Vec<_> = ports.map(|port| scope.spawn(move || work(port))).collect();
        meanwhile();
        workers
            .into_iter()
            .filter_map(|worker| worker.join().unwrap())
            .count()
    })
}

fn await_pages(site: &Site, count: usize) {
    eventually("pages", || (site.pages().len() >= count).then_some(()));
}

fn no_request_comes_2_s_after_a_block(store: &Store) {
    for (number, pace) in PACES.iter().enumerate() {
        let replicas = [(); 4].map(|()| store.replica(pace));
        let site = Site::http(&format!("blocked{number}.test"), "");
        let mut returned = Instant::now();
        under_load(
            &replicas.each_ref().map(|it| it.port),
            &site,
            BLOCKED,
            || {
                await_pages(&site, 50);
                block(&replicas[0].home, &site.host);
                returned = Instant::now();
            },
        );
        let last = site
            .requests()
            .iter()
            .map(|request| request.at)
            .max()
            .unwrap();
        println!(
            "the last of {} requests came {:?} after the block",
            site.pages().len(),
            last - returned
        );
        assert!(last - returned < ms(2000));
    }
}

fn a_budget_lets_exactly_its_number_through(store: &Store) {
    avoid_midnight();
    for (pace, budget) in PACES.iter().zip([1000, 100]) {
        let replicas =
            [(); 4].map(|()| store.replica(&format!("{pace}\npace.max_per_day = {budget}")));
        let site = Site::http(&format!("capped{budget}.test"), "");
        let timed_out = under_load(&replicas.each_ref().map(|it| it.port), &site, SPENT, || {});
        let sent = site.pages().len();
        println!("{sent} requests of {budget} were sent, and {timed_out} met a silent store");
        // A charge whose answer came too late is not refunded, and its worker has ended.
        assert!(sent <= budget && (sent + timed_out >= budget || timed_out == 4 * WORKERS_EACH));
    }
}

#[test]
fn the_local_store_blocks_and_counts_for_all() {
    no_request_comes_2_s_after_a_block(&Store::local());
    a_budget_lets_exactly_its_number_through(&Store::local());
}

#[test]
#[ignore = "needs redis-server"]
fn valkey_blocks_and_counts_for_all() {
    no_request_comes_2_s_after_a_block(&Store::valkey());
    a_budget_lets_exactly_its_number_through(&Store::valkey());
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_that_are_killed_cost_a_budget_only_what_they_had_in_hand() {
    avoid_midnight();
    let (store, site) = (Store::valkey(), Site::http("a.test", ""));
    let start = || store.replica("pace.concurrency = 16\npace.max_per_day = 1000");
    for round in 1..=3 {
        let replicas = [(); 4].map(|()| start());
        under_load(&replicas.each_ref().map(|it| it.port), &site, SPENT, || {
            for (number, replica) in replicas.into_iter().enumerate() {
                await_pages(&site, round * 200 - 100 + number * 20);
                drop(replica);
            }
        });
    }
    let survivor = start();
    under_load(&[survivor.port], &site, SPENT, || {});
    let sent = site.pages().len();
    println!("with 12 replicas killed, {sent} requests of 1000 were sent");
    assert!((1000 - 12 * WORKERS_EACH..=1000).contains(&sent), "{sent}");
}

#[test]
#[cfg(unix)]
#[ignore = "needs redis-server"]
fn lost_blocks_are_put_back_but_not_one_whose_end_any_process_has_seen() {
    let valkey = Valkey::start(&[]);
    let [awake, asleep] = [(); 2].map(|()| Proxy::start(&valkey.setting()));
    let elsewhere = || Home::new(&valkey.setting());
    for site in ["kept.test", "ended.test"] {
        block(&elsewhere(), site);
        await_outcome(&awake, site, BLOCKED);
        await_outcome(&asleep, site, BLOCKED);
    }
    asleep.process.signal("STOP");
    elsewhere().call(&["unblock", "ended.test"]).ok();
    await_outcome(&awake, "ended.test", "200");
    // The one that missed the end is the first to put its blocks back.
    awake.process.signal("STOP");
    valkey.command(&["FLUSHALL"]);
    asleep.process.signal("CONT");
    eventually("the blocks to be put back", || {
        is_listed(&elsewhere(), "kept.test").then_some(())
    });
    awake.process.signal("CONT");
    await_outcome(&asleep, "ended.test", "200");
    assert!(is_listed(&elsewhere(), "kept.test") && !is_listed(&elsewhere(), "ended.test"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_block_outlasts_an_outage_and_a_restart_of_everything() {
    let (mut valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let state = Home::new("");
    let settings = format!(
        "{}\nstate_dir = '{}'",
        valkey.setting(),
        state.path("state").display()
    );
    let proxy = Proxy::start(&settings);
    block(&Home::new(&valkey.setting()), "a.test");
    await_outcome(&proxy, "a.test", BLOCKED);
    valkey.kill();
    proxy.wait_for_log("the pace store is down");
    assert_eq!(proxy.get(&site, "/").outcome(), BLOCKED);
    proxy
        .home
        .call(&["check", &site.url("/")])
        .assert_exit(0, &[BLOCKED]);
    drop(proxy);
    valkey.restart();
    assert_eq!(Proxy::start(&settings).get(&site, "/").outcome(), BLOCKED);
    assert!(is_listed(&Home::new(&valkey.setting()), "a.test"));
    assert_eq!(site.connections(), 0);
}

#[test]
#[ignore = "needs redis-server"]
fn a_count_is_put_back_and_during_an_outage_follows_on_store_down() {
    avoid_midnight();
    let (mut valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [strict, lenient] = ["refuse", "memory"].map(|choice| {
        Proxy::start(&format!(
            "{}\npace.max_per_day = 4\npace.on_store_down = '{choice}'",
            valkey.setting()
        ))
    });
    assert_eq!(strict.outcomes(&site, ["/1"]), ["200"]);
    valkey.command(&["FLUSHALL"]);
    assert_eq!(
        [
            strict.outcomes(&site, ["/2"]),
            lenient.outcomes(&site, ["/3"])
        ],
        [["200"]; 2]
    );
    valkey.kill();
    assert_eq!(strict.outcomes(&site, ["/4"]), ["pace-store-down"]);
    assert_eq!(lenient.outcomes(&site, ["/4", "/5"]), ["200", SPENT]);
}

#[test]
#[ignore = "needs redis-server"]
fn an_offline_run_keeps_the_last_known_blocks_without_its_valkey() {
    let mut valkey = Valkey::start(&[]);
    let home = Home::new(&valkey.setting());
    home.call(&["block", "a.test", "--reason", "asked"]).ok();
    valkey.kill();
    let job = Job::start(&home, &["--offline"]);
    let found = ["http://a.test/", "http://b.test/"].map(|url| job.connect().get(url));
    assert_eq!(found[0].outcome(), "host-blocked");
    assert_eq!(found[1].outcome(), "not-cached");
    job.end();
}
