//! What is particular to Valkey and Redis: credentials, TLS, outages and lost data.

use crate::harness::*;

fn replica(valkey: &Valkey, settings: &str) -> Proxy {
    Proxy::start(&format!("{}\n{settings}", valkey.setting()))
}

fn wait_for_health(proxy: &Proxy, status: &str) {
    eventually(status, || {
        (proxy.connect().get("/healthz").target() == status).then_some(())
    });
}

#[test]
fn a_wrong_url_fails_at_the_start_without_its_password() {
    let (_socket, port) = closed_port();
    for (url, code, words) in [
        (format!("redis://:hunter2@127.0.0.1:{port}"), 1, "refused"),
        ("reddis://:hunter2@127.0.0.1".into(), 2, "redis://"),
        ("redis://:hunter2/x@127.0.0.1".into(), 2, "percent-encoded"),
    ] {
        let ended = Home::new(&format!("pace.store = '{url}'")).call(&["serve"]);
        ended.assert_exit(code, &[words]);
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_and_tls_are_checked() {
    let (home, key) = (Home::new(""), rcgen::KeyPair::generate().unwrap());
    let params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    home.write(
        "cert.pem",
        params.signed_by(&key, SITE_ROOT.issuer()).unwrap().pem(),
    );
    home.write("key.pem", key.serialize_pem());
    let arguments = "--port 0 --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no --requirepass hunter/2";
    let valkey = Valkey::start_with(
        "--tls-port",
        home,
        &arguments.split(' ').collect::<Vec<_>>(),
    );
    let store = |login| format!("pace.store = 'rediss://{login}127.0.0.1:{}'", valkey.port);
    for (settings, code, words) in [
        (store(":hunter3@"), 2, "password is wrong"),
        (store(""), 2, "password is wrong or missing"),
        (
            store(":hunter%2F2@") + "\ntls.extra_roots = []",
            1,
            "certificate",
        ),
    ] {
        let ended = Home::new(&settings).call(&["serve"]);
        ended.assert_exit(code, &[words]);
        assert!(!ended.stderr.contains("hunter"), "{ended:?}");
    }
    let proxy = Proxy::start(&(store(":hunter%2F2@") + "\npace.delay = 1"));
    assert_eq!(proxy.get(&Site::http("a.test", ""), "/").outcome(), "200");
    let page = proxy.admin("/", &[]).text();
    assert!(page.contains("rediss://127.0.0.1") && !(page + &proxy.log()).contains("hunter"));
}

#[test]
#[cfg(unix)]
#[ignore = "needs redis-server"]
fn a_store_that_hangs_is_shown_as_down_and_then_hears_of_a_pause_that_it_missed() {
    let (valkey, site, gate) = (
        Valkey::start(&[]),
        Site::http("a.test", ""),
        Gate::default(),
    );
    let [first, second] = [(); 2].map(|()| replica(&valkey, "pace.delay = '10ms'"));
    site.on(
        "/busy",
        [gate.step(), reply(429, &["Retry-After: 3600"], "")],
    );
    let mut busy = first.start_get(&site, "/busy");
    site.wait_for("/busy");
    valkey.process.signal("STOP");
    assert_eq!(second.get(&site, "/").outcome(), "pace-store-down");
    wait_for_health(&first, "503");
    assert_eq!(first.admin("/healthz", &[]).target(), "503");
    assert!(
        first
            .admin("/metrics", &[])
            .text()
            .contains("crawlgate_pace_store_up 0")
    );
    assert!(
        first
            .admin("/", &[])
            .text()
            .contains("paced requests are refused")
    );
    gate.open();
    assert_eq!(busy.response().outcome(), "429");
    valkey.process.signal("CONT");
    [&first, &second]
        .into_iter()
        .for_each(|proxy| wait_for_health(proxy, "200"));
    assert_eq!(second.get(&site, "/").outcome(), "wait-too-long");
    let unused = Site::http("b.test", "User-agent: *\nCrawl-delay: 3600");
    assert_eq!(
        second.get(&unused, "/").outcome(),
        "200",
        "a hang loses no data"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn after_lost_data_every_host_counts_as_just_used() {
    let losses: [fn(&mut Valkey); 3] = [
        |valkey| drop(valkey.command(&["FLUSHALL"])),
        |valkey| (valkey.kill(), valkey.restart()).1,
        // The epoch survives in the snapshot.
        |valkey| (valkey.command(&["SAVE"]), valkey.kill(), valkey.restart()).2,
    ];
    for lose in losses {
        let mut valkey = Valkey::start(&[]);
        let proxy = replica(&valkey, "pace.delay = '1h'");
        lose(&mut valkey);
        let site = Site::http("a.test", "");
        let outcome = || Some(proxy.outcomes(&site, ["/"])).filter(|it| *it != ["pace-store-down"]);
        assert_eq!(eventually("the store", outcome), ["wait-too-long"]);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_replica_that_was_stopped_during_the_loss_notices_it_too() {
    let (valkey, home, site) = (Valkey::start(&[]), Home::new(""), Site::http("a.test", ""));
    let settings = format!(
        "pace.delay = '1h'\nstate_dir = '{}'",
        home.path("state").display()
    );
    assert_eq!(replica(&valkey, &settings).outcomes(&site, ["/"]), ["200"]);
    valkey.command(&["FLUSHALL"]);
    assert_eq!(
        replica(&valkey, &settings).outcomes(&site, ["/"]),
        ["wait-too-long"]
    );
}

#[test]
#[ignore = "needs redis-server"]
fn on_store_down_memory_paces_alone() {
    let (mut valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let proxy = replica(
        &valkey,
        "pace.delay = '100ms'\npace.on_store_down = 'memory'",
    );
    valkey.kill();
    assert_eq!(proxy.outcomes(&site, ["/"; 3]), ["200"; 3]);
    assert_paced(site.pages(), ms(100), 3);
    assert!(
        proxy
            .connect()
            .get("/healthz")
            .text()
            .starts_with("ok, but")
    );
}

#[test]
#[ignore = "needs redis-server"]
fn keys_have_a_prefix_and_expire_and_a_newer_format_is_refused() {
    let valkey = Valkey::start(&[]);
    replica(&valkey, "pace.delay = 1").get(&Site::http("a.test", ""), "/");
    let keys = valkey.command(&["KEYS", "*"]);
    assert!(keys.contains("crawlgate:1:host:a.test"), "{keys}");
    for key in keys.lines() {
        let ttl: i64 = valkey.command(&["TTL", key]).parse().unwrap();
        assert!(key.starts_with("crawlgate:") && ttl > 0, "{key}");
    }
    valkey.command(&["SET", "crawlgate:format", "2"]);
    Home::new(&valkey.setting())
        .call(&["serve"])
        .assert_exit(2, &["newer"]);
    assert_eq!(valkey.command(&["GET", "crawlgate:format"]), "2");
}

#[test]
#[ignore = "needs redis-server"]
fn a_request_in_flight_keeps_its_slot_through_lost_data() {
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let [first, second] =
        [(); 2].map(|()| replica(&valkey, "pace.delay = '10ms'\npace.max_wait = 4"));
    let _busy = first.occupy(&site);
    valkey.command(&["FLUSHALL"]);
    assert_eq!(second.get(&site, "/").outcome(), "wait-too-long");
}
