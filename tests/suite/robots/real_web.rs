//! robots.txt behind firewalls and redirects, served differently to different names, and written sloppily.

use std::io::Write;

use super::{OBEYED, UNREACHABLE, redirect};
use crate::harness::*;

const PATHS: [&str; 2] = ["/private/x", "/open"];
const CHALLENGE: &str = "cf-mitigated: challenge";

fn site_that_answers(host: &str, script: impl Into<Vec<Step>>) -> Site {
    let site = Site::http(host, "");
    site.on("/robots.txt", script);
    site
}

fn outcome_as(proxy: &Proxy, site: &Site, agent: &str) -> String {
    let user_agent = format!("User-Agent: {agent}");
    let response = proxy.send("GET", site, "/open", &[&user_agent]).response();
    response.outcome().into()
}

fn headers<'a>(requests: &'a [Message], name: &str) -> Vec<Option<&'a str>> {
    let requests = requests.iter();
    requests.map(|request| request.header(name)).collect()
}

#[test]
fn each_name_keeps_the_file_that_it_was_served_in_later_processes_too() {
    let site = Site::http("a.test", PRIVATE);
    site.then("/robots.txt", [ok("User-agent: *\nDisallow: /")]);
    let store = Store::local();
    for agents in [["Welcome/1", "Banned/1"], ["WELCOME/2", "banned"]] {
        let proxy = store.replica("");
        let outcomes = agents.map(|agent| outcome_as(&proxy, &site, agent));
        assert_eq!(outcomes, ["200", "robots-disallow"]);
    }
    assert_eq!(site.fetches().len(), 2);
}

#[test]
fn processes_that_ask_together_make_one_fetch_however_it_ends() {
    let store = Store::local();
    let proxies = [(); 3].map(|()| store.replica(""));
    for (answer, outcome) in [
        (ok(PRIVATE), "robots-disallow"),
        (reply(403, &[], ""), "robots-auth-error"),
        (reply(202, &[CHALLENGE], ""), "robots-unreachable"),
    ] {
        let site = site_that_answers("a.test", [Step::Sleep(ms(300)), answer]);
        let waiting = proxies
            .each_ref()
            .map(|proxy| proxy.start_get(&site, PATHS[0]));
        for mut wire in waiting {
            assert_eq!(wire.response().outcome(), outcome);
        }
        assert_eq!(site.fetches().len(), 1, "{outcome}");
    }
}

#[test]
fn a_copy_that_came_by_another_way_is_not_used() {
    let store = Store::local();
    let [staging, real] = ["", PRIVATE].map(|robots| Site::http("a.test", robots));
    for (site, outcome) in [(staging, "200"), (real, "robots-disallow")] {
        let way = format!("network.resolve.'a.test:80' = '127.0.0.1:{}'", site.port);
        let proxy = store.replica(&way);
        let response = proxy.connect().get("http://a.test/private/x");
        assert_eq!(response.outcome(), outcome);
    }
}

#[test]
fn no_barrier_replaces_a_good_copy_or_passes_for_an_empty_file() {
    let proxy = Proxy::start("robots.ttl = 0\nrobots.on_auth_error = 'allow'");
    let noise = b"\x1b\xff\x00\x81".repeat(20);
    for (barrier, without_a_copy) in [
        (reply(202, &[], ""), UNREACHABLE),
        (reply(304, &[], ""), UNREACHABLE),
        (reply(200, &[CHALLENGE], "<html>"), UNREACHABLE),
        (reply(403, &[CHALLENGE], "<html>"), UNREACHABLE),
        (reply(200, &["Content-Encoding: gzip"], noise), UNREACHABLE),
        (reply(403, &[], ""), ["200"; 2]),
        (reply(406, &[], ""), ["200"; 2]),
    ] {
        let unknown = site_that_answers("a.test", [barrier.clone()]);
        assert_eq!(proxy.outcomes(&unknown, PATHS), without_a_copy);
        let known = Site::http("a.test", PRIVATE);
        known.then("/robots.txt", [barrier]);
        for _ in 0..2 {
            assert_eq!(proxy.outcomes(&known, PATHS), OBEYED);
        }
    }
}

