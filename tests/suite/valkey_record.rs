//! The records of replicas on one Valkey: their gaps, and with `[log] shared` their decisions.

use serde_json::Value;

use crate::harness::*;

const SHARED: &str = "log.shared = true\npace.on_store_down = 'memory'";
const STREAM: &str = "crawlgate:1:record";

fn replica(valkey: &Valkey, settings: &str) -> Proxy {
    Proxy::start(&format!("{}\n{settings}", valkey.setting()))
}

/// Kills the replica, does something meanwhile, and starts it again on the same record.
fn crash(proxy: &mut Proxy, meanwhile: impl FnOnce()) {
    proxy.process.0.kill().unwrap();
    proxy.process.0.wait().unwrap();
    meanwhile();
    let home = std::mem::replace(&mut proxy.home, Home::new(""));
    proxy.home.write("stderr", "");
    let command = home.crawlgate(&["serve"]);
    *proxy = Proxy::start_as(home, command);
}

fn paths(proxy: &Proxy, count: usize) -> Vec<String> {
    let path = |row: &Value| {
        row["url"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .into()
    };
    proxy.home.recorded(count, &[]).iter().map(path).collect()
}

fn unshared(proxy: &Proxy) -> u64 {
    let metrics = proxy.admin("/metrics", &[]).text();
    let mut lines = metrics.lines();
    let count = lines.find_map(|line| line.strip_prefix("crawlgate_record_unshared_total "));
    count.unwrap().parse().unwrap()
}

#[test]
fn sharing_without_valkey_is_warned_of() {
    let ended = Home::new("log.shared = true").call(&["validate"]);
    assert!((ended.ok().to_owned() + &ended.stderr).contains("[log] shared does nothing"));
}

/// A loaded machine delays the site's own readings, so only the benchmark `replicas` has the tight
/// limits, and requests that are in flight together.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs redis-server and libfaketime"]
fn every_record_matches_the_sites_log_despite_a_crash_and_wrong_clocks() {
    let trial = Trial {
        phase: ms(5000),
        concurrency: 1,
        answer_times: [900, 50, 500].map(ms),
        may_lose: ms(3000),
    };
    let comparison = compare_fleet(trial, |number, home| {
        let mut command = home.crawlgate(&["serve"]);
        command
            .env("LD_PRELOAD", libfaketime())
            .env("DONT_FAKE_MONOTONIC", "1")
            .env("FAKETIME", ["+0", "-7", "+0", "+90"][number]);
        command
    });
    let errors = &comparison.gap_errors;
    assert!(comparison.requests >= 4, "{comparison:?}");
    // A gap that overlooked another replica's request would be 300 ms too long at least.
    assert!(errors[errors.len() / 4] < 150, "{comparison:?}");
}

#[test]
#[ignore = "needs redis-server"]
fn a_request_that_a_killed_replica_still_waited_for_is_in_every_record_once() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let settings = format!("{SHARED}\npace.delay = 0.3\npace.concurrency = 4");
    let [mut victim, survivor] = [(); 2].map(|()| replica(&valkey, &settings));
    let answer = Gate::default();
    survivor.get(&site, "/first");
    let ask = |proxy: &Proxy, path| {
        site.on(path, [answer.step(), ok("ok")]);
        let mut wire = proxy.connect();
        wire.send(&format!("GET {}", site.url(path)), &[]);
        site.wait_for(path);
        wire
    };
    let mut slow = ask(&survivor, "/slow");
    let _orphan = ask(&victim, "/orphan");
    survivor.get(&site, "/last");
    std::thread::sleep(ms(3000));
    crash(&mut victim, || {});

    // The request of the replica that lives is older, and is still waited for.
    for proxy in [&survivor, &victim] {
        assert_eq!(paths(proxy, 3), ["first", "orphan", "last"]);
    }
    answer.open();
    assert_eq!(slow.response().outcome(), "200");
    for proxy in [&survivor, &victim, &replica(&valkey, &settings)] {
        assert_eq!(paths(proxy, 4), ["first", "slow", "orphan", "last"]);
        let rows = proxy.home.recorded(4, &[]);
        assert_eq!(rows[1]["decision"], "allowed");
        let orphan = &rows[2];
        assert_eq!(orphan["decision"], "abandoned");
        assert!(orphan["gap_ms"].as_u64() >= Some(290), "{orphan}");
        for command in [
            &["log"][..],
            &["report", "--host", "a.test", "--format", "html"],
        ] {
            let ended = proxy.home.call(command);
            assert_eq!(ended.ok().matches("the answer is unknown").count(), 1);
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_gap_counts_from_another_replicas_request_though_no_record_is_shared() {
    for settings in ["pace.delay = 0.3\npace.concurrency = 2", "mode = 'report'"] {
        let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
        let [first, second] = [(); 2].map(|()| replica(&valkey, settings));
        second.get(&site, "/early");
        settle();
        // It has no decision yet, since its answer has not started.
        let (gate, mut busy) = first.occupy(&site);
        second.get(&site, "/late");
        let late = second.home.recorded(2, &[]).remove(1);
        gate.open();
        busy.response();
        let busy = first.home.recorded(1, &[]).remove(0);
        let between = time_of(&late["sent"]) - time_of(&busy["sent"]);
        assert_eq!(late["gap_ms"], between, "{settings}");
        assert_eq!(paths(&second, 2), ["early", "late"]);
        assert_eq!(valkey.command(&["EXISTS", STREAM]), "0");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_late_cut_its_retry_elsewhere_and_robots_txt_reach_every_record() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", PRIVATE));
    let [first, second, idle] = [(); 3].map(|()| replica(&valkey, SHARED));
    let gate = Gate::default();
    let half = raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf");
    site.on("/page", [half, gate.step(), Step::Close]);
    let _client = first.start_get(&site, "/page");
    assert!(idle.home.recorded(1, &[])[0]["bytes"].is_null());
    gate.open();
    let lost = idle.home.recorded(1, &["--lost"]);
    assert_eq!(lost, first.home.recorded(1, &["--lost"]));
    assert_eq!(lost[0]["bytes"], 4);

    second.get(site.on("/page", [ok("whole")]), "/page");
    for proxy in [&first, &second, &idle] {
        eventually("the loss to be made good", || {
            let lost = proxy.home.recorded(0, &["--lost"]);
            (paths(proxy, 2).len() == 2 && lost.is_empty()).then_some(())
        });
    }
    let page = idle.admin("/hosts/a.test", &[]).text();
    assert!(page.contains("Disallow: /private/"), "{page}");
}

#[test]
#[cfg(unix)]
#[ignore = "needs redis-server"]
fn a_run_beside_a_replica_is_stored_once_and_shared_before_it_exits() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [beside, far] = [(); 2].map(|()| replica(&valkey, SHARED));
    let job = Job::start_as_configured(&beside.home, &[]);
    job.connect().get(&site.url("/of-the-run"));
    job.end().ok();
    far.get(&site, "/last");
    for proxy in [&beside, &far] {
        assert_eq!(paths(proxy, 2), ["of-the-run", "last"]);
        assert_eq!(proxy.home.recorded(1, &["--run", "last"]).len(), 1);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn what_was_decided_during_an_outage_is_stored_at_once_and_shared_afterwards() {
    let (mut valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [first, second] = [(); 2].map(|()| replica(&valkey, SHARED));
    first.get(&site, "/before");
    paths(&second, 1);
    valkey.kill();
    first.get(&site, "/during");
    assert_eq!(paths(&first, 2), ["before", "during"]);
    first.wait_for_log("the record cannot use the store");
    valkey.restart();
    second.get(&site, "/after");
    for proxy in [&first, &second] {
        assert_eq!(paths(proxy, 3), ["before", "during", "after"]);
        assert_eq!(unshared(proxy), 0);
    }
}

#[test]
#[cfg(unix)]
#[ignore = "needs redis-server"]
fn a_store_that_hangs_holds_up_no_record_and_the_exit_says_what_was_not_shared() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let mut proxy = replica(&valkey, SHARED);
    valkey.process.signal("STOP");
    proxy.get(&site, "/alone");
    assert_eq!(paths(&proxy, 1), ["alone"]);
    proxy.process.signal("TERM");
    assert_eq!(proxy.process.exit_code(), Some(0));
    proxy.wait_for_log("1 decisions could not be shared");
}

#[test]
#[ignore = "needs redis-server"]
fn the_stream_is_bounded_and_a_replica_counts_what_left_it_while_it_was_down() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [steady, mut crashing] = [(); 2].map(|()| replica(&valkey, SHARED));
    steady.get(&site, "/seen");
    paths(&crashing, 1);
    crash(&mut crashing, || {
        let has_entries = |count| (valkey.command(&["XLEN", STREAM]) == count).then_some(());
        let has_taken = |count| {
            let taken = valkey.command(&["HGET", "crawlgate:1:record:sums", "decisions"]);
            (taken == count).then_some(())
        };
        steady.get(&site, "/trimmed");
        eventually("it to be shared", || has_taken("2"));
        // As if the stream were far beyond its size.
        valkey.command(&["HSET", "crawlgate:1:record:sums", "bytes", "900000000"]);
        steady.get(&site, "/kept");
        eventually("it to be shared", || has_taken("3"));
        eventually("the rest to go", || has_entries("1"));
    });
    eventually("the count", || (unshared(&crashing) == 1).then_some(()));
    assert_eq!(paths(&crashing, 2), ["seen", "kept"]);
    let log = crashing.home.call(&["log"]);
    log.assert_exit(0, &["1 decisions since then could not be stored"]);
    for key in valkey.command(&["KEYS", "*"]).lines() {
        assert_ne!(valkey.command(&["PTTL", key]), "-1", "{key} never expires");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn old_entries_leave_the_stream_and_one_that_starts_again_lower_is_still_read() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [first, second] = [(); 2].map(|()| replica(&valkey, SHARED));
    // An entry from the future takes the ids of the following ones there too.
    valkey.command(&["XADD", STREAM, "1000-0", "body", "ancient"]);
    valkey.command(&["XADD", STREAM, "9000000000000-0", "body", "junk"]);
    first.get(&site, "/1");
    paths(&second, 1);
    assert_eq!(valkey.command(&["XRANGE", STREAM, "-", "2000"]), "");
    valkey.command(&["DEL", STREAM]);
    first.get(&site, "/2");
    assert_eq!(paths(&second, 2), ["1", "2"]);
}

#[test]
#[ignore = "needs redis-server"]
fn the_stream_takes_at_most_a_quarter_of_a_small_valkey() {
    let valkey = Valkey::start(&["--maxmemory", "4mb"]);
    let (proxy, site) = (replica(&valkey, SHARED), Site::http("a.test", ""));
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=8 {
        for _ in 0..25 {
            let path: String = (0..12_000).map(|_| random.alphanumeric()).collect();
            assert_eq!(proxy.get(&site, &format!("/{path}")).outcome(), "200");
        }
        eventually("them to be shared", || {
            let taken = valkey.command(&["HGET", "crawlgate:1:record:sums", "decisions"]);
            (taken == (round * 25).to_string()).then_some(())
        });
    }
    let bytes = valkey.command(&["MEMORY", "USAGE", STREAM, "SAMPLES", "0"]);
    let bytes: u64 = bytes.parse().unwrap();
    assert!((500_000..1_400_000).contains(&bytes), "{bytes}");
}
