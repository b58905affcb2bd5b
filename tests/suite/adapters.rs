//! The adapters, in real libraries and browsers: the newest of each, and one about two years old.

use std::collections::{BTreeMap, BTreeSet};

use crate::clients::source;
use crate::harness::*;

/// What every script allows a site, in seconds.
const TIMEOUT: &str = "3";
/// Longer than any test, so that only a time-out ends it.
const SILENCE: Step = Step::Sleep(std::time::Duration::from_secs(25));

/// An interpreter, and a client of `at_once.py` or `at_once.mjs`.
type Client = (&'static str, &'static str);

fn command((interpreter, client): Client, timeout: &str, urls: &[String]) -> Vec<String> {
    let extension = if interpreter.starts_with("node") {
        "mjs"
    } else {
        "py"
    };
    let script = source(&format!("at_once.{extension}"));
    let words = [interpreter, &script, client, timeout].map(String::from);
    [&words, urls].concat()
}

fn run(home: &Home, flags: &[&str], command: &[String]) -> Ended {
    let ended = finish(
        home.crawlgate(&[&["run"], flags, &["--"]].concat())
            .args(command),
    );
    assert!(!ended.stderr.contains("adapter failed"), "{ended:?}");
    ended
}

fn variables(home: &Home, flags: &[&str]) -> BTreeMap<String, String> {
    let printed = home.call(&[&["env", "--format", "json"], flags].concat());
    serde_json::from_str(printed.ok()).unwrap()
}

fn redirect_to(url: &str) -> [Step; 1] {
    [reply(302, &[&format!("Location: {url}")], "")]
}

/// At a team's proxy, queues longer than the time-out and than `max_wait` cost no page.
fn assert_waits(client: Client, timeout: &str) {
    let sites = Site::both("a.test", "User-agent: *\nCrawl-delay: 0.8");
    sites[0].on("/0", redirect_to(&sites[1].url("/moved")));
    let proxy = Proxy::start(&format!(
        "pace = {{max_wait = '2s', max_hold = '2m'}}{}",
        crate::harness::client("ann", "")
    ));
    proxy.home.write("ca.pem", proxy.ca());
    let url = proxy.url().replace("//", "//ann:hush@");
    let urls: Vec<_> = (0..7)
        .map(|n| sites[usize::from(n > 2)].url(&format!("/{n}")))
        .collect();
    let flags = ["--proxy", &url, "--ca", "ca.pem"];
    let ended = run(&proxy.home, &flags, &command(client, timeout, &urls));
    assert_eq!(ended.ok().trim(), ["200"; 7].join(" "), "{ended:?}");
    assert_paced(sites.iter().flat_map(Site::pages).collect(), ms(800), 8);
}

/// A slow site raises the library's own error, whether crawlgate reads the request or not.
fn assert_times_out(client: Client) {
    let [slow, stalls, own_504, moved] =
        ["a.test", "b.test", "c.test", "kept.api.test"].map(|host| Site::https(host, ""));
    let (tunnelled, direct) = (Site::https("x.api.test", ""), Site::http("localhost", ""));
    for site in [&slow, &tunnelled, &direct] {
        site.on("/slow", [SILENCE]);
    }
    let half = raw("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no");
    stalls.on("/", [half, SILENCE]);
    own_504.on("/", [reply(504, &[], "")]);
    moved.on("/", redirect_to(&tunnelled.url("/slow")));
    let home = Home::new(
        "hosts = [{match = '*.api.test', action = 'tunnel', reason = 'an API'}, {match = 'kept.api.test'}]",
    );
    let (urls, expected): (Vec<_>, Vec<_>) = [
        (slow.url("/slow"), "timeout"),
        (stalls.url("/"), "timeout"),
        (own_504.url("/"), "504"),
        (moved.url("/"), "timeout"),
        (tunnelled.url("/"), "200"),
        (direct.url("/slow"), "timeout"),
    ]
    .into_iter()
    .unzip();
    // Unread requests keep their real timer, and Node's first TLS is slow on a busy machine.
    let is_node = client.0.starts_with("node");
    let timeout = if is_node { "8" } else { TIMEOUT };
    let ended = run(&home, &[], &command(client, timeout, &urls));
    assert_eq!(ended.ok().trim(), expected.join(" "), "{ended:?}");
    let unread = [tunnelled.pages(), direct.pages()].concat();
    assert_eq!(unread.len(), 3);
    for request in unread {
        assert_eq!(request.header("crawlgate-timeout"), None);
    }
}

