//! `max_per_day` and `run --max-requests`.

use std::time::{Duration, SystemTime};

use crate::harness::*;

pub const SPENT: &str = "budget-spent";

fn until_midnight() -> u64 {
    86_400 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % 86_400
}

/// Keeps a test within one UTC day.
pub fn avoid_midnight() {
    if let left @ ..120 = until_midnight() {
        std::thread::sleep(Duration::from_secs(left + 1));
    }
}

fn outcomes<const N: usize>(proxy: &Proxy, site: &Site, clients: [&str; N]) -> [String; N] {
    clients.map(|name| {
        proxy
            .send("GET", site, "/", &[&as_client(name)])
            .response()
            .outcome()
            .into()
    })
}

#[test]
fn only_what_is_sent_counts_and_the_rest_is_refused_until_midnight() {
    avoid_midnight();
    for store in [Store::memory(), Store::local()] {
        let proxy = store.replica("pace.max_per_day = 3\ncache = {enabled = true, fresh = '1h'}");
        let (site, www) = (Site::http("a.test", PRIVATE), Site::https("www.a.test", ""));
        site.on("/gone", [reply(404, &[], "")]);
        let paths = ["/private/a", "/robots.txt", "/kept", "/gone"];
        assert_eq!(
            proxy.outcomes(&site, paths),
            ["robots-disallow", "200", "200", "404"]
        );
        assert_eq!(proxy.outcomes(&www, ["/last", "/over"]), ["200", SPENT]);
        assert_eq!(proxy.outcomes(&site, ["/kept", "/robots.txt"]), ["200"; 2]);
        let refused = proxy.get(&site, "/over");
        let retry_after: u64 = refused.header("retry-after").unwrap().parse().unwrap();
        assert!(refused.target() == "429" && retry_after.abs_diff(until_midnight()) < 30);
        assert_eq!(site.paths(), ["/kept", "/gone"]);
        assert_eq!(proxy.get(&Site::http("b.test", ""), "/").outcome(), "200");
    }
}

#[test]
fn a_request_that_finds_no_connection_is_refunded() {
    avoid_midnight();
    let proxy = Proxy::start(
        "hosts = [{match = 'a.test', action = 'exempt', reason = 'ours', max_per_day = 2}]",
    );
    let (_socket, port) = closed_port();
    let failed = proxy.connect().get(&format!("http://a.test:{port}/"));
    assert_eq!(failed.outcome(), "upstream-connect");
    let site = Site::http("a.test", "");
    assert_eq!(proxy.get(&site, "/").outcome(), "200");
    eventually("the refund", || {
        (proxy.get(&site, "/").outcome() == "200").then_some(())
    });
    assert_eq!(proxy.get(&site, "/").outcome(), SPENT);
}

#[test]
fn a_clients_budget_holds_beside_the_hosts_and_report_mode_spends_neither() {
    avoid_midnight();
    let clients = [
        client("ann", "max_per_day = 2"),
        client("bob", ""),
        client("new", "mode = 'report'"),
    ];
    let settings = "pace.max_per_day = 1\nhosts = [{match = 'a.test', max_per_day = 3}]";
    let (proxy, site) = (
        Proxy::start(&format!("{settings}{}", clients.concat())),
        Site::http("a.test", ""),
    );
    let marks = [(); 4].map(|()| {
        let response = proxy
            .send("GET", &site, "/", &[&as_client("new")])
            .response();
        assert_eq!(response.outcome(), "200");
        response.header("crawlgate-would-refuse") == Some(SPENT)
    });
    assert_eq!(marks, [false, false, false, true]);
    let found = outcomes(&proxy, &site, ["ann", "ann", "ann", "bob", "bob"]);
    assert_eq!(found, ["200", "200", SPENT, "200", SPENT]);

    let explained = proxy
        .home
        .call(&["explain", "--client", "bob", &site.url("/")]);
    for words in [
        "refused, budget-spent",
        "3 of 3 requests today, by all clients",
        "2 of 2 requests today, by ann",
    ] {
        assert!(explained.ok().contains(words), "{explained:?}");
    }
    proxy.home.recorded(9, &[]);
    assert!(
        proxy
            .home
            .call(&["report"])
            .ok()
            .contains("Budgets that ran out")
    );
}

#[test]
fn api_calls_and_exempt_hosts_count_only_under_their_hosts_entry() {
    avoid_midnight();
    let proxy = Proxy::start(
        "api_calls = 'pass'
        pace.max_per_day = 1
        hosts = [{match = 'own.test', action = 'exempt', reason = 'ours'}, {match = 'capped.test', max_per_day = 1}]",
    );
    for (host, method, second) in [
        ("own.test", "GET", "200"),
        ("api.test", "DELETE", "200"),
        ("capped.test", "DELETE", SPENT),
    ] {
        let site = Site::http(host, "");
        let found = [(); 2].map(|()| proxy.send(method, &site, "/", &[]).response());
        assert_eq!(
            found.each_ref().map(Message::outcome),
            ["200", second],
            "{host}"
        );
    }
}

#[test]
fn a_later_process_is_refused_without_waiting_for_a_turn() {
    avoid_midnight();
    let (store, site) = (
        Store::local(),
        Site::http("a.test", "User-agent: *\nCrawl-delay: 600"),
    );
    for outcome in ["200", SPENT] {
        assert_eq!(
            store
                .replica("pace.max_per_day = 1")
                .get(&site, "/")
                .outcome(),
            outcome
        );
    }
}

#[test]
#[cfg(unix)]
fn max_requests_counts_one_run_at_all_hosts_and_what_it_refuses_is_lost() {
    let (home, sites) = (
        Home::new(""),
        ["a.test", "b.test"].map(|host| Site::http(host, "")),
    );
    for _ in 0..2 {
        let job = Job::start(&home, &["--max-requests", "2"]);
        let found = [0, 1, 1].map(|number| job.connect().get(&sites[number].url("/")));
        assert_eq!(
            found.each_ref().map(Message::outcome),
            ["200", "200", SPENT]
        );
        job.end()
            .assert_exit(0, &["raise --max-requests", "2 allowed, 1 refused, 1 lost"]);
    }
    home.call(&["run", "--max-requests", "0", "true"])
        .assert_exit(2, &["from 1"]);
    Home::new("pace.max_per_day = 0")
        .call(&["validate"])
        .assert_exit(2, &["max_per_day"]);
}
