//! The page cache, as clients, jobs and reports see it.

mod faults;
mod model;

use serde_json::Value;

use crate::harness::*;

const ON: &str = "cache.enabled = true\n";
const LASTING: &str = "Cache-Control: max-age=600";

fn page(body: impl AsRef<[u8]>) -> Step {
    reply(200, &[LASTING], body)
}

/// Bytes in which no two stretches are alike.
fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

fn status(response: &Message) -> &str {
    response.header("cache-status").unwrap_or("none")
}

fn json(home: &Home, command: &str) -> Value {
    serde_json::from_str(home.call(&[command, "--format", "json"]).ok()).unwrap()
}

/// Runs a job that asks for these paths, and returns each body or reason code, and its stderr.
fn job(home: &Home, flags: &[&str], site: &Site, paths: &[&str]) -> (Vec<String>, String) {
    let job = Job::start(home, flags);
    let get = |path: &&str| {
        let response = job.connect().get(&site.url(path));
        response
            .header("crawlgate-reason")
            .map_or(response.text(), str::to_owned)
    };
    let answers = paths.iter().map(get).collect();
    (answers, job.end().stderr)
}

#[test]
fn with_the_cache_off_nothing_is_kept_or_marked() {
    let proxy = Proxy::start("cache.fresh = '1h'");
    let site = Site::http("a.test", "");
    site.on("/", [page("kept")]);
    for _ in 0..2 {
        assert_eq!(status(&proxy.get(&site, "/")), "none");
    }
    assert_eq!(site.paths(), ["/", "/"]);
    assert_eq!(json(&proxy.home, "cache")["entries"], 0);
    assert!(!proxy.home.path("state/cache").exists());
}

#[test]
fn a_hit_takes_no_turn_and_is_still_judged() {
    let proxy = Proxy::start(&format!("{ON}robots.ttl = 0"));
    let site = Site::https("a.test", "User-agent: *\nCrawl-delay: 600");
    site.on(
        "/",
        [reply(
            200,
            &[LASTING, "X-Robots-Tag: noai", "Cache-Status: cdn; hit"],
            "kept",
        )],
    );
    assert_eq!(
        status(&proxy.get(&site, "/")),
        "cdn; hit, crawlgate; fwd=miss"
    );
    let hit = proxy.get(&site, "/");
    assert_eq!(
        (&*hit.text(), status(&hit)),
        ("kept", "cdn; hit, crawlgate; hit")
    );
    assert_eq!(proxy.outcomes(&site, ["/other"]), ["wait-too-long"]);
    assert_eq!(proxy.decisions(2)[1]["decision"], "cached");

    #[cfg(unix)]
    {
        proxy.reload(&format!(
            "{ON}robots.ttl = 0\nidentity.purposes = 'ai-train'"
        ));
        assert_eq!(proxy.outcomes(&site, ["/"]), ["usage-reserved"]);
    }
    site.on("/robots.txt", [ok("User-agent: *\nDisallow: /")]);
    assert_eq!(proxy.outcomes(&site, ["/"]), ["robots-disallow"]);
    assert_eq!(site.paths(), ["/"]);
}

#[test]
fn a_large_body_is_served_whole_and_in_ranges() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    let body = noise(700_000);
    site.on("/", [page(&body)]);
    for _ in 0..2 {
        assert!(proxy.get(&site, "/").body == body);
    }
    for (asked, range) in [
        ("3-9", 3..10),
        ("262000-", 262_000..700_000),
        ("-1", 699_999..700_000),
    ] {
        let part = proxy
            .send("GET", &site, "/", &[&format!("Range: bytes={asked}")])
            .response();
        assert_eq!(part.outcome(), "206");
        assert!(part.body == body[range], "{asked}");
    }
    let head = proxy.send("HEAD", &site, "/", &[]).head().unwrap();
    assert_eq!(head.header("content-length"), Some("700000"));
    assert_eq!(site.paths(), ["/"]);
}

#[test]
fn requests_that_come_during_a_fetch_share_it_though_no_turn_is_in_reach() {
    let proxy = Proxy::start(&format!("{ON}pace.concurrency = 9"));
    let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 600");
    let gate = Gate::default();
    site.on("/", [gate.step(), page("shared")]);
    let first = proxy.start_get(&site, "/");
    site.wait_for("/");
    let others = [(); 3].map(|()| proxy.start_get(&site, "/"));
    settle();
    first.leave();
    gate.open();
    assert_eq!(others.map(|mut wire| wire.response().text()), ["shared"; 3]);
    assert_eq!(site.paths(), ["/"]);
}

#[test]
fn a_304_for_another_version_is_not_taken_for_the_copy() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    site.on("/", [reply(200, &["ETag: \"1\""], "old")]);
    site.then("/", [raw("HTTP/1.1 304 Same\r\nETag: \"2\"\r\n\r\n")]);
    site.then("/", [reply(200, &["ETag: \"2\""], "new")]);
    assert_eq!(
        [(); 2].map(|()| proxy.get(&site, "/").text()),
        ["old", "new"]
    );
    let pages = site.pages();
    let conditions: Vec<_> = pages
        .iter()
        .map(|page| page.header("if-none-match"))
        .collect();
    assert_eq!(conditions, [None, Some("\"1\""), None]);
}

