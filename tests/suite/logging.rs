//! One line per request, with no secrets.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

#[test]
fn each_request_makes_one_line_with_every_field() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", PRIVATE));
    proxy
        .send(
            "GET",
            &site,
            "/private/x?page=2&api_key=hush",
            &["User-Agent: AcmeBot/1", "Cookie: hush"],
        )
        .response();
    proxy.send("POST", &site, "/hook/hush", &[]).response();
    let mut lines = proxy.decisions(2);
    for line in &mut lines {
        let line = line.as_object_mut().unwrap();
        line.remove("time")
            .unwrap()
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap();
        line.remove("cause").unwrap();
    }
    let refused = json!({
        "level": "warn", "decision": "refused", "method": "GET", "url": site.url("/private/x?page=2&api_key=REDACTED"),
        "status": 403, "reason": "robots-disallow", "rule": "Disallow: /private/", "line": 2,
        "job": null, "run": null, "agent": "AcmeBot", "client": "127.0.0.1", "wait_ms": 0, "would_wait_ms": null,
    });
    let allowed = json!({
        "level": "info", "decision": "allowed", "method": "POST", "url": site.url(""),
        "status": 200, "reason": null, "rule": null, "line": null,
        "job": null, "run": null, "agent": null, "client": "127.0.0.1", "wait_ms": 0, "would_wait_ms": null,
    });
    assert_eq!(lines, [refused, allowed]);
    assert!(!proxy.log().contains("hush"));
}

#[test]
fn pipelined_requests_are_logged_in_their_order() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    let mut wire = proxy.connect();
    wire.write(
        ["/a", "/private/b"]
            .map(|path| format!("GET {} HTTP/1.1\r\n\r\n", site.url(path)))
            .concat(),
    )
    .unwrap();
    let found: Vec<_> = proxy
        .decisions(2)
        .iter()
        .map(|line| line["decision"].clone())
        .collect();
    assert_eq!(found, ["allowed", "refused"]);
}

#[test]
fn exempt_tunnelled_and_failed_requests_say_so() {
    let proxy = Proxy::start(
        "hosts = [{match = 'a.test', action = 'exempt', reason = 'ours'}, {match = 'b.test', action = 'tunnel', reason = 'pinned'}]",
    );
    let (ours, pinned) = (Site::http("a.test", ""), Site::https("b.test", ""));
    proxy.outcomes(ours.on("/junk", [raw("junk\r\n\r\n")]), ["/hush", "/junk"]);
    proxy.open_tunnel(&pinned.authority());
    let found: Vec<_> = proxy
        .decisions(3)
        .iter()
        .map(|line| json!([line["decision"], line["url"]]))
        .collect();
    assert_eq!(
        found,
        [
            json!(["exempt", ours.url("")]),
            json!(["failed", ours.url("")]),
            json!(["tunnel", pinned.url("")])
        ]
    );
}

#[test]
fn start_up_says_where_it_listens_where_the_ca_is_and_what_to_export() {
    let (proxy, site) = (
        Proxy::start("log.format = 'text'"),
        Site::http("a.test", PRIVATE),
    );
    proxy.wait_for_log(&format!("export http_proxy={}", proxy.url()));
    proxy.wait_for_log(&format!(
        "trust the CA in {}",
        proxy.home.path("state/ca/ca.pem").display()
    ));
    proxy.get(&site, "/private/x");
    let expected = format!(
        "WARN  decision=refused method=GET url={} status=403 reason=robots-disallow rule=\"Disallow: /private/\" line=2 ",
        site.url("/private/x")
    );
    proxy.wait_for_log(&expected);
}

#[test]
fn a_stderr_that_nobody_reads_stops_no_request_and_the_loss_is_reported() {
    let (home, site) = (Home::new(""), Site::http("a.test", PRIVATE));
    let mut serve = Running::start(home.crawlgate(&["serve"]).stderr(Stdio::piped()));
    let mut lines = BufReader::new(serve.0.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let mut wire = Wire::to(announced_port(&lines.next().unwrap()).unwrap());
    let long = site.url(&format!("/private/{}", "x".repeat(60_000)));
    assert!((0..200).all(|_| wire.get(&long).outcome() == "robots-disallow"));
    let reader =
        std::thread::spawn(move || lines.any(|line| line.contains("log lines were dropped")));
    eventually("the loss to be reported", || {
        reader.is_finished().then_some(())
    });
    assert!(reader.join().unwrap());
}
