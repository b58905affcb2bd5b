//! Sites that say no: what the client, the record and the commands make of it.
//!
//! `stores.rs` holds stops, floors and shared queues to every store.

use std::net::TcpListener;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::harness::*;
use crate::upgrade::{home_with_released_pace, home_with_released_record};

fn report_of(home: &Home, since: &str) -> Value {
    let report = home.call(&["report", "--format", "json", "--since", since]);
    serde_json::from_str::<Value>(report.ok()).unwrap()["hosts"][0].take()
}

fn paths_in(home: &Home, filters: &[&str]) -> Vec<String> {
    let listed = home.call(&[&["log", "--format", "urls"], filters].concat());
    let path = |url: &str| url[url.rfind('/').unwrap()..].to_owned();
    listed.ok().lines().map(path).collect()
}

/// Answers the path `/403/x` with 403, and so on.
fn answer_by_path(site: &Site, path: &str) {
    site.on(path, [reply(path[1..4].parse().unwrap(), &[], "")]);
}

#[test]
fn a_challenge_is_passed_on_and_the_third_stops_the_client_until_a_probe_gets_through() {
    let proxy = Proxy::start("pace.rest = '3s'");
    let site = Site::https("a.test", "");
    site.on(
        "/",
        [reply(202, &["x-amzn-waf-action: challenge"], "prove it")],
    );
    for _ in 0..3 {
        let challenge = proxy.get(&site, "/");
        assert_eq!(
            (challenge.outcome(), &*challenge.text()),
            ("202", "prove it")
        );
    }
    let stopped = proxy.get(&site, "/next");
    assert_eq!(
        (stopped.target(), stopped.outcome()),
        ("403", "site-refusing")
    );
    assert!(stopped.header("retry-after").is_some());
    for words in [
        "3 refusals in a row",
        "202",
        "x-amzn-waf-action",
        "operator",
    ] {
        assert!(stopped.text().contains(words), "{}", stopped.text());
    }
    eventually("the probe", || {
        (proxy.get(&site, "/next").outcome() == "200").then_some(())
    });
    assert_paced(site.pages().split_off(2), ms(3000), 2);
    assert_eq!(proxy.outcomes(&site, ["/", "/next"]), ["202", "200"]);
}