#[test]
fn a_sloppy_file_in_zlib_behind_a_cookie_wall_is_obeyed_and_explained() {
    let file = "Crawl-delay: 0,2 seconds\nUser-agent:\u{a0}*\nDisallow: https://a.test/private/\n";
    let mut packed = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(file.as_bytes()).unwrap();
    let wall = reply(
        302,
        &["Location: /robots.txt?again", "Set-Cookie: seen=1"],
        "",
    );
    let site = site_that_answers("a.test", [wall]);
    site.on(
        "/robots.txt?again",
        [reply(200, &[], packed.finish().unwrap())],
    );

    let proxy = Proxy::start("");
    assert_eq!(proxy.outcomes(&site, PATHS), OBEYED);
    assert_eq!(proxy.outcomes(&site, ["/next"]), ["200"]);
    let requests = site.requests();
    assert_eq!(
        headers(&requests, "cookie"),
        [None, Some("seen=1"), None, None]
    );
    assert_paced(requests[2..].into(), ms(200), 2);

    let explained = proxy.home.call(&["explain", &site.url(PATHS[0])]);
    let explained = explained.ok();
    for words in [
        "robots-disallow",
        "sent its cookie back",
        "0.2 s from the site's",
        "binds each agent",
    ] {
        assert!(explained.contains(words), "{words}: {explained}");
    }
    assert!(!explained.contains("Not understood"), "{explained}");
}

#[test]
fn a_redirect_loop_is_logged() {
    let site = site_that_answers("a.test", [redirect("/robots.txt")]);
    let proxy = Proxy::start("");
    assert_eq!(proxy.outcomes(&site, ["/"]), ["200"]);
    assert!(
        proxy
            .wait_for_log("in a loop")
            .contains(&site.url("/robots.txt"))
    );
}

#[test]
fn a_redirect_to_a_page_obeys_the_rules_that_another_process_holds_for_it() {
    let store = Store::local();
    let home = Site::http("home.test", &format!("{PRIVATE}Crawl-delay: 600"));
    assert_eq!(store.replica("").outcomes(&home, ["/first"]), ["200"]);
    let proxy = store.replica("");
    for (path, outcome, fetches) in [
        ("/private/", "robots-unreachable", 1),
        ("/welcome", "wait-too-long", 2),
    ] {
        let parked = site_that_answers("parked.test", [redirect(&home.url(path))]);
        assert_eq!(proxy.outcomes(&parked, ["/", "/"]), [outcome; 2]);
        assert_eq!(
            parked.fetches().len(),
            fetches,
            "only the site's fault is remembered"
        );
    }
    assert_eq!(home.paths(), ["/first"]);
}

#[test]
fn a_redirect_to_a_page_in_its_own_queue_passes_the_request_that_waits_for_it() {
    let www = Site::http("www.a.test", "");
    let bare = site_that_answers("a.test", [redirect(&www.url("/home"))]);
    let proxy = Proxy::start("robots.ttl = '400ms'\npace.delay = '300ms'\npace.max_wait = '20s'");
    let waiting = ["/1", "/2", "/3"].map(|path| proxy.start_get(&bare, path));
    for mut wire in waiting {
        assert_eq!(wire.response().outcome(), "200");
    }
    let pages = [www.pages(), bare.pages()].concat();
    assert!(
        www.pages().len() > 1,
        "the copy expired while requests waited"
    );
    assert_paced(pages.clone(), ms(300), pages.len());
}

#[test]
fn the_files_of_one_queue_are_fetched_one_at_a_time_by_all_processes() {
    let store = Store::local();
    let proxies = [(); 2].map(|()| store.replica("pace.per = 'domain'"));
    let slow = [Step::Sleep(ms(200)), ok(PRIVATE)];
    let sites = ["a", "b", "c", "d"]
        .map(|name| site_that_answers(&format!("{name}.blog.test"), slow.clone()));
    let asked = sites.iter().zip(proxies.iter().cycle());
    let waiting: Vec<_> = asked
        .map(|(site, proxy)| proxy.start_get(site, PATHS[0]))
        .collect();
    for mut wire in waiting {
        assert_eq!(wire.response().outcome(), "robots-disallow");
    }
    assert_paced(sites.iter().flat_map(Site::fetches).collect(), ms(200), 4);
}

#[test]
fn a_retry_after_on_robots_txt_pauses_the_pages_of_other_names_too() {
    let site = Site::http("a.test", "");
    site.then("/robots.txt", [reply(503, &["Retry-After: 3600"], "")]);
    let proxy = Proxy::start("");
    let outcomes = ["First", "Second", "First"].map(|agent| outcome_as(&proxy, &site, agent));
    assert_eq!(outcomes, ["200", "robots-unreachable", "wait-too-long"]);
}

