//! Alerts, as a webhook gets them.

use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::*;

const PATH: &str = "/hooks/hush";
const BUDGET: &str = "pace.max_per_day = 1";

/// A webhook, whose URL holds a secret.
struct Hook(Site);

impl Hook {
    fn new() -> Self {
        Self(Site::http("hush.test", ""))
    }

    fn with(&self, settings: &str) -> String {
        format!("alerts.webhook = '{}'\n{settings}", self.0.url(PATH))
    }

    /// All alerts, once there are at least so many.
    fn alerts(&self, count: usize) -> Vec<Value> {
        eventually("alerts", || {
            let requests = self.0.requests().into_iter();
            let parse = |request: Message| serde_json::from_slice(&request.body).ok();
            let alerts: Vec<Value> = requests.filter_map(parse).collect();
            (alerts.len() >= count).then_some(alerts)
        })
    }

    /// These alerts came, in any order, and no other. Each is its event and its host.
    #[track_caller]
    fn assert_got(&self, expected: &[&str]) {
        self.alerts(expected.len());
        settle();
        let topic = |alert: &Value| {
            let [event, host] = ["event", "host"].map(|name| alert[name].as_str().unwrap_or("-"));
            format!("{event} {host}")
        };
        let mut topics: Vec<_> = self.alerts(0).iter().map(topic).collect();
        topics.sort();
        assert_eq!(topics, expected);
    }

    fn first_text(&self) -> String {
        self.alerts(1)[0]["text"].as_str().unwrap().into()
    }
}

fn overspend(proxy: &Proxy, host: &str) {
    let outcomes = proxy.outcomes(&Site::http(host, ""), ["/1", "/2", "/3"]);
    assert_eq!(outcomes[1..], ["budget-spent"; 2]);
}

#[cfg(unix)]
fn run(home: &Home, site: &Site, paths: &[&str]) -> Ended {
    let job = Job::start_as_configured(home, &[]);
    for path in paths {
        job.connect().get(&site.url(path));
    }
    job.end()
}

#[test]
fn an_alert_is_json_for_a_webhook_that_may_have_tls_and_a_password() {
    let hook = Hook(Site::https("hush.test", "User-agent: *\nDisallow: /"));
    let settings = format!("{BUDGET}\n{}", client("ann", ""));
    let proxy = Proxy::start(&hook.with(&settings).replace("://", "://me:hush@"));
    let site = Site::http("a.test", "");
    for path in ["/1", "/2"] {
        proxy
            .send("GET", &site, path, &[&as_client("ann")])
            .response();
    }
    let mut alert = hook.alerts(1).remove(0);
    let time: jiff::Timestamp = alert["time"].take().as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(time).unsigned_abs() < PATIENCE);
    let text = alert["text"].take().to_string();
    assert!(
        text.contains("`ann` has no budget left for `a.test`"),
        "{text}"
    );
    let rest = json!({"event": "budget-spent", "host": "a.test", "client": "ann", "time": null, "text": null});
    assert_eq!(alert, rest);
    let [request] = hook.0.requests().try_into().unwrap();
    assert!(request.head.starts_with(&format!("POST {PATH} ")));
    assert_eq!(request.header("content-type"), Some("application/json"));
    assert_eq!(request.header("authorization"), Some(&*basic("me:hush")));
}

fn assert_replicas_alert_once_for_each_host(store: &Store) {
    let hook = Hook::new();
    let replicas = [(); 3].map(|()| store.replica(&hook.with(BUDGET)));
    std::thread::scope(|scope| {
        for replica in &replicas {
            scope.spawn(|| ["a.test", "b.test"].map(|host| overspend(replica, host)));
        }
    });
    hook.alerts(2);
    drop(replicas);
    let later = store.replica(&hook.with(BUDGET));
    overspend(&later, "a.test");
    hook.assert_got(&["budget-spent a.test", "budget-spent b.test"]);
}

#[test]
fn processes_on_the_local_store_alert_once_for_each_host() {
    assert_replicas_alert_once_for_each_host(&Store::local());
}

#[test]
#[ignore = "needs redis-server"]
fn replicas_on_valkey_alert_once_for_each_host() {
    assert_replicas_alert_once_for_each_host(&Store::valkey());
}

#[test]
#[cfg(unix)]
fn a_run_that_ends_with_the_answer_that_began_a_stop_still_alerts() {
    let (hook, site) = (Hook::new(), Site::http("a.test", ""));
    site.on(ANY_PAGE, [reply(403, &["cf-mitigated: challenge"], "")]);
    let home = Home::new(&hook.with(""));
    run(&home, &site, &["/1", "/2"]).ok();
    assert!(hook.0.requests().is_empty());
    run(&home, &site, &["/3"]).ok();
    assert!(hook.first_text().contains("last with a challenge (403)"));
    run(&home, &site, &["/4"]).ok();
    hook.assert_got(&["site-refusing a.test"]);
}

