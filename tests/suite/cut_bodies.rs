//! A body that the site cuts short, as the record, the log, the metrics and `run` tell of it.

use serde_json::json;

use crate::harness::*;

const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf";

#[test]
fn a_body_that_stalls_is_one_allowed_request_with_a_reason_everywhere() {
    let proxy = Proxy::start("network.response_timeout = '1s'");
    let site = Site::http("a.test", "User-agent: *\nAllow: /page");
    site.on("/page", [raw(HALF), Gate::default().step()]);
    let _client = proxy.start_get(&site, "/page");

    let lost = proxy.home.recorded(1, &["--lost"]);
    assert_eq!(proxy.home.recorded(1, &[]), lost);
    assert_eq!(
        json!([lost[0]["decision"], lost[0]["status"], lost[0]["reason"]]),
        json!(["allowed", 200, "upstream-timeout"])
    );
    let cause = lost[0]["cause"].as_str().unwrap();
    let page = proxy
        .admin("/decisions?reason=upstream-timeout", &[])
        .text();
    assert!(
        page.contains(&format!("upstream-timeout ({cause})")),
        "{page}"
    );

    assert!(
        proxy
            .wait_for_log("was cut short")
            .contains(r#""level":"warn""#)
    );
    assert_eq!(proxy.log().matches("was cut short").count(), 1);
    assert_eq!(proxy.decisions(1).len(), 1);

    let metrics = proxy.admin("/metrics", &[]).text();
    let counts = |name| metrics.lines().filter(move |line| line.starts_with(name));
    assert!(
        counts("crawlgate_requests_total")
            .map(|line| line.ends_with(" 1"))
            .eq([true])
    );
    assert!(
        counts("crawlgate_bodies_cut_total")
            .eq([r#"crawlgate_bodies_cut_total{reason="upstream-timeout"} 1"#])
    );

    assert_eq!(
        proxy.get(site.on("/page", [ok("whole")]), "/page").text(),
        "whole"
    );
    proxy.home.recorded(2, &[]);
    assert!(proxy.home.recorded(0, &["--lost"]).is_empty());
}

#[test]
#[cfg(unix)]
fn run_says_that_a_body_was_cut_and_counts_it_as_lost_and_unfinished() {
    let home = Home::new("network.response_timeout = '1s'");
    let site = Site::http("a.test", "");
    site.on("/", [raw(HALF), Gate::default().step()]);
    let job = Job::start(&home, &["--fail-on", "unfinished"]);
    let mut client = job.connect();
    client.send(&format!("GET {}", site.url("/")), &[]);
    home.recorded(1, &["--lost"]);
    job.end().assert_exit(
        1,
        &[
            "failed: upstream-timeout (the body was cut short",
            "1 lost at a.test: upstream-timeout",
            "1 unfinished at a.test",
            "1 requests, 1 allowed, 0 refused, 1 lost",
        ],
    );
}
