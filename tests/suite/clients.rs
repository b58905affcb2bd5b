//! Real programs that know nothing of crawlgate, steered by environment variables alone.

use std::process::Command;

use crate::harness::*;

const REQUESTS: &str = "
import sys, requests
for url in sys.argv[1:]:
    print(requests.get(url, timeout=60).status_code)
";

/// Three copies at once, over HTTP and HTTPS: each sees the 403s, and together they keep the pace.
fn assert_gated(client: impl Fn(&Home, &[String]) -> Command + Sync) {
    let proxy = Proxy::start("");
    let sites = Site::both("a.test", &format!("{PRIVATE}Crawl-delay: 0.2"));
    let urls: Vec<_> =
        sites.iter().flat_map(|site| [site.url("/open"), site.url("/private/x")]).collect();
    let run = || {
        let mut command = client(&proxy.home, &urls);
        command.envs(["http_proxy", "https_proxy"].map(|name| (name, proxy.url())));
        command.envs(
            ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
                .map(|name| (name, proxy.home.path("state/ca/ca.pem"))),
        );
        assert_eq!(finish(&mut command).ok(), "200\n403\n200\n403\n");
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(run))));
    let pages: Vec<_> = sites.iter().flat_map(Site::pages).collect();
    assert!(pages.iter().all(|page| page.target() == "/open"));
    assert_paced(pages, ms(200), 6);
}

#[test]
#[ignore = "needs curl"]
fn curl_is_gated() {
    assert_gated(|home, urls| {
        let mut curl = home.program("curl");
        curl.args(["-sS", "-m60", "-w%{http_code}\n"])
            .args(urls.iter().flat_map(|url| ["-opage", url]));
        curl
    });
}

#[test]
#[ignore = "needs python3 with requests"]
fn python_requests_is_gated() {
    assert_gated(|home, urls| {
        let mut python = home.program("python3");
        python.args(["-c", REQUESTS]).args(urls);
        python
    });
}
