//! A job behind a team's proxy: its summary, its own part of the record, and TLS on the way there.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::harness::*;

const NAMES: &str = "tls.proxy_names = ['localhost', 'gate.test']\n";

fn team(settings: &str) -> Proxy {
    let clients = [client("ann", ""), client("bob", "")].concat();
    Proxy::start(&format!("{settings}{clients}"))
}

/// The machine of a job, which has the proxy's CA and nothing else of it.
fn laptop(proxy: &Proxy) -> Home {
    let home = Home::new("");
    home.write("ca.pem", proxy.ca());
    home
}

fn url_of(name: &str, port: u16) -> String {
    format!("http://{name}:hush@127.0.0.1:{port}")
}

fn start<'a>(home: &'a Home, url: &str, flags: &[&str]) -> Job<'a> {
    Job::start(home, &[&["--proxy", url, "--ca", "ca.pem"], flags].concat())
}

/// The header that the job's command would send, with this client's name in place of ann's.
fn header_of(job: &Job, name: &str) -> String {
    let credentials = job.credentials.replace("ann:", &format!("{name}:"));
    format!("Proxy-Authorization: {}", basic(&credentials))
}

/// Sends a request on a connection of its own.
fn ask(job: &Job, name: &str, url: &str) -> Wire {
    let mut wire = job.connect();
    wire.send(&format!("GET {url}"), &[&header_of(job, name)]);
    wire
}

fn get(job: &Job, name: &str, url: &str) -> String {
    ask(job, name, url).response().outcome().into()
}

/// A load balancer that takes its ports by turns, and keeps all that passed either way.
struct Balancer {
    port: u16,
    seen: Arc<Mutex<Vec<u8>>>,
}

impl Balancer {
    fn of(ports: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let balancer = Self {
            port: listener.local_addr().unwrap().port(),
            seen: Arc::default(),
        };
        let (ports, seen) = (ports.to_vec(), balancer.seen.clone());
        thread::spawn(move || {
            for (near, port) in listener.incoming().flatten().zip(ports.iter().cycle()) {
                let far = TcpStream::connect(("127.0.0.1", *port)).unwrap();
                let up = (near.try_clone().unwrap(), far.try_clone().unwrap());
                for (from, to) in [up, (far, near)] {
                    let seen = seen.clone();
                    thread::spawn(move || Self::copy(from, to, &seen));
                }
            }
        });
        balancer
    }

    fn copy(mut from: TcpStream, mut to: TcpStream, seen: &Mutex<Vec<u8>>) {
        let mut data = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut data) {
            seen.lock().unwrap().extend(&data[..length]);
            let _ = to.write_all(&data[..length]);
        }
        let _ = to.shutdown(Shutdown::Write);
    }

    fn saw(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.seen.lock().unwrap()).contains(text)
    }
}

#[test]
fn the_summary_is_the_same_as_behind_the_runs_own_proxy() {
    let proxy = team("log.record = 'off'");
    let home = laptop(&proxy);
    let summary = |job: Job| {
        let site = Site::http("a.test", PRIVATE);
        site.on("/again", [Step::Close]).then("/again", [ok("")]);
        site.on("/busy", [reply(500, &[], "")]);
        site.on(
            "/cut",
            [
                raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\no"),
                Step::Close,
            ],
        );
        let refusing = Site::http("b.test", "");
        refusing.on(ANY_PAGE, [reply(403, &["cf-mitigated: challenge"], "")]);
        for path in ["/again", "/again", "/private/x", "/busy"] {
            get(&job, "ann", &site.url(path));
        }
        assert!(ask(&job, "ann", &site.url("/cut")).try_response().is_err());
        for path in ["/1", "/2", "/3"] {
            get(&job, "ann", &refusing.url(path));
        }
        let ended = job.end();
        ended.assert_exit(1, &["8 requests, 7 allowed, 1 refused, 5 lost\n"]);
        let (_, summary) = ended.stderr.split_once("crawlgate: 1 refused at").unwrap();
        summary.to_owned()
    };
    let flags = ["--fail-on", "lost"];
    assert_eq!(
        summary(start(&home, &url_of("ann", proxy.port), &flags)),
        summary(Job::start(&home, &flags))
    );
}