#[test]
fn a_paused_queue_is_not_asked_for_robots_txt_and_its_expired_copy_still_refuses() {
    let proxy = Proxy::start("robots.ttl = 0");
    let (site, www) = (Site::http("a.test", PRIVATE), Site::http("www.a.test", ""));
    site.on("/brief", [reply(429, &["Retry-After: 1"], "")]);
    site.on("/long", [reply(429, &["Retry-After: 3600"], "")]);
    assert_eq!(proxy.outcomes(&site, ["/brief", "/long"]), ["429"; 2]);
    assert!(site.fetches()[1].at >= site.pages()[0].at + ms(1000));
    assert_eq!(proxy.get(&site, "/private/a").outcome(), "robots-disallow");
    assert_eq!(outcome_as(&proxy, &site, "Another"), "wait-too-long");
    assert_eq!(proxy.get(&www, "/").outcome(), "wait-too-long");
    assert_eq!((site.fetches().len(), www.fetches().len()), (2, 0));
}

#[test]
fn a_redirect_to_a_paused_host_is_a_failed_fetch_that_is_remembered() {
    let proxy = Proxy::start("");
    let paused = Site::http("b.test", "");
    paused.on("/", [reply(429, &["Retry-After: 3600"], "")]);
    assert_eq!(proxy.get(&paused, "/").outcome(), "429");
    let site = site_that_answers("a.test", [redirect(&paused.url("/robots.txt"))]);
    assert_eq!(proxy.outcomes(&site, ["/"; 3]), ["robots-unreachable"; 3]);
    assert_eq!((site.fetches().len(), paused.fetches().len()), (1, 1));
}

#[test]
fn a_304_renews_a_copy_that_an_earlier_process_stored_and_gives_the_record_its_text() {
    let site = site_that_answers("a.test", [reply(200, &["ETag: \"1\""], PRIVATE)]);
    site.then("/robots.txt", [reply(304, &[], "")]);
    let store = Store::local();
    let first = store.replica("log.record = 'off'");
    assert_eq!(first.outcomes(&site, [PATHS[0]]), ["robots-disallow"]);
    let second = store.replica("robots.ttl = 0");
    assert_eq!(second.outcomes(&site, [PATHS[0]]), ["robots-disallow"]);
    assert_eq!(
        headers(&site.fetches(), "if-none-match"),
        [None, Some("\"1\"")]
    );
    let metrics = second.admin("/metrics", &[]).text();
    assert!(
        metrics.contains("robots_fetches_total{result=\"unchanged\"} 1"),
        "{metrics}"
    );
    eventually("the text in the record", || {
        let page = second.admin("/hosts/a.test", &[]).text();
        page.contains("<td>User-agent: *</td>").then_some(())
    });
}

#[test]
fn via_is_left_off_for_an_origin_that_has_named_nginx() {
    let nginx = ["Server: nginx/1.27"];
    let by_robots = site_that_answers("a.test", [reply(404, &nginx, "")]);
    let by_page = Site::http("b.test", "");
    by_page.on("/", [reply(200, &nginx, "")]);
    let behind_nginx = site_that_answers("c.test", [redirect(&by_robots.url("/robots.txt"))]);
    let sites = [by_robots, by_page, behind_nginx];
    let store = Store::local();
    for settings in ["", "", "network.via = true"] {
        let proxy = store.replica(settings);
        for site in &sites {
            assert_eq!(proxy.get(site, "/").header("via"), Some("1.1 crawlgate"));
        }
        // The store hears of a page's Server a moment later.
        settle();
    }
    let had_via = sites.map(|site| {
        let pages = site.pages();
        headers(&pages, "via")
            .iter()
            .map(Option::is_some)
            .collect::<Vec<_>>()
    });
    assert_eq!(
        had_via,
        [[false, false, true], [true, false, true], [true; 3]]
    );
}

#[test]
fn a_response_that_declines_a_purpose_is_withheld_unless_nothing_checks_it() {
    let declining = reply(200, &["X-Robots-Tag: noindex"], PRIVATE);
    let exempt = "[[hosts]]\nmatch = 'a.test'\naction = 'exempt'\nreason = 'ours'";
    for (settings, path, outcome, mark) in [
        ("", "/page", "usage-reserved", None),
        ("", "/robots.txt", "200", None),
        ("mode = 'report'", "/page", "200", Some("usage-reserved")),
        (exempt, "/page", "200", None),
    ] {
        let site = site_that_answers("a.test", [declining.clone()]);
        site.on("/page", [declining.clone()]);
        let proxy = Proxy::start(&format!("identity.purposes = ['search']\n{settings}"));
        let response = proxy.get(&site, path);
        assert_eq!(response.outcome(), outcome, "{settings}");
        assert_eq!(response.header("crawlgate-would-refuse"), mark);
        assert_eq!(response.text() == PRIVATE, outcome == "200");
    }
}