#[test]
fn a_site_cannot_grow_a_copy_with_the_headers_of_its_304s() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    let whole = reply(200, &["ETag: \"1\""], "page");
    site.on("/", [whole.clone()]);
    for number in 0..2 {
        let header = format!("X-{number}: {}", "x".repeat(40_000));
        site.then("/", [raw(format!("HTTP/1.1 304 Same\r\n{header}\r\n\r\n"))]);
    }
    site.then("/", [whole]);
    let answers = [(); 4].map(|()| proxy.get(&site, "/"));
    assert_eq!(answers.each_ref().map(Message::text), ["page"; 4]);
    assert_eq!(status(&answers[3]), "crawlgate; fwd=miss");
}

#[test]
fn what_would_not_be_kept_is_not_answered_from_a_copy() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    proxy.get(site.on("/", [page(noise(5000))]), "/");
    let mut events = proxy.send("GET", &site, "/", &["Accept: text/event-stream"]);
    assert_eq!(status(&events.response()), "crawlgate; fwd=bypass");
    #[cfg(unix)]
    {
        proxy.reload(&format!("{ON}cache.max_body = '4KiB'"));
        assert_eq!(status(&proxy.get(&site, "/")), "crawlgate; fwd=miss");
    }
}

#[test]
fn an_answer_that_was_under_way_during_a_write_is_not_kept() {
    let proxy = Proxy::start(&format!("{ON}pace.concurrency = 2"));
    let site = Site::http("a.test", "");
    let gate = Gate::default();
    site.on("/", [gate.step(), page("before")])
        .then("/", [page("after")]);
    site.on("/form", [reply(303, &["Location: ./"], "")]);
    let mut slow = proxy.start_get(&site, "/");
    site.wait_for("/");
    assert_eq!(
        proxy.send("POST", &site, "/form", &[]).response().outcome(),
        "303"
    );
    gate.open();
    assert_eq!(slow.response().text(), "before");
    assert_eq!(proxy.get(&site, "/").text(), "after");
}

#[test]
fn a_site_that_says_use_immediate_is_neither_kept_nor_served() {
    let proxy = Proxy::start(&format!("{ON}robots.ttl = 0"));
    let site = Site::http("a.test", "");
    site.on("/", [page("kept")])
        .on("/other", [page("not kept")]);
    proxy.get(&site, "/");
    site.on(
        "/robots.txt",
        [ok("User-agent: *\nContent-Signal: use=immediate")],
    );
    for path in ["/", "/other"] {
        assert_eq!(status(&proxy.get(&site, path)), "crawlgate; fwd=bypass");
    }
    assert_eq!(json(&proxy.home, "cache")["entries"], 1);
}

#[test]
fn offline_needs_nothing_but_the_cache() {
    for store in ["local", "memory"] {
        let home = Home::new(&format!("pace.store = '{store}'"));
        let site = Site::http("a.test", PRIVATE);
        // With the local store, the next run takes this one's robots.txt.
        job(&home, &[], &site, &["/other"]);
        job(&home, &["--cache"], &site, &["/"]);
        for suffix in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(home.path(&format!("state/pace.db{suffix}")));
        }
        let connections = site.connections();
        let (answers, said) = job(&home, &["--offline"], &site, &["/", "/other", "/private/a"]);
        assert_eq!(answers, ["ok", "not-cached", "robots-disallow"], "{store}");
        assert!(
            said.ends_with("1 refused, 1 lost, 1 from the cache\n"),
            "{said}"
        );
        assert_eq!(site.connections(), connections);
    }
}

#[test]
fn a_rerun_is_told_of_the_cache_until_it_uses_it() {
    let home = Home::new("");
    let site = Site::http("a.test", "");
    let names_it = |flags, path| job(&home, flags, &site, &[path]).1.contains("--cache=1h");
    assert!(!names_it(&[], "/a"));
    assert!(!names_it(&[], "/b"));
    assert!(names_it(&[], "/a"));
    assert!(!names_it(&["--quiet"], "/a"));
    assert!(!names_it(&["--cache=1h"], "/a"));
    let (_, said) = job(
        &home,
        &["--cache=1h", "--fail-on", "no-pages"],
        &site,
        &["/a"],
    );
    assert_eq!(
        said,
        "crawlgate: 1 requests, 1 allowed, 0 refused, 0 lost, 1 from the cache\n"
    );
}

#[test]
fn the_report_the_dashboard_and_the_metrics_show_what_sites_were_spared() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    site.on("/", [reply(200, &["ETag: \"1\""], noise(1000))]);
    site.then(
        "/",
        [raw(format!("HTTP/1.1 304 Same\r\n{LASTING}\r\n\r\n"))],
    );
    assert_eq!(proxy.outcomes(&site, ["/"; 4]), ["200"; 4]);
    proxy.home.recorded(4, &[]);
    // A whole hour is read from its sums, and the start of a period row by row.
    for since in ["7d", "50s"] {
        let report = proxy
            .home
            .call(&["report", "--since", since, "--format", "json"]);
        let report: Value = serde_json::from_str(report.ok()).unwrap();
        let expected = serde_json::json!({"hits": 2, "revalidations": 1, "bytes_spared": 3000});
        assert_eq!(
            [&report["cache"], &report["hosts"][0]["cache"]],
            [&expected; 2]
        );
    }
    let sentence = "The cache spared sites 2 requests and 2.9 KiB, with 2 hits and 1 revalidation.";
    assert!(proxy.home.call(&["report"]).ok().contains(sentence));
    for path in ["/", "/hosts/a.test"] {
        assert!(proxy.admin(path, &[]).text().contains(sentence), "{path}");
    }
    let metrics = proxy.admin("/metrics", &[]).text();
    for line in [
        "hits_total 2",
        "revalidations_total 1",
        "spared_bytes_total 3000",
    ] {
        assert!(
            metrics.contains(&format!("\ncrawlgate_cache_{line}\n")),
            "{line}"
        );
    }
}