/// Declares both tests for each client.
macro_rules! libraries {
    ($($name:ident: $interpreter:literal $client:literal;)*) => {$(
        mod $name {
            #[test]
            #[ignore = "needs the clients that .ci/run installs"]
            fn waits() {
                super::assert_waits(($interpreter, $client), super::TIMEOUT);
            }

            #[test]
            #[ignore = "needs the clients that .ci/run installs"]
            fn times_out() {
                super::assert_times_out(($interpreter, $client));
            }
        }
    )*};
}

libraries! {
    urllib: "python3.13" "urllib";
    urllib_old: "python3.9" "urllib";
    urllib3: "python3" "urllib3";
    urllib3_old: "python3.9" "urllib3";
    requests: "python3" "requests";
    requests_old: "python3.9" "requests";
    httpx: "python3" "httpx";
    httpx_in_threads: "python3" "httpx-threads";
    httpx_old: "python3.9" "httpx";
    aiohttp: "python3" "aiohttp";
    aiohttp_with_sock_read: "python3" "aiohttp-sock-read";
    aiohttp_old: "python3.9" "aiohttp";
    scrapy: "python3" "scrapy";
    scrapy_old: "python3.9" "scrapy";
    fetch: "node" "fetch";
    fetch_with_any_signal_in_a_request: "node" "fetch-request";
    fetch_on_node_20: "node20" "fetch";
    fetch_on_node_26: "node26" "fetch";
    axios: "node" "axios";
    axios_imported_on_node_20: "node20" "axios-imported";
    axios_imported_on_node_26: "node26" "axios-imported";
    axios_with_no_redirects: "node" "axios-no-redirects";
    axios_old: "node20" "axios-old";
}

#[test]
#[ignore = "needs the clients that .ci/run installs"]
fn the_wait_for_a_librarys_own_pool_costs_no_page() {
    at_the_same_time(["aiohttp-pool", "httpx-pool", "urllib3-pool"], |client| {
        assert_waits(("python3", client), TIMEOUT)
    });
}

#[test]
#[ignore = "needs the clients that .ci/run installs"]
fn a_call_with_the_default_time_out_or_none_waits_past_max_wait() {
    let clients = [
        ("python3", "aiohttp"),
        ("python3", "requests"),
        ("node", "fetch"),
        ("node", "axios"),
    ];
    at_the_same_time(clients, |client| assert_waits(client, "default"));
}

/// `PAGES=200 CRAWL_DELAY_MS=2000` makes the queue outlast the defaults of 300 s.
fn assert_gets_every_page_once(client: Client, timeout: &str, flags: &[&str]) {
    let (count, gap) = (setting("PAGES", 15), ms(setting("CRAWL_DELAY_MS", 500)));
    let robots = format!("User-agent: *\nCrawl-delay: {}", gap.as_secs_f64());
    let site = Site::https("a.test", &robots);
    let urls: Vec<_> = (0..count).map(|n| site.url(&format!("/{n}"))).collect();
    let ended = run(&Home::new(""), flags, &command(client, timeout, &urls));
    assert_eq!(ended.ok().trim(), vec!["200"; urls.len()].join(" "));
    let pages = site.pages();
    let shortest = pages.windows(2).map(|pair| pair[1].at - pair[0].at).min();
    let took = pages[pages.len() - 1].at - pages[0].at;
    println!(
        "{client:?} {flags:?}: {} pages in {took:?}, at least {shortest:?} apart",
        pages.len()
    );
    assert_eq!(BTreeSet::from_iter(site.paths()).len(), urls.len());
    assert_paced(pages, gap, urls.len());
}

#[test]
#[ignore = "needs the clients that .ci/run installs"]
fn concurrent_scripts_get_every_page_once_at_the_sites_pace() {
    let scripts = [
        (("python3", "httpx"), "default"),
        (("python3", "httpx-semaphore"), "default"),
        (("python3", "requests-retries"), "5"),
        (("python3", "aiohttp"), "default"),
        (("node", "fetch"), "default"),
    ];
    at_the_same_time(scripts, |(client, timeout)| {
        assert_gets_every_page_once(client, timeout, &[])
    });
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces, and python3 with aiohttp"]
fn concurrent_scripts_wait_under_capture_too() {
    assert_gets_every_page_once(("python3", "aiohttp"), "default", &["--capture"]);
}

#[test]
#[ignore = "needs python3 with requests"]
fn an_upload_that_fills_every_buffer_waits_too() {
    let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 4");
    let urls = [site.url("/1"), site.url("/2")];
    let command = command(("python3", "requests-upload"), TIMEOUT, &urls);
    assert_eq!(run(&Home::new(""), &[], &command).ok(), "200 200\n");
}

fn at_the_same_time<T: Send, const N: usize>(cases: [T; N], test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| test(case));
        }
    });
}

