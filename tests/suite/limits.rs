//! Bounds, overload and shutdown.

use std::time::Instant;

use crate::harness::*;

#[test]
fn a_head_is_at_most_64_kib() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    for (size, status) in [(60_000, "200"), (70_000, "431")] {
        assert_eq!(
            proxy
                .send("GET", &site, "/", &[&format!("X-Big: {}", "x".repeat(size))])
                .response()
                .outcome(),
            status
        );
    }
    assert_eq!(site.pages().len(), 1);
}

#[test]
fn a_slow_head_and_a_silent_tunnel_are_closed_after_30_seconds() {
    let (proxy, start) = (Proxy::start(""), Instant::now());
    let mut slow = proxy.connect();
    slow.write("GET http://a.test/ HTTP/1.1\r\nX-Slow: ").unwrap();
    let [silent, mut mid_hello] = [(); 2].map(|()| proxy.open_tunnel("a.test:443"));
    mid_hello.write("\x16\x03").unwrap();
    for mut wire in [slow, silent, mid_hello] {
        wire.wait_up_to(2 * PATIENCE);
        assert!(wire.rest().is_ok() && start.elapsed() >= ms(30_000));
    }
}

#[test]
fn past_max_connections_a_connection_gets_overloaded_until_there_is_room() {
    let (proxy, site) = (Proxy::start("network.max_connections = 1"), Site::http("a.test", ""));
    let mut first = proxy.start_get(&site, "/");
    assert_eq!(first.response().outcome(), "200");
    let refusal = proxy.connect().send("CONNECT a.test:443", &[]).response();
    assert_eq!((refusal.outcome(), refusal.header("retry-after")), ("overloaded", Some("1")));
    assert_eq!(proxy.decisions(2)[1]["url"], "https://a.test");
    drop(first);
    eventually("room", || (proxy.get(&site, "/").outcome() == "200").then_some(()));
}

#[cfg(unix)]
#[test]
fn running_out_of_file_descriptors_passes() {
    let home = Home::new("");
    let mut command = home.program("sh");
    command.args(["-c", "ulimit -n 64; exec \"$0\" serve --config crawlgate.toml", BINARY]);
    let proxy = Proxy::start_as(home, command);
    let crowd: Vec<_> = (0..80).map(|_| proxy.connect()).collect();
    proxy.wait_for_log("cannot accept connections");
    drop(crowd);
    assert_eq!(proxy.connect().get("/healthz").outcome(), "200");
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
        assert_eq!((busy.response().text(), proxy.process.exit_code()), ("done".into(), Some(0)));
        assert_eq!((site.paths(), proxy.decisions(2).len()), (vec!["/busy".into()], 2));
    }
}
