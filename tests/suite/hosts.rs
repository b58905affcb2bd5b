//! `[[hosts]]` entries and the address guard.

use std::net::TcpListener;

use crate::harness::*;

const TUNNEL: &str =
    "pace.delay = '1h'\nhosts = [{match = 'a.test', action = 'tunnel', reason = 'pinned'}]";

#[test]
fn a_blocked_host_is_refused_with_its_reason_and_never_contacted() {
    let proxy = Proxy::start(
        "hosts = [{match = '*.a.test', action = 'block', reason = \"their\\nletter\"}]",
    );
    for site in Site::both("shop.a.test", "") {
        let refusal = proxy.get(&site, "/robots.txt");
        assert_eq!((refusal.outcome(), site.connections()), ("host-blocked", 0));
        assert!(
            refusal.text().contains(r"their\nletter"),
            "{}",
            refusal.text()
        );
    }
}

#[test]
fn an_exempt_host_is_unchecked_and_has_only_the_pace_that_its_entry_sets() {
    let proxy = Proxy::start(
        "pace.delay = '1h'
         identity = {user_agent = 'Acme/1', require_contact = true}
         hosts = [{match = 'a.test', action = 'exempt', reason = 'ours'},
                  {match = 'b.test', action = 'exempt', reason = 'an API', delay = '200ms'}]",
    );
    let (free, paced) = (
        Site::https("a.test", PRIVATE),
        Site::http("b.test", PRIVATE),
    );
    let _busy = proxy.occupy(&free);
    for site in [&free, &paced] {
        assert_eq!(proxy.outcomes(site, ["/private/x"; 2]), ["200"; 2]);
        assert_eq!(
            (site.fetches().len(), site.pages()[0].header("user-agent")),
            (0, Some("Acme/1"))
        );
    }
    assert_paced(paced.pages(), ms(200), 2);
}

#[test]
fn a_tunnelled_host_shows_its_own_certificate_but_only_under_its_own_name() {
    let (proxy, site) = (Proxy::start(TUNNEL), Site::https("a.test", PRIVATE));
    for _ in 0..2 {
        let mut wire = proxy
            .open_tunnel(&site.authority())
            .start_tls("a.test", &SITE_ROOT.pem())
            .unwrap();
        assert_eq!(wire.get("/private/x").header("via"), None);
    }
    assert_eq!((site.paths().len(), site.fetches().len()), (2, 0));

    let neighbour = Site::start("a.test", "", Some(SITE_ROOT.server("b.test")));
    assert!(
        proxy
            .open_tunnel(&neighbour.authority())
            .start_tls("b.test", &SITE_ROOT.pem())
            .is_err()
    );
    proxy.wait_for_log("its TLS hello names b.test");
}

#[test]
fn a_tunnelled_host_may_speak_first_in_any_protocol_and_after_a_half_close() {
    let (proxy, listener) = (
        Proxy::start(TUNNEL),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let mut client =
        proxy.open_tunnel(&format!("a.test:{}", listener.local_addr().unwrap().port()));
    let mut server = Wire::new(listener.accept().unwrap().0);
    server.write("hello").unwrap();
    assert_eq!(client.take(5).unwrap(), b"hello");
    client.write("\x16 not TLS").unwrap();
    client.half_close();
    assert_eq!(server.rest().unwrap(), "\x16 not TLS");
    server.write("bye").unwrap();
    drop(server);
    assert_eq!(client.rest().unwrap(), "bye");
}

#[test]
fn a_denied_address_is_never_dialled_under_any_name() {
    let (proxy, site) = (
        Proxy::start(&format!("{TUNNEL}\nnetwork.private = 'deny'")),
        Site::http("b.test", ""),
    );
    for host in [
        "b.test",
        "localhost",
        "127.0.0.1",
        "0x7f.1",
        "[::ffff:127.0.0.1]",
    ] {
        assert_eq!(
            proxy
                .connect()
                .get(&format!("http://{host}:{}/", site.port))
                .outcome(),
            "address-denied",
            "{host}"
        );
    }
    let mut refused = proxy.connect();
    assert_eq!(
        refused
            .send(&format!("CONNECT a.test:{}", site.port), &[])
            .response()
            .outcome(),
        "address-denied"
    );
    assert_eq!(
        (refused.rest().unwrap(), site.connections()),
        (String::new(), 0)
    );
}

#[test]
fn the_proxys_own_port_is_denied_and_a_name_from_the_system_is_resolved() {
    let (proxy, site) = (
        Proxy::start("network.allow = '127.0.0.0/8'"),
        Site::http("localhost", PRIVATE),
    );
    assert_eq!(
        proxy
            .connect()
            .get(&format!("http://a.test:{}/healthz", proxy.port))
            .outcome(),
        "address-denied"
    );
    assert_eq!(
        proxy.outcomes(&site, ["/private/x", "/"]),
        ["robots-disallow", "200"]
    );
}
