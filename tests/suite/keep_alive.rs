//! Sites whose idle time-out equals their Crawl-delay, across a round trip of 80 ms.

use crate::harness::*;

/// Each request on a reused connection would cross the site's close.
fn closing_at_each_turn(headers: &[&str]) -> Site {
    let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 2\n");
    site.on(
        "/",
        [
            reply(200, headers, "ok"),
            Step::Sleep(ms(2060)),
            Step::Close,
        ],
    );
    far_away(&site, ms(40))
}

#[test]
fn no_post_is_lost_whether_or_not_the_site_states_its_time_out() {
    for headers in [&["Keep-Alive: timeout=2, max=100"][..], &[]] {
        let proxy = Proxy::start("");
        let site = closing_at_each_turn(headers);
        for _ in 0..3 {
            let mut wire = proxy.send("POST", &site, "/", &["Content-Length: 3"]);
            wire.write("q=1").unwrap();
            assert_eq!(wire.response().outcome(), "200", "{headers:?}");
        }
        assert_paced(site.pages(), ms(2000), 3);
    }
}

#[test]
fn no_get_needs_a_second_turn_if_the_site_states_its_time_out() {
    let proxy = Proxy::start("");
    let site = closing_at_each_turn(&["Keep-Alive: timeout=2"]);
    assert_eq!(proxy.outcomes(&site, ["/"; 3]), ["200"; 3]);
    for decision in proxy.decisions(3) {
        assert!(decision["wait_ms"].as_u64().unwrap() < 3900, "{decision}");
    }
}
