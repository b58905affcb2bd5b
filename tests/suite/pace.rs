//! Gaps as the site measures them. The queue's finer timing is tested on a paused clock.

use crate::harness::*;

#[cfg(unix)]
#[test]
fn a_client_that_is_gone_before_its_request_is_read_still_has_its_decision() {
    let (proxy, site) = (
        Proxy::start(&client("job", "")),
        Site::http("a.test", PRIVATE),
    );
    let job = as_client("job");
    proxy.send("GET", &site, "/first", &[&job]).response();
    for (count, (path, header, expected)) in (2..).zip([
        ("/gone", &*job, "abandoned"),
        ("/private/a", &job, "robots-disallow"),
        ("/a", "X-Stranger: 1", "auth-required"),
    ]) {
        // Only on a connection that is being watched do the request and the end show up together.
        let (mut tunnel, mut plain) = (proxy.connect(), proxy.connect());
        settle();
        proxy.process.signal("STOP");
        settle();
        tunnel.send("CONNECT a.test:443", &[&job]);
        plain.send(&format!("GET {}", site.url(path)), &[header]);
        // Closing would send nothing while another test's fork holds a copy of the socket.
        tunnel.half_close();
        plain.half_close();
        proxy.process.signal("CONT");
        let decisions = proxy.decisions(count);
        let last = &decisions[count - 1];
        assert_eq!(
            last["reason"].as_str().or(last["decision"].as_str()),
            Some(expected)
        );
    }
    assert_eq!(
        (site.paths(), proxy.decisions(4).len()),
        (vec!["/first".into()], 4)
    );
}

#[test]
fn crawl_delay_holds_across_schemes_ports_and_connections() {
    let proxy = Proxy::start("pace.delay = '10ms'");
    let sites = Site::both("a.test", "User-agent: *\nCrawl-delay: 0.15");
    let mut wires: Vec<_> = (0..6)
        .map(|n| proxy.start_get(&sites[n % 2], "/"))
        .collect();
    let responses: Vec<_> = wires.iter_mut().map(Wire::response).collect();
    assert!(responses.iter().all(|response| response.outcome() == "200"));
    assert_paced(sites.iter().flat_map(Site::pages).collect(), ms(150), 6);
}

#[test]
fn an_entrys_delay_replaces_ours_but_never_the_sites() {
    let proxy = Proxy::start("pace.delay = '1h'\nhosts = [{match = '*.test', delay = '100ms'}]");
    for (host, asked, gap) in [("a.test", "0.01", 100), ("b.test", "0.3", 300)] {
        let site = Site::http(host, &format!("User-agent: *\nCrawl-delay: {asked}"));
        assert_eq!(proxy.outcomes(&site, ["/1", "/2"]), ["200"; 2]);
        assert_paced(site.pages(), ms(gap), 2);
    }
}

#[test]
fn a_turn_beyond_max_wait_is_refused_at_once_and_refusals_take_no_turn() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '1h'"),
        Site::http("a.test", PRIVATE),
    );
    assert_eq!(
        proxy.outcomes(&site, ["/private/", "/1", "/private/"]),
        ["robots-disallow", "200", "robots-disallow"]
    );
    let refusal = proxy.get(&site, "/2");
    assert_eq!(
        (refusal.target(), refusal.outcome()),
        ("429", "wait-too-long")
    );
    assert!((3500..=3600).contains(&refusal.header("retry-after").unwrap().parse().unwrap()));
}

#[test]
fn past_max_queue_a_request_gets_queue_full() {
    let (proxy, site) = (Proxy::start("pace.max_queue = 0"), Site::http("a.test", ""));
    let _busy = proxy.occupy(&site);
    assert_eq!(proxy.get(&site, "/").outcome(), "queue-full");
}

#[test]
fn a_client_that_leaves_is_never_sent_whatever_it_left_unread() {
    let proxy = Proxy::start("");
    for (round, site) in Site::both("a.test", "").iter().enumerate() {
        let (gate, mut busy) = proxy.occupy(site);
        let mut uploader = proxy.send("POST", site, "/upload", &["Content-Length: 1048576"]);
        uploader.write(vec![b'x'; 1 << 20]).unwrap();
        let [mut stray, half] = ["/stray", "/half"].map(|path| proxy.start_get(site, path));
        stray.write("\r\n").unwrap();
        settle();
        uploader.leave();
        stray.leave();
        half.half_close();
        let left = proxy.decisions(round * 5 + 3).split_off(round * 5);
        assert!(
            left.iter()
                .all(|decision| decision["decision"] == "abandoned"),
            "{left:?}"
        );
        gate.open();
        assert_eq!(
            (
                busy.response().outcome(),
                proxy.get(site, "/next").outcome()
            ),
            ("200", "200")
        );
        assert_eq!(site.paths(), ["/busy", "/next"]);
    }
}