#[test]
fn a_spent_quota_pauses_the_host_unless_it_is_the_requests_own_or_the_host_is_not_paced() {
    let proxy = Proxy::start("hosts = [{match = 'own.test', action = 'exempt', reason = 'ours'}]");
    for (host, headers, next) in [
        ("a.test", &[][..], "wait-too-long"),
        ("b.test", &["Authorization: Bearer mine"], "200"),
        ("own.test", &[], "200"),
    ] {
        let site = Site::http(host, "");
        site.on(
            "/last",
            [reply(200, &[r#"RateLimit: "day";r=0;t=99999999"#], "")],
        );
        assert_eq!(
            proxy
                .send("GET", &site, "/last", headers)
                .response()
                .outcome(),
            "200"
        );
        let answer = proxy.get(&site, "/");
        assert_eq!(answer.outcome(), next, "{host}");
        let wait = answer
            .header("retry-after")
            .map(|wait| wait.parse::<u32>().unwrap());
        assert!(
            wait.is_none_or(|wait| (86_000..=86_400).contains(&wait)),
            "{wait:?}"
        );
    }
}

#[test]
fn silence_and_server_errors_add_up_to_a_backoff() {
    let proxy = Proxy::start("network.response_timeout = '1s'");
    let site = Site::http("a.test", "");
    site.on("/silent", [Step::Sleep(ms(20_000))]);
    answer_by_path(&site, "/500");
    answer_by_path(&site, "/502");
    let found = proxy.outcomes(&site, ["/silent", "/500", "/502", "/"]);
    assert_eq!(found, ["upstream-timeout", "500", "502", "200"]);
    assert_paced(site.pages().split_off(2), ms(1000), 2);
}

#[test]
fn report_mode_marks_a_stop_and_forwards_the_request() {
    let proxy = Proxy::start("mode = 'report'");
    let site = Site::http("a.test", "");
    answer_by_path(&site, "/430");
    let marks = [(); 4].map(|()| {
        let answer = proxy.get(&site, "/430");
        answer.header("crawlgate-would-refuse").map(str::to_owned)
    });
    assert_eq!(marks, [None, None, None, Some("site-refusing".into())]);
    assert_eq!(site.pages().len(), 4);
}

#[test]
fn explain_report_log_the_metrics_and_the_dashboard_all_know_of_a_stop() {
    let proxy = Proxy::start(&format!("pace.rest = '1h'\n{}", client("ann", "")));
    let site = Site::http("www.a.test", PRIVATE);
    let paths = [
        "/200",
        "/private/x",
        "/500",
        "/430/a",
        "/430/b",
        "/430/c",
        "/200/late",
    ];
    for path in paths {
        if path != "/private/x" {
            answer_by_path(&site, path);
        }
        proxy
            .send("GET", &site, path, &[&as_client("ann")])
            .response();
    }
    let home = &proxy.home;
    home.recorded(paths.len(), &[]);

    // The first is summed from the hourly totals, and the second mostly row by row.
    for since in ["1d", "5m"] {
        let host = report_of(home, since);
        assert_eq!(
            host["statuses"],
            json!({"200": 1, "430": 3, "500": 1}),
            "{since}"
        );
        assert_eq!((&host["challenges"], &host["lost"]), (&json!(3), &json!(5)));
    }
    assert_eq!(paths_in(home, &["--status", "5xx"]), ["/500"]);
    assert_eq!(paths_in(home, &["--status", "403"]), ["/x", "/late"]);
    home.call(&["log", "--status", "4x"])
        .assert_exit(2, &["--status", "5xx"]);

    let report = home.call(&["report"]).ok().to_owned();
    assert!(!report.contains("time-out"), "{report}");
    let explained = home.call(&["explain", "--client", "ann", &site.url("/")]);
    let cure = "Ask the site's operator";
    let metrics = [
        "crawlgate_site_responses_total{class=\"2xx\"} 1",
        "crawlgate_site_responses_total{class=\"5xx\"} 1",
        "crawlgate_site_responses_total{class=\"challenge\"} 3",
        "crawlgate_stops 1",
    ];
    let page = |path| proxy.admin(path, &[]).text();
    for (text, expected) in [
        (
            report,
            &["3 challenges, and 1 request met a stop", cure][..],
        ),
        (
            explained.ok().into(),
            &["refused, site-refusing", "a.test and www.a.test", cure],
        ),
        (page("/metrics"), &metrics),
        (page("/hosts"), &[">stopped<"]),
        (
            page("/hosts/www.a.test"),
            &["ann is stopped after 3 refusals", "3 with 430", cure],
        ),
        (
            page("/api/v1/hosts"),
            &[r#""queue":"a.test""#, r#""client":"ann""#],
        ),
    ] {
        for words in expected {
            assert!(text.contains(words), "{words} is not in {text}");
        }
    }
}

#[test]
fn explain_tells_of_a_pause_and_a_floor_and_creates_no_store() {
    let site = Site::http("a.test", "");
    let unused = Home::new("");
    unused.call(&["explain", &site.url("/")]).ok();
    assert!(!unused.path("state/pace.db").exists());

    let proxy = Proxy::start("pace.delay = '10ms'");
    answer_by_path(&site, "/429");
    site.on("/wait", [reply(429, &["Retry-After: 3600"], "")]);
    assert_eq!(
        proxy.outcomes(&site, ["/429", "/", "/wait"]),
        ["429", "200", "429"]
    );
    let text = eventually("the pause to be stored", || {
        let text = proxy
            .home
            .call(&["explain", &site.url("/")])
            .ok()
            .to_owned();
        text.contains("once a pause ends").then_some(text)
    });
    assert!(
        text.contains("0.75 s from the limit that the site has shown"),
        "{text}"
    );
}

#[cfg(unix)]
#[test]
fn a_reload_that_regroups_hosts_shortens_no_gap() {
    for store in ["local", "memory"] {
        let settings = format!("pace.store = '{store}'\npace.delay = '1h'\n");
        let proxy = Proxy::start(&settings);
        let site = Site::http("m.a.test", "");
        assert_eq!(proxy.outcomes(&site, ["/"]), ["200"]);
        proxy.reload(&format!("{settings}pace.per = 'domain'"));
        assert_eq!(proxy.outcomes(&site, ["/"]), ["wait-too-long"], "{store}");
        if store == "memory" {
            proxy.wait_for_log("need a restart: [pace] per");
        }
    }
}

#[test]
fn a_released_record_gains_the_statuses_of_its_sites() {
    let home = home_with_released_record("");
    let mut expected = json!({});
    for row in json_lines(include_str!("../fixtures/record-1.log.jsonl")) {
        let was_passed_on = !["refused", "failed"].contains(&row["decision"].as_str().unwrap());
        if row["host"] == "shop.test" && was_passed_on && row["status"].is_number() {
            let count = &mut expected[row["status"].to_string()];
            *count = (count.as_i64().unwrap_or(0) + 1).into();
        }
    }
    assert_ne!(expected, json!({}));
    let host = report_of(&home, "2001-01-01");
    assert_eq!(host["host"], "shop.test");
    assert_eq!(host["statuses"], expected);
}

#[test]
fn a_released_pace_store_takes_a_stop_and_a_pause_holds_in_whatever_queue_its_host_joins() {
    let site = Site::http("a.test", "");
    site.on("/", [reply(430, &[], "")]);
    let settings =
        "pace.delay = '10ms'\npace.rest = '1h'\nhosts = [{match = '*', shared_pace = true}]";
    let home = home_with_released_pace(&site, settings);
    let state = format!("state_dir = '{}'\n{settings}", home.path("state").display());
    let command = home.crawlgate(&["serve"]);
    let mut first = Proxy::start_as(home, command);
    let paused = first.connect().get("http://www.full.test/");
    assert_eq!(paused.outcome(), "wait-too-long");
    assert_eq!(first.outcomes(&site, ["/"; 3]), ["430"; 3]);
    settle();
    first.process.0.kill().unwrap();
    assert_eq!(
        Proxy::start(&state).outcomes(&site, ["/"]),
        ["site-refusing"]
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_pause_that_the_release_left_in_valkey_holds_and_the_format_stays() {
    let valkey = Valkey::start(&[]);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let until = json!({"secs": now.as_secs() + 3600, "nanos": 0});
    let pace = json!({"last": null, "not_before": until, "idle_at": null,
        "backoff": {"secs": 0, "nanos": 0}, "paused_until": until, "last_gap": null});
    let ledger = json!({"pace": pace, "leases": [], "tickets": []});
    valkey.command(&["SET", "crawlgate:format", "1"]);
    valkey.command(&["SET", "crawlgate:1:host:www.a.test", &ledger.to_string()]);
    let proxy = Proxy::start(&format!("{}\npace.delay = '10ms'", valkey.setting()));
    let paused = Site::http("www.a.test", "");
    assert_eq!(proxy.outcomes(&paused, ["/"]), ["wait-too-long"]);
    assert_eq!(valkey.command(&["GET", "crawlgate:format"]), "1");
}

#[cfg(unix)]
mod runs {
    use super::*;

    fn run(home: &Home, site: &Site, flags: &[&str], requests: &[(&str, &[&str])]) -> Ended {
        let job = Job::start(home, flags);
        for (path, headers) in requests {
            if path.as_bytes()[1].is_ascii_digit() {
                answer_by_path(site, path);
            }
            job.connect()
                .send(&format!("GET {}", site.url(path)), headers)
                .response();
        }
        job.end()
    }

    #[test]
    fn what_a_site_turned_away_is_lost_and_the_summary_names_the_cure() {
        let home = Home::new("pace.stop_after = 3");
        let site = Site::http("a.test", "");
        site.on("/favicon.ico", [reply(501, &[], "")]);
        let image = &["Sec-Fetch-Dest: image"][..];
        let requests = [
            ("/403/alone", &[][..]),
            ("/404/gone", &[]),
            ("/500/image", image),
            ("/favicon.ico", &[]),
            ("/500/broken", &[]),
            ("/403/first", &[]),
            ("/402/second", image),
            ("/403/third", &[]),
            ("/stopped", &[]),
        ];
        let ended = run(&home, &site, &["--quiet", "--fail-on", "lost"], &requests);
        ended.assert_exit(
            1,
            &[
                "a.test answered 1 with 402, 3 with 403, 1 with 404, 2 with 500, 1 with 501",
                "2 lost at a.test: the site answered 402 or 403, page after page. Ask the site's operator",
                "1 lost at a.test: the site answered with a server error. Try again later",
                "1 lost at a.test: site-refusing",
                "9 requests, 8 allowed, 1 refused, 4 lost",
            ],
        );
        let lost = paths_in(&home, &["--run", "last", "--lost"]);
        assert_eq!(lost, ["/broken", "/first", "/third", "/stopped"]);
    }

    #[test]
    fn no_pages_fails_a_run_that_got_none_and_breaks_its_quiet() {
        let home = Home::new("");
        let site = Site::http("a.test", PRIVATE);
        let flags = ["--quiet", "--fail-on", "no-pages"];
        let nothing = [("/404", &[][..]), ("/private/x", &[])];
        run(&home, &site, &flags, &nothing).assert_exit(1, &["2 requests"]);
        assert_eq!(run(&home, &site, &["--quiet"], &nothing).stderr, "");
        let only_rules = [("/robots.txt", &[][..]), ("/404", &[])];
        run(&home, &site, &flags, &only_rules).assert_exit(1, &["2 requests"]);
        assert_eq!(run(&home, &site, &flags, &only_rules[..1]).code, Some(0));
        let one_page = run(&home, &site, &flags, &[("/404", &[]), ("/301", &[])]);
        assert_eq!((one_page.code, &*one_page.stderr), (Some(0), ""));
        site.on("/wall", [reply(200, &["cf-mitigated: challenge"], "")]);
        run(&home, &site, &flags, &[("/wall", &[])]).assert_exit(1, &["a challenge"]);
    }
}

#[test]
#[ignore = "needs python3 with Scrapy"]
fn scrapy_is_kept_from_a_site_that_starts_to_challenge_and_its_losses_are_counted() {
    let site = Site::https("a.test", "");
    for _ in 0..20 {
        site.then(ANY_PAGE, [ok("an item")]);
    }
    site.then(ANY_PAGE, [reply(403, &["cf-mitigated: challenge"], "")]);
    let home = Home::new("pace.delay = '50ms'\nlog.format = 'text'");
    let script = format!(
        "{}/tests/clients/with_scrapy.py",
        env!("CARGO_MANIFEST_DIR")
    );
    let mut run = home.crawlgate(&[
        "run",
        "--quiet",
        "--fail-on",
        "lost",
        "--",
        "python3",
        &script,
    ]);
    let ended = finish(run.args((0..200).map(|number| site.url(&format!("/{number}")))));

    let challenged = site.pages().split_off(20);
    let is_in_first_minute = |page: &&Message| page.at < challenged[0].at + ms(60_000);
    let count = challenged.iter().filter(is_in_first_minute).count();
    println!(
        "{count} challenged requests in the first minute\n{}",
        ended.stderr
    );
    assert!(count <= 5, "{count}");
    assert_eq!(ended.stdout.matches("200\n").count(), 20);
    let why = "lost at a.test: site-refusing (a.test keeps refusing";
    ended.assert_exit(
        1,
        &[
            why,
            "cf-mitigated: challenge",
            "Ask the site's operator",
            "180 lost\n",
        ],
    );
}

/// A site that answers 429 to a page that comes within `limit` of the last one that it served.
fn start_limited_site(limit: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut free_at = Instant::now();
        for socket in listener.incoming().flatten() {
            let mut wire = Wire::new(socket);
            let Ok(request) = wire.head() else { continue };
            let status = match request.target() {
                "/robots.txt" => 404,
                _ if request.at < free_at => 429,
                _ => {
                    free_at = request.at + limit;
                    200
                }
            };
            let head =
                format!("HTTP/1.1 {status} Said\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
            wire.write(head).unwrap();
        }
    });
    port
}

/// `SITE_LIMIT_MS=3000` is the long form. Only that is held to a share of the site's rate, since a
/// back-off lasts a second at any scale. The pacer's own tests do the same on a paused clock.
#[test]
fn a_site_that_allows_a_third_of_our_rate_answers_few_requests_with_429() {
    let limit = setting("SITE_LIMIT_MS", 60);
    let port = start_limited_site(ms(limit));
    let proxy = Proxy::start(&format!("pace.delay = '{}ms'", limit / 3));
    let start = Instant::now();
    let is_served = |number: &u32| {
        let answer = proxy
            .connect()
            .get(&format!("http://a.test:{port}/{number}"));
        assert!(matches!(answer.outcome(), "200" | "429"), "{answer:?}");
        answer.outcome() == "200"
    };
    let served = (0..100).filter(is_served).count() as u32;
    let used = (ms(limit) * (served - 1)).div_duration_f64(start.elapsed());
    println!(
        "{} of 100 got 429, at {:.0}% of the site's rate",
        100 - served,
        used * 100.0
    );
    assert!(served >= 90, "{served}");
    assert!(limit < 1000 || used >= 0.6, "{used}");
}
