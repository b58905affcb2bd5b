//! One set of tests for all three stores. With `memory`, both clients use the one process.

use std::sync::Arc;

use crate::harness::*;

fn pair(store: &Store, settings: &str) -> [Arc<Proxy>; 2] {
    let first = Arc::new(store.replica(settings));
    let is_alone = matches!(store, Store::Memory);
    [
        first.clone(),
        if is_alone {
            first
        } else {
            Arc::new(store.replica(settings))
        },
    ]
}

fn the_gap_holds(store: &Store) {
    let (proxies, site) = (
        pair(store, ""),
        Site::http("a.test", "User-agent: *\nCrawl-delay: 0.1"),
    );
    let mut wires: Vec<_> = (0..10)
        .map(|n| proxies[n % 2].start_get(&site, "/"))
        .collect();
    assert!(
        wires
            .iter_mut()
            .all(|wire| wire.response().outcome() == "200")
    );
    assert_paced(site.pages(), ms(100), 10);
}

fn concurrency_holds(store: &Store) {
    let [first, second] = pair(store, "pace.delay = '10ms'\npace.concurrency = 2");
    let (site, other_port) = (Site::http("a.test", ""), Site::http("a.test", ""));
    let ((gate, _busy), _also_busy) = (first.occupy(&site), second.occupy(&other_port));
    let mut third = second.start_get(&site, "/third");
    settle();
    assert_eq!(site.paths(), ["/busy"]);
    gate.open();
    assert_eq!(third.response().outcome(), "200");
}

fn a_pause_holds(store: &Store) {
    let ([first, second], site) = (pair(store, "pace.delay = '10ms'"), Site::http("a.test", ""));
    site.on("/", [reply(429, &["Retry-After: 3600"], "")]);
    assert_eq!(first.get(&site, "/").outcome(), "429");
    assert_eq!(second.get(&site, "/").outcome(), "wait-too-long");
    assert_eq!(site.pages().len(), 1);
}

fn a_backoff_holds(store: &Store) {
    let ([first, second], site) = (pair(store, "pace.delay = '10ms'"), Site::http("a.test", ""));
    site.on("/busy", [reply(503, &[], "")]);
    assert_eq!(
        [
            first.outcomes(&site, ["/busy"]),
            second.outcomes(&site, ["/"])
        ],
        [["503"], ["200"]]
    );
    assert_paced(site.pages(), ms(1000), 2);
}

fn a_site_and_its_www_keep_one_gap(store: &Store) {
    let proxies = pair(store, "pace.delay = '100ms'");
    let sites = ["a.test", "www.a.test"].map(|host| Site::http(host, ""));
    let start = |number: usize| proxies[number % 2].start_get(&sites[number / 2 % 2], "/");
    for mut wire in (0..12).map(start).collect::<Vec<_>>() {
        assert_eq!(wire.response().outcome(), "200");
    }
    assert_paced(sites.iter().flat_map(Site::pages).collect(), ms(100), 12);
}

fn a_floor_holds(store: &Store) {
    let [first, second] = pair(store, "pace.delay = '10ms'");
    let site = Site::http("a.test", "");
    site.on("/busy", [reply(429, &[], "")]);
    assert_eq!(
        first.outcomes(&site, ["/busy", "/", "/busy"]),
        ["429", "200", "429"]
    );
    assert_eq!(second.outcomes(&site, ["/"; 5]), ["200"; 5]);
    assert_paced(site.pages().split_off(2), ms(750), 6);
}

fn a_stop_holds_with_or_without_a_gap(store: &Store) {
    let settings = "pace.rest = '1h'\nhosts = [{match = 'paced.test', delay = '10ms'}]";
    let [first, second] = pair(store, settings);
    for host in ["paced.test", "free.test"] {
        let site = Site::http(host, "");
        site.on("/wall", [reply(430, &[], "")]);
        assert_eq!(second.outcomes(&site, ["/"]), ["200"]);
        assert_eq!(first.outcomes(&site, ["/wall"; 3]), ["430"; 3]);
        settle();
        settle();
        assert_eq!(second.outcomes(&site, ["/"]), ["site-refusing"], "{host}");
        assert_eq!(site.pages().len(), 4);
    }
}