const PLAIN_CLIENTS: [Client; 2] = [("python3", "urllib"), ("node", "fetch")];

#[test]
#[ignore = "needs python3, and Node 24 as node"]
fn with_no_adapters_the_wait_counts_against_the_time_out() {
    at_the_same_time(PLAIN_CLIENTS, |client| {
        let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 60");
        let command = command(client, TIMEOUT, &[site.url("/1"), site.url("/2")]);
        let ended = run(&Home::new(""), &["--no-adapters"], &command);
        assert!(ended.ok().contains("timeout"), "{ended:?}");
    });
}

#[test]
#[ignore = "needs python3, and Node 24 as node"]
fn a_limit_of_the_proxys_that_comes_first_stays_a_504() {
    at_the_same_time(PLAIN_CLIENTS, |client| {
        let site = Site::http("a.test", "");
        site.on("/", [SILENCE]);
        let home = Home::new("network.response_timeout = '1s'");
        let ended = run(&home, &[], &command(client, "20", &[site.url("/")]));
        assert_eq!(ended.ok(), "504\n");
    });
}

#[test]
#[ignore = "needs python3 with requests, and axios"]
fn a_proxy_that_has_no_list_of_tunnels_gets_no_header() {
    at_the_same_time([("python3", "requests"), ("node20", "axios")], |client| {
        let (home, older) = (Home::new(""), Site::http("127.0.0.1", ""));
        let refusal = reply(400, &["Crawlgate-Reason: bad-request"], "");
        older.on("/tunnels", [refusal, Step::Close]);
        older.on("http://a.test/", [SILENCE]);
        let words = command(client, TIMEOUT, &["http://a.test/".into()]);
        let environment = variables(&home, &["--proxy", &older.url("")]);
        let ended = finish(home.program(&words[0]).args(&words[1..]).envs(environment));
        assert_eq!(ended.ok(), "timeout\n");
        let page = older.pages().pop().unwrap();
        assert_eq!(page.target(), "http://a.test/");
        assert_eq!(page.header("crawlgate-timeout"), None);
    });
}

#[test]
#[ignore = "needs Node 24 as node"]
fn a_scripts_own_abort_still_ends_the_wait() {
    let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 60");
    let script = "await fetch(process.argv[1]);
        const own = new AbortController();
        setTimeout(() => own.abort('enough'), 500);
        const signal = AbortSignal.any([AbortSignal.timeout(20000), own.signal]);
        await fetch(process.argv[1], { signal }).catch(console.log);";
    let command = ["node", "--input-type=module", "-e", script, &site.url("/")];
    let ended = run(&Home::new(""), &[], &command.map(String::from));
    assert_eq!((ended.ok(), site.pages().len()), ("enough\n", 1));
}

#[test]
#[ignore = "needs Node 20, 24 and 26 as node20, node and node26"]
fn a_request_with_a_time_out_keeps_its_class_its_referrer_and_its_body() {
    at_the_same_time(["node20", "node", "node26"], |node| {
        let site = Site::http("a.test", "User-agent: *\nCrawl-delay: 4");
        let script = "const url = process.argv[1];
            await fetch(url);
            class Own extends Request {}
            const options = { method: 'POST', body: 'text', referrer: `${url}from` };
            const request = new Own(url, { ...options, signal: AbortSignal.timeout(3000) });
            const { status } = await fetch(request);
            console.log(status, request instanceof Own, new Request(url).constructor === Request);";
        let command = [node, "--input-type=module", "-e", script, &site.url("/")];
        let ended = run(&Home::new(""), &[], &command.map(String::from));
        assert_eq!(ended.ok(), "200 true true\n");
        let page = site.pages().pop().unwrap();
        assert_eq!(page.header("referer"), Some(&*site.url("/from")));
        assert_eq!(page.header("content-length"), Some("4"));
    });
}

/// What a program prints in the environment of `env`, with no proxy running.
fn idle(home: &Home, command: &[&str]) -> Ended {
    let environment = variables(home, &["--proxy", "http://127.0.0.1:1"]);
    finish(
        home.program(command[0])
            .args(&command[1..])
            .envs(environment),
    )
}