#[test]
fn only_a_url_that_was_allowed_raises_rules_changed_and_outside_text_stays_text() {
    let hook = Hook::new();
    let name = "`<!channel> @here";
    let settings = format!("robots.ttl = 0\nlog.record = 'off'\n{}", client(name, ""));
    let (proxy, site) = (
        Proxy::start(&hook.with(&settings)),
        Site::http("a.test", PRIVATE),
    );
    let get = |path| {
        let response = proxy
            .send("GET", &site, path, &[&as_client(name)])
            .response();
        response.outcome().to_owned()
    };
    let path = "/<!channel>`[a](https://b.test)?token=sesame";
    assert_eq!([path, "/private/x"].map(get), ["200", "robots-disallow"]);
    site.on("/robots.txt", [ok(&format!("{PRIVATE}Disallow: /new"))]);
    assert_eq!(["/new", "/private/x"].map(get), ["robots-disallow"; 2]);
    hook.assert_got(&[]);

    site.on("/robots.txt", [ok("User-agent: *\nDisallow: /<!channel>`")]);
    assert_eq!(get(path), "robots-disallow");
    hook.assert_got(&["rules-changed a.test"]);
    assert_eq!(hook.alerts(1)[0]["client"], name);
    let text = hook.first_text();
    for live in ["<", "@here", "://", "sesame"] {
        assert!(!text.contains(live), "{text}");
    }
    let outside_spans: String = text.split('`').step_by(2).collect();
    assert!(
        !outside_spans.contains("channel") && text.matches("channel").count() == 3,
        "{text}"
    );
}

#[test]
#[cfg(unix)]
fn a_run_learns_from_the_record_what_an_earlier_run_was_allowed_and_says_so_once() {
    let (hook, site) = (Hook::new(), Site::http("a.test", PRIVATE));
    // With no store, only the record can keep a later run from saying it again.
    let home = Home::new(&hook.with("pace.store = 'memory'"));
    run(&home, &site, &["/open", "/private/x"]).ok();
    site.on("/robots.txt", [ok("User-agent: *\nDisallow: /")]);
    run(&home, &site, &["/never-asked", "/private/x"]).ok();
    assert!(hook.0.requests().is_empty());
    run(&home, &site, &["/private/x", "/open"]).ok();
    assert!(hook.first_text().contains("may no longer fetch `/open`"));
    std::thread::sleep(ms(1100));
    run(&home, &site, &["/open"]).ok();
    hook.assert_got(&["rules-changed a.test"]);
}

#[test]
fn report_mode_alerts_and_says_that_it_still_forwards() {
    let hook = Hook::new();
    let proxy = Proxy::start(&hook.with("mode = 'report'\nrobots.ttl = 0"));
    let site = Site::http("a.test", "");
    site.then("/robots.txt", [ok(PRIVATE)]);
    assert_eq!(proxy.outcomes(&site, ["/private/x"; 2]), ["200"; 2]);
    assert!(
        hook.first_text()
            .ends_with("Report mode still forwards such requests.")
    );
}

#[test]
#[cfg(unix)]
fn a_reload_can_bring_a_webhook_and_one_that_fails_is_told_to_the_webhook_in_force() {
    let (hook, other, proxy) = (Hook::new(), Hook::new(), Proxy::start(""));
    proxy.reload(&hook.with(""));
    for _ in 0..2 {
        proxy.reload(&other.with("mistyped = 1"));
    }
    hook.assert_got(&["reload-failed -"]);
    assert!(hook.first_text().contains("mistyped: unknown key"));
    assert!(other.0.requests().is_empty());
}

#[test]
#[cfg(unix)]
fn runs_that_cannot_open_their_store_alert_once_at_the_variables_webhook() {
    let (hook, unused) = (Hook::new(), Hook::new());
    let (_socket, port) = closed_port();
    let home = Home::new(&unused.with(&format!("pace.store = 'redis://:sesame@127.0.0.1:{port}'")));
    for _ in 0..2 {
        let mut command = home.crawlgate(&["run", "--", "true"]);
        finish(command.env("CRAWLGATE_ALERT_WEBHOOK", hook.0.url(PATH))).assert_exit(1, &[]);
    }
    hook.assert_got(&["store-down -"]);
    assert!(!hook.first_text().contains("sesame") && unused.0.requests().is_empty());
}

#[test]
#[ignore = "needs redis-server"]
fn a_valkey_that_goes_down_raises_an_alert_though_no_request_comes() {
    let (hook, mut valkey) = (Hook::new(), Valkey::start(&[]));
    let _proxy = Proxy::start(&hook.with(&valkey.setting()));
    valkey.kill();
    hook.assert_got(&["store-down -"]);
    assert!(hook.first_text().contains("paced requests are refused"));
}