fn a_stop_ends_everywhere_with_the_probe(store: &Store) {
    let [first, second] = pair(store, "pace.delay = '10ms'\npace.rest = '1s'");
    let site = Site::http("a.test", "");
    site.on("/wall", [reply(430, &[], "")]);
    assert_eq!(first.outcomes(&site, ["/wall"; 3]), ["430"; 3]);
    std::thread::sleep(ms(1100));
    let (gate, mut probe) = first.occupy(&site);
    assert_eq!(second.outcomes(&site, ["/"]), ["site-refusing"]);
    gate.open();
    assert_eq!(probe.response().outcome(), "200");
    std::thread::sleep(ms(1000));
    assert_eq!(second.outcomes(&site, ["/"]), ["200"]);
}

fn a_host_with_no_gap_keeps_that_of_its_queue(store: &Store) {
    let [first, second] = pair(store, "");
    let slow = Site::http("a.test", "User-agent: *\nCrawl-delay: 1");
    let free = Site::http("www.a.test", "");
    assert_eq!(first.outcomes(&slow, ["/"]), ["200"]);
    // A turn that is denied brings the history, which must not pass for leave to go.
    let leaving = second.start_get(&slow, "/left");
    std::thread::sleep(ms(100));
    leaving.leave();
    assert_eq!(second.outcomes(&free, ["/"]), ["200"]);
    assert!(free.pages()[0].at >= slow.pages()[0].at + ms(1000));
}

fn a_client_that_leaves_is_never_sent(store: &Store) {
    let ([first, second], site) = (pair(store, "pace.delay = '10ms'"), Site::http("a.test", ""));
    let (gate, _busy) = first.occupy(&site);
    let leaving = second.start_get(&site, "/left");
    settle();
    leaving.leave();
    settle();
    gate.open();
    assert_eq!(first.get(&site, "/next").outcome(), "200");
    assert_eq!(site.paths(), ["/busy", "/next"]);
}

fn a_stalled_response_gives_up_its_slot(store: &Store) {
    let ([first, second], site) = (pair(store, "pace.delay = '10ms'"), Site::http("a.test", ""));
    site.on(
        "/stalls",
        [
            raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
            Step::Sleep(ms(60_000)),
        ],
    );
    let _stalled = first.start_get(&site, "/stalls");
    site.wait_for("/stalls");
    assert_eq!(second.get(&site, "/").outcome(), "200");
    assert_paced(site.pages(), ms(10_000), 2);
}

macro_rules! on_every_store {
    ($($test:ident),*) => {$(
        mod $test {
            use crate::harness::Store;

            #[test]
            fn memory() {
                super::$test(&Store::memory());
            }

            #[test]
            fn local() {
                super::$test(&Store::local());
            }

            #[test]
            #[ignore = "needs redis-server"]
            fn valkey() {
                super::$test(&Store::valkey());
            }
        }
    )*};
}

on_every_store!(
    the_gap_holds,
    concurrency_holds,
    a_pause_holds,
    a_backoff_holds,
    a_site_and_its_www_keep_one_gap,
    a_floor_holds,
    a_stop_holds_with_or_without_a_gap,
    a_stop_ends_everywhere_with_the_probe,
    a_host_with_no_gap_keeps_that_of_its_queue,
    a_client_that_leaves_is_never_sent,
    a_stalled_response_gives_up_its_slot
);

fn processes_that_group_hosts_differently_keep_each_hosts_gap(store: &Store) {
    let shared = "hosts = [{match = ['m.a.test', 'b.test'], shared_pace = true}]";
    let proxies = ["", "pace.per = 'domain'", shared]
        .map(|grouping| store.replica(&format!("pace.delay = '100ms'\n{grouping}")));
    let site = Site::http("m.a.test", "");
    let wires: Vec<_> = (0..12)
        .map(|number| proxies[number % 3].start_get(&site, "/"))
        .collect();
    for mut wire in wires {
        assert_eq!(wire.response().outcome(), "200");
    }
    assert_paced(site.pages(), ms(100), 12);
}

#[test]
fn different_groupings_on_the_local_store() {
    processes_that_group_hosts_differently_keep_each_hosts_gap(&Store::local());
}

#[test]
#[ignore = "needs redis-server"]
fn different_groupings_on_valkey() {
    processes_that_group_hosts_differently_keep_each_hosts_gap(&Store::valkey());
}
