//! Where requests and answers start and end on a connection, for every kind of client.

use crate::harness::*;

const CHUNKED: &str = "Transfer-Encoding: chunked";
const HIDDEN: &str = "GET /private/x HTTP/1.1\r\n\r\n";

#[test]
fn pipelined_requests_are_each_checked_and_answered_in_order() {
    let proxy = Proxy::start("");
    for site in Site::both("a.test", PRIVATE) {
        let mut wire = proxy.tunnel(&site);
        let post = format!(
            "POST /a HTTP/1.1\r\nContent-Length: {}\r\n\r\n{HIDDEN}",
            HIDDEN.len()
        );
        let head = "HEAD /private/y HTTP/1.1\r\n\r\n";
        wire.write(format!("{post}\r\n{HIDDEN}{head}GET /b HTTP/1.1\r\n\r\n"))
            .unwrap();
        let answers = [
            wire.response(),
            wire.response(),
            wire.head().unwrap(),
            wire.response(),
        ];
        assert_eq!(
            answers.each_ref().map(Message::outcome),
            ["200", "robots-disallow", "robots-disallow", "200"]
        );
        assert!(
            answers[3].head.starts_with("HTTP/1.1 200"),
            "HEAD's refusal has no body"
        );
        assert_eq!(site.paths(), ["/a", "/b"]);
        assert_eq!(site.pages()[0].text(), HIDDEN);
    }
}

#[test]
fn a_request_with_two_framings_is_sent_with_one_and_is_its_connections_last() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let mut wire = proxy.tunnel(&site);
    wire.send("POST /", &["Content-Length: 3", CHUNKED]);
    wire.write(format!("2\r\nhi\r\n0\r\n\r\n{HIDDEN}")).unwrap();
    assert_eq!(wire.response().header("connection"), Some("close"));
    assert_eq!(wire.rest().unwrap(), "");
    let [page] = &site.pages()[..] else {
        panic!("{:?}", site.paths())
    };
    assert_eq!((page.header("content-length"), &*page.text()), (None, "hi"));
}

#[test]
fn a_broken_chunk_is_a_bad_request_and_nothing_after_it_is_sent() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let mut wire = proxy.send("POST", &site, "/", &[CHUNKED]);
    wire.write(format!("2\r\nhi{HIDDEN}")).unwrap();
    assert_eq!(
        (wire.response().outcome(), &*wire.rest().unwrap()),
        ("bad-request", "")
    );
    assert!(site.paths().iter().all(|path| path == "/"));
}

#[test]
fn a_body_is_invited_only_when_its_request_is_sent() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", PRIVATE));
    let asking = ["Content-Length: 2", "Expect: 100-continue"];
    assert_eq!(
        proxy
            .send("PUT", &site, "/private/", &asking)
            .response()
            .outcome(),
        "robots-disallow"
    );
    site.on(
        "/",
        [raw("HTTP/1.1 100 Continue\r\n\r\n"), Step::ReadBody, ok("")],
    );
    let mut wire = proxy.send("PUT", &site, "/", &asking);
    assert_eq!(wire.head().unwrap().outcome(), "100");
    wire.write("hi").unwrap();
    assert_eq!(
        (wire.response().outcome(), &*site.pages()[0].text()),
        ("200", "hi")
    );
}

#[test]
fn a_site_that_turns_down_an_upload_is_heard() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/",
        [
            reply(413, &["Connection: close"], "too large"),
            Step::Close,
            Step::ReadBody,
        ],
    );
    let mut wire = proxy.send("PUT", &site, "/", &["Content-Length: 9000000"]);
    let response = wire.response();
    assert_eq!(
        (response.outcome(), &*response.text()),
        ("413", "too large")
    );
    let _ = wire.write(format!("{}{HIDDEN}", "x".repeat(9_000_000)));
    assert_eq!(
        (wire.rest().unwrap_or_default(), site.paths()),
        ("".into(), vec!["/".into()])
    );
}

#[test]
fn an_http_10_client_keeps_its_connection_only_while_lengths_are_known() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/chunks",
        [raw(format!(
            "HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
        ))],
    );
    let mut wire = proxy.connect();
    for (path, connection) in [("/", "keep-alive"), ("/chunks", "close")] {
        let url = site.url(path);
        wire.write(format!(
            "GET {url} HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
        ))
        .unwrap();
        assert_eq!(wire.response().header("connection"), Some(connection));
    }
    assert_eq!(wire.rest().unwrap(), "hi");
}