#[test]
fn unasked_it_speaks_only_of_losses_and_those_include_what_was_waiting_at_the_end() {
    let (proxy, site) = (team("pace.delay = '1m'"), Site::http("a.test", PRIVATE));
    let (home, url) = (laptop(&proxy), url_of("ann", proxy.port));
    let job = start(&home, &url, &[]);
    assert_eq!(get(&job, "ann", &site.url("/1")), "200");
    assert_eq!(get(&job, "ann", &site.url("/private/x")), "robots-disallow");
    assert_eq!(job.end().stderr, "");

    let job = start(&home, &url, &[]);
    let waiting = ask(&job, "ann", &site.url("/2"));
    eventually("it to wait", || {
        let metrics = proxy.admin("/metrics", &[]).text();
        metrics.contains("crawlgate_queue_depth 1").then_some(())
    });
    waiting.leave();
    let saying = ["1 lost at a.test: the client gave up", "0 refused, 1 lost"];
    job.end().assert_exit(0, &saying);
}

#[test]
fn behind_a_load_balancer_a_page_lost_at_one_replica_is_regained_at_another() {
    let first = team("");
    let second = team(&format!("tls.ca_dir = {:?}", first.home.path("state/ca")));
    let balancer = Balancer::of(&[first.port, second.port]);
    let (home, site) = (laptop(&first), Site::http("a.test", ""));
    site.on("/1", [reply(500, &[], "")]).then("/1", [ok("")]);
    let job = start(&home, &url_of("ann", balancer.port), &["--fail-on", "lost"]);
    let found = ["/1", "/1", "/2", "/3"].map(|path| get(&job, "ann", &site.url(path)));
    assert_eq!(found, ["500", "200", "200", "200"]);
    job.end()
        .assert_exit(0, &["4 requests, 4 allowed, 0 refused, 0 lost"]);
    let [one, other] = [&first, &second].map(|replica| replica.decisions(2)[0]["run"].clone());
    assert!(one.is_string() && one == other, "{one} {other}");
}

#[test]
fn another_clients_requests_on_a_runs_connection_are_not_the_runs() {
    for (scheme, host) in [("http", "127.0.0.1"), ("https", "localhost")] {
        let (proxy, site) = (team(NAMES), Site::http("a.test", ""));
        let home = laptop(&proxy);
        let url = format!("{scheme}://ann:hush@{host}:{}", proxy.port);
        let job = start(&home, &url, &["--verbose"]);
        let mut wire = job.connect();
        for (name, path) in [("ann", "/1"), ("bob", "/theirs"), ("ann", "/2")] {
            wire.send(
                &format!("GET {}", site.url(path)),
                &[&header_of(&job, name)],
            );
            assert_eq!(wire.response().outcome(), "200");
        }
        drop(wire);
        let ended = job.end();
        ended.assert_exit(0, &["2 requests, 2 allowed"]);
        assert!(!ended.stderr.contains("theirs"), "{ended:?}");
        for row in proxy.home.recorded(3, &[]) {
            assert_eq!(row["run"].is_string(), row["client"] == "ann", "{row}");
        }
    }
}

#[test]
fn a_run_with_no_secret_is_followed_at_the_proxys_own_port() {
    let proxy = Proxy::start("[[clients]]\nname = 'lab'\nfrom = '127.0.0.0/8'");
    let (home, site) = (laptop(&proxy), Site::http("a.test", PRIVATE));
    let job = start(&home, &proxy.url(), &["--fail-on", "refused"]);
    assert_eq!(job.url(), proxy.url());
    assert_eq!(get(&job, "", &site.url("/private/x")), "robots-disallow");
    job.end().assert_exit(1, &["0 allowed, 1 refused"]);
}