#[test]
fn a_body_and_a_pipelined_request_survive_being_read_ahead() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    let (gate, _busy) = proxy.occupy(&site);
    let body: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let mut wire = proxy.send("PUT", &site, "/upload", &["Content-Length: 3000000"]);
    std::thread::scope(|scope| {
        scope.spawn(|| (settle(), gate.open()));
        wire.write(&body).unwrap();
        wire.send(&format!("GET {}", site.url("/private/x")), &[]);
    });
    let first = wire.response();
    assert!(
        first
            .header("server-timing")
            .unwrap()
            .starts_with("crawlgate-wait;dur=")
    );
    assert_eq!(
        (first.outcome(), wire.response().outcome()),
        ("200", "robots-disallow")
    );
    assert!(site.pages()[1].body == body, "the body changed");
}

#[test]
fn a_request_that_waited_obeys_the_rules_and_the_delay_that_hold_by_then() {
    let (proxy, site) = (
        Proxy::start("robots.ttl = '200ms'"),
        Site::http("a.test", ""),
    );
    let (gate, _busy) = proxy.occupy(&site);
    let [mut private, mut open] = ["/private/x", "/open"].map(|path| proxy.start_get(&site, path));
    settle();
    site.on("/robots.txt", [ok(&format!("{PRIVATE}Crawl-delay: 1.5"))]);
    settle();
    let opened = std::time::Instant::now();
    gate.open();
    assert_eq!(
        (private.response().outcome(), open.response().outcome()),
        ("robots-disallow", "200")
    );
    assert!(site.paths() == ["/busy", "/open"] && site.pages()[1].at >= opened + ms(1500));
}

#[test]
fn a_429_or_503_is_passed_on_and_slows_the_host() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on("/", [reply(429, &["Retry-After: 1"], "")])
        .then("/", [reply(503, &[], "")])
        .then("/", [ok("")]);
    assert_eq!(proxy.outcomes(&site, ["/"; 3]), ["429", "503", "200"]);
    assert_paced(site.pages(), ms(1000), 3);
}

#[test]
fn a_slot_is_held_to_the_bodys_end_except_by_an_event_stream() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on(
        "/slow",
        [
            raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no"),
            Step::Sleep(ms(500)),
            raw("k"),
        ],
    );
    site.on(
        "/events",
        [
            raw("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"),
            Gate::default().step(),
        ],
    );
    let mut slow = proxy.start_get(&site, "/slow");
    slow.head().unwrap();
    let mut events = proxy.start_get(&site, "/events");
    events.head().unwrap();
    assert_paced(site.pages(), ms(500), 2);
    let mut next = proxy.start_get(&site, "/next");
    next.wait_up_to(ms(8000));
    assert_eq!(next.response().outcome(), "200");
}

#[test]
fn a_client_that_stops_reading_loses_its_slot_after_ten_seconds() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let mut stalled = proxy.start_get(
        site.on("/film", [reply(200, &[], vec![0; 48 << 20])]),
        "/film",
    );
    stalled.head().unwrap();
    assert_eq!(proxy.get(&site, "/next").outcome(), "200");
    assert_paced(site.pages(), ms(10_000), 2);
    assert!(stalled.take(48 << 20).is_ok(), "it is not cut");
}

#[test]
fn only_a_repeatable_request_is_sent_again_and_it_keeps_the_gap() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '150ms'"),
        Site::http("a.test", ""),
    );
    site.on("/dies", [Step::Close])
        .then("/dies", [ok("")])
        .on("/order", [Step::Close]);
    site.on("/began", [raw("HTTP/1.1 2"), Step::Close]);
    assert_eq!(proxy.outcomes(&site, ["/warm", "/dies"]), ["200"; 2]);
    assert_eq!(
        proxy
            .send("POST", &site, "/order", &[])
            .response()
            .outcome(),
        "upstream-protocol"
    );
    assert_eq!(
        proxy.outcomes(&site, ["/warm", "/began"]),
        ["200", "upstream-protocol"]
    );
    assert_eq!(
        site.paths(),
        ["/warm", "/dies", "/dies", "/order", "/warm", "/began"]
    );
    assert_paced(site.pages(), ms(150), 6);
}

#[test]
fn a_browsers_assets_get_the_shorter_delay_unless_the_site_asks_for_more() {
    let proxy = Proxy::start("pace.delay = '1h'");
    for (host, robots, gap) in [
        ("a.test", "", 100),
        ("b.test", "User-agent: *\nCrawl-delay: 0.3", 300),
    ] {
        let site = Site::http(host, robots);
        let ask = |kind| {
            proxy
                .send("GET", &site, "/", &[&format!("Sec-Fetch-Dest: {kind}")])
                .response()
                .outcome()
                .to_owned()
        };
        assert_eq!(
            ["image", "font", "document"].map(ask),
            ["200", "200", "wait-too-long"]
        );
        assert_paced(site.pages(), ms(gap), 2);
    }
}
