//! The admin port: access, the API, the metrics and the dashboard.

mod dashboard;
mod owners_page;

use serde_json::Value;

use crate::harness::*;

const MARKUP: &str = "<img src=x onerror=\"document.title='owned'\">";

fn api(proxy: &Proxy, path: &str) -> Value {
    serde_json::from_slice(&proxy.admin(&format!("/api/v1/{path}"), &[]).body).unwrap()
}

#[test]
fn it_only_reads_and_only_for_a_loopback_name_or_the_secret() {
    let open = Proxy::start("");
    for (request, host, status) in [
        ("GET /", "[::1]:1", "200"),
        ("GET /", "localhost.test", "403"),
        ("POST /", "localhost", "405"),
        ("GET /x", "localhost", "404"),
    ] {
        assert_eq!(
            Wire::to(open.admin_port())
                .send(request, &[&format!("Host: {host}")])
                .response()
                .outcome(),
            status,
            "{request} {host}"
        );
    }
    assert_eq!(
        open.connect()
            .get(&format!("http://a.test:{}/metrics", open.admin_port()))
            .outcome(),
        "address-denied"
    );

    let printed = open.home.call(&["token", "--admin"]);
    let (secret, section) = printed.ok().split_once('\n').unwrap();
    let locked = Proxy::start(section);
    for (offered, status) in [
        (String::new(), "401"),
        ("Bearer wrong".into(), "401"),
        (format!("Bearer {secret}"), "200"),
        (basic(&format!("anyone:{secret}")), "200"),
    ] {
        for path in ["/", "/style.css", "/metrics", "/api/v1/decisions"] {
            assert_eq!(
                locked
                    .admin(path, &[&format!("Authorization: {offered}")])
                    .outcome(),
                status
            );
        }
    }
    assert_eq!(locked.admin("/healthz", &[]).outcome(), "200");
    let placeholder = Proxy::start(&format!("admin.token_sha256 = '{}'", "0".repeat(64)));
    assert_eq!(
        placeholder.admin("/", &["Authorization: junk"]).outcome(),
        "401"
    );
}

#[test]
fn the_method_and_the_secret_are_judged_before_the_route_and_every_answer_is_guarded() {
    let proxy = Proxy::start(&format!("admin.token_sha256 = '{}'", sha256("hush")));
    for (request, secret, status, content_type) in [
        ("POST /nowhere", "wrong", "405", "text/plain"),
        ("DELETE /api/v1/hosts", "hush", "405", "application/json"),
        ("GET /nowhere", "wrong", "401", "text/plain"),
        ("GET /api/v1/hosts", "wrong", "401", "application/json"),
        ("GET /api/v2", "hush", "404", "application/json"),
        ("GET /hosts/%FF", "hush", "404", "text/plain"),
        ("GET /hosts/%5B::1%5D?range=%FF", "hush", "200", "text/html"),
        ("GET /healthz", "wrong", "200", "text/plain"),
    ] {
        let authorization = format!("Authorization: Bearer {secret}");
        let answer = Wire::to(proxy.admin_port())
            .send(request, &[&authorization])
            .response();
        let header = |name| answer.header(name).unwrap_or_default();
        assert_eq!(answer.outcome(), status, "{request}");
        assert!(
            header("content-type").starts_with(content_type),
            "{request}"
        );
        assert!(header("content-security-policy").starts_with("default-src 'none'"));
        assert_eq!(header("allow") == "GET, HEAD", status == "405");
        assert_eq!(header("www-authenticate").is_empty(), status != "401");
    }
}

#[test]
fn the_api_pages_through_decisions_and_hosts_and_shows_queues() {
    let proxy = Proxy::start("");
    let sites = ["c.test", "a.test", "b.test"].map(|host| Site::http(host, PRIVATE));
    sites[2].on("/", [reply(429, &["Retry-After: 200"], "")]);
    sites
        .iter()
        .for_each(|site| drop(proxy.outcomes(site, ["/private/x", "/"])));
    let _waiting = proxy.start_get(&sites[2], "/waiting");
    proxy.home.recorded(6, &[]);
    for (list, filter, expected) in [
        (
            "decisions",
            "&decision=refused",
            ["b.test", "a.test", "c.test"],
        ),
        ("hosts", "", ["a.test", "b.test", "c.test"]),
    ] {
        let first = api(&proxy, &format!("{list}?limit=2{filter}"));
        let second = api(
            &proxy,
            &format!(
                "{list}?limit=2{filter}&cursor={}",
                first["next"].as_str().unwrap()
            ),
        );
        let found: Vec<_> = [&first, &second]
            .iter()
            .flat_map(|page| page[list].as_array().unwrap())
            .map(|item| &item["host"])
            .collect();
        assert!(found == expected && second["next"].is_null(), "{found:?}");
    }
    let paused = eventually("the queue", || {
        Some(api(&proxy, "hosts")["hosts"][1].clone()).filter(|host| host["waiting"] == 1)
    });
    assert!(
        paused["pause_ms"].as_i64() > Some(100_000) && paused["answered_429"] == 1,
        "{paused}"
    );
    for (query, saying) in [
        ("status=soon", "5xx"),
        ("limit=0", "1 to 1000"),
        ("hots=a.test", "unknown parameter"),
        ("since=soon", "24h"),
        ("cursor=x", "next"),
    ] {
        assert!(
            api(&proxy, &format!("decisions?{query}"))["error"]
                .as_str()
                .unwrap()
                .contains(saying),
            "{query}"
        );
    }
}

