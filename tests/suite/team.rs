//! Clients and report mode.

use crate::harness::*;

#[test]
fn token_prints_a_new_secret_and_the_entry_that_accepts_it() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let printed = home.call(&["token", "it's \"n8n\""]);
    let (secret, entry) = printed.ok().split_once('\n').unwrap();
    assert!(
        secret.len() >= 32
            && !entry.contains(secret)
            && !home.call(&["token", "x"]).ok().contains(secret)
    );
    let credentials = format!(
        "Proxy-Authorization: {}",
        basic(&format!("it's \"n8n\":{secret}"))
    );
    assert_eq!(
        Proxy::start(entry)
            .send("GET", &site, "/", &[&credentials])
            .response()
            .outcome(),
        "200"
    );
    home.call(&["token", "a:b"]).assert_exit(2, &["colon"]);
}

#[test]
fn a_wrong_secret_gets_407_before_anything_else_and_is_not_logged() {
    let (proxy, site) = (
        Proxy::start(&format!(
            "hosts = [{{match = 'a.test', action = 'block'}}]{}",
            client("ann", "")
        )),
        Site::http("a.test", ""),
    );
    let wrong = format!("Proxy-Authorization: {}", basic("hush:hush2"));
    for request in [
        format!("GET {}", site.url("/")),
        format!("CONNECT {}", site.authority()),
        "GET ftp://a.test/".into(),
    ] {
        for headers in [&[][..], &[&*wrong]] {
            let refusal = proxy.connect().send(&request, headers).response();
            assert_eq!(
                (refusal.target(), refusal.outcome()),
                ("407", "auth-required"),
                "{request}"
            );
            assert!(
                refusal
                    .header("proxy-authenticate")
                    .unwrap()
                    .starts_with("Basic realm=")
            );
        }
    }
    assert_eq!(
        ["/healthz", "/ca.pem", "/"].map(|path| proxy.connect().get(path).outcome().to_owned()),
        ["200", "200", "bad-request"]
    );
    assert!(proxy.decisions(7)[0]["reason"] == "auth-required" && !proxy.log().contains("hush"));
}

#[test]
fn a_tunnels_requests_belong_to_whoever_opened_it() {
    let site = Site::http("a.test", "User-agent: AnnBot\nDisallow: /x");
    let clients = [client("ann", "user_agent = 'AnnBot/1'"), client("bob", "")].concat();
    let proxy = Proxy::start(&format!("identity.user_agent = 'TeamBot/1'{clients}"));
    for (opener, other, outcome) in [("ann", "bob", "robots-disallow"), ("bob", "ann", "200")] {
        let mut tunnel = proxy.connect();
        tunnel
            .send(
                &format!("CONNECT {}", site.authority()),
                &[&as_client(opener)],
            )
            .head()
            .unwrap();
        assert_eq!(
            tunnel
                .send("GET /x", &[&as_client(other)])
                .response()
                .outcome(),
            outcome
        );
    }
    assert_eq!(
        proxy
            .decisions(2)
            .iter()
            .map(|line| line["client"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["ann", "bob"]
    );
    assert_eq!(
        ["user-agent", "proxy-authorization"]
            .map(|name| site.pages()[0].header(name).map(str::to_owned)),
        [Some("TeamBot/1".into()), None]
    );
}

#[test]
fn a_client_that_fills_a_queue_neither_shuts_out_nor_starves_another() {
    let site = Site::http("a.test", "");
    let proxy = Proxy::start(&format!(
        "pace.max_queue = 3{}[[clients]]\nname = 'flood'\nfrom = '127.0.0.0/8'",
        client("bob", "")
    ));
    let (gate, _busy) = proxy.occupy(&site);
    let flood = [(); 4].map(|()| proxy.start_get(&site, "/flood"));
    assert_eq!(proxy.decisions(1)[0]["reason"], "queue-full");
    let mut bob = proxy.send("GET", &site, "/bob", &[&as_client("bob")]);
    eventually("bob to wait", || {
        proxy
            .admin("/metrics", &[])
            .text()
            .contains("crawlgate_queue_depth 4")
            .then_some(())
    });
    gate.open();
    assert_eq!(bob.response().outcome(), "200");
    assert_eq!(site.paths()[..3], ["/busy", "/flood", "/bob"]);
    drop(flood);
}

#[test]
fn report_mode_marks_and_forwards_but_still_blocks_and_touches_no_queue() {
    let clients = [client("new", "mode = 'report'"), client("old", "")].concat();
    let proxy = Proxy::start(&format!(
        "pace.delay = '1h'\nhosts = [{{match = 'b.test', action = 'block'}}]{clients}"
    ));
    proxy.wait_for_log("report mode for new:");
    let (site, blocked) = (Site::http("a.test", PRIVATE), Site::http("b.test", ""));
    site.on("/busy", [reply(429, &["Retry-After: 3600"], "")]);
    for (name, site, path, outcome, mark) in [
        ("new", &site, "/private/x", "200", Some("robots-disallow")),
        ("new", &site, "/busy", "429", None),
        ("new", &blocked, "/", "host-blocked", None),
        ("old", &site, "/private/x", "robots-disallow", None),
        ("old", &site, "/", "200", None),
        ("new", &site, "/", "200", None),
    ] {
        let response = proxy
            .send("GET", site, path, &[&as_client(name)])
            .response();
        assert_eq!(
            (
                response.outcome(),
                response.header("crawlgate-would-refuse")
            ),
            (outcome, mark),
            "{name} {path}"
        );
    }
    let first = &proxy.home.recorded(3, &["--refused"])[0];
    assert!(
        first["decision"] == "would-refuse" && first["line"] == 2 && first["status"] == 200,
        "{first}"
    );
}

#[test]
fn a_forbidden_request_that_then_fails_in_report_mode_is_still_reported_and_not_lost() {
    let (proxy, site) = (
        Proxy::start("mode = 'report'"),
        Site::http("a.test", PRIVATE),
    );
    let failure = proxy.get(site.on("/private/x", [Step::Close]), "/private/x");
    assert_eq!(
        (failure.outcome(), failure.header("crawlgate-would-refuse")),
        ("upstream-protocol", Some("robots-disallow"))
    );
    assert_eq!(proxy.home.recorded(1, &["--refused"])[0]["status"], 502);
    assert!(proxy.home.recorded(0, &["--lost"]).is_empty());
}
