//! The client matrix: real programs, from `tests/clients`, that know nothing of crawlgate.

use std::time::Instant;

use crate::harness::*;

const URLS: [&str; 4] = [
    "http://a.test/open",
    "http://a.test/private/x",
    "https://a.test/open",
    "https://a.test/private/x",
];
const STATUSES: &str = "200\n403\n200\n403\n";
const CURL: &[&str] = &[
    "curl",
    "-sS",
    "-m60",
    "-w%{http_code}\n",
    "-opage",
    "-opage",
    "-opage",
    "-opage",
];
const PHP: &str = r#"foreach (array_slice($argv, 1) as $url) {
    $page = curl_init($url);
    curl_setopt($page, CURLOPT_RETURNTRANSFER, true);
    curl_exec($page);
    printf("%d\n", curl_getinfo($page, CURLINFO_RESPONSE_CODE));
}"#;

pub fn source(name: &str) -> String {
    format!("{}/tests/clients/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// `a.test` on its usual ports, and no other host, whatever a browser asks for by itself.
fn usual_ports(sites: &[Site; 2]) -> String {
    format!(
        "network.resolve = {{'a.test:80' = '127.0.0.1:{}', 'a.test:443' = '127.0.0.1:{}'}}
         hosts = [{{match = '*', action = 'block'}}, {{match = 'a.test'}}]",
        sites[0].port, sites[1].port
    )
}

fn paced_sites(seconds: &str) -> [Site; 2] {
    Site::both("a.test", &format!("{PRIVATE}Crawl-delay: {seconds}"))
}

fn assert_only_open_pages_came(sites: &[Site; 2], gap: u64, count: usize) {
    let pages: Vec<_> = sites.iter().flat_map(Site::pages).collect();
    assert!(
        pages.iter().all(|page| page.target() == "/open"),
        "{pages:?}"
    );
    assert_paced(pages, ms(gap), count);
}

/// The command gets the allowed page, sees the 403 and is paced, over HTTP and HTTPS.
#[track_caller]
fn assert_gated(flags: &[&str], command: &[&str]) {
    let sites = paced_sites("1");
    // The state folder's name would trip any runtime whose variable is quoted wrongly.
    let home = Home::new(&format!(
        "state_dir = '''it's a \"$folder\"'''\n{}",
        usual_ports(&sites)
    ));
    let ended = home.call(&[&["run"], flags, &["--"], command, &URLS].concat());
    assert_eq!(ended.ok(), STATUSES, "{ended:?}");
    assert!(
        ended
            .stderr
            .ends_with("crawlgate: 4 requests, 2 allowed, 2 refused, 0 lost\n"),
        "{ended:?}"
    );
    assert!(
        !ended.stderr.contains("handshake"),
        "a false alarm: {ended:?}"
    );
    assert_only_open_pages_came(&sites, 1000, 2);
}

/// Declares one test per client: what it needs, `run`'s flags, and the command.
macro_rules! matrix {
    ($($name:ident: $needs:literal, $flags:expr, $command:expr;)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $name() {
            assert_gated(&$flags, &$command);
        }
    )*};
}

matrix! {
    curl: "needs curl", [], CURL[..];
    wget: "needs wget", [], ["sh", "-c", "wget -S -t1 -O page \"$@\" 2>&1 | sed -n 's|^  HTTP/1.1 \\([0-9]*\\).*|\\1|p'", "sh"];
    urllib: "needs python3", [], ["python3", &source("with_urllib.py")];
    urllib_on_3_13: "needs python3.13", [], ["python3.13", &source("with_urllib.py")];
    requests: "needs python3 with requests", [], ["python3", &source("with_requests.py")];
    httpx: "needs python3 with httpx", [], ["python3", &source("with_httpx.py")];
    aiohttp_with_trust_env: "needs python3 with aiohttp", [], ["env", "TRUST_ENV=1", "python3", &source("with_aiohttp.py")];
    aiohttp: "needs python3 with aiohttp", [], ["python3", &source("with_aiohttp.py")];
    urllib3: "needs python3 with urllib3", [], ["python3", &source("with_urllib3.py")];
    crawlee_for_python: "needs python3 with Crawlee", [], ["python3", &source("with_crawlee.py")];
    aiohttp_websockets: "needs python3 with aiohttp", [], ["python3", &source("with_aiohttp_websocket.py")];
    scrapy: "needs python3 with Scrapy", [], ["python3", &source("with_scrapy.py")];
    node_fetch: "needs Node 24 as node", [], ["node", &source("with_fetch.mjs")];
    node_20_fetch: "needs Node 20 as node20", [], ["node20", &source("with_fetch.mjs")];
    node_axios: "needs Node 24 as node, and npm install in tests/clients", [], ["node", &source("with_axios.mjs")];
    go: "needs go", [], ["go", "run", &source("with_go.go")];
    java: "needs a JDK", [], ["java", &source("WithJava.java")];
    php_curl: "needs php with curl", [], ["php", "-r", PHP];
    perl_lwp: "needs perl with LWP::Protocol::https", [], ["perl", "-MLWP::UserAgent", "-E", "say LWP::UserAgent->new->get($_)->code for @ARGV"];
    perl_mojo: "needs perl with Mojolicious and IO::Socket::SSL", [], ["perl", "-MMojo::UserAgent", "-E", "say Mojo::UserAgent->new->get($_)->result->code for @ARGV"];
    ruby: "needs ruby", [], ["ruby", "-rnet/http", "-e", "ARGV.each { |url| puts Net::HTTP.get_response(URI(url)).code }"];
    deno: "needs deno", [], ["env", "DENO_NO_UPDATE_CHECK=1", "deno", "run", "-A", "--no-config", &source("with_fetch.mjs")];
}

#[cfg(target_os = "linux")]
mod captured {
    use super::*;

    matrix! {
        default_aiohttp: "needs user namespaces, and python3 with aiohttp", ["--capture", "--no-adapters"], ["python3", &source("with_aiohttp.py")];
        bare_urllib3: "needs user namespaces, and python3 with urllib3", ["--capture", "--no-adapters"], ["python3", &source("with_urllib3.py")];
        http_client: "needs user namespaces and python3", ["--capture"], ["python3", &source("with_http_client.py")];
        node_20_fetch: "needs user namespaces, and Node 20 as node20", ["--capture", "--no-adapters"], ["node20", &source("with_fetch.mjs")];
        curl_noproxy: "needs user namespaces and curl", ["--capture"], [CURL, &["--noproxy", "*"]].concat();
        curl_by_its_variables: "needs user namespaces and curl", ["--capture"], CURL[..];
    }
}

/// Not in the matrix, because it drops a handshake on purpose, which the summary mentions.
#[test]
#[ignore = "needs Node 24 as node, and npm install in tests/clients"]
fn crawlee_for_node() {
    let sites = paced_sites("1");
    let command = ["run", "--", "node", &source("with_crawlee.mjs")];
    let ended = Home::new(&usual_ports(&sites)).call(&[command, URLS].concat());
    assert_eq!(ended.ok(), STATUSES, "{ended:?}");
    assert_only_open_pages_came(&sites, 1000, 2);
}

#[test]
#[ignore = "needs curl, and python3 with requests"]
fn three_processes_with_only_variables_set_keep_one_pace_at_serve() {
    for command in [CURL, &["python3", &source("with_requests.py")]] {
        let sites = paced_sites("0.2");
        let proxy = Proxy::start(&usual_ports(&sites));
        let run = || {
            let mut client = proxy.home.program(command[0]);
            client
                .args(&command[1..])
                .args(URLS)
                .envs(["http_proxy", "https_proxy"].map(|name| (name, proxy.url())));
            client.envs(
                ["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"]
                    .map(|name| (name, proxy.home.path("state/ca/ca.pem"))),
            );
            assert_eq!(finish(&mut client).ok(), STATUSES);
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(run))));
        assert_only_open_pages_came(&sites, 200, 6);
    }
}

