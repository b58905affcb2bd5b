//! The record, through the commands that write and read it.

use serde_json::{Value, json};

use crate::harness::*;

fn urls(decisions: &[Value]) -> Vec<&str> {
    decisions
        .iter()
        .map(|decision| decision["url"].as_str().unwrap())
        .collect()
}

#[test]
fn log_finds_decisions_by_each_filter() {
    let proxy = Proxy::start(&[client("ann", ""), client("bob", "")].concat());
    let (a, b) = (Site::http("a.test", PRIVATE), Site::http("b.test", ""));
    let sent = [
        (&a, "/1", "ann"),
        (&b, "/2", "bob"),
        (&a, "/private/3", "bob"),
    ]
    .map(|(site, path, name)| {
        proxy
            .send("GET", site, path, &[&as_client(name)])
            .response();
        std::thread::sleep(ms(5));
        site.url(path)
    });
    let all = proxy.home.recorded(3, &[]);
    let second = all[1]["sent"].as_str().unwrap();
    for (filters, expected) in [
        (&["--host", "B.test."][..], &sent[1..2]),
        (&["--client", "bob"], &sent[1..]),
        (&["--refused"], &sent[2..]),
        (&["--reason", "robots-disallow"], &sent[2..]),
        (&["--since", second], &sent[1..]),
        (&["--until", second], &sent[..2]),
        (&["--until", "2001-02-03"], &[]),
    ] {
        assert_eq!(
            urls(&proxy.home.recorded(0, filters)),
            expected,
            "{filters:?}"
        );
    }
    proxy
        .home
        .call(&["log", "--reason", "disallow"])
        .assert_exit(2, &["robots-disallow"]);
    proxy
        .home
        .call(&["log", "--since", "Tuesday"])
        .assert_exit(2, &["24h"]);
    proxy
        .home
        .call(&["log", "--run", "last"])
        .assert_exit(1, &["no run"]);
}

