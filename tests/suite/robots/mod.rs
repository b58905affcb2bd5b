//! A disallowed request never reaches the site, whatever its robots.txt does.

mod dead_names;
mod real_web;

use std::io::Write;

use crate::harness::*;

const OBEYED: [&str; 2] = ["robots-disallow", "200"];
const UNREACHABLE: [&str; 2] = ["robots-unreachable"; 2];
const NO_RULES: [&str; 2] = ["200"; 2];

/// What becomes of a private and an open path when robots.txt is answered by this script.
fn outcomes_when(proxy: &Proxy, script: impl Into<Vec<Step>>) -> [String; 2] {
    let site = Site::http("a.test", "");
    let outcomes = proxy.outcomes(site.on("/robots.txt", script), ["/private/x", "/open"]);
    assert_eq!(
        site.pages().len(),
        outcomes.iter().filter(|outcome| *outcome == "200").count()
    );
    assert_eq!(site.fetches().len(), 1);
    outcomes
}

fn redirect(location: &str) -> Step {
    reply(301, &[&format!("Location: {location}")], "")
}

#[test]
fn a_refusal_explains_itself_and_leaves_the_connection_usable() {
    let proxy = Proxy::start("");
    for site in Site::both("a.test", PRIVATE) {
        let mut tunnel = proxy.tunnel(&site);
        let refusal = tunnel.get("/private/x");
        assert!(
            refusal
                .head
                .starts_with("HTTP/1.1 403 Disallowed by robots.txt\r\n")
        );
        for (name, value) in [
            ("Crawlgate-Reason", "robots-disallow"),
            ("Crawlgate-Rule", "Disallow: /private/"),
            ("Crawlgate-Rule-Line", "2"),
            ("Cache-Control", "no-store"),
            (
                "Proxy-Status",
                "crawlgate; error=http_request_denied; details=\"robots-disallow\"",
            ),
        ] {
            assert!(
                refusal.head.contains(&format!("\n{name}: {value}\r")),
                "{}",
                refusal.head
            );
        }
        let cause = format!(
            "line 2 of {} says \"Disallow: /private/\"",
            site.url("/robots.txt")
        );
        assert_eq!(
            refusal.text(),
            format!(
                "crawlgate: robots-disallow: {cause}. Skip this URL, or ask the site's operator.\n"
            )
        );
        assert_eq!(
            (tunnel.get("/open").outcome(), site.paths()),
            ("200", vec!["/open".into()])
        );
    }
}

#[test]
fn no_method_or_form_of_request_slips_past() {
    let proxy = Proxy::start("");
    for site in Site::both("a.test", PRIVATE) {
        for request in [
            format!("POST {}", site.url("/private/x")),
            format!("GET {}", site.url("/private/x").replacen("http", "ws", 1)),
            format!("PURGE {}", site.url("//%70rivate/x#/open")),
            format!(
                "GET {}",
                site.url("/open/../private/x")
                    .replace("a.test", "ann:pw@A.TEST.")
            ),
        ] {
            assert_eq!(
                proxy.connect().send(&request, &[]).response().outcome(),
                "robots-disallow"
            );
        }
        assert_eq!(
            proxy.tunnel(&site).get(&site.url("/private/x")).outcome(),
            "robots-disallow"
        );
        assert_eq!((site.pages().len(), site.fetches().len()), (0, 1));
    }
}

#[test]
fn each_status_of_the_fetch_has_its_meaning() {
    let proxy = Proxy::start("");
    let auth_error = ["robots-auth-error"; 2];
    for (statuses, expected) in [
        (&[200, 203][..], OBEYED),
        (&[302, 400, 404, 451], NO_RULES),
        (&[401, 403], auth_error),
        (&[429, 500, 503, 999], UNREACHABLE),
    ] {
        for &status in statuses {
            assert_eq!(
                outcomes_when(&proxy, [reply(status, &[], PRIVATE)]),
                expected,
                "{status}"
            );
        }
    }
}

#[test]
fn a_fetch_that_breaks_leaves_the_rules_unknown() {
    let proxy =
        Proxy::start("robots.timeout = '2s'\nhosts = [{match = 'blocked.test', action = 'block'}]");
    let blocked = Site::http("blocked.test", "");
    for script in [
        vec![Step::Close],
        vec![raw("SSH-2.0\r\n\r\n")],
        vec![
            raw("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n#"),
            Step::Close,
        ],
        vec![raw("HTTP/1.1 200 OK\r\n\r\n#"), Gate::default().step()],
        vec![reply(200, &[], b"\x1f\x8b\x08 damaged")],
        vec![reply(200, &["Content-Encoding: br"], b"\x8b\x0f\x80\xff")],
        vec![redirect(&blocked.url("/robots.txt"))],
        vec![redirect(&format!("{}/healthz", proxy.url()))],
        vec![redirect("ftp://a.test/robots.txt")],
    ] {
        assert_eq!(outcomes_when(&proxy, script), UNREACHABLE);
    }
    assert_eq!(blocked.connections(), 0);
}

