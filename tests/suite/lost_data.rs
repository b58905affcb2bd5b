//! What a process that is idle does when its store loses its data.
#![cfg(unix)]

use std::fs;
use std::time::Duration;

use crate::harness::*;

const SETTINGS: &str = "
    pace.delay = '10ms'
    pace.rest = '1h'
    [[hosts]]
    match = 'budget.test'
    max_per_day = 1";
const WITHOUT_INFO: &str = "--user default on nopass ~* &* +@all -info";
/// What is promised.
const NOTICED_WITHIN: Duration = Duration::from_secs(2);

/// A process learns of a pause, a stop and a spent budget, and then sits idle through the loss.
fn assert_made_good(mut store: Store, lose: impl FnOnce(&mut Store)) {
    let used = Site::http("used.test", "User-agent: *\nCrawl-delay: 3600");
    let [paused, stopped, spent, free] =
        ["pause.test", "stop.test", "budget.test", "free.test"].map(|host| Site::http(host, ""));
    paused.on(ANY_PAGE, [reply(429, &["Retry-After: 3600"], "")]);
    stopped.on(ANY_PAGE, [reply(403, &["Cf-Mitigated: challenge"], "")]);
    let idle = store.replica(SETTINGS);
    let other = store.replica(SETTINGS);
    assert_eq!(other.outcomes(&paused, ["/"]), ["429"]);
    assert_eq!(other.outcomes(&used, ["/"]), ["200"]);
    settle();
    drop(other);
    assert_eq!(idle.outcomes(&paused, ["/"]), ["wait-too-long"]);
    assert_eq!(idle.outcomes(&stopped, ["/"; 3]), ["403"; 3]);
    assert_eq!(idle.outcomes(&spent, ["/"]), ["200"]);
    settle();

    lose(&mut store);
    std::thread::sleep(NOTICED_WITHIN);
    let new = store.replica(SETTINGS);
    let outcome = |site| new.get(site, "/").outcome().to_owned();
    assert_eq!(
        [&free, &used, &paused, &stopped, &spent].map(outcome),
        [
            "200",
            "wait-too-long",
            "wait-too-long",
            "site-refusing",
            "budget-spent"
        ]
    );
    assert_eq!(idle.outcomes(&free, ["/"]), ["200"]);
}

fn assert_deletion_is_made_good(names: &[&str]) {
    assert_made_good(Store::local(), |store| {
        let Store::Local(home) = store else { panic!() };
        for name in names {
            fs::remove_file(home.path("state").join(name)).unwrap();
        }
    });
}

#[test]
fn pace_db_is_deleted_alone() {
    assert_deletion_is_made_good(&["pace.db"]);
}

#[test]
fn only_the_log_of_pace_db_is_deleted() {
    assert_deletion_is_made_good(&["pace.db-wal", "pace.db-shm"]);
}

#[test]
fn state_dir_is_deleted() {
    assert_made_good(Store::local(), |store| {
        let Store::Local(home) = store else { panic!() };
        // The process may be making it anew already.
        eventually("the deletion", || {
            fs::remove_dir_all(home.path("state")).ok()
        });
    });
}

#[test]
fn one_deletion_holds_the_hosts_only_once() {
    let proxy = Proxy::start("pace.delay = '10ms'\npace.max_wait = 1");
    let [first, second] = ["a.test", "b.test"].map(|host| Site::http(host, ""));
    assert_eq!(proxy.outcomes(&first, ["/"]), ["200"]);
    fs::remove_file(proxy.home.path("state/pace.db")).unwrap();
    eventually("a page", || {
        (proxy.outcomes(&first, ["/"]) == ["200"]).then_some(())
    });
    // Its robots.txt goes through a connection that has yet to meet the new file.
    assert_eq!(proxy.outcomes(&second, ["/"]), ["200"]);
}

#[test]
#[ignore = "needs redis-server"]
fn valkey_is_emptied() {
    assert_made_good(Store::valkey(), |store| {
        let Store::Valkey(valkey) = store else {
            panic!()
        };
        valkey.command(&["FLUSHALL"]);
    });
}

#[test]
#[ignore = "needs redis-server"]
fn valkey_without_info_restarts_from_an_old_snapshot() {
    let store = valkey_with_a_snapshot();
    assert_made_good(store, restart);
}

#[test]
#[ignore = "needs redis-server"]
fn valkey_without_info_restarts_while_nothing_runs_and_only_that_counts_as_a_loss() {
    let mut store = valkey_with_a_snapshot();
    let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 3600");
    assert_eq!(store.replica("").outcomes(&site, ["/"]), ["200"]);
    restart(&mut store);
    assert_eq!(store.replica("").outcomes(&site, ["/"]), ["wait-too-long"]);
}

/// One that forbids INFO, and has saved its data after a first process used it.
fn valkey_with_a_snapshot() -> Store {
    let store = Store::Valkey(Valkey::start(&Vec::from_iter(WITHOUT_INFO.split(' '))));
    drop(store.replica(""));
    let Store::Valkey(valkey) = &store else {
        panic!()
    };
    assert_eq!(valkey.command(&["SAVE"]), "OK");
    store
}

fn restart(store: &mut Store) {
    let Store::Valkey(valkey) = store else {
        panic!()
    };
    valkey.kill();
    valkey.restart();
    eventually("the snapshot", || {
        (valkey.command(&["PING"]) == "PONG").then_some(())
    });
}