#[test]
#[ignore = "needs python3 with httpx"]
fn the_time_out_that_the_summary_advises_is_enough() {
    let run = |timeout: &str| {
        let sites = paced_sites("0.5");
        let urls: Vec<_> = (0..12).map(|n| format!("https://a.test/{n}")).collect();
        finish(
            Home::new(&usual_ports(&sites))
                .crawlgate(&[
                    "run",
                    "--no-adapters",
                    "--",
                    "python3",
                    &source("with_httpx_at_once.py"),
                    timeout,
                ])
                .args(urls),
        )
    };
    let impatient = run("2");
    assert!(impatient.ok().trim().parse::<usize>().unwrap() < 12);
    impatient.assert_exit(0, &["lost at a.test: the client gave up"]);
    let advised = impatient
        .stderr
        .split_once("Raise its time-out to ")
        .unwrap()
        .1
        .split_once('s')
        .unwrap()
        .0;
    assert_eq!(run(advised).ok(), "12\n");
}

#[test]
#[ignore = "needs Node 24 as node, wget and python3"]
fn a_client_that_distrusts_the_ca_is_logged_however_it_hangs_up() {
    let home = Home::new(&usual_ports(&paced_sites("0")));
    for command in [
        &["node", &source("with_fetch.mjs")][..],
        &["wget", "-q", "-t1"],
        &["python3", &source("with_urllib.py")],
    ] {
        let unset = [
            "run",
            "--",
            "env",
            "-uNODE_EXTRA_CA_CERTS",
            "-uWGETRC",
            "-uSSL_CERT_FILE",
        ];
        let call = || home.call(&[&unset, command, &[URLS[2]]].concat());
        // On a busy machine, a client may hang up too late to be told from a spare connection.
        let warning = (0..5)
            .map(|_| call())
            .inspect(|ended| println!("{ended:?}"))
            .find(|ended| ended.stderr.contains("TLS handshake for a.test"));
        assert!(
            warning.is_some_and(|ended| ended.stderr.contains("make it trust")),
            "{command:?}"
        );
    }
}

