//! The headers with which a client waits, a browser's visits, and what crawlgate says of a wait.

use crate::harness::*;

const DOCUMENT: &[&str] = &["Sec-Fetch-Dest: document", "Sec-Fetch-Site: none"];
const IMAGE: &[&str] = &["Sec-Fetch-Dest: image", "Sec-Fetch-Site: same-origin"];
const SLOW: &str = "User-agent: *\nCrawl-delay: 600\n";

#[test]
fn a_job_is_recorded_as_text_and_no_crawlgate_header_reaches_the_site() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", ""));
    let headers = [
        "Crawlgate-Job: %3Dcaf%C3%A9%1B",
        "crawlgate-timeout: 9",
        "Crawlgate-New: 1",
    ];
    assert_eq!(
        proxy
            .send("GET", &site, "/job", &headers)
            .response()
            .outcome(),
        "200"
    );
    proxy.get(&site, "/plain");
    for name in ["Crawlgate-Job", "Crawlgate-Timeout", "Crawlgate-New"] {
        assert_eq!(site.pages()[0].header(name), None);
    }
    assert!(proxy.home.recorded(2, &[])[1]["job"].is_null());
    let found = proxy.home.recorded(1, &["--job", "=café\x1b"]);
    assert_eq!(
        (found.len(), &found[0]["url"]),
        (1, &site.url("/job").into())
    );
    assert!(
        proxy
            .home
            .call(&["log"])
            .ok()
            .contains("job \"=café\\u{1b}\"")
    );
    assert!(
        proxy
            .home
            .call(&["log", "--format", "csv"])
            .ok()
            .contains(",'=café\\u{1b}")
    );
}

#[test]
fn a_refusal_names_the_cure_for_its_own_cause() {
    let (proxy, site) = (
        Proxy::start("pace.max_wait = '1s'"),
        Site::http("a.test", ""),
    );
    let gate = Gate::default();
    site.on("/slow", [gate.step(), ok("late")]);
    let slow = proxy
        .send("GET", &site, "/slow", &["Crawlgate-Timeout: 0.5"])
        .response();
    assert_eq!(slow.outcome(), "upstream-timeout");
    assert!(
        slow.text().contains("raise the client's own time-out"),
        "{}",
        slow.text()
    );
    let behind = proxy.get(&site, "/behind");
    assert_eq!(behind.outcome(), "wait-too-long");
    assert!(
        behind.text().contains("raise concurrency"),
        "{}",
        behind.text()
    );
    gate.open();
}

#[test]
fn across_processes_a_file_goes_with_its_page_and_the_record_measures_from_page_to_page() {
    let (store, site) = (Store::local(), Site::https("a.test", SLOW));
    let [one, other] = [(); 2].map(|()| store.replica("pace.assets = 'with-page'"));
    let ask = |proxy: &Proxy, headers| proxy.send("GET", &site, "/", headers).response();
    for (proxy, headers, outcome) in [
        (&one, DOCUMENT, "200"),
        (&one, IMAGE, "200"),
        (&one, IMAGE, "200"),
        (&other, DOCUMENT, "wait-too-long"),
        (&other, IMAGE, "wait-too-long"),
    ] {
        assert_eq!(ask(proxy, headers).outcome(), outcome);
    }
    assert_paced(site.pages(), ms(100), 3);
    let recorded = one.home.recorded(3, &[]);
    assert!(recorded.iter().all(|decision| decision["gap_ms"].is_null()));
}

#[cfg(unix)]
#[test]
fn run_names_the_flag_for_files_only_when_it_would_have_helped() {
    for (flags, second, outcome, is_named) in [
        (&[][..], IMAGE, "wait-too-long", true),
        (&[], DOCUMENT, "wait-too-long", false),
        (&["--assets-with-page"], IMAGE, "200", false),
    ] {
        let (home, site) = (Home::new(""), Site::http("a.test", SLOW));
        let job = Job::start(&home, flags);
        let request = format!("GET {}", site.url("/"));
        job.connect().send(&request, DOCUMENT).response();
        assert_eq!(
            job.connect().send(&request, second).response().outcome(),
            outcome
        );
        assert_eq!(job.end().stderr.contains("--assets-with-page"), is_named);
    }
}

#[test]
fn a_tunnel_that_is_dropped_is_taken_for_distrust_unless_its_client_is_a_browser() {
    let (proxy, site) = (Proxy::start(""), Site::https("a.test", ""));
    // The first byte of a TLS hello.
    let break_off = |authority| proxy.open_tunnel(authority).write([22]).unwrap();
    break_off("before.test:443");
    proxy.wait_for_log("handshake for before.test");
    proxy.send("GET", &site, "/", DOCUMENT).response();
    break_off("after.test:443");
    drop(proxy.tunnel(&site));
    // No browser fails like this, and its warning comes last.
    let mut garbled = proxy.open_tunnel("garbled.test:443");
    settle();
    garbled.write([22, 3, 3, 0, 4, 99, 0, 0, 0]).unwrap();
    proxy.wait_for_log("handshake for garbled.test");
    assert_eq!(
        proxy.log().matches("TLS handshake for").count(),
        2,
        "{}",
        proxy.log()
    );
}
