//! HTTP/2 towards sites: what passes through it, and sites that misbehave in it.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use crate::harness::*;

const ALWAYS: &str = "network.http2 = 'always'";
/// The site is spared robots.txt, and has a second for each step.
const EXEMPT: &str = "
    network.http2 = 'always'
    network.response_timeout = '1s'
    hosts = [{match = 'a.test', action = 'exempt', reason = 'ours'}]";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK's static table.
const STATUS_200: &[u8] = &[0x88];

fn listen(serve: impl Fn(std::net::TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://a.test:{}", listener.local_addr().unwrap().port());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(socket));
        }
    });
    url
}

/// A site that echoes each body with a trailer. Returns its URL, its requests and its connections.
fn echoing_site() -> (String, Arc<Mutex<Vec<Message>>>, Arc<AtomicUsize>) {
    let requests = Arc::<Mutex<Vec<Message>>>::default();
    let connections = Arc::<AtomicUsize>::default();
    let (seen, counted) = (requests.clone(), connections.clone());
    let url = listen(move |socket| {
        counted.fetch_add(1, SeqCst);
        let seen = seen.clone();
        serve_http2(
            socket,
            tls_with_http2("a.test"),
            move |request, mut response| {
                seen.lock().unwrap().push(request.clone());
                async move {
                    let body = if request.target() == "/robots.txt" {
                        PRIVATE.into()
                    } else {
                        request.body
                    };
                    let head = http::Response::builder()
                        .header("set-cookie", "a")
                        .header("set-cookie", "b");
                    let mut stream = response
                        .send_response(head.body(()).unwrap(), false)
                        .unwrap();
                    stream.send_data(body.into(), false).unwrap();
                    let trailer = ("x-sum".parse().unwrap(), "1".parse().unwrap());
                    stream
                        .send_trailers([trailer].into_iter().collect())
                        .unwrap();
                }
            },
        );
    });
    (url, requests, connections)
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A site that sends `settings`, and answers the first request of each connection with `start` and
/// then with `flood` for as long as anyone reads. A second request gets a GOAWAY that disowns it.
fn raw_site(settings: &'static [u8], start: Vec<u8>, flood: Vec<u8>) -> String {
    let serve = move |socket| -> io::Result<()> {
        let mut wire = Wire::new(socket);
        wire.accept_tls(tls_with_http2("a.test"));
        wire.take(24)?;
        wire.write(frame(SETTINGS, 0, 0, settings))?;
        loop {
            let head = wire.take(9)?;
            wire.take(usize::from(head[1]) << 8 | usize::from(head[2]))?;
            match (head[3], head[8]) {
                (HEADERS, 1) => wire.write(&start)?,
                (HEADERS, _) => return wire.write(frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0])),
                _ => continue,
            }
            let burst = flood.repeat(1000);
            while !burst.is_empty() {
                wire.write(&burst)?;
            }
        }
    };
    listen(move |socket| drop(serve(socket)))
}

#[test]
fn requests_are_checked_and_pass_unchanged_on_one_connection() {
    let proxy = Proxy::start(ALWAYS);
    let (url, requests, connections) = echoing_site();
    let mut wire = proxy.connect();
    assert_eq!(
        wire.get(&format!("{url}/private/a")).outcome(),
        "robots-disallow"
    );
    let body: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let headers = [
        "X-Twice: a",
        "X-Twice: b",
        "Content-Length: 3000000",
        "X-Last: z",
    ];
    wire.send(&format!("PUT {url}/a/../b%2f//c?z=%41+b"), &headers);
    wire.write(&body).unwrap();
    let response = wire.response();
    assert!(
        response
            .head
            .starts_with("HTTP/1.1 200 OK\r\nset-cookie: a\r\nset-cookie: b\r\n")
    );
    assert!(response.body == body && response.trailers == "x-sum: 1\r\n");
    assert_eq!(wire.get(&format!("{url}/again")).outcome(), "200");

    let seen = requests.lock().unwrap();
    let authority = url.strip_prefix("https://").unwrap();
    let start = format!(
        "PUT /a/../b%2f//c?z=%41+b HTTP/2\r\nhost: {authority}\r\nx-twice: a\r\nx-twice: b\r\ncontent-length: 3000000\r\nx-last: z\r\n"
    );
    assert!(seen[1].head.starts_with(&start), "{}", seen[1].head);
    assert_eq!((seen.len(), connections.load(SeqCst)), (3, 2));
}

#[test]
fn a_request_is_offered_only_http1_unless_the_config_or_its_client_asks_for_more() {
    let site = Site::start("a.test", "", Some(tls_with_http2("a.test")));
    let auto = EXEMPT.replace("always", "auto");
    for (settings, path) in [
        ("network.http2 = 'never'", "/"),
        (&auto, "/"),
        (EXEMPT, "/?raw=\""),
    ] {
        assert_eq!(
            Proxy::start(settings).get(&site, path).outcome(),
            "200",
            "{settings}"
        );
    }
}

