//! `report --format html`: the page for a site's owner.

use crate::harness::*;

fn page(home: &Home, flags: &[&str]) -> String {
    let command = ["report", "--host", "a.test", "--format", "html"];
    home.call(&[&command, flags].concat()).ok().into()
}

/// The section with this id.
fn section<'a>(page: &'a str, id: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("<section id=\"{id}\">")).unwrap();
    rest.split_once("</section>").unwrap().0
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found
            .unwrap_or_else(|| panic!("no {part} in its place in {text}"))
            .1;
    }
}

#[test]
fn it_has_what_the_sites_own_log_has_and_each_version_that_decided() {
    let proxy = Proxy::start("robots.ttl = 0");
    let site = Site::http("a.test", "");
    for (rule, path) in [("a", "/one"), ("b", "/b/two"), ("a", "/three")] {
        site.on(
            "/robots.txt",
            [ok(&format!("User-agent: *\nDisallow: /{rule}/"))],
        );
        proxy
            .send("GET", &site, path, &["User-Agent: AcmeBot/2"])
            .response();
    }
    let recorded = proxy.home.recorded(3, &[]);
    let page = page(&proxy.home, &[]);
    let sent = |index: usize| {
        let time = recorded[index]["sent"].as_str().unwrap();
        time.replace('T', " ").replace('Z', "")
    };
    let gap = recorded[2]["gap_ms"].as_i64().unwrap();
    let gap = format!(">{}.{:03}s<", gap / 1000, gap % 1000);
    assert_in_order(
        section(&page, "sent"),
        &[
            &sent(0),
            "/one",
            "AcmeBot/2",
            "version 1",
            &sent(2),
            "/three",
            "version 3",
            &gap,
        ],
    );
    assert!(!section(&page, "sent").contains("/b/two"));
    assert_in_order(
        section(&page, "not-sent"),
        &["/b/two", "version 2, line 2", "refused by robots.txt"],
    );
    assert_in_order(
        section(&page, "rules"),
        &[
            "Version 1",
            "/a/",
            "Version 2",
            "/b/",
            "decided 1",
            "Version 3",
            "/a/",
        ],
    );
    assert_eq!(
        section(&page, "fetches")
            .matches(&site.url("/robots.txt"))
            .count(),
        site.fetches().len()
    );
}

#[test]
fn it_names_the_permits_and_no_client_job_cause_or_other_host() {
    let proxy = Proxy::start(
        "pace = {stop_after = 1, per = 'domain'}
         [[permits]]
         match = 'a.test'
         paths = ['/private/']
         reason = 'their <b>mail'",
    );
    let site = Site::http("a.test", PRIVATE);
    site.on("/shut", [reply(403, &[], "")]);
    proxy.get(&Site::http("www.a.test", "# theirs"), "/theirs");
    let outcomes = ["/private/x?token=hush", "/shut", "/stopped"].map(|path| {
        let answer = proxy
            .send("GET", &site, path, &["Crawlgate-Job: inner"])
            .response();
        answer.outcome().to_owned()
    });
    assert_eq!(outcomes, ["200", "403", "site-refusing"]);
    proxy.home.recorded(4, &[]);
    for page in [
        page(&proxy.home, &[]),
        proxy.admin("/hosts/a.test/report", &[]).text(),
    ] {
        assert_in_order(
            &page,
            &[
                "Permits that we used",
                "their &lt;b&gt;mail",
                "under a permit",
                "/stopped",
                "site-refusing",
            ],
        );
        for hidden in ["127.0.0.1", "www.", "theirs", "inner", "hush", "<b>mail"] {
            assert!(!page.contains(hidden), "{hidden} is in {page}");
        }
    }
}