#[test]
#[cfg(unix)]
fn even_the_shortest_run_tells_of_a_damaged_record_and_keeps_the_url_from_its_command() {
    let (hook, home) = (Hook::new(), Home::new(""));
    home.write("state/record.db", "this is no database\n".repeat(300));
    let mut command = home.crawlgate(&["run", "--", "env"]);
    let ended = finish(command.env("CRAWLGATE_ALERT_WEBHOOK", hook.0.url(PATH)));
    assert!(!ended.ok().contains("hush") && !ended.stderr.contains("hush"));
    hook.assert_got(&["record-failing -"]);
}

#[test]
fn a_webhook_that_hangs_holds_no_request_and_gets_few_connections() {
    let (hook, gate) = (Hook::new(), Gate::default());
    hook.0.on(PATH, [gate.step(), ok("")]);
    let proxy = Proxy::start(&hook.with(BUDGET));
    let start = Instant::now();
    (0..6).for_each(|number| overspend(&proxy, &format!("h{number}.test")));
    hook.alerts(4);
    settle();
    // An alert is given up after 10 s, and a slow machine may have taken that long.
    assert!(hook.0.connections() == 4 || start.elapsed() > ms(10_000));
    gate.open();
    assert_eq!(hook.alerts(6).len(), 6);
}

#[test]
#[cfg(unix)]
fn a_backlog_holds_up_no_news_of_the_process_and_goes_to_the_webhook_that_a_reload_brings() {
    let (stuck, mended, gate) = (Hook::new(), Hook::new(), Gate::default());
    stuck.0.on(PATH, [gate.step(), ok("")]);
    let proxy = Proxy::start(&stuck.with(BUDGET));
    (0..5).for_each(|number| overspend(&proxy, &format!("h{number}.test")));
    stuck.alerts(4);
    proxy.reload(&mended.with(BUDGET));
    proxy.reload("mistyped = 1");
    let has_news = |alert: &Value| alert["event"] == "reload-failed";
    eventually("the news", || mended.alerts(1).into_iter().find(has_news));
    gate.open();
    // On a slow machine, the first webhook's time was up and it got the fifth too.
    eventually("every alert", || {
        (stuck.alerts(0).len() + mended.alerts(0).len() == 6).then_some(())
    });
    assert!(stuck.alerts(0).len() == 4 || proxy.log().contains("no answer within"));
}

#[test]
fn only_an_alert_that_surely_was_not_taken_is_sent_again() {
    for (answer, tries) in [
        (reply(429, &[], ""), 2),
        (reply(500, &[], ""), 1),
        (Step::Close, 1),
    ] {
        let hook = Hook::new();
        hook.0.on(PATH, [answer]).then(PATH, [ok("")]);
        let proxy = Proxy::start(&hook.with(BUDGET));
        overspend(&proxy, "a.test");
        if tries == 1 {
            proxy.wait_for_log("the alert budget-spent for a.test was not delivered");
            overspend(&proxy, "a.test");
        }
        hook.assert_got(&vec!["budget-spent a.test"; tries]);
    }
}

#[test]
#[cfg(unix)]
fn an_alert_that_one_run_could_not_deliver_is_left_to_the_next() {
    let (hook, site) = (Hook::new(), Site::http("a.test", ""));
    let home = Home::new(&hook.with(BUDGET));
    hook.0.on(PATH, [reply(503, &[], "")]);
    run(&home, &site, &["/1", "/2"]).assert_exit(0, &["the webhook answered 503"]);
    let tries = hook.0.requests().len();
    hook.0.on(PATH, [ok("")]);
    for _ in 0..2 {
        run(&home, &site, &["/2"]).ok();
    }
    assert_eq!(hook.0.requests().len(), tries + 1);
}

#[test]
#[cfg(unix)]
fn no_failure_shows_any_part_of_the_url() {
    let (_socket, port) = closed_port();
    let (echoing, misnamed) = (Hook::new(), Site::https("other.test", ""));
    echoing.0.on(
        PATH,
        [raw("HTTP/1.1 404 hush\r\nContent-Length: 4\r\n\r\nhush")],
    );
    for (url, saying) in [
        (echoing.0.url(PATH), "answered 404"),
        (format!("http://hush.test:{port}{PATH}"), "cannot connect"),
        (misnamed.url(PATH).replace("other", "hush"), "certificate"),
        (
            format!("htp://hush.test{PATH}"),
            "alerts.webhook: this is no",
        ),
    ] {
        let home = Home::new(&format!("alerts.webhook = '{url}'\nlog.level = 'debug'"));
        home.write("state/record.db", "this is no database\n".repeat(300));
        let ended = home.call(&["run", "--verbose", "--", "true"]);
        assert!(
            ended.stderr.contains(saying) && !ended.stderr.contains("hush"),
            "{ended:?}"
        );
    }
}
