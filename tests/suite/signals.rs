//! Request-rate, hours and content-use signals, and `explain`.

use jiff::{SignedDuration, Timestamp};

use crate::harness::*;

/// In minutes from now.
fn window(start: i64, end: i64) -> String {
    let time = |minutes| (Timestamp::now() + SignedDuration::from_mins(minutes)).strftime("%H:%M");
    format!("{}-{}", time(start), time(end))
}

#[test]
fn request_rate_paces_and_the_record_knows_it() {
    let proxy = Proxy::start("");
    let site = Site::http(
        "a.test",
        "User-agent: *\nCrawl-delay: 0.01\nRequest-rate: 5/1s",
    );
    assert_eq!(proxy.outcomes(&site, ["/"; 3]), ["200"; 3]);
    assert_paced(site.pages(), ms(200), 3);
    assert_eq!(proxy.home.recorded(3, &[])[0]["crawl_delay_ms"], 200);
}

#[test]
fn outside_the_hours_a_request_is_refused_or_only_marked() {
    let site = Site::http(
        "a.test",
        &format!("User-agent: *\nVisit-time: {}", window(120, 180)),
    );
    let own = format!("pace.hours = '{}'", window(120, 180));
    for settings in ["robots.visit_time = true", &own] {
        let refusal = Proxy::start(settings).get(&site, "/");
        assert_eq!(
            (refusal.target(), refusal.outcome()),
            ("429", "outside-hours")
        );
        assert!((7000..=7200).contains(&refusal.header("retry-after").unwrap().parse().unwrap()));
    }
    assert!(site.pages().is_empty());
    let marked = Proxy::start(&format!("mode = 'report'\n{own}")).get(&site, "/");
    assert_eq!(
        marked.header("crawlgate-would-refuse"),
        Some("outside-hours")
    );
    let replaced = format!(
        "{own}\nhosts = [{{match = 'a.test', hours = '{}'}}]",
        window(-60, 60)
    );
    assert_eq!(Proxy::start(&replaced).get(&site, "/").outcome(), "200");
}

#[test]
#[cfg(unix)]
fn a_request_waits_for_hours_that_open_soon() {
    let (proxy, site) = (
        Proxy::start(&format!(
            "pace.max_queue = 1\npace.hours = '{}'",
            window(3, 60)
        )),
        Site::http("a.test", ""),
    );
    let mut waiting = proxy.start_get(&site, "/");
    settle();
    assert!(site.pages().is_empty());
    assert_eq!(proxy.get(&site, "/").outcome(), "queue-full");
    proxy.reload("");
    assert_eq!(waiting.response().outcome(), "200");
}

#[test]
fn a_declined_purpose_is_refused_with_its_line_in_the_proxy_check_and_the_report() {
    let site = Site::http(
        "a.test",
        "User-agent: *\nContent-Signal: /art/ search=yes, ai-train=no",
    );
    let proxy = Proxy::start("identity.purposes = ['search', 'ai-train']");
    let refusal = proxy.get(&site, "/art/1");
    assert_eq!(
        (refusal.target(), refusal.outcome()),
        ("403", "usage-reserved")
    );
    assert_eq!(
        refusal.header("crawlgate-rule"),
        Some("Content-Signal: /art/ search=yes, ai-train=no")
    );
    assert_eq!(proxy.get(&site, "/").outcome(), "200");
    assert_eq!(site.paths(), ["/"]);
    proxy
        .home
        .call(&["check", "--strict", &site.url("/art/1")])
        .assert_exit(1, &["usage-reserved"]);
    assert_eq!(
        proxy.home.recorded(1, &["--reason", "usage-reserved"])[0]["line"],
        2
    );
    assert!(
        proxy
            .home
            .call(&["report", "--format", "json"])
            .ok()
            .contains("usage-reserved")
    );
    assert!(
        proxy
            .admin("/", &[])
            .text()
            .contains("Content-Signal: /art/")
    );
}

#[test]
fn a_wrong_purpose_or_zone_names_the_valid_forms() {
    for (settings, words) in [
        ("identity.purposes = 'fun'", "ai-train"),
        ("pace.hours = '1:00-2:00 Mars'", "Europe/Berlin"),
    ] {
        Home::new(settings)
            .call(&["validate"])
            .assert_exit(2, &[words]);
    }
}

#[test]
fn explain_tells_the_whole_story_and_fetches_no_page() {
    let robots = "User-agent: *\nRequest-rate: 1/7\nContent-Usage: train-ai=n\n\nUser-agent: Bad\nDisallow: /x\nOdd: \x1b[2J\nSitemap: http://a.test/map";
    let site = Site::http("a.test", "");
    site.on("/robots.txt", [reply(301, &["Location: /moved"], "")])
        .on("/moved", [ok(robots)]);
    let home = Home::new(
        "clients = [{name = 'rag', from = '10.0.0.1', purposes = 'ai-train', user_agent = 'Rag/1'}]",
    );
    let answer = home.call(&["explain", &site.url("/x")]);
    for words in [
        "Verdict         refused, robots-disallow",
        "runs into that of line 5",
        "answered 301",
        ">    6  Disallow: /x",
        "7 s from the site's Request-rate",
        "ai-train: no, on line 3",
        "http://a.test/map",
        "7  Odd:",
    ] {
        assert!(answer.ok().contains(words), "{words}: {}", answer.stdout);
    }
    assert!(!answer.stdout.contains('\x1b') && site.paths() == ["/moved"]);
    home.write("saved.txt", robots);
    let offline = home.call(&[
        "explain",
        "--client",
        "rag",
        "--robots",
        "saved.txt",
        "http://b.test/",
    ]);
    assert!(offline.ok().contains("usage-reserved") && offline.stdout.contains("Rag/1"));
    home.call(&["explain", "--client", "x", "http://b.test/"])
        .assert_exit(2, &["use one of rag"]);
}