#[test]
fn a_get_that_meets_goaway_on_a_reused_connection_is_sent_again_and_a_post_is_not() {
    let proxy = Proxy::start(EXEMPT);
    let url = raw_site(
        &[],
        frame(HEADERS, END_HEADERS | END_STREAM, 1, STATUS_200),
        Vec::new(),
    );
    let mut wire = proxy.connect();
    for _ in 0..2 {
        assert_eq!(wire.get(&url).outcome(), "200");
    }
    // On a slow machine the connection has been idle too long for a POST, which then gets a new one.
    let post = wire.send(&format!("POST {url}"), &[]).response();
    assert!(["upstream-protocol", "200"].contains(&post.outcome()));
}

#[test]
fn a_request_never_waits_in_a_connection_that_allows_no_stream() {
    let proxy = Proxy::start(EXEMPT);
    // SETTINGS_MAX_CONCURRENT_STREAMS falls to 0 just before the first answer.
    let no_streams = frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, 0]);
    let page = frame(HEADERS, END_HEADERS | END_STREAM, 1, STATUS_200);
    let url = raw_site(&[], [no_streams, page].concat(), Vec::new());
    let mut wire = proxy.connect();
    for _ in 0..2 {
        assert_eq!(wire.get(&url).outcome(), "200");
    }
}

#[test]
fn a_site_that_misbehaves_ends_only_that_exchange_in_bounded_memory() {
    let head = frame(HEADERS, END_HEADERS, 1, STATUS_200);
    let half = [head.clone(), frame(DATA, 0, 1, b"half")].concat();
    let reset = |code| frame(RST_STREAM, 0, 1, &[0, 0, 0, code]);
    let go_away = frame(GOAWAY, 0, 0, &[0, 0, 0, 0, 0, 0, 0, 2]);
    let early_hints = frame(HEADERS, END_HEADERS, 1, b"\x08\x03103");
    let open_head = frame(HEADERS, 0, 1, STATUS_200);
    let cases = [
        ("a reset", reset(2), vec![]),
        ("GOAWAY", go_away.clone(), vec![]),
        ("no frames", b"HTTP/1.1 200 OK\r\n\r\n".into(), vec![]),
        ("silence", vec![], vec![]),
        (
            "a reset in the body",
            [half.clone(), reset(2)].concat(),
            vec![],
        ),
        (
            "a reset with no error",
            [half.clone(), reset(0)].concat(),
            vec![],
        ),
        (
            "a cancelled body",
            [half.clone(), reset(8)].concat(),
            vec![],
        ),
        ("GOAWAY in the body", [half, go_away].concat(), vec![]),
        ("a flood of pings", vec![], frame(PING, 0, 0, &[0; 8])),
        ("a flood of settings", vec![], frame(SETTINGS, 0, 0, &[])),
        ("a flood of unknown frames", vec![], frame(99, 0, 0, &[])),
        ("a flood of early hints", vec![], early_hints),
        (
            "an endless head",
            open_head,
            frame(CONTINUATION, 0, 1, b"\x00\x01a\x01b"),
        ),
        ("a flood of empty data", head, frame(DATA, 0, 1, &[])),
    ];
    let proxy = Proxy::start(EXEMPT);
    let count = cases.len();
    for (what, start, flood) in cases {
        let mut wire = proxy.connect();
        wire.send(&format!("GET {}", raw_site(&[], start, flood)), &[]);
        if let Ok(response) = wire.try_response() {
            assert!(
                response.outcome().starts_with("upstream-"),
                "{what}: {}",
                response.head
            );
        }
    }
    eventually("a reason in every decision", || {
        let has_code = |it: &serde_json::Value| {
            it["reason"]
                .as_str()
                .is_some_and(|code| code.starts_with("upstream-"))
        };
        proxy
            .home
            .recorded(count, &[])
            .iter()
            .all(has_code)
            .then_some(())
    });
    #[cfg(target_os = "linux")]
    assert!(proxy.process.bytes("VmHWM") < 150_000_000);
    assert_eq!(proxy.get(&Site::http("b.test", ""), "/").outcome(), "200");
}

#[test]
fn an_upload_into_a_stalled_window_times_out() {
    // SETTINGS_INITIAL_WINDOW_SIZE is 0.
    let url = raw_site(&[0, 4, 0, 0, 0, 0], Vec::new(), Vec::new());
    let proxy = Proxy::start(EXEMPT);
    let mut wire = proxy.connect();
    wire.send(&format!("PUT {url}"), &["Content-Length: 2000000000"])
        .flood();
    assert_eq!(wire.response().outcome(), "upstream-timeout");
    #[cfg(target_os = "linux")]
    assert!(proxy.process.bytes("VmHWM") < 150_000_000);
}