#[test]
#[ignore = "needs python3, and Node 24 as node"]
fn a_fault_in_an_adapter_is_one_line_and_an_unknown_version_none() {
    for (python, node, lines) in [("0.29.0", "2.0.0", 1), ("1.0.0", "3.0.0", 0)] {
        let home = Home::new("");
        let engine = "./node_modules/n8n-core/dist/execution-engine/workflow-execute.js";
        home.write("httpx.py", format!("__version__ = '{python}'"));
        home.write(engine, "exports.version = 'loaded'");
        home.write(
            "node_modules/n8n-core/package.json",
            format!(r#"{{"version": "{node}"}}"#),
        );
        for command in [
            ["python3", "-c", "import httpx; print('loaded')"],
            ["node", "-p", &format!("require('{engine}').version")],
        ] {
            let ended = idle(&home, &command);
            assert_eq!(ended.ok(), "loaded\n");
            assert_eq!(ended.stderr.lines().count(), lines, "{ended:?}");
            assert_eq!(ended.stderr.matches("adapter failed").count(), lines);
        }
    }
}

#[test]
#[ignore = "needs python3"]
fn python_gets_no_library_and_no_path_of_ours_and_keeps_its_own_sitecustomize() {
    let home = Home::new("");
    home.write("own/sitecustomize.py", "print('own')");
    let script = "import sys; print(sorted(sys.modules.keys() - {'__future__'}), sys.path)";
    let [with, without] = [&[][..], &["--no-adapters"]].map(|flags| {
        let words = [&["run"], flags, &["--", "python3", "-c", script]].concat();
        finish(home.crawlgate(&words).env("PYTHONPATH", home.path("own")))
    });
    assert!(without.ok().starts_with("own\n["), "{without:?}");
    let ours = "'_crawlgate', '_crawlgate.faults', ";
    assert_eq!(with.ok().replace(ours, ""), without.ok());
}

#[test]
#[ignore = "needs Node 24 as node, and axios"]
fn an_n8n_workflows_name_is_the_job_of_its_requests() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let engine = "./node_modules/n8n-core/dist/execution-engine/workflow-execute.js";
    home.write(
        "node_modules/n8n-core/package.json",
        r#"{"version": "2.0.0"}"#,
    );
    home.write(
        engine,
        "exports.WorkflowExecute = class { async runNode(workflow, get) { await null; await get(process.argv[1]) } }",
    );
    let script = format!(
        "const engine = new (require('{engine}').WorkflowExecute)();
         engine.runNode({{ name: 'Prix\\n€' }}, fetch);
         engine.runNode({{ name: 'Stock' }}, require({:?}).get);",
        source("node_modules/axios/dist/node/axios.cjs")
    );
    let command = ["node", "-e", &script, &site.url("/")].map(String::from);
    run(&home, &[], &command).ok();
    let mut jobs: Vec<_> = home.recorded(2, &[]);
    jobs.sort_by_key(|decision| decision["job"].to_string());
    assert_eq!([&jobs[0]["job"], &jobs[1]["job"]], ["Prix\n€", "Stock"]);
}

#[test]
fn a_second_round_replaces_the_adapters_and_no_adapters_removes_them() {
    let home = Home::new("listen = '127.0.0.1:9309'");
    let again = |inherited: &BTreeMap<String, String>, flags: &[&str]| {
        let mut env = home.crawlgate(&[&["env", "--format", "json"], flags].concat());
        let mut found: BTreeMap<String, String> =
            serde_json::from_str(finish(env.envs(inherited)).ok()).unwrap();
        found.retain(|name, _| ["NODE_OPTIONS", "PYTHONPATH"].contains(&&**name));
        found
    };
    let own = [("NODE_OPTIONS", "--no-warnings"), ("PYTHONPATH", "mine")];
    let own = BTreeMap::from(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let first = again(&own, &[]);
    assert_ne!(first, own);
    assert_eq!(again(&first, &[]), first);
    assert_eq!(again(&first, &["--no-adapters"]), own);
    assert_eq!(again(&own, &["--no-adapters"]), BTreeMap::new());
}

#[cfg(unix)]
#[test]
fn adapters_writes_them_to_a_folder_and_names_it_in_full() {
    let home = Home::new("");
    let printed = home.call(&["adapters", "--out", "my image"]);
    let script =
        r#"eval "$0"; cd /; ls "$PYTHONPATH"; eval "set -- $NODE_OPTIONS"; basename "$(ls "$2")""#;
    let listed = finish(home.program("sh").args(["-c", script, printed.ok()]));
    assert_eq!(listed.ok(), "_crawlgate\nsitecustomize.py\ncrawlgate.cjs\n");
    home.call(&["adapters", "--out", "crawlgate.toml"])
        .assert_exit(1, &["cannot write the adapters", "another --out"]);
    home.call(&["adapters", "--out", "a:b"])
        .assert_exit(0, &["PYTHONPATH cannot name"]);
}

#[test]
fn the_list_of_tunnels_is_for_clients_and_names_no_other_host() {
    let proxy = Proxy::start(&format!(
        "hosts = [
            {{match = ['*.api.test', '::1'], action = 'tunnel', reason = 'an API'}},
            {{match = ['*.docs.api.test', 'www.api.test', 'a.test'], delay = '1s'}},
        ]{}",
        client("ann", "")
    ));
    assert_eq!(proxy.connect().get("/tunnels").outcome(), "bad-request");
    let answer = proxy
        .connect()
        .send("GET /tunnels", &["Host: gate", &as_client("ann")])
        .response();
    assert_eq!(
        answer.text(),
        "crawlgate tunnels\nread *.docs.api.test\nread www.api.test\ntunnel *.api.test\ntunnel [::1]\nend\n"
    );
}