#[test]
fn what_the_variable_changes_is_put_down_to_it() {
    let proxy = team("");
    let (home, url) = (laptop(&proxy), url_of("ann", proxy.port));
    let call = |args: &[&str]| finish(home.crawlgate(args).env("CRAWLGATE_PROXY", &url));
    for command in ["log", "report"] {
        let ended = call(&[command]);
        ended.assert_exit(0, &["CRAWLGATE_PROXY is set", "only the decisions of ann"]);
        assert!(!ended.stderr.contains("hush"));
        assert_eq!(home.call(&[command, "--proxy", &url]).stderr, "");
    }
    for flag in [
        "--offline",
        "--cache",
        "--delay=1s",
        "--max-requests=1",
        "--assets-with-page",
        "--user-agent=Bot/1",
        "--name=job",
        "--exempt=a.test=ours",
        "--api-calls=pass",
    ] {
        let name = flag.split('=').next().unwrap();
        call(&["run", flag, "true"]).assert_exit(2, &[name, "with CRAWLGATE_PROXY"]);
        home.call(&["run", flag, "--proxy", &url, "true"])
            .assert_exit(2, &[name, "with --proxy"]);
    }
}

#[test]
fn a_run_whose_proxy_dies_does_not_look_clean() {
    let (mut proxy, site) = (team(""), Site::http("a.test", ""));
    let home = laptop(&proxy);
    let job = start(&home, &url_of("ann", proxy.port), &["--fail-on", "lost"]);
    site.on("/slow", [Gate::default().step()]);
    let mut waiting = ask(&job, "ann", &site.url("/slow"));
    site.wait_for("/slow");
    proxy.process.0.kill().unwrap();
    assert!(waiting.try_response().is_err());
    job.end().assert_exit(1, &["more may have been lost"]);
}

#[test]
fn a_secret_opens_its_own_decisions_and_no_others() {
    let (proxy, site) = (team(""), Site::http("a.test", PRIVATE));
    let (home, balancer) = (laptop(&proxy), Balancer::of(&[proxy.port]));
    site.on("/lost", [reply(500, &[], "")]);
    for (name, path) in [("ann", "/lost"), ("bob", "/private/theirs")] {
        let job = start(&home, &url_of(name, proxy.port), &[]);
        get(&job, name, &site.url(path));
        job.end().ok();
    }
    let bobs_run = proxy.home.recorded(2, &[])[1]["run"].clone();
    let call = |args: &[&str]| {
        let url = url_of("ann", balancer.port);
        finish(home.crawlgate(args).env("CRAWLGATE_PROXY", url))
    };
    let lost = ["log", "--run", "last", "--lost", "--format", "urls"];
    assert_eq!(call(&lost).ok().trim(), site.url("/lost"));
    assert_eq!(call(&["log", "--run", bobs_run.as_str().unwrap()]).ok(), "");
    assert_eq!(call(&["log", "--refused"]).ok(), "");
    call(&["log", "--client", "bob"]).assert_exit(1, &["only its own client's"]);
    call(&["report", "--client", "bob"]).assert_exit(1, &["only its own client's"]);
    assert!(call(&["report"]).ok().contains("1 request from 1 client"));
    let report: Value = serde_json::from_str(call(&["report", "--format", "json"]).ok()).unwrap();
    let host = &report["hosts"][0];
    assert!(host["lost"] == 1 && host["refused"] == 0, "{host}");
    assert!(!balancer.saw("theirs"));

    // The last run is the last that started, though it asked for nothing.
    start(&home, &url_of("ann", proxy.port), &[]).end().ok();
    eventually("the empty run", || {
        call(&lost).ok().is_empty().then_some(())
    });
}

#[test]
fn without_the_right_secret_the_record_stays_closed() {
    let by_address = "[[clients]]\nname = 'lab'\nfrom = '127.0.0.0/8'";
    let (strict, open) = (team(by_address), Proxy::start(""));
    let wrong = url_of("ann", strict.port).replace("hush", "wrong");
    for (url, code) in [(strict.url(), 2), (wrong, 1), (url_of("ann", open.port), 1)] {
        let ended = strict
            .home
            .call(&["log", "--format", "csv", "--proxy", &url]);
        ended.assert_exit(code, &["secret"]);
        assert_eq!(ended.stdout, "");
    }
    for (target, expected) in [
        ("/own/record?%7B%7D", "auth-required"),
        ("/own/run?%7B", "bad-request"),
        (
            r#"/own/run?{"id":"last","key":"12345678","is_verbose":false}"#,
            "bad-request",
        ),
    ] {
        assert_eq!(strict.connect().get(target).outcome(), expected, "{target}");
    }
}

