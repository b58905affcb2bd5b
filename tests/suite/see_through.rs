//! Clients that leave after their request was written.

use crate::harness::*;

#[test]
fn the_answer_to_a_whole_upload_counts_though_its_client_left_with_the_last_byte() {
    let proxy = Proxy::start("");
    for (host, framing, body) in [
        ("a.test", "Content-Length: 3", "q=1"),
        (
            "b.test",
            "Transfer-Encoding: chunked",
            "3\r\nq=1\r\n0\r\n\r\n",
        ),
    ] {
        let site = Site::http(host, "");
        let late_pause = [Step::Sleep(ms(300)), reply(429, &["Retry-After: 1"], "")];
        site.on("/form", late_pause);
        let mut wire = proxy.send("POST", &site, "/form", &[framing]);
        site.wait_for("/form");
        wire.write(body).unwrap();
        wire.leave();
        assert_eq!(proxy.get(&site, "/next").outcome(), "200");
        assert_paced(site.pages(), ms(1300), 2);
    }
}