/// A proxy whose record is full of markup, from a client, a URL, a User-Agent and robots.txt.
fn with_markup_everywhere() -> (Proxy, Site) {
    let (proxy, site) = (
        Proxy::start(&format!("robots.ttl = 0{}", client(MARKUP, ""))),
        Site::http("a.test", PRIVATE),
    );
    for (path, robots) in [
        ("/private/x", PRIVATE.into()),
        (
            "/'onfocus='x%3Cimg%20src=x",
            format!("{PRIVATE}Disallow: /*<img src=x\n# {MARKUP}"),
        ),
    ] {
        site.on("/robots.txt", [ok(&robots)]);
        proxy
            .send(
                "GET",
                &site,
                path,
                &[&as_client(MARKUP), &format!("User-Agent: {MARKUP}")],
            )
            .response();
    }
    proxy.home.recorded(2, &[]);
    (proxy, site)
}

#[test]
fn every_page_shows_markup_as_text() {
    let (proxy, _) = with_markup_everywhere();
    for path in [
        "/",
        "/?range=1h",
        "/hosts?search=%3Cimg+src=x",
        "/hosts/a.test",
        "/hosts/a.test/report",
        "/clients",
        "/clients/%3Cimg%20src=x",
        "/losses?job=%3Cimg+src=x",
        "/decisions",
        "/decisions/2",
        "/decisions?client=%22%3E%3Cimg+src=x",
    ] {
        let page = proxy.admin(path, &[]);
        assert!(
            page.text().contains("&lt;img src=x") && !page.text().contains("<img src=x"),
            "{path}: {}",
            page.text()
        );
        assert!(
            page.header("content-security-policy")
                .unwrap()
                .starts_with("default-src 'none'")
        );
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (proxy, site) = with_markup_everywhere();
    proxy
        .send("GET", &site, "/", &[&as_client(MARKUP)])
        .response();
    proxy.get(&site, "/");
    let metrics = proxy.admin("/metrics", &[]).text();
    proxy.home.write("metrics", &metrics);
    finish(
        proxy
            .home
            .program("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(proxy.home.path("metrics")).unwrap()),
    )
    .ok();
    for sample in [
        r#"decision="refused",reason="robots-disallow"} 2"#,
        r#"{client="",decision="refused",reason="auth-required"} 1"#,
        "wait_seconds_count 1",
        r#"fetches_total{result="rules"} 3"#,
    ] {
        assert!(
            metrics.contains(sample) && !metrics.contains("a.test"),
            "{sample}: {metrics}"
        );
    }
}

#[test]
fn the_pages_show_blocks_budgets_and_permits() {
    let proxy = Proxy::start(
        "[[hosts]]
         match = 'a.test'
         max_per_day = 5
         [[permits]]
         match = 'a.test'
         reason = 'their mail'
         [[permits]]
         match = 'old.test'
         reason = 'a trial'
         until = '2020-01-31'",
    );
    let sites = ["a.test", "www.b.test"].map(|host| Site::http(host, PRIVATE));
    for site in &sites {
        proxy.get(site, "/private/x");
    }
    proxy
        .home
        .call(&["block", "b.test", "--reason", MARKUP])
        .ok();
    proxy.home.recorded(2, &[]);
    for (path, words) in [
        ("/", "<td class=\"name\">&lt;img src=x"),
        (
            "/",
            "The permit for old.test (a trial) ended with 2020-01-31",
        ),
        ("/hosts", ">blocked<"),
        ("/hosts", ">permitted<"),
        ("/hosts/www.b.test", "b.test is blocked: &lt;img src=x"),
        ("/hosts/old.test", "ended with 2020-01-31"),
        ("/hosts/a.test", "1 request went under a permit: their mail"),
        ("/hosts/a.test", "Budget: 1 of 5 requests today"),
    ] {
        eventually(words, || {
            proxy.admin(path, &[]).text().contains(words).then_some(())
        });
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_valkey_that_cannot_be_listed_is_said_so_and_this_process_still_shows_its_own_pause() {
    let valkey = Valkey::start(&[]);
    valkey.command(&["ACL", "SETUSER", "default", "-scan"]);
    let proxy = Proxy::start(&valkey.setting());
    let site = Site::http("a.test", "");
    site.on("/", [reply(429, &["Retry-After: 200"], "")]);
    proxy.get(&site, "/");
    let page = eventually("the notice", || {
        Some(proxy.admin("/hosts/a.test", &[]).text())
            .filter(|page| page.contains("cannot be listed"))
    });
    assert!(page.contains("Paused for another"), "{page}");
    assert_eq!(proxy.admin("/healthz", &[]).outcome(), "200");
}