#[test]
fn recorded_text_stays_text_in_a_spreadsheet_and_on_a_terminal() {
    let (name, site) = (
        "=1+2\u{1b}[2J",
        Site::http("a.test", "User-agent: *\nDisallow: /\u{9b}"),
    );
    let proxy = Proxy::start(&client(name, ""));
    proxy
        .send("-X", &site, "/\u{9b}", &[&as_client(name)])
        .response();
    proxy
        .send("GET", &site, "/a,\u{202e}", &[&as_client(name)])
        .response();
    assert_eq!(proxy.home.recorded(2, &[])[0]["client"], name);
    assert!(
        proxy
            .home
            .call(&["log", "--format", "csv"])
            .ok()
            .contains(r",'=1+2\u{1b}[2J,,'-X,")
    );
    for args in [
        &["log"][..],
        &["log", "--format", "csv"],
        &["log", "--format", "json"],
        &["log", "--format", "urls"],
        &["report"],
        &["report", "--format", "json"],
    ] {
        assert!(
            proxy.home.call(args).ok().is_ascii() && !proxy.home.call(args).ok().contains('\u{1b}'),
            "{args:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn the_record_is_private_and_outlives_a_crash() {
    use std::os::unix::fs::MetadataExt;
    let (mut proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    proxy.get(&site, "/?token=hush");
    eventually("the write", || {
        proxy
            .admin("/metrics", &[])
            .text()
            .contains("crawlgate_record_stored_total 1")
            .then_some(())
    });
    proxy.process.signal("KILL");
    proxy.process.exit_code();
    for name in ["state/record.db", "state/record.db-wal"] {
        assert_eq!(
            proxy.home.path(name).metadata().unwrap().mode() & 0o777,
            0o600
        );
        assert!(
            !String::from_utf8_lossy(&std::fs::read(proxy.home.path(name)).unwrap())
                .contains("hush")
        );
    }
    assert_eq!(
        urls(&proxy.home.recorded(1, &[])),
        [site.url("/?token=REDACTED")]
    );
}

#[test]
fn a_damaged_record_is_reported_and_kept_while_enforcement_goes_on() {
    let (home, site, junk) = (
        Home::new(""),
        Site::http("a.test", PRIVATE),
        "damaged ".repeat(999),
    );
    home.write("state/record.db", &junk);
    let command = home.crawlgate(&["serve"]);
    let proxy = Proxy::start_as(home, command);
    assert_eq!(
        proxy.outcomes(&site, ["/private/x", "/"]),
        ["robots-disallow", "200"]
    );
    proxy.wait_for_log("it is damaged");
    proxy
        .home
        .call(&["report"])
        .assert_exit(2, &["record.db", "move it away"]);
    assert!(
        proxy
            .admin("/", &[])
            .text()
            .contains("Decisions are not being stored")
            && proxy
                .admin("/metrics", &[])
                .text()
                .contains("crawlgate_record_up 0")
    );
    std::fs::rename(proxy.home.path("state/record.db"), proxy.home.path("kept")).unwrap();
    assert_eq!(
        (proxy.home.recorded(2, &[]).len(), proxy.home.read("kept")),
        (2, junk)
    );
}

#[test]
fn record_keeps_only_what_it_is_told_to_and_keep_prunes_it() {
    let site = Site::http("a.test", PRIVATE);
    let [none, some] = [
        "log.record = 'off'",
        "log = {record = 'refused', keep = '5s'}",
    ]
    .map(Proxy::start);
    for proxy in [&none, &some] {
        proxy.outcomes(&site, ["/open", "/private/x"]);
    }
    assert_eq!(urls(&some.home.recorded(1, &[])), [site.url("/private/x")]);
    some.home
        .call(&["log", "--lost"])
        .assert_exit(2, &["record = \"all\""]);
    eventually("the pruning", || {
        some.home.recorded(0, &[]).is_empty().then_some(())
    });
    assert!(!none.home.path("state/record.db").exists());
}

#[test]
fn several_processes_write_one_record_at_once() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    proxy.home.write(
        "urls",
        (0..500)
            .map(|n| site.url(&format!("/{n}\n")))
            .collect::<String>(),
    );
    std::thread::scope(|scope| {
        (0..4).for_each(|_| {
            drop(scope.spawn(|| proxy.home.call(&["check", "--record", "urls"]).ok().len()))
        });
        proxy.outcomes(&site, ["/private/x"; 20]);
    });
    assert_eq!(
        (
            proxy.home.recorded(2020, &[]).len(),
            proxy.home.recorded(0, &["--client", "check"]).len()
        ),
        (2020, 2000)
    );
}

#[cfg(unix)]
#[test]
fn the_last_runs_lost_urls_are_the_list_to_try_again() {
    let (home, site) = (
        Home::new("pace.store = 'memory'\npace.delay = '1h'"),
        Site::http("a.test", PRIVATE),
    );
    for paths in [
        &["/0", "/earlier"][..],
        &["/1", "/2", "/private/x", "/3?key=hush", "/2"],
    ] {
        let job = Job::start(&home, &[]);
        paths
            .iter()
            .for_each(|path| drop(job.connect().get(&site.url(path))));
        job.end();
    }
    let again = home.call(&["log", "--run", "last", "--lost", "--format", "urls"]);
    assert_eq!(
        again.ok(),
        format!("{}\n{}\n", site.url("/3?key=REDACTED"), site.url("/2"))
    );
    again.assert_exit(0, &["1 of these URLs have a value that reads REDACTED"]);
    Job::start(&home, &[]).end();
    assert_eq!(home.call(&["log", "--run", "last"]).ok(), "");
}

#[test]
fn follow_prints_decisions_as_they_come_even_before_there_is_a_record() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let output = std::fs::File::create(home.path("followed")).unwrap();
    let _follower = Running::start(
        home.crawlgate(&["log", "--follow", "--format", "urls"])
            .stdout(output)
            .stderr(std::process::Stdio::null()),
    );
    let mut expected = String::new();
    for url in [site.url("/1"), site.url("/2")] {
        home.call(&["check", "--record", &url]).ok();
        expected += &(url + "\n");
        eventually("the follower", || {
            (home.read("followed") == expected).then_some(())
        });
    }
}

#[test]
fn report_shows_the_gap_kept_beside_the_gap_asked_and_how_the_rules_changed() {
    let (proxy, site) = (
        Proxy::start("robots.ttl = 0"),
        Site::http("a.test", "User-agent: *\nCrawl-delay: 0.2"),
    );
    proxy.outcomes(&site, ["/1", "/2"]);
    proxy.get(
        site.on(
            "/robots.txt",
            [ok("User-agent: *\nCrawl-delay: 0.2\nDisallow: /3")],
        ),
        "/3",
    );
    proxy.home.recorded(3, &[]);
    let host =
        json_lines(proxy.home.call(&["report", "--format", "json"]).ok())[0]["hosts"][0].clone();
    let keys = [
        "requests",
        "refused",
        "lost",
        "reasons",
        "days_refused",
        "robots_changes",
        "crawl_delay_ms",
        "short_gaps",
    ];
    assert_eq!(
        json!(keys.map(|key| &host[key])),
        json!([3, 1, 0, {"robots-disallow": 1}, 1, 1, 200, 0])
    );
    assert!(host["min_gap_ms"].as_i64().unwrap() >= 199);
    let text = proxy.home.call(&["report"]).ok().to_owned();
    assert!(
        [
            "added \"Disallow: /3\"",
            "No contact in the User-Agent",
            "smallest gap  gap asked"
        ]
        .iter()
        .all(|words| text.contains(words)),
        "{text}"
    );
}

#[cfg(unix)]
#[test]
fn serve_follows_a_record_that_another_process_has_replaced() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    proxy.get(&site, "/old");
    proxy.home.recorded(1, &[]);
    proxy.process.signal("STOP");
    std::fs::rename(proxy.home.path("state"), proxy.home.path("moved")).unwrap();
    proxy
        .home
        .call(&["check", "--record", &site.url("/check")])
        .ok();
    proxy.process.signal("CONT");
    proxy.get(&site, "/new");
    assert_eq!(
        urls(&proxy.home.recorded(2, &[])),
        [site.url("/check"), site.url("/new")]
    );
}
