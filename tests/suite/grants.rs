//! API calls, permits, and secrets that are being replaced.

use serde_json::Value;

use crate::harness::*;

const CLOSED: &str = "User-agent: *\nDisallow: /\n";
const BEARER: &str = "Authorization: Bearer hush";
const PASS: &str = "api_calls = 'pass'\n";
const PERMIT: &str = "
    [[permits]]
    match = 'a.test'
    paths = ['/feed/']
    clients = ['ann']
    reason = 'their mail'";

fn outcome(proxy: &Proxy, site: &Site, path: &str, headers: &[&str]) -> String {
    let response = proxy.send("GET", site, path, headers).response();
    response.outcome().into()
}

#[test]
fn an_api_call_passes_whatever_robots_txt_answers_and_a_page_does_not() {
    let proxy = Proxy::start(PASS);
    for (robots, code) in [
        (ok(CLOSED), "robots-disallow"),
        (reply(401, &[], ""), "robots-auth-error"),
        (reply(500, &[], ""), "robots-unreachable"),
    ] {
        let site = Site::https("a.test", "");
        site.on("/robots.txt", [robots]);
        assert_eq!(outcome(&proxy, &site, "/bot/hush", &[BEARER]), "200");
        assert!(site.fetches().is_empty());
        assert_eq!(outcome(&proxy, &site, "/", &[]), code);
        assert_eq!(outcome(&proxy, &site, "/", &[BEARER, "Origin: null"]), code);
    }
    let first = &proxy.home.recorded(9, &[])[0];
    assert_eq!(first["decision"], "api");
    let report = proxy.home.call(&["report"]);
    assert!(report.ok().contains("a.test  3 calls"), "{report:?}");
    assert!(!format!("{first}{}", proxy.log()).contains("hush"));
}

#[test]
fn a_client_whose_api_calls_are_checked_is_told_the_cure() {
    let clients = [client("ann", "api_calls = 'check'"), client("bob", "")].concat();
    let proxy = Proxy::start(&format!("{PASS}{clients}"));
    let site = Site::http("a.test", CLOSED);
    let ask = |method, name| {
        let mut wire = proxy.send(method, &site, "/", &[&as_client(name)]);
        wire.response()
    };
    assert_eq!(ask("DELETE", "bob").outcome(), "200");
    assert!(ask("DELETE", "ann").text().contains("api_calls = \"pass\""));
    assert!(!ask("GET", "ann").text().contains("api_calls"));
}

#[test]
fn an_api_call_keeps_what_another_process_or_port_has_left() {
    let store = Store::local();
    let (crawler, caller) = (store.replica(""), store.replica(PASS));
    let slow = Site::http("a.test", "User-agent: *\nCrawl-delay: 600");
    let pausing = Site::http("b.test", "User-agent: *\nCrawl-delay: 0.01");
    pausing.on("/page", [reply(429, &["Retry-After: 3600"], "")]);
    let refusing = Site::http("c.test", "");
    refusing.on(ANY_PAGE, [reply(403, &["cf-mitigated: challenge"], "")]);
    crawler.outcomes(&slow, ["/page"]);
    crawler.outcomes(&pausing, ["/page"]);
    crawler.outcomes(&refusing, ["/1", "/2", "/3"]);
    settle();
    for (site, expected) in [
        (&slow, "wait-too-long"),
        (&Site::https("a.test", ""), "wait-too-long"),
        (&Site::http("b.test", ""), "wait-too-long"),
        (&refusing, "site-refusing"),
        (&Site::http("d.test", CLOSED), "200"),
    ] {
        let found = outcome(&caller, site, "/v1", &[BEARER]);
        assert_eq!(found, expected, "{}", site.url(""));
    }
}

/// The crawler and the caller differ in their agent names, and in the `www.`.
fn an_api_call_keeps_the_crawl_delay(crawler: &Proxy, caller: &Proxy) {
    let slow = "User-agent: *\nCrawl-delay: 600\nDisallow: /no\nUser-agent: Free\nDisallow: /no";
    for (crawled, called) in [
        ("a.test", "a.test"),
        ("b.test", "www.b.test"),
        ("www.c.test", "c.test"),
    ] {
        assert_eq!(
            outcome(crawler, &Site::http(crawled, slow), "/", &[]),
            "200"
        );
        let site = Site::http(called, "");
        for (agent, expected) in [("Other", "wait-too-long"), ("Free", "200")] {
            let agent = format!("User-Agent: {agent}/1");
            let found = outcome(caller, &site, "/v1", &[BEARER, &agent]);
            assert_eq!(found, expected, "{called} {agent}");
        }
    }
}