#[test]
fn trailers_cannot_undo_what_was_done_to_the_head() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let mut wire = proxy.send("POST", &site, "/", &[CHUNKED]);
    let unwanted = "Host: b.test\r\nUser-Agent: b\r\nProxy-Authorization: c\r\nContent-Length: 1";
    wire.write(format!("0\r\n{unwanted}\r\nX-Sum: 1\r\n\r\n"))
        .unwrap();
    assert_eq!(
        (wire.response().outcome(), &*site.pages()[0].trailers),
        ("200", "X-Sum: 1\r\n")
    );
}

#[test]
fn bytes_after_a_sites_answer_never_become_the_next_answer() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let answer = |body| format!("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n{body}");
    site.on("/twice", [raw(answer("1") + &answer("2"))]);
    assert_eq!(
        ["/twice", "/"].map(|path| proxy.get(&site, path).text()),
        ["1", "ok"]
    );
}

#[test]
fn a_target_is_judged_and_passed_on_as_it_was_typed() {
    let proxy = Proxy::start("");
    let site = Site::http(
        "a.test",
        "User-agent: *\nDisallow: /caf%C3%A9\nDisallow: /*\"no\"\nDisallow: /%3Cb%3E",
    );
    let typed = r#"/é<`>?q={"a":1}"#;
    assert_eq!(
        proxy.outcomes(&site, [typed, "/café", r#"/?q="no""#, "/x/../<b>"]),
        [
            "200",
            "robots-disallow",
            "robots-disallow",
            "robots-disallow"
        ]
    );
    let outcomes = ["OPTIONS *", "GET *"].map(|request| {
        proxy
            .tunnel(&site)
            .send(request, &[])
            .response()
            .outcome()
            .to_owned()
    });
    assert_eq!(outcomes, ["200", "bad-request"]);
    assert_eq!(site.paths(), [typed, "*"]);
}

#[test]
fn a_body_that_a_server_may_skip_is_the_last_thing_on_its_connection() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    for (method, coding, connection) in [
        ("GET", CHUNKED, Some("close")),
        ("POST", "Transfer-Encoding: gzip, chunked", Some("close")),
        ("POST", CHUNKED, None),
    ] {
        let mut wire = proxy.send(method, &site, "/", &[coding]);
        wire.write("2\r\nhi\r\n0\r\n\r\n").unwrap();
        assert_eq!(wire.response().outcome(), "200");
        assert_eq!(
            site.pages().last().unwrap().header("connection"),
            connection,
            "{method}"
        );
    }
}

#[test]
fn a_reset_that_the_upload_meets_first_still_cuts_the_response() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let start = raw("HTTP/1.1 200 OK\r\n\r\npart");
    site.on(
        "/",
        [start, Step::Sleep(ms(400)), Step::Reset, Step::ReadBody],
    );
    let mut wire = proxy.send("PUT", &site, "/", &["Content-Length: 2000000000"]);
    wire.flood();
    assert!(wire.try_response().is_err());
    proxy.wait_for_log("cut short");
}

#[test]
fn an_upload_that_outlasts_its_answer_holds_no_slot_and_ends_when_the_site_does() {
    let proxy = Proxy::start("pace.max_wait = '5s'");
    let (site, gate) = (Site::http("a.test", ""), Gate::default());
    site.on("/early", [ok(""), gate.step(), Step::Close, Step::ReadBody]);
    let mut wire = proxy.send("PUT", &site, "/early", &["Content-Length: 9"]);
    assert_eq!(
        [wire.response().outcome(), proxy.get(&site, "/").outcome()],
        ["200"; 2]
    );
    gate.open();
    assert_eq!(wire.rest().unwrap(), "");
}

#[test]
fn an_event_stream_is_cut_when_its_upload_stands_still() {
    let (proxy, site) = (
        Proxy::start("network.response_timeout = '1s'"),
        Site::http("a.test", ""),
    );
    let head = raw("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    site.on("/", [head, Gate::default().step(), Step::ReadBody]);
    let mut wire = proxy.send("PUT", &site, "/", &["Content-Length: 2000000000"]);
    wire.flood();
    assert!(wire.try_response().is_err());
    proxy.wait_for_log("nothing came for 1");
}

#[cfg(unix)]
#[test]
fn a_body_that_ends_at_the_close_does_not_look_whole_when_the_proxy_dies() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/",
        [raw("HTTP/1.1 200 OK\r\n\r\npart"), Gate::default().step()],
    );
    let mut wire = proxy.connect();
    wire.write(format!("GET {} HTTP/1.0\r\n\r\n", site.url("/")))
        .unwrap();
    assert_eq!(
        (wire.head().unwrap().outcome(), wire.take(4).unwrap()),
        ("200", b"part".into())
    );
    proxy.process.signal("KILL");
    assert_eq!(
        wire.rest().unwrap_err().kind(),
        std::io::ErrorKind::ConnectionReset
    );
}
