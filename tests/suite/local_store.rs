//! What is particular to the SQLite store: restarts, shared robots.txt, and its file.

use std::fs;

use rusqlite::Connection;

use crate::harness::*;

#[test]
fn the_pace_and_the_rules_outlive_a_crash() {
    let site = Site::http("a.test", &format!("{PRIVATE}Crawl-delay: 600"));
    let store = Store::local();
    assert_eq!(store.replica("").outcomes(&site, ["/"]), ["200"]);
    let outcomes = store.replica("").outcomes(&site, ["/", "/private/"]);
    assert_eq!(outcomes, ["wait-too-long", "robots-disallow"]);
    assert_eq!(site.fetches().len(), 1);
}

#[test]
#[cfg(unix)]
fn runs_in_a_loop_keep_one_pace() {
    let (home, site) = (Home::new("pace.delay = '400ms'"), Site::http("a.test", ""));
    for _ in 0..3 {
        let job = Job::start(&home, &[]);
        assert_eq!(job.connect().get(&site.url("/")).outcome(), "200");
        job.end().ok();
    }
    assert_paced(site.pages(), ms(400), 3);
}

#[test]
fn a_shared_copy_expires_by_its_real_age_and_stands_in_for_24_hours() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let settings = format!("state_dir = '{}'", home.path("state").display());
    assert_eq!(Proxy::start(&settings).outcomes(&site, ["/"]), ["200"]);
    site.on("/robots.txt", [reply(500, &[], "")]);
    for (hours, outcome, fetches) in [(23, "200", 2), (1, "robots-unreachable", 3)] {
        let file = Connection::open(home.path("state/pace.db")).unwrap();
        file.execute("UPDATE clock SET now = now + ? * 3600000000000", [hours])
            .unwrap();
        assert_eq!(Proxy::start(&settings).outcomes(&site, ["/"]), [outcome]);
        assert_eq!(site.fetches().len(), fetches);
    }
}

#[test]
fn a_retry_after_on_robots_txt_outlives_the_process() {
    let (store, site) = (Store::local(), Site::http("a.test", ""));
    site.on("/robots.txt", [reply(429, &["Retry-After: 3600"], "")]);
    for _ in 0..2 {
        assert_eq!(
            store.replica("").outcomes(&site, ["/"]),
            ["robots-unreachable"]
        );
    }
    assert_eq!(site.fetches().len(), 1);
}

#[test]
fn a_locked_file_is_a_store_that_is_down() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '10ms'"),
        Site::http("a.test", ""),
    );
    let file = Connection::open(proxy.home.path("state/pace.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(proxy.get(&site, "/down").outcome(), "pace-store-down");
    drop(file);
    eventually("recovery", || {
        (proxy.get(&site, "/up").outcome() == "200").then_some(())
    });
    assert_eq!(site.paths(), ["/up"]);
}

#[test]
fn a_file_that_others_keep_busy_is_not_down() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '10ms'"),
        Site::http("a.test", ""),
    );
    let file = Connection::open(proxy.home.path("state/pace.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut waiting = proxy.start_get(&site, "/");
    for _ in 0..55 {
        std::thread::sleep(ms(200));
        file.execute_batch("UPDATE clock SET pruned_at = pruned_at + 1; COMMIT; BEGIN IMMEDIATE")
            .unwrap();
    }
    drop(file);
    assert_eq!(waiting.response().outcome(), "200");
    assert!(!proxy.log().contains("store is down"), "{}", proxy.log());
}

#[test]
#[cfg(unix)]
fn a_deleted_file_counts_as_lost_data() {
    let (proxy, site) = (Proxy::start("pace.delay = '1h'"), Site::http("a.test", ""));
    for name in ["pace.db", "pace.db-wal", "pace.db-shm"] {
        fs::remove_file(proxy.home.path("state").join(name)).unwrap();
    }
    assert_eq!(proxy.get(&site, "/").outcome(), "wait-too-long");
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    let home = Home::new("");
    let path = home.path("state/pace.db");
    home.write("state/pace.db", "");
    Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA user_version = 3")
        .unwrap();
    for (bytes, words) in [
        (fs::read(&path).unwrap(), "newer"),
        (vec![b'x'; 999], "damaged"),
    ] {
        fs::write(&path, &bytes).unwrap();
        home.call(&["serve"]).assert_exit(2, &["pace.db", words]);
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn another_agents_copy_does_not_let_in_one_that_was_shut_out() {
    let (store, site) = (Store::local(), Site::http("a.test", ""));
    for (agent, status, outcome) in [
        ("Bad", 403, "robots-auth-error"),
        ("Good", 200, "200"),
        ("Bad", 403, "robots-auth-error"),
    ] {
        site.on("/robots.txt", [reply(status, &[], "")]);
        let replica = store.replica(&format!("identity.user_agent = '{agent}Bot/1'"));
        assert_eq!(replica.outcomes(&site, ["/"]), [outcome]);
    }
}

#[test]
fn a_pause_that_came_during_an_outage_longer_than_the_lease_holds() {
    let (home, site, gate) = (Home::new(""), Site::http("a.test", ""), Gate::default());
    let settings = format!(
        "pace.delay = '10ms'\nstate_dir = '{}'",
        home.path("state").display()
    );
    let (first, second) = (Proxy::start(&settings), Proxy::start(&settings));
    site.on(
        "/busy",
        [gate.step(), reply(429, &["Retry-After: 3600"], "")],
    );
    let mut busy = first.start_get(&site, "/busy");
    site.wait_for("/busy");
    let file = Connection::open(home.path("state/pace.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    gate.open();
    assert_eq!(busy.response().outcome(), "429");
    std::thread::sleep(ms(13_000));
    drop(file);
    let outcome = || Some(second.outcomes(&site, ["/"])).filter(|it| *it != ["pace-store-down"]);
    assert_eq!(eventually("the store", outcome), ["wait-too-long"]);
}