/// No traffic of the browser's own, and no name looked up by it. None has to do with trust.
const OFFLINE_FLAGS: &str = "--no-sandbox|--disable-background-networking|--disable-component-update|\
    --disable-domain-reliability|--disable-sync|--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost";

/// Renders 3 pages of 30 assets each, at the default pace and within the driver's default time-outs.
fn assert_renders((interpreter, driver): Client, robots: &str, flags: &[&str]) -> Site {
    let site = Site::https("a.test", robots);
    let urls = [0, 1, 2].map(|page| {
        let tags = (0..10).map(|n| {
            format!("<link rel=stylesheet href=/{page}-{n}.css><script src=/{page}-{n}.js></script><img src=/{page}-{n}.png>")
        });
        let html = format!(
            "<link rel=icon href=data:,><body onload='document.title=\"loaded\"'>{}",
            tags.collect::<String>()
        );
        let path = format!("/{page}");
        site.on(&path, [reply(200, &["Content-Type: text/html"], html)]);
        site.url(&path)
    });
    let home = Home::new(
        "pace.delay = '1s'\nhosts = [{match = '*', action = 'block'}, {match = 'a.test'}]",
    );
    let script = source(if interpreter == "node" {
        "browse.mjs"
    } else {
        "browse.py"
    });
    let words = [&["run"], flags, &["--", interpreter, &script, driver]].concat();
    let ended = finish(home.crawlgate(&words).args(urls).envs([
        ("OFFLINE_FLAGS", OFFLINE_FLAGS),
        ("SE_OFFLINE", "true"),
        ("SE_AVOID_STATS", "true"),
    ]));
    assert_eq!(ended.ok(), "loaded\n".repeat(3), "{ended:?}");
    let pages = site.pages();
    println!(
        "{interpreter} {driver} {flags:?}: {} requests in {:?}",
        pages.len(),
        pages[pages.len() - 1].at - pages[0].at
    );
    assert_paced(pages, ms(100), 93);
    site
}

fn assert_renders_at_a_crawl_delay(client: Client) {
    let robots = "User-agent: *\nCrawl-delay: 2";
    let mut pages = assert_renders(client, robots, &["--assets-with-page"]).pages();
    pages.retain(|page| !page.target().contains('.'));
    assert_paced(pages, ms(2000), 3);
}

/// Declares one test per driver.
macro_rules! browsers {
    ($($name:ident: $test:expr;)*) => {$(
        #[test]
        #[ignore = "needs chromium, and the drivers that .ci/run installs"]
        fn $name() {
            $test;
        }
    )*};
}

mod browser {
    use super::*;

    browsers! {
        playwright: assert_renders(("python3", "playwright"), "", &[]);
        playwright_old: assert_renders(("python3.9", "playwright"), "", &[]);
        playwright_with_page: assert_renders_at_a_crawl_delay(("node", "playwright"));
        puppeteer_old: assert_renders(("node", "puppeteer-old"), "", &[]);
        puppeteer_with_page: assert_renders_at_a_crawl_delay(("node", "puppeteer"));
        selenium: assert_renders(("python3", "selenium"), "", &[]);
        selenium_old: assert_renders(("python3.9", "selenium"), "", &[]);
        selenium_with_page: assert_renders_at_a_crawl_delay(("node", "selenium"));
    }
}
