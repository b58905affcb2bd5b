//! What passes through unchanged, what does not, and how failures look.

use crate::harness::*;

const EXEMPT: &str = "hosts = [{match = '*.test', action = 'exempt', reason = 'ours'}]";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

#[test]
fn the_site_gets_the_head_as_sent_without_what_was_meant_for_the_proxy() {
    let proxy = Proxy::start("");
    let target = "/a/../%7e//b?z=%41+&{x}";
    let sent = [
        "Connection: X-Hop, Content-Length",
        "x-lower: 1",
        "X-Hop: 1",
        "X-MiXed: a",
        "X-MiXed: b",
    ];
    let more = [
        "Proxy-Authorization: hush",
        "Upgrade: h2c",
        "Keep-Alive: 1",
        "Content-Length: 2",
    ];
    for site in Site::both("a.test", "") {
        let mut wire = proxy.send("PATCH", &site, target, &[&sent[..], &more].concat());
        wire.write("hi").unwrap();
        assert_eq!(wire.response().outcome(), "200");
        let (page, host) = (&site.pages()[0], site.authority());
        let kept =
            "x-lower: 1\r\nX-MiXed: a\r\nX-MiXed: b\r\nContent-Length: 2\r\nVia: 1.1 crawlgate\r\n";
        assert_eq!(
            (&*page.head, &*page.text()),
            (
                &*format!("PATCH {target} HTTP/1.1\r\nHost: {host}\r\n{kept}"),
                "hi"
            )
        );
    }
}

#[test]
fn the_client_gets_the_response_as_sent_but_a_site_cannot_speak_as_crawlgate() {
    let (proxy, site) = (
        Proxy::start("network.via = false"),
        Site::http("a.test", ""),
    );
    let head = "HTTP/1.1 418 Short and stout\r\nset-COOKIE: a\r\nset-COOKIE: b\r\nTrailer: X-Sum, Crawlgate-Reason\r\n";
    let dropped = "Crawlgate-Reason: robots-disallow\r\nConnection: X-Hop\r\nX-Hop: 1\r\nTransfer-Encoding: chunked\r\n";
    let body = "2\r\nok\r\n0\r\nX-Sum: 1\r\nCrawlgate-Reason: forged\r\n\r\n";
    site.on(
        "/",
        [
            raw("HTTP/1.1 103 Early\r\n\r\n"),
            raw(format!("{head}{dropped}\r\n{body}")),
        ],
    );
    let response = proxy.send("GET", &site, "/", &["TE: trailers"]).response();
    assert!(response.head.starts_with(head), "{}", response.head);
    assert_eq!(
        ["crawlgate-reason", "x-hop", "via"].map(|name| response.header(name)),
        [None; 3]
    );
    assert_eq!(
        (&*response.text(), &*response.trailers.to_lowercase()),
        ("ok", "x-sum: 1\r\n")
    );
}

#[test]
fn sloppy_and_old_servers_are_understood() {
    let proxy = Proxy::start("");
    let many = "X-Many: 1\r\n".repeat(300);
    for site in Site::both("a.test", "") {
        site.on("/", [raw(format!("HTTP/1.0 200 OK\r\nX-Spaced : 1\r\nX-Folded: a\r\n b\r\nnot a header\r\n{many}\r\nuntil close")), Step::Close]);
        let response = proxy.get(&site, "/");
        assert!(
            response
                .head
                .starts_with("HTTP/1.1 200 OK\r\nX-Spaced: 1\r\nX-Folded: a b\r\n"),
            "{}",
            response.head
        );
        assert_eq!(response.text(), "until close");
    }
}

#[test]
fn a_head_response_keeps_its_length_and_a_get_keeps_its_chunked_body() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/big",
        [raw("HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n")],
    );
    assert_eq!(
        proxy
            .send("HEAD", &site, "/big", &[])
            .head()
            .unwrap()
            .header("content-length"),
        Some("999")
    );
    let mut wire = proxy.send("GET", &site, "/search", &["Transfer-Encoding: chunked"]);
    wire.write("2\r\n{}\r\n0\r\n\r\n").unwrap();
    assert_eq!(
        (wire.response().outcome(), &*site.pages()[1].text()),
        ("200", "{}")
    );
}

