//! The dashboard in a real browser. Each test makes the traffic for a scenario of `tests/clients/dashboard.mjs`.

use serde_json::{Value, json};

use super::MARKUP;
use crate::harness::*;

/// Plays a scenario, once the record has `count` decisions.
#[track_caller]
fn browse(proxy: &Proxy, count: usize, scenario: &str, mut given: Value) {
    proxy.home.recorded(count, &[]);
    given["adminPort"] = proxy.admin_port().into();
    given["proxyPort"] = proxy.port.into();
    let script = format!("{}/tests/clients/dashboard.mjs", env!("CARGO_MANIFEST_DIR"));
    let mut node = proxy.home.program("node");
    let ended = finish(node.args([&script, scenario, &given.to_string()]));
    assert!(ended.stdout == "all steps passed\n", "{}", ended.stderr);
}

fn get(proxy: &Proxy, site: &Site, path: &str, headers: &[&str]) {
    proxy.send("GET", site, path, headers).response();
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn figures_stay_live_under_a_selection_and_the_focus() {
    let site = Site::http("a.test", PRIVATE);
    browse(&Proxy::start(""), 0, "live", json!({"site": site.url("")}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_filter_and_what_is_being_typed_outlast_a_refresh() {
    let site = Site::http("a.test", PRIVATE);
    browse(
        &Proxy::start(""),
        0,
        "typing",
        json!({"site": site.url("")}),
    );
}

#[cfg(unix)]
#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_stalled_server_is_not_called_live_and_figures_move_again_after_it() {
    let proxy = Proxy::start("");
    let site = Site::http("a.test", PRIVATE);
    let given = json!({"site": site.url(""), "proxyId": proxy.process.0.id()});
    browse(&proxy, 0, "stall", given);
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_slow_page_is_listed_at_the_time_when_the_site_was_asked() {
    let proxy = Proxy::start("pace.concurrency = 2");
    let site = Site::http("a.test", "");
    let answer = Gate::default();
    site.on("/slow", [answer.step(), ok("")]);
    proxy.get(&site, "/before");
    settle();
    let mut slow = proxy.start_get(&site, "/slow");
    site.wait_for("/slow");
    settle();
    let site_had_it = jiff::Timestamp::now();
    settle();
    proxy.get(&site, "/meanwhile");
    answer.open();
    slow.response();
    proxy.get(&site, "/after");
    let given = json!({"siteHadIt": format!("{site_had_it:.3}")});
    browse(&proxy, 4, "slowPage", given);
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn each_row_has_its_gap_agent_and_job_and_a_short_gap_is_marked() {
    let proxy = Proxy::start("mode = 'report'");
    let site = Site::http("a.test", "User-agent: HastyBot\nCrawl-delay: 300");
    proxy.outcomes(&site, ["/first", "/calm"]);
    let headers = ["User-Agent: HastyBot/1", "Crawlgate-Job: nightly"];
    get(&proxy, &site, "/hasty", &headers);
    browse(&proxy, 3, "gaps", json!({}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn lost_urls_lead_to_those_urls_with_the_cure_for_their_cause() {
    let proxy = Proxy::start("");
    // Each has a host of its own, so that no failure slows the next request.
    for number in 0..10 {
        let site = Site::http(&format!("h{number}.test"), "");
        let path = format!("/gone-{number}");
        site.on(&path, [raw("no HTTP\r\n\r\n")]);
        proxy.get(&site, &path);
        if number < 2 {
            proxy.get(&site, &path);
        }
    }
    let site = Site::http("a.test", PRIVATE);
    site.on("/regained", [reply(500, &[], "")])
        .then("/regained", [ok("")])
        .on("/broken-0", [reply(500, &[], "")])
        .on("/broken-1", [reply(500, &[], "")])
        .on("/left", [Gate::default().step()]);
    let paths = [
        "/regained",
        "/regained",
        "/private/x",
        "/broken-0",
        "/broken-1",
    ];
    proxy.outcomes(&site, paths);
    let left = proxy.start_get(&site, "/left");
    site.wait_for("/left");
    left.leave();
    browse(&proxy, 18, "losses", json!({}));
}

/// A process that has met neither the pause at `www.a.test` nor the stop at `b.test`.
fn restarted_after_a_pause_and_a_stop(store: &Store) -> Proxy {
    let settings = "pace.delay = '10ms'\npace.stop_after = 1\npace.rest = '1h'";
    let paused = Site::http("www.a.test", "");
    paused.on("/", [reply(429, &["Retry-After: 3000"], "")]);
    let refusing = Site::http("b.test", "");
    refusing.on("/", [reply(403, &[], "")]);
    let first = store.replica(settings);
    first.get(&paused, "/");
    first.get(&refusing, "/");
    first.home.recorded(2, &[]);
    settle();
    drop(first);
    store.replica(settings)
}

fn assert_the_api_and_the_metrics_have_them(proxy: &Proxy) {
    eventually("the store to be listed", || {
        let metrics = proxy.admin("/metrics", &[]).text();
        let samples = ["\ncrawlgate_hosts_paused 1\n", "\ncrawlgate_stops 1\n"];
        samples
            .iter()
            .all(|sample| metrics.contains(sample))
            .then_some(())
    });
    let answer: Value = serde_json::from_slice(&proxy.admin("/api/v1/hosts", &[]).body).unwrap();
    let [refusing, paused] = &answer["hosts"].as_array().unwrap()[..] else {
        panic!("{answer}");
    };
    assert_eq!(paused["host"], "www.a.test");
    assert!(paused["pause_ms"].as_i64() > Some(2_000_000), "{answer}");
    assert_eq!(refusing["stops"][0]["client"], "127.0.0.1");
    assert_eq!(refusing["pause_ms"], 0);
}

#[test]
fn the_api_and_the_metrics_have_a_pause_and_a_stop_from_before_a_restart() {
    let store = Store::local();
    assert_the_api_and_the_metrics_have_them(&restarted_after_a_pause_and_a_stop(&store));
}

#[test]
#[ignore = "needs redis-server"]
fn the_api_and_the_metrics_have_another_valkey_replicas_pause_and_stop() {
    let store = Store::valkey();
    assert_the_api_and_the_metrics_have_them(&restarted_after_a_pause_and_a_stop(&store));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_pause_and_a_stop_show_after_a_restart() {
    let store = Store::local();
    let proxy = restarted_after_a_pause_and_a_stop(&store);
    assert_the_api_and_the_metrics_have_them(&proxy);
    browse(&proxy, 2, "restart", json!({}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn the_gap_asked_is_that_of_the_latest_robots_txt() {
    let proxy = Proxy::start("mode = 'report'\nrobots.ttl = 0");
    let asking = |delay| format!("User-agent: *\nCrawl-delay: {delay}");
    let sites = ["raised.test", "lifted.test"].map(|host| Site::http(host, &asking(2)));
    for site in &sites {
        proxy.outcomes(site, ["/1", "/2"]);
    }
    sites[0].on("/robots.txt", [ok(&asking(10))]);
    sites[1].on("/robots.txt", [ok(PRIVATE)]);
    // Longer than the first two can have been apart, so that theirs stays the smallest gap.
    let gaps = proxy.home.recorded(4, &[]);
    let longest = gaps.iter().filter_map(|row| row["gap_ms"].as_u64()).max();
    std::thread::sleep(ms(longest.unwrap() + 10));
    for site in &sites {
        proxy.get(site, "/3");
    }
    browse(&proxy, 6, "crawlDelay", json!({}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn an_old_decision_shows_the_version_and_origin_of_its_time() {
    let proxy = Proxy::start("robots.ttl = 0");
    let [a, b] = ["a", "b"].map(|path| format!("User-agent: *\nDisallow: /{path}/"));
    let [site, other] = Site::both("a.test", &a);
    proxy.get(&site, "/first");
    site.on("/robots.txt", [ok(&b)]);
    proxy.outcomes(&site, ["/second", "/b/refused"]);
    // Versions are shown to the second.
    std::thread::sleep(ms(1100));
    site.on("/robots.txt", [ok(&a)]);
    proxy.get(&site, "/third");
    proxy.get(&other, "/other");
    let given = json!({"site": site.url(""), "otherOrigin": other.url("")});
    browse(&proxy, 5, "versions", given);
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_hosts_page_gains_its_first_robots_txt_and_its_counts_lead_to_its_own_rows() {
    let proxy = Proxy::start("");
    proxy.get(&Site::http("other.test", PRIVATE), "/private/other");
    let site = Site::http("a.test", PRIVATE);
    browse(&proxy, 1, "hostPage", json!({"site": site.url("")}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn times_are_read_as_people_type_them_and_shown_in_utc() {
    let proxy = Proxy::start("");
    proxy.get(&Site::http("a.test", ""), "/page");
    let sent = &proxy.home.recorded(1, &[])[0]["sent"];
    browse(&proxy, 1, "times", json!({"sent": sent}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn every_fact_can_be_reached_on_a_phone() {
    let proxy = Proxy::start("");
    let site = Site::http("a.test", &format!("{PRIVATE}# {}", "wide".repeat(90)));
    site.on("/busy", [reply(429, &["Retry-After: 200"], "")]);
    let long = format!("/{}/end", "long".repeat(200));
    let job = format!("Crawlgate-Job: {}", "job".repeat(60));
    for path in ["/fine", "/private/x", &long, "/busy"] {
        get(&proxy, &site, path, &[&job]);
    }
    browse(&proxy, 4, "phone", json!({"longUrl": site.url(&long)}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn hosts_are_found_by_a_url_or_a_name_beyond_ascii_and_clients_are_a_list() {
    let proxy = Proxy::start(&(client("books", "") + &client("Price watch", "")));
    for (name, host, path) in [
        ("books", "xn--bcher-kva.test", "/novel"),
        ("Price watch", "shop.test", "/cart"),
    ] {
        get(&proxy, &Site::http(host, ""), path, &[&as_client(name)]);
    }
    browse(&proxy, 2, "search", json!({}));
}

#[cfg(unix)]
#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn a_clients_page_has_its_jobs_runs_and_losses() {
    let name = "shop/prices & <b>more?";
    let proxy = Proxy::start(&(client(name, "") + &client("other", "")));
    let site = Site::http("a.test", PRIVATE);
    for path in ["/broken", "/run-broken", "/theirs"] {
        site.on(path, [reply(500, &[], "")]);
    }
    let job = "Crawlgate-Job: nightly";
    for path in ["/fine", "/private/x", "/broken"] {
        get(&proxy, &site, path, &[&as_client(name), job]);
    }
    get(&proxy, &site, "/theirs", &[&as_client("other"), job]);
    let home = Home::new(&format!(
        "state_dir = '{}'",
        proxy.home.path("state").display()
    ));
    let run = Job::start(&home, &["--name", name]);
    for path in ["/run-fine", "/run-broken"] {
        run.connect().get(&site.url(path));
    }
    run.end();
    browse(&proxy, 6, "client", json!({"client": name}));
}

#[test]
#[ignore = "needs chromium, and npm install in tests/clients"]
fn the_owners_page_opens_from_its_hosts_page_and_from_a_file_with_no_network() {
    let proxy = Proxy::start("");
    let site = Site::http("a.test", &format!("{PRIVATE}# {MARKUP}"));
    let agent = format!("User-Agent: Bot/1 {MARKUP}");
    for path in ["/open", "/private/x"] {
        get(&proxy, &site, path, &[&agent]);
    }
    proxy.home.recorded(2, &[]);
    let command = ["report", "--host", "a.test", "--format", "html"];
    proxy
        .home
        .write("page.html", proxy.home.call(&command).ok());
    let given = json!({"file": proxy.home.path("page.html")});
    browse(&proxy, 2, "ownersPage", given);
}