#[test]
fn it_keeps_to_its_period_and_one_date_in_both_flags_is_that_day() {
    let proxy = Proxy::start("");
    let site = Site::http("a.test", "");
    for path in ["/early", "/middle", "/late"] {
        proxy.get(&site, path);
        std::thread::sleep(ms(5));
    }
    let recorded = proxy.home.recorded(3, &[]);
    let sent = recorded[1]["sent"].as_str().unwrap();
    let moment = page(&proxy.home, &["--since", sent, "--until", sent]);
    let shown = ["/early", "/middle", "/late"].map(|path| moment.contains(path));
    assert_eq!(shown, [false, true, false]);
    let day = ["--since", &sent[..10], "--until", &sent[..10]];
    assert!(page(&proxy.home, &day).contains("/middle"));
    assert!(
        proxy
            .home
            .call(&[&["log"], &day[..]].concat())
            .ok()
            .contains("/middle")
    );
}

#[test]
fn a_revalidation_has_the_sites_status_and_a_hit_never_reached_it() {
    let proxy = Proxy::start("cache.enabled = true");
    let site = Site::http("a.test", "");
    let stale = ["ETag: \"1\"", "Cache-Control: no-cache"];
    site.on("/stale", [reply(200, &stale, "page")])
        .then("/stale", [raw("HTTP/1.1 304 Same\r\nETag: \"1\"\r\n\r\n")])
        .on(
            "/fresh",
            [reply(200, &["Cache-Control: max-age=600"], "page")],
        );
    let outcomes = proxy.outcomes(&site, ["/stale", "/stale", "/fresh", "/fresh"]);
    assert_eq!(outcomes, ["200"; 4]);
    proxy.home.recorded(4, &[]);
    let page = page(&proxy.home, &[]);
    let sent = section(&page, "sent");
    assert_in_order(
        sent,
        &[
            "/stale", ">200<", ">4<", "/stale", ">304<", ">0<", "/fresh", ">200<",
        ],
    );
    assert_eq!(sent.matches("<tr><td").count(), site.pages().len());
    assert_in_order(
        section(&page, "not-sent"),
        &["/fresh", "served from our cache"],
    );
}

fn assert_shows_both_writes(store: &Store) {
    let (proxy, site) = (
        store.replica(""),
        Site::http("a.test", "User-agent: *\nCrawl-delay: 0.3"),
    );
    site.on("/twice", [Step::Close]).then("/twice", [ok("")]);
    assert_eq!(proxy.outcomes(&site, ["/once", "/twice"]), ["200"; 2]);
    assert_eq!(site.paths(), ["/once", "/twice", "/twice"]);
    let recorded = proxy.home.recorded(2, &[]);
    let sent = |index: usize| -> jiff::Timestamp {
        recorded[index]["sent"].as_str().unwrap().parse().unwrap()
    };
    let both_gaps = sent(1).as_millisecond() - sent(0).as_millisecond();
    let last_gap = recorded[1]["gap_ms"].as_i64().unwrap();
    assert!(
        last_gap >= 290 && both_gaps - last_gap >= 290,
        "{last_gap} of {both_gaps}"
    );
    let page = page(&proxy.home, &[]);
    assert_in_order(&page, &["Requests sent", ">3<", "Smallest gap"]);
    assert_eq!(section(&page, "repeated").matches("/twice").count(), 1);
}

#[test]
fn a_request_that_is_written_twice_shows_twice_and_its_gap_runs_from_the_first_write() {
    assert_shows_both_writes(&Store::memory());
}

#[test]
#[ignore = "needs valkey-server"]
fn a_request_that_is_written_twice_shows_twice_on_valkey() {
    assert_shows_both_writes(&Store::valkey());
}