#[test]
fn gzip_and_an_endless_file_still_give_their_rules() {
    let proxy = Proxy::start("");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(PRIVATE.as_bytes()).unwrap();
    let endless = format!("HTTP/1.1 200 OK\r\n\r\n{PRIVATE}{}", "#".repeat(3 << 20));
    for script in [
        vec![reply(200, &[], gzip.finish().unwrap())],
        vec![reply(200, &["Content-Encoding: gzip"], PRIVATE)],
        vec![raw(endless), Gate::default().step()],
    ] {
        assert_eq!(outcomes_when(&proxy, script), OBEYED);
    }
}

#[test]
fn ten_redirects_are_followed_across_hosts_and_bind_only_the_first_origin() {
    let proxy = Proxy::start("");
    for (hops, expected) in [(10, OBEYED), (11, NO_RULES)] {
        let other = Site::https("b.test", "");
        for hop in 1..hops {
            other.on(
                &format!("/r/{hop}"),
                [redirect(&format!("{}#part", hop + 1))],
            );
        }
        other.on(&format!("/r/{hops}"), [ok(PRIVATE)]);
        assert_eq!(
            outcomes_when(&proxy, [redirect(&other.url("/r/1"))]),
            expected
        );
        assert_eq!(proxy.get(&other, "/private/x").outcome(), "200");
    }
}

#[test]
fn a_5xx_is_tried_again_unless_it_says_when() {
    let proxy = Proxy::start("robots.retries = 1");
    let site = Site::http("a.test", "");
    site.on("/robots.txt", [reply(502, &[], "")])
        .then("/robots.txt", [ok(PRIVATE)]);
    assert_eq!(proxy.outcomes(&site, ["/private/x", "/open"]), OBEYED);
    assert_paced(site.fetches(), ms(1000), 2);

    let resting = Site::http("b.test", "");
    let refusal = proxy.get(
        resting.on("/robots.txt", [reply(503, &["Retry-After: 600"], "")]),
        "/",
    );
    assert_eq!(
        (refusal.header("retry-after"), resting.fetches().len()),
        (Some("600"), 1)
    );
}

#[test]
fn one_fetch_serves_a_crowd_and_carries_the_agent_but_no_secrets() {
    let (proxy, site, gate) = (Proxy::start(""), Site::http("a.test", ""), Gate::default());
    site.on("/robots.txt", [gate.step(), ok(PRIVATE)]);
    let headers = [
        "User-Agent: AcmeBot/1",
        "Cookie: hush",
        "Authorization: hush",
    ];
    let mut crowd: Vec<_> = (0..20)
        .map(|_| proxy.send("GET", &site, "/private/x", &headers))
        .collect();
    site.wait_for("/robots.txt");
    crowd.remove(0).leave();
    gate.open();
    assert!(
        crowd
            .iter_mut()
            .all(|wire| wire.response().outcome() == "robots-disallow")
    );
    let [fetch] = &site.requests()[..] else {
        panic!("{:?}", site.requests())
    };
    assert!(fetch.header("user-agent") == Some("AcmeBot/1") && !fetch.head.contains("hush"));
}

#[test]
fn a_clients_own_get_of_robots_txt_needs_no_rules() {
    let (proxy, site) = (
        Proxy::start(""),
        Site::http("a.test", "User-agent: *\nDisallow: /"),
    );
    assert_eq!(
        proxy.outcomes(&site, ["/robots.txt", "/robots.txt?x"]),
        ["200", "robots-disallow"]
    );
    assert_eq!(
        proxy
            .send("POST", &site, "/robots.txt", &[])
            .response()
            .outcome(),
        "robots-disallow"
    );
}

#[test]
fn rules_are_looked_up_under_the_name_that_the_site_sees() {
    let site = Site::http(
        "a.test",
        "User-agent: *\nDisallow: /\n\nUser-agent: Welcome\nAllow: /",
    );
    let proxy = Proxy::start("");
    for (headers, expected) in [
        (
            &["User-Agent: Mozilla/5.0 (compatible; welcome/1)"][..],
            "200",
        ),
        (
            &["User-Agent: Other/1 (https://a.test/Welcome)"],
            "robots-disallow",
        ),
        (
            &["User-Agent: Welcome", "Connection: User-Agent"],
            "robots-disallow",
        ),
        (&["User-Agent: Welcome", "User-Agent: Other"], "bad-request"),
    ] {
        assert_eq!(
            proxy.send("GET", &site, "/", headers).response().outcome(),
            expected,
            "{headers:?}"
        );
    }
    let earlier = site.requests().len();
    let named =
        Proxy::start("identity = {user_agent = 'Suite/1 Welcome/2', robots_name = 'Welcome'}");
    assert_eq!(
        named
            .send("GET", &site, "/", &["User-Agent: Other"])
            .response()
            .outcome(),
        "200"
    );
    assert!(
        site.requests()[earlier..]
            .iter()
            .all(|seen| seen.header("user-agent") == Some("Suite/1 Welcome/2"))
    );
}

#[test]
fn require_contact_refuses_before_anything_is_fetched() {
    let (proxy, site) = (
        Proxy::start("identity.require_contact = true"),
        Site::http("a.test", ""),
    );
    let ask = |agent| proxy.send("GET", &site, "/", &[agent]).response();
    assert_eq!(
        (ask("User-Agent: Bot/1").outcome(), site.connections()),
        ("identity-required", 0)
    );
    assert_eq!(ask("User-Agent: Bot/1 (me@bot.test)").outcome(), "200");
}
