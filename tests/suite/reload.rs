//! SIGHUP.
#![cfg(unix)]

use crate::harness::*;

#[test]
fn the_new_config_governs_open_tunnels_and_waiting_requests_and_the_rest_is_kept() {
    let proxy = Proxy::start("");
    let (kept, dropped) = (Site::https("a.test", PRIVATE), Site::https("b.test", ""));
    let mut tunnel = proxy.tunnel(&dropped);
    let ((gate, mut busy), _also_busy) = (proxy.occupy(&kept), proxy.occupy(&dropped));
    let [mut patient, mut doomed] = [&kept, &dropped].map(|site| proxy.start_get(site, "/waiting"));
    settle();
    proxy.reload("identity.user_agent = 'New/1'\nhosts = [{match = 'b.test', action = 'block'}]");
    assert_eq!(
        (doomed.response().outcome(), tunnel.get("/").outcome()),
        ("host-blocked", "host-blocked")
    );
    assert_eq!(kept.paths(), ["/busy"]);
    gate.open();
    assert_eq!(
        (busy.response().outcome(), patient.response().outcome()),
        ("200", "200")
    );
    assert_eq!(kept.pages()[1].header("user-agent"), Some("New/1"));
    // The new name has fetched its own copy, which a further reload keeps.
    proxy.reload("identity.user_agent = 'New/2'");
    assert_eq!(proxy.get(&kept, "/later").outcome(), "200");
    assert_eq!(kept.fetches().len(), 2);
}

#[test]
fn only_the_unread_tunnels_that_are_no_longer_allowed_are_closed() {
    let tunnels = |hosts: &str, clients: &[&str]| {
        let clients: String = clients.iter().map(|name| client(name, "")).collect();
        format!("hosts = [{{match = [{hosts}], action = 'tunnel', reason = 'pinned'}}]{clients}")
    };
    let (proxy, site) = (
        Proxy::start(&tunnels("'a.test', 'b.test'", &["ann", "bob"])),
        Site::http("a.test", ""),
    );
    let [mut kept, mut other_host, mut other_client] =
        [("a.test", "ann"), ("b.test", "ann"), ("a.test", "bob")].map(|(host, name)| {
            let mut wire = proxy.connect();
            wire.send(
                &format!("CONNECT {host}:{}", site.port),
                &[&as_client(name)],
            )
            .head()
            .unwrap();
            wire
        });
    proxy.reload(&tunnels("'a.test'", &["ann"]));
    assert_eq!(
        (other_host.rest().unwrap(), other_client.rest().unwrap()),
        (String::new(), String::new())
    );
    assert_eq!(kept.get("/").outcome(), "200");
}

#[test]
fn a_bad_config_leaves_the_old_one_and_a_new_address_asks_for_a_restart() {
    let (proxy, site) = (
        Proxy::start("hosts = [{match = 'a.test', action = 'block'}]"),
        Site::http("a.test", ""),
    );
    proxy.reload("mistyped = 1");
    proxy.wait_for_log("mistyped: unknown key");
    assert_eq!(proxy.get(&site, "/").outcome(), "host-blocked");
    proxy.reload("listen = '127.0.0.1:1'\nstate_dir = 'elsewhere'");
    proxy.wait_for_log("these changes need a restart: listen, state_dir");
    assert_eq!(
        proxy.connect().get(&format!("{}/", proxy.url())).outcome(),
        "address-denied"
    );
}

#[test]
fn new_roots_limits_secrets_and_log_settings_apply_at_once() {
    let stranger = Root::new("stranger");
    let (proxy, site) = (
        Proxy::start("robots.error_ttl = 0"),
        Site::start("a.test", "", Some(stranger.server("a.test"))),
    );
    assert_eq!(proxy.get(&site, "/").outcome(), "robots-unreachable");
    proxy.home.write("stranger.pem", stranger.pem());
    proxy.reload(&format!(
        "robots.error_ttl = 0\ntls.extra_roots = 'stranger.pem'\nlog.format = 'text'\nadmin.token_sha256 = '{}'",
        sha256("hush")
    ));
    assert_eq!(
        (
            proxy.get(&site, "/").outcome(),
            proxy.admin("/", &[]).outcome()
        ),
        ("200", "401")
    );
    proxy.wait_for_log("decision=allowed");
}

#[test]
fn an_empty_file_is_not_taken_for_the_defaults() {
    let (proxy, site) = (Proxy::start(&client("ann", "")), Site::http("a.test", ""));
    proxy.home.write("crawlgate.toml", "");
    proxy.process.signal("HUP");
    proxy.wait_for_log("the file is empty");
    assert_eq!(proxy.get(&site, "/").outcome(), "auth-required");
}

#[test]
fn a_reload_into_report_mode_lets_the_queue_drain_at_its_pace() {
    let (proxy, site) = (
        Proxy::start("pace.delay = '200ms'"),
        Site::http("a.test", ""),
    );
    let (gate, _busy) = proxy.occupy(&site);
    let waiting = [(); 3].map(|()| proxy.start_get(&site, "/"));
    eventually("the queue", || {
        proxy
            .admin("/metrics", &[])
            .text()
            .contains("crawlgate_queue_depth 3")
            .then_some(())
    });
    proxy.reload("pace.delay = '200ms'\nmode = 'report'");
    gate.open();
    assert!(
        waiting
            .into_iter()
            .all(|mut wire| wire.response().outcome() == "200")
    );
    assert_paced(site.pages(), ms(200), 4);
}

#[test]
fn a_failed_reload_shows_in_the_metrics_until_one_succeeds() {
    let proxy = Proxy::start("");
    let shows = |value| {
        let metrics = proxy.admin("/metrics", &[]).text();
        metrics.contains(&format!("\ncrawlgate_config_ok {value}\n"))
    };
    assert!(shows(1));
    proxy.reload("mistyped_key = 1");
    assert!(shows(0));
    proxy.reload("");
    assert!(shows(1));
}

#[test]
fn a_sighup_during_start_up_is_a_reload_once_it_is_up() {
    use std::fs::{self, File};
    use std::io::Write;

    // A pipe for a config holds the start until the test has written to it.
    let home = Home::new("hosts = [{match = 'a.test', action = 'block'}]");
    let path = home.path("slow.toml");
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut command = home.crawlgate(&["serve", "--config", "slow.toml"]);
    let process = Running::start(command.stderr(File::create(home.path("stderr")).unwrap()));
    let mut pipe = File::options().write(true).open(&path).unwrap();
    fs::rename(home.path("crawlgate.toml"), &path).unwrap();
    process.signal("HUP");
    home.configure("");
    write!(pipe, "{}", home.read("crawlgate.toml")).unwrap();
    drop(pipe);

    let port = eventually("the proxy", || announced_port(&home.read("stderr")));
    let proxy = Proxy {
        process,
        home,
        port,
    };
    let site = Site::http("a.test", "");
    assert_eq!(proxy.get(&site, "/").outcome(), "host-blocked");
}