#[test]
fn log_follows_a_teams_proxy() {
    let (proxy, site) = (team(""), Site::http("a.test", ""));
    let home = laptop(&proxy);
    let url = url_of("ann", proxy.port);
    let mut log = home.crawlgate(&["log", "--follow", "--format", "json", "--proxy", &url]);
    let _log = Running::start(log.stdout(std::fs::File::create(home.path("out")).unwrap()));
    for count in 1..=2 {
        for name in ["bob", "ann"] {
            proxy
                .send("GET", &site, "/", &[&as_client(name)])
                .response();
        }
        let rows = eventually("a new line", || {
            Some(json_lines(&home.read("out"))).filter(|rows| rows.len() >= count)
        });
        assert!(rows.len() == count && rows.iter().all(|row| row["client"] == "ann"));
    }
}

#[test]
fn both_ports_speak_tls_under_their_names_and_still_plain_http() {
    let proxy = Proxy::start(NAMES);
    for port in [proxy.port, proxy.admin_port()] {
        let secure = |name| Wire::to(port).start_tls(name, &proxy.ca());
        assert_eq!(
            secure("gate.test").unwrap().get("/healthz").outcome(),
            "200"
        );
        assert_eq!(Wire::to(port).get("/healthz").outcome(), "200");
        assert!(secure("a.test").is_err());
    }
}

#[test]
fn nothing_crosses_to_an_https_proxy_in_the_clear() {
    let proxy = team(NAMES);
    let (home, balancer) = (laptop(&proxy), Balancer::of(&[proxy.port]));
    let url = format!("https://ann:hush@localhost:{}", balancer.port);
    let [plain, secure] = Site::both("a.test", "");
    let body = "large".repeat(200_000);
    secure.on("/page", [ok(&body)]);
    let job = start(&home, &url, &["--verbose"]);
    assert_eq!(get(&job, "ann", &plain.url("/page")), "200");
    let mut tunnel = job.connect();
    let connect = format!("CONNECT {}", secure.authority());
    tunnel.send(&connect, &[&as_client("ann")]).head().unwrap();
    let mut tunnel = tunnel.start_tls("a.test", &proxy.ca()).unwrap();
    assert_eq!(tunnel.get("/page").text(), body);
    drop(tunnel);
    let line = format!("allowed {}: 200", secure.url("/page"));
    job.end().assert_exit(0, &[&line, "2 requests, 2 allowed"]);

    proxy.home.recorded(2, &[]);
    let log = home.call(&["log", "--proxy", &url, "--ca", "ca.pem"]);
    assert_eq!(log.ok().lines().count(), 2);
    home.call(&["log", "--proxy", &url])
        .assert_exit(2, &["pass --ca"]);
    let misnamed = url.replace("localhost", "127.0.0.1");
    for (url, ca) in [(&misnamed, "ca.pem"), (&url, "site-root.pem")] {
        let ended = home.call(&["run", "--proxy", url, "--ca", ca, "--", "true"]);
        ended.assert_exit(1, &["[tls] proxy_names"]);
    }
    for text in ["a.test", "Authorization", "HTTP/1.1"] {
        assert!(!balancer.saw(text), "{text}");
    }
}

#[test]
fn behind_a_proxy_with_no_own_pages_a_run_is_plain_and_cannot_seem_to_be_watched() {
    // A run's own proxy lacks them, as release 0.1.0 does.
    let (elsewhere, home) = (Home::new(""), Home::new(""));
    let older = Job::start(&elsewhere, &[]);
    let url = older.url();
    home.write("ca.pem", elsewhere.call(&["ca"]).ok());
    let job = start(&home, &url, &[]);
    assert_eq!(job.url(), url);
    assert_eq!(job.end().stderr, "");
    let watched = [
        "run",
        "--fail-on",
        "lost",
        "--proxy",
        &url,
        "--ca",
        "ca.pem",
        "true",
    ];
    home.call(&watched).assert_exit(2, &["too old"]);
    let with_secret = url.replace("//", "//ann:hush@");
    home.call(&["log", "--proxy", &with_secret])
        .assert_exit(1, &["too old"]);
    older.end().assert_exit(0, &["0 requests"]);
}