#[test]
fn files_that_went_with_their_page_are_marked() {
    let (proxy, site) = (
        Proxy::start("pace.assets = 'with-page'"),
        Site::https("a.test", ""),
    );
    for (path, headers) in [
        (
            "/home",
            ["Sec-Fetch-Dest: document", "Sec-Fetch-Site: none"],
        ),
        (
            "/logo",
            ["Sec-Fetch-Dest: image", "Sec-Fetch-Site: same-origin"],
        ),
    ] {
        proxy.send("GET", &site, path, &headers).response();
    }
    proxy.home.recorded(2, &[]);
    let page = page(&proxy.home, &[]);
    assert_in_order(&page, &["from page to page", "Smallest gap between pages"]);
    let (home, logo) = section(&page, "sent").split_once("/logo").unwrap();
    assert_eq!(
        [home, logo].map(|row| row.contains("with its page")),
        [false, true]
    );
}

#[test]
fn a_request_that_failed_or_was_abandoned_keeps_its_permit() {
    let proxy =
        Proxy::start("[[permits]]\nmatch = 'a.test'\npaths = ['/private/']\nreason = 'their mail'");
    let site = Site::http("a.test", PRIVATE);
    site.on("/private/broken", [raw("nonsense\r\n\r\n")])
        .on("/private/slow", [Gate::default().step()]);
    proxy.get(&site, "/private/broken");
    let waiting = proxy.start_get(&site, "/private/slow");
    site.wait_for("/private/slow");
    waiting.leave();
    let recorded = proxy.home.recorded(2, &[]);
    assert_eq!(
        [0, 1].map(|index| &recorded[index]["decision"]),
        ["failed", "abandoned"]
    );
    let permit = "under a permit: their mail";
    assert_in_order(
        &page(&proxy.home, &[]),
        &[
            "Permits that we used",
            "their mail",
            ">2<",
            "/broken",
            permit,
            "/slow",
            permit,
            "we left",
        ],
    );
}

#[test]
fn only_a_request_that_was_sent_is_said_to_have_had_no_user_agent() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    let browser = ["User-Agent: Mozilla/5.0 Firefox/120.0"];
    proxy.send("GET", &site, "/private/x", &browser).response();
    proxy.home.recorded(1, &[]);
    let page = page(&proxy.home, &[]);
    assert_in_order(section(&page, "not-sent"), &["User-Agent not recorded"]);
}

#[test]
fn it_remembers_a_time_when_requests_were_not_recorded() {
    for setting in ["log.record = 'refused'", "log.record = 'off'"] {
        let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
        proxy.get(&site, "/before");
        proxy.home.recorded(1, &[]);
        proxy.reload(setting);
        proxy.get(&site, "/unrecorded");
        proxy.reload("");
        std::thread::sleep(ms(5));
        proxy.get(&site, "/after");
        let recorded = proxy.home.recorded(2, &[]);
        let after = ["--since", recorded[1]["sent"].as_str().unwrap()];
        let warns = |flags: &[&str]| page(&proxy.home, flags).contains("may be incomplete");
        assert_eq!((warns(&[]), warns(&after)), (true, false), "{setting}");
        assert!(page(&proxy.home, &[]).contains("The record begins at"));
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn it_remembers_a_time_when_it_was_one_replicas_record() {
    let store = Store::valkey();
    let proxy = store.replica("");
    proxy.get(&Site::http("a.test", ""), "/");
    proxy.home.recorded(1, &[]);
    proxy.home.configure("");
    assert!(page(&proxy.home, &[]).contains("one replica's record"));
}

#[test]
fn it_says_when_it_cannot_be_whole() {
    let home = Home::new("log.record = 'refused'");
    assert!(page(&home, &[]).contains("not set to record every request"));
    let replica = Home::new("pace.store = 'redis://127.0.0.1:1'");
    assert!(page(&replica, &[]).contains("one replica's record"));
    for (flags, cure) in [
        (&[][..], "--host"),
        (&["--host", "*.a.test"], "one host"),
        (&["--host", "a.test", "--client", "job"], "--client"),
        (
            &["--host", "a.test", "--since", "1h", "--until", "2h"],
            "--until",
        ),
    ] {
        let ended = home.call(&[&["report", "--format", "html"], flags].concat());
        ended.assert_exit(2, &[cure]);
        assert_eq!(ended.stdout, "");
    }
}
