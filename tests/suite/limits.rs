//! Bounds, overload and shutdown.

use std::time::Instant;

use crate::harness::*;

#[test]
fn a_head_is_at_most_64_kib() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    for (size, status) in [(60_000, "200"), (70_000, "431")] {
        assert_eq!(
            proxy
                .send(
                    "GET",
                    &site,
                    "/",
                    &[&format!("X-Big: {}", "x".repeat(size))]
                )
                .response()
                .outcome(),
            status
        );
    }
    assert_eq!(proxy.get(&site, &"/x".repeat(35_000)).outcome(), "414");
    assert_eq!(site.pages().len(), 1);
}

#[test]
fn a_slow_head_and_a_silent_tunnel_are_closed_after_30_seconds() {
    let (proxy, start) = (Proxy::start(""), Instant::now());
    let mut slow = proxy.connect();
    slow.write("GET http://a.test/ HTTP/1.1\r\nX-Slow: ")
        .unwrap();
    let [silent, mut mid_hello] = [(); 2].map(|()| proxy.open_tunnel("a.test:443"));
    mid_hello.write("\x16\x03").unwrap();
    for mut wire in [slow, silent, mid_hello] {
        wire.wait_up_to(2 * PATIENCE);
        assert!(wire.rest().is_ok() && start.elapsed() >= ms(30_000));
    }
}

#[test]
fn a_connection_that_was_idle_goes_on_where_it_was_and_is_closed_after_30_seconds() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", PRIVATE));
    let large = "x".repeat(20_000_000);
    site.on("/large", [ok(&large)]);
    let mut wire = proxy.tunnel(&site);
    // Half of the second head has come, and the first answer is left unread.
    wire.write("GET /large HTTP/1.1\r\n\r\nGET /pri").unwrap();
    settle();
    assert!(wire.response().text() == large);
    settle();
    wire.write("vate/a HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(wire.response().outcome(), "robots-disallow");
    settle();
    let start = Instant::now();
    assert_eq!(wire.get("/last").outcome(), "200");
    wire.wait_up_to(2 * PATIENCE);
    assert!(wire.rest().is_ok() && start.elapsed() >= ms(30_000));
}

#[test]
fn hundreds_of_idle_connections_to_sites_are_reused_unless_closed() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    site.on("/bye", [ok("bye"), Step::Close]);
    let mut wire = proxy.connect();
    for (path, connections) in [("/", 400), ("/", 400), ("/bye", 400), ("/", 600)] {
        for n in 0..200 {
            assert_eq!(
                wire.get(&format!("http://h{n}.test:{}{path}", site.port))
                    .outcome(),
                "200"
            );
        }
        assert_eq!(
            site.connections(),
            connections,
            "with one for each robots.txt"
        );
    }
}

#[test]
fn past_max_connections_a_connection_gets_overloaded_until_there_is_room() {
    let (proxy, site) = (
        Proxy::start("network.max_connections = 1"),
        Site::http("a.test", ""),
    );
    let mut first = proxy.start_get(&site, "/");
    assert_eq!(first.response().outcome(), "200");
    let refusal = proxy.connect().send("CONNECT a.test:443", &[]).response();
    assert_eq!(
        (refusal.outcome(), refusal.header("retry-after")),
        ("overloaded", Some("1"))
    );
    assert_eq!(proxy.decisions(2)[1]["url"], "https://a.test");
    drop(first);
    eventually("room", || {
        (proxy.get(&site, "/").outcome() == "200").then_some(())
    });
}

#[cfg(unix)]
#[test]
fn on_a_signal_waiters_are_told_and_requests_in_flight_end() {
    for signal in ["TERM", "INT"] {
        let (mut proxy, site) = (Proxy::start(""), Site::https("a.test", ""));
        let (gate, mut busy) = proxy.occupy(&site);
        let (mut waiting, _idle) = (proxy.start_get(&site, "/waiting"), proxy.tunnel(&site));
        settle();
        proxy.process.signal(signal);
        assert_eq!(waiting.response().outcome(), "shutting-down");
        gate.open();
        assert_eq!(
            (busy.response().text(), proxy.process.exit_code()),
            ("done".into(), Some(0))
        );
        assert_eq!(
            (site.paths(), proxy.decisions(2).len()),
            (vec!["/busy".into()], 2)
        );
    }
}