#[test]
fn bodies_stream_and_an_early_answer_does_not_cut_the_upload() {
    let (proxy, site, gate) = (Proxy::start(""), Site::https("a.test", ""), Gate::default());
    site.on(
        "/",
        [
            raw("HTTP/1.1 202 OK\r\nContent-Length: 8\r\n\r\ndown"),
            gate.step(),
            raw("load"),
            Step::ReadBody,
        ],
    );
    let mut wire = proxy.send("PUT", &site, "/", &["Content-Length: 6"]);
    wire.write("up").unwrap();
    assert_eq!(
        (wire.head().unwrap().outcome(), wire.take(4).unwrap()),
        ("202", b"down".into())
    );
    gate.open();
    assert_eq!(wire.take(4).unwrap(), b"load");
    wire.write("load").unwrap();
    eventually("the whole upload", || {
        (site.pages()[0].text() == "upload").then_some(())
    });
}

#[test]
fn a_refusal_reaches_a_client_that_first_sends_all_of_a_large_body() {
    let proxy = Proxy::start("");
    for site in Site::both("a.test", PRIVATE) {
        let mut wire = proxy.send(
            "POST",
            &site,
            "/private/x",
            &["Content-Length: 9000000", "Expect: 100-continue"],
        );
        wire.write(vec![b'x'; 9_000_000]).unwrap();
        let refusal = wire.response();
        assert_eq!(
            (refusal.outcome(), refusal.header("connection")),
            ("robots-disallow", Some("close"))
        );
    }
}

#[test]
fn connections_are_reused_unless_the_site_closed_them_or_they_are_logged_in() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '200ms'\nnetwork.via = false"),
        Site::https("a.test", ""),
    );
    site.on(
        "/chunks",
        [raw(format!("{CHUNKED}\r\n2\r\nok\r\n0\r\n\r\n"))],
    )
    .on("/empty", [reply(204, &[], "")]);
    site.on("/last", [ok(""), Step::Close]);
    assert_eq!(
        proxy.outcomes(&site, ["/", "/chunks", "/empty", "/last"]),
        ["200", "200", "204", "200"]
    );
    assert_eq!(
        site.connections(),
        2,
        "one for robots.txt and one for the pages"
    );
    settle();
    for _ in 0..2 {
        assert_eq!(
            proxy
                .send("POST", &site, "/", &["Authorization: NTLM abc"])
                .response()
                .outcome(),
            "200"
        );
    }
    assert_eq!(site.connections(), 4);
}

#[test]
fn a_response_that_is_cut_short_or_falls_silent_is_cut_short_for_the_client() {
    let (proxy, site) = (
        Proxy::start("network.response_timeout = '1s'"),
        Site::http("a.test", ""),
    );
    for ending in [Step::Close, Gate::default().step()] {
        site.on("/", [raw(format!("{CHUNKED}\r\n4\r\nhalf\r\n")), ending]);
        let mut wire = proxy.start_get(&site, "/");
        let mut response = wire.head().unwrap();
        assert!(wire.read_body(&mut response).is_err() && response.body == b"half");
    }
    let mut old_client = proxy.connect();
    old_client
        .write(format!("GET {} HTTP/1.0\r\n\r\n", site.url("/")))
        .unwrap();
    assert_eq!(
        old_client.rest().unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}

#[test]
fn each_failure_of_a_site_has_its_own_code() {
    let proxy = Proxy::start(&format!("{EXEMPT}\nnetwork.response_timeout = '1s'"));
    let (site, (_socket, closed)) = (Site::http("a.test", ""), closed_port());
    site.on("/junk", [raw("not HTTP\r\n\r\n")])
        .on("/silent", [Gate::default().step()]);
    site.on(
        "/switch",
        [raw("HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\n")],
    );
    let stranger = Site::start("a.test", "", Some(Root::new("stranger").server("a.test")));
    let misnamed = Site::start("a.test", "", Some(SITE_ROOT.server("b.test")));
    for (url, status, code) in [
        (
            format!("http://a.test:{closed}/"),
            "502",
            "upstream-connect",
        ),
        (site.url("/junk"), "502", "upstream-protocol"),
        (site.url("/switch"), "502", "upstream-protocol"),
        (site.url("/silent"), "504", "upstream-timeout"),
        (stranger.url("/"), "502", "upstream-tls"),
        (misnamed.url("/"), "502", "upstream-tls"),
    ] {
        let response = proxy.connect().get(&url);
        assert_eq!(
            (response.target(), response.outcome()),
            (status, code),
            "{url}"
        );
    }
}

#[test]
fn the_site_only_ever_sees_the_host_whose_rules_were_checked() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", ""));
    let own = format!("Host: {}", site.authority());
    for (target, headers) in [
        ("/", &["Host: b.test"][..]),
        ("/", &[&own, "Host: b.test"]),
        ("https://b.test/", &[&own]),
    ] {
        let response = proxy
            .tunnel(&site)
            .send(&format!("GET {target}"), headers)
            .response();
        assert_eq!(
            (response.target(), response.outcome()),
            ("421", "host-mismatch")
        );
    }
    proxy
        .tunnel(&site)
        .send("GET /", &["Host: a.test.:1"])
        .response();
    proxy
        .connect()
        .send(&format!("GET {}", site.url("?q")), &["Host: b.test"])
        .response();
    assert_eq!(site.paths(), ["/", "/?q"]);
    assert!(
        site.pages()
            .iter()
            .all(|page| page.header("host") == Some(&site.authority()))
    );
}

