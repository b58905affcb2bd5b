//! What the record says of a request is what its site saw.

use serde_json::{Value, json};

use crate::harness::*;

const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_slow_page_is_filed_under_the_time_at_which_it_was_sent() {
    let proxy = Proxy::start("pace.concurrency = 2");
    let site = Site::http("a.test", PRIVATE);
    let (gate, mut slow) = proxy.occupy(&site);
    settle();
    proxy.outcomes(&site, ["/quick", "/private/"]);
    proxy.home.recorded(2, &[]);
    gate.open();
    slow.response();

    let rows = proxy.home.recorded(3, &[]);
    let urls = ["/busy", "/quick", "/private/"].map(|path| site.url(path));
    assert_eq!(column(&rows, "url"), json!(urls));
    let gap = time_of(&rows[1]["sent"]) - time_of(&rows[0]["sent"]);
    assert!(gap >= 400 && rows[2]["sent"].is_null());
    assert_eq!(column(&rows, "gap_ms"), json!([null, gap, null]));

    let cut = rows[1]["sent"].as_str().unwrap();
    for (bound, expected) in [("since", &urls[1..]), ("until", &urls[..2])] {
        let flag = format!("--{bound}");
        let found = proxy.home.recorded(0, &[&flag, cut]);
        assert_eq!(column(&found, "url"), json!(expected));
        let answer = proxy.admin(&format!("/api/v1/decisions?{bound}={cut}"), &[]);
        let listed: Value = serde_json::from_str(&answer.text()).unwrap();
        assert!(
            listed["decisions"]
                .as_array()
                .unwrap()
                .iter()
                .rev()
                .eq(&found)
        );
        let report = proxy.home.call(&["report", &flag, cut]);
        assert!(report.ok().contains("2 requests"), "{report:?}");
    }
}

#[test]
fn the_user_agent_is_the_one_that_the_site_got() {
    for (settings, sent, recorded) in [
        ("", &["User-Agent: Own/1 (é)"][..], json!("Own/1 (é)")),
        ("", &[], json!(null)),
        (
            "identity.user_agent = 'Team/2'",
            &["User-Agent: Own/1"],
            json!("Team/2"),
        ),
    ] {
        let (proxy, site) = (Proxy::start(settings), Site::http("a.test", ""));
        proxy.send("GET", &site, "/", sent).response();
        assert_eq!(proxy.home.recorded(1, &[])[0]["user_agent"], recorded);
        assert_eq!(json!(site.pages()[0].header("user-agent")), recorded);
    }
}

#[test]
fn bytes_are_those_of_the_body_however_and_whenever_it_ends() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", PRIVATE));
    let gate = Gate::default();
    let chunk = raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n");
    site.on("/slow", [chunk, gate.step(), raw("2\r\nde\r\n0\r\n\r\n")])
        .on("/large", [ok(&"x".repeat(300_000))])
        .on("/empty", [reply(204, &[], "")])
        .on("/cut", [raw(HALF), Step::Close]);
    let mut slow = proxy.start_get(&site, "/slow");
    assert!(proxy.home.recorded(1, &[])[0]["bytes"].is_null());
    gate.open();
    slow.response();
    proxy.outcomes(&site, ["/large", "/empty", "/private/"]);
    assert!(proxy.start_get(&site, "/cut").try_response().is_err());
    eventually("the sizes", || {
        let sizes = column(&proxy.home.recorded(5, &[]), "bytes");
        (sizes == json!([5, 300_000, 0, null, 4])).then_some(())
    });
}

#[test]
fn a_star_matches_subdomains_at_any_depth_and_nothing_else() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", ""));
    let hosts = ["a.b.shop.test", "img.shop.test", "shop.test", "myshop.test"];
    for host in hosts {
        proxy
            .connect()
            .get(&format!("http://{host}:{}/", site.port));
    }
    proxy.home.recorded(4, &[]);
    let found = proxy.home.recorded(0, &["--host", "*.Shop.test"]);
    assert_eq!(column(&found, "host"), json!(hosts[..2]));
    let report = proxy.home.call(&["report", "--host", "*.shop.test"]);
    assert!(report.ok().contains("to 2 hosts"), "{report:?}");
    let wrong = proxy.home.call(&["log", "--host", "shop.*"]);
    wrong.assert_exit(2, &["as *.shop.example"]);
}

#[test]
fn a_record_of_refusals_has_a_cut_body_and_the_true_gap_before_a_reported_request() {
    let proxy = Proxy::start("mode = 'report'\nlog.record = 'refused'");
    let site = Site::http("a.test", PRIVATE);
    site.on("/cut", [raw(HALF), Step::Close]);
    proxy.outcomes(&site, ["/whole", "/private/"]);
    assert!(proxy.start_get(&site, "/cut").try_response().is_err());
    let rows = proxy.home.recorded(2, &[]);
    let reasons = json!(["robots-disallow", "upstream-protocol"]);
    assert_eq!(column(&rows, "reason"), reasons);
    assert!(rows[0]["gap_ms"].is_u64(), "{rows:?}");
}

#[test]
#[cfg(unix)]
fn neither_a_head_nor_half_a_body_makes_good_a_lost_url_for_run_or_its_record() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let job = Job::start(&home, &[]);
    for path in ["/head", "/half", "/whole"] {
        site.on(path, [reply(404, &["cf-mitigated: challenge"], "")]);
        job.connect().get(&site.url(path));
        job.connect().get(&site.url("/ends-the-streak"));
    }
    site.on("/head", [ok("")])
        .on("/half", [raw(HALF), Gate::default().step()])
        .on("/whole", [ok("whole")]);
    for (method, path) in [("HEAD", "/head"), ("GET", "/half")] {
        let request = format!("{method} {}", site.url(path));
        job.connect().send(&request, &[]).head().unwrap();
    }
    job.connect().get(&site.url("/whole"));
    job.end().assert_exit(0, &["0 refused, 2 lost"]);
    let lost = column(&home.recorded(0, &["--lost"]), "url");
    assert_eq!(lost, json!([site.url("/head"), site.url("/half")]));
}