#[test]
#[ignore = "needs chromium"]
fn chromium() {
    let sites = paced_sites("2\nDisallow: /favicon.ico");
    for site in &sites {
        site.on(
            "/open",
            [reply(
                200,
                &["Content-Type: text/html"],
                "<link rel=icon href=data:,>welcome",
            )],
        );
    }
    let ended = Home::new(&usual_ports(&sites))
        .call(&[&["run", "--", "sh", &source("with_chromium.sh")][..], &URLS].concat());
    assert_eq!(
        ["welcome", "robots-disallow"].map(|text| ended.ok().matches(text).count()),
        [2, 2],
        "{ended:?}"
    );
    assert_only_open_pages_came(&sites, 2000, 2);
}

#[test]
#[ignore = "needs chromium"]
fn chromium_loads_a_page_with_30_assets_within_30_seconds_at_the_default_pace() {
    let sites = Site::both("a.test", PRIVATE);
    let tags = (0..10).map(|n| {
        format!(
            "<link rel=stylesheet href=/{n}.css><script src=/{n}.js></script><img src=/{n}.png>"
        )
    });
    let page = format!(
        "<link rel=icon href=data:,><body onload='document.title=\"load\"+\"ed\"'>{}",
        tags.collect::<String>()
    );
    sites[1].on("/", [reply(200, &["Content-Type: text/html"], page)]);
    let home = Home::new(&format!("pace.delay = '1s'\n{}", usual_ports(&sites)));
    assert!(
        home.call(&[
            "run",
            "--",
            "sh",
            &source("with_chromium.sh"),
            "https://a.test/"
        ])
        .ok()
        .contains("<title>loaded")
    );
    let (pages, end) = (sites[1].pages(), Instant::now());
    println!("Chromium loaded the page in {:?}", end - pages[0].at);
    assert!(end - pages[0].at < ms(30_000));
    assert_paced(pages, ms(100), 31);
}