#[test]
fn a_request_sent_on_the_heels_of_its_connect_is_checked() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    let mut wire = proxy.connect();
    wire.write(format!(
        "CONNECT {} HTTP/1.1\r\nConnection: close\r\n\r\nGET /private/x HTTP/1.1\r\n\r\n",
        site.authority()
    ))
    .unwrap();
    assert_eq!(
        (wire.head().unwrap().outcome(), wire.response().outcome()),
        ("200", "robots-disallow")
    );
}

#[test]
fn malformed_requests_end_their_own_connection_and_reach_no_site() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    for request in [
        "GET /index.html",
        "GET ftp://a.test/",
        "GET http://a.test:99999/",
        "CONNECT a.test",
        "CONNECT /",
        "GET a.test:80",
    ] {
        let mut wire = proxy.connect();
        assert_eq!(
            wire.send(request, &[]).response().outcome(),
            "bad-request",
            "{request}"
        );
        assert_eq!(wire.rest().unwrap(), "");
    }
    assert_eq!(
        proxy
            .tunnel(&site)
            .send("CONNECT b.test:443", &[])
            .response()
            .outcome(),
        "bad-request"
    );
    let mut ssh = proxy.tunnel(&site);
    ssh.write("SSH-2.0-OpenSSH_9.2\r\n").unwrap();
    assert!(ssh.rest().unwrap().starts_with("HTTP/1.1 400 "));
    assert_eq!(
        proxy.connect().get(&site.url("/raw space")).outcome(),
        "400"
    );
    proxy.wait_for_log("percent-encode");
    assert_eq!(
        (site.connections(), proxy.get(&site, "/").outcome()),
        (0, "200")
    );
}

#[test]
fn an_identity_coding_is_not_passed_on() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/",
        [
            raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: identity\r\n\r\nhello"),
            Step::Close,
        ],
    );
    let response = proxy.get(&site, "/");
    assert_eq!(
        (response.header("transfer-encoding"), &*response.text()),
        (Some("chunked"), "hello")
    );
}

#[test]
fn an_upload_goes_on_while_its_client_reads_nothing_and_counts_as_progress() {
    let (proxy, site) = (
        Proxy::start("network.response_timeout = '2s'"),
        Site::http("a.test", ""),
    );
    site.on(
        "/",
        [
            raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"),
            Step::ReadBody,
            raw("ok"),
        ],
    );
    let mut wire = proxy.send("PUT", &site, "/", &["Content-Length: 30"]);
    for _ in 0..30 {
        std::thread::sleep(ms(100));
        wire.write("x").unwrap();
    }
    assert_eq!(wire.response().text(), "ok");
}

#[test]
fn a_client_that_leaves_in_mid_upload_has_abandoned_its_request() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let wire = proxy.send("PUT", &site, "/", &["Content-Length: 9"]);
    site.wait_for("/");
    wire.leave();
    assert_eq!(proxy.decisions(1)[0]["decision"], "abandoned");
}

#[test]
fn a_websocket_is_checked_then_relayed_and_holds_no_slot() {
    let proxy = Proxy::start("");
    let upgrade = ["Connection: keep-alive, Upgrade", "Upgrade: WebSocket"];
    for site in Site::both("a.test", PRIVATE) {
        site.on(
            "/chat",
            [raw(
                "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nfirst",
            )],
        );
        assert_eq!(
            proxy
                .send("GET", &site, "/private/chat", &upgrade)
                .response()
                .outcome(),
            "robots-disallow"
        );
        let mut socket = proxy.send("GET", &site, "/chat", &upgrade);
        let head = socket.head().unwrap();
        assert_eq!(
            (
                head.outcome(),
                head.header("upgrade"),
                socket.take(5).unwrap()
            ),
            ("101", Some("websocket"), b"first".into())
        );
        assert_eq!(
            (
                site.pages()[0].header("connection"),
                proxy.get(&site, "/").outcome()
            ),
            (Some("Upgrade"), "200")
        );
        // The mock reads frames as requests, which shows that they pass untouched.
        assert_eq!(
            (&*socket.get("/frame").text(), site.pages()[2].header("via")),
            ("ok", None)
        );
    }
}