#[test]
fn an_api_call_keeps_a_crawl_delay_under_any_name_of_the_agent_or_the_site() {
    let alone = Store::memory().replica(PASS);
    an_api_call_keeps_the_crawl_delay(&alone, &alone);
    let store = Store::local();
    an_api_call_keeps_the_crawl_delay(&store.replica(""), &store.replica(PASS));
}

#[test]
#[ignore = "needs redis-server"]
fn an_api_call_keeps_another_replicas_crawl_delay() {
    let store = Store::valkey();
    an_api_call_keeps_the_crawl_delay(&store.replica(""), &store.replica(PASS));
}

#[test]
fn the_proxy_check_and_explain_agree_on_a_permit() {
    let site = Site::http("a.test", CLOSED);
    let clients = [client("ann", ""), client("bob", "")].concat();
    let proxy = Proxy::start(&format!("{PERMIT}{clients}"));
    for (name, path, is_allowed, explanation) in [
        ("ann", "/feed/1?token=hush", true, "allowed, by a permit"),
        ("bob", "/feed/1", false, "it is only for --client ann"),
        ("ann", "/admin/", false, "it does not cover this path"),
        ("ann", "/feed/..%2Fadmin", false, "does not cover this path"),
    ] {
        let found = outcome(&proxy, &site, path, &[&as_client(name)]);
        assert_eq!(found == "200", is_allowed, "{name} {path}");
        let url = site.url(path);
        let check = proxy
            .home
            .call(&["check", "--strict", "--client", name, &url]);
        assert_eq!(check.code == Some(0), is_allowed, "{check:?}");
        let explain = proxy.home.call(&["explain", "--client", name, &url]);
        assert!(explain.ok().contains(explanation), "{explain:?}");
    }
    let first = &proxy.home.recorded(4, &[])[0];
    assert_eq!(
        ["decision", "cause", "url"].map(|field| first[field].as_str().unwrap()),
        [
            "permitted",
            "their mail",
            &site.url("/feed/1?token=REDACTED")
        ]
    );
    let report = proxy.home.call(&["report", "--format", "json"]);
    let host = &serde_json::from_str::<Value>(report.ok()).unwrap()["hosts"][0];
    assert!(
        host["permitted"] == 1 && host["permit"] == "their mail" && host["exemption"].is_null(),
        "{host}"
    );
}

#[test]
fn under_run_a_permit_goes_by_the_name_and_needs_no_readable_robots_txt() {
    let (home, site) = (Home::new(PERMIT), Site::http("a.test", ""));
    site.on("/robots.txt", [reply(403, &[], "")]);
    for (name, expected) in [("ann", "200"), ("bob", "robots-auth-error")] {
        let job = Job::start(&home, &["--name", name]);
        assert_eq!(job.connect().get(&site.url("/feed/1")).outcome(), expected);
        job.end().ok();
    }
}

#[test]
fn validate_and_report_name_a_permit_that_has_ended() {
    let home = Home::new(&format!("{PERMIT}\nuntil = '2020-03-31'"));
    home.call(&["validate"])
        .assert_exit(0, &["the permit for a.test ended with 2020-03-31"]);
    let report = home.call(&["report"]);
    assert!(report.ok().contains("a.test  2020-03-31: their mail"));
}

#[cfg(unix)]
#[test]
fn a_secret_is_replaced_with_no_gap() {
    let settings = |secrets: &[&str]| {
        let hashes = Vec::from_iter(secrets.iter().map(|secret| sha256(secret)));
        format!(
            "admin.token_sha256 = {hashes:?}\n[[clients]]\nname = 'ann'\ntoken_sha256 = {hashes:?}"
        )
    };
    let (proxy, site) = (Proxy::start(&settings(&["old"])), Site::http("a.test", ""));
    let admits = |secret| {
        let credentials = basic(&format!("ann:{secret}"));
        let header = format!("Proxy-Authorization: {credentials}");
        let at_admin = proxy.admin("/metrics", &[&format!("Authorization: {credentials}")]);
        let is_admitted = outcome(&proxy, &site, "/", &[&header]) == "200";
        assert_eq!(at_admin.outcome() == "200", is_admitted);
        is_admitted
    };
    proxy.reload(&settings(&["old", "new"]));
    assert_eq!(["old", "new", "odd"].map(admits), [true, true, false]);
    proxy.reload(&settings(&["new"]));
    assert_eq!(["old", "new"].map(admits), [false, true]);
    Home::new(&settings(&[]))
        .call(&["validate"])
        .assert_exit(2, &["token_sha256: this list is empty"]);
}
