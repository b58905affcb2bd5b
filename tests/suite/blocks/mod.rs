//! `crawlgate block` and `unblock`, and budgets.

mod budgets;
mod replicas;

use crate::harness::*;

const BLOCKED: &str = "host-blocked";

fn block(home: &Home, site: &str) -> Ended {
    let ended = home.call(&["block", site, "--reason", "their mail"]);
    assert!(ended.ok().starts_with("Blocked "), "{ended:?}");
    ended
}

/// Asks a site of its own, so that the test's sites see nothing.
fn await_outcome(proxy: &Proxy, host: &str, outcome: &str) {
    let site = Site::http(host, "");
    eventually(outcome, || {
        // A block that arrives meanwhile cuts the answer short.
        let answer = proxy.start_get(&site, "/").try_response().ok()?;
        (answer.outcome() == outcome).then_some(())
    });
}

fn is_listed(home: &Home, site: &str) -> bool {
    home.call(&["block"]).ok().contains(site)
}

#[test]
fn a_block_covers_subdomains_and_beats_every_entry_permit_and_mode() {
    let proxy = Proxy::start(
        "mode = 'report'
        permits = [{match = 'partner.shop.test', reason = 'granted'}]
        hosts = [
            {match = 'own.shop.test', action = 'exempt', reason = 'ours'},
            {match = 'pinned.shop.test', action = 'tunnel', reason = 'pinned'},
        ]",
    );
    let said = block(&proxy.home, "Shop.test.").stdout;
    assert!(
        said.contains("shop.test and all its subdomains") && said.contains("pace.db"),
        "{said}"
    );
    await_outcome(&proxy, "shop.test", BLOCKED);
    for label in ["www", "a.b", "partner", "own", "pinned"] {
        let site = Site::http(&format!("{label}.shop.test"), "");
        let refused = proxy.get(&site, "/robots.txt");
        assert!(
            refused.outcome() == BLOCKED && refused.text().contains("their mail"),
            "{label}"
        );
        assert_eq!(site.connections(), 0);
    }
    let connect = proxy
        .connect()
        .send("CONNECT pinned.shop.test:443", &[])
        .response();
    assert_eq!(connect.outcome(), BLOCKED);
    assert_eq!(
        proxy.get(&Site::http("myshop.test", ""), "/").outcome(),
        "200"
    );

    proxy.home.call(&["unblock", "shop.test"]).ok();
    await_outcome(&proxy, "shop.test", "200");
    assert!(!is_listed(&proxy.home, "shop.test"));
}

#[test]
fn a_block_ends_everything_that_is_under_way_at_that_site_and_nothing_elsewhere() {
    let proxy = Proxy::start(
        "hosts = [
            {match = 'paced.a.test', delay = '1m'},
            {match = ['pinned.a.test', 'pinned.b.test'], action = 'tunnel', reason = 'pinned'},
        ]",
    );
    let never = Gate::default();
    let paced = Site::http("paced.a.test", "");
    assert_eq!(proxy.get(&paced, "/first").outcome(), "200");
    let queued = proxy.start_get(&paced, "/queued");
    let (_gate, unanswered) = proxy.occupy(&Site::https("slow.a.test", ""));
    let without_rules = Site::http("mute.a.test", "");
    let awaiting_rules = proxy.start_get(without_rules.on("/robots.txt", [never.step()]), "/");
    without_rules.wait_for("/robots.txt");
    let downloads = [
        ("stalled", "text/html", never.step()),
        ("events", "text/event-stream", never.step()),
        (
            "endless",
            "text/html",
            Step::Repeat("1\r\nx\r\n".repeat(999).into()),
        ),
    ];
    let downloads = downloads.map(|(label, kind, rest)| {
        let site = Site::http(&format!("{label}.a.test"), "");
        let head = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n"
        );
        let mut wire = proxy.start_get(site.on("/", [raw(head), rest]), "/");
        (wire.head().unwrap(), wire)
    });
    let [mut dropped, mut kept] = ["pinned.a.test", "pinned.b.test"]
        .map(|host| proxy.open_tunnel(&Site::http(host, "").authority()));
    let (gate, mut elsewhere) = proxy.occupy(&Site::http("b.test", ""));

    block(&proxy.home, "a.test");
    for mut wire in [queued, unanswered, awaiting_rules] {
        assert_eq!(wire.response().outcome(), BLOCKED);
    }
    for (head, mut wire) in downloads {
        let rest = wire.rest().unwrap();
        assert!(head.outcome() == "200" && !rest.ends_with("0\r\n\r\n"));
    }
    assert_eq!(dropped.rest().unwrap(), "");
    gate.open();
    assert_eq!(
        [kept.get("/").outcome(), elsewhere.response().outcome()],
        ["200"; 2]
    );
    assert_eq!(paced.paths(), ["/first"]);
    proxy.home.recorded(6, &["--reason", BLOCKED]);
    assert!(proxy.home.call(&["report"]).ok().contains("Blocked hosts"));

    // The fetch that the block ended is not held against the site.
    proxy.home.call(&["unblock", "a.test"]).ok();
    await_outcome(&proxy, "a.test", "200");
    assert_eq!(
        proxy
            .get(without_rules.on("/robots.txt", [ok("")]), "/")
            .outcome(),
        "200"
    );
}

#[test]
fn robots_txt_is_not_followed_to_a_blocked_site() {
    let (proxy, site, blocked) = (
        Proxy::start(""),
        Site::http("a.test", ""),
        Site::http("b.test", ""),
    );
    block(&proxy.home, "b.test");
    await_outcome(&proxy, "b.test", BLOCKED);
    let location = format!("Location: {}", blocked.url("/robots.txt"));
    site.on("/robots.txt", [reply(302, &[&location], "")]);
    assert_eq!(proxy.get(&site, "/").outcome(), "robots-unreachable");
    assert_eq!(blocked.connections(), 0);
}

#[test]
#[cfg(unix)]
fn a_block_outlasts_a_reload_a_crash_and_the_deletion_of_the_store() {
    let store = Store::local();
    let (proxy, site) = (store.replica(""), Site::http("a.test", ""));
    block(&proxy.home, "a.test");
    await_outcome(&proxy, "a.test", BLOCKED);
    proxy.reload("hosts = [{match = 'a.test', action = 'exempt', reason = 'ours'}]");
    assert_eq!(proxy.get(&site, "/").outcome(), BLOCKED);
    drop(proxy);
    let proxy = store.replica("");
    assert_eq!(proxy.get(&site, "/").outcome(), BLOCKED);

    let Store::Local(home) = &store else {
        unreachable!()
    };
    std::fs::rename(home.path("state"), home.path("deleted")).unwrap();
    eventually("the block to be put back", || {
        is_listed(&proxy.home, "a.test").then_some(())
    });
    assert_eq!(site.connections(), 0);
}

#[test]
fn a_block_for_a_time_ends_by_itself_and_no_sooner() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    let start = std::time::Instant::now();
    home.call(&["block", "a.test", "--reason", "their sale", "--for", "3s"])
        .ok();
    let command = home.crawlgate(&["serve"]);
    let proxy = Proxy::start_as(home, command);
    eventually("its end", || {
        (proxy.get(&site, "/").outcome() == "200").then_some(())
    });
    assert!(site.requests()[0].at - start > ms(2990));
    assert!(!is_listed(&proxy.home, "a.test"));
}

#[test]
fn check_and_explain_apply_a_block_and_create_no_store() {
    let (home, site) = (Home::new(""), Site::http("img.a.test", ""));
    home.write("robots.txt", "");
    home.call(&["check", "--robots", "robots.txt", &site.url("/")])
        .assert_exit(0, &["0 skipped"]);
    home.call(&["block"])
        .assert_exit(0, &["no site is blocked"]);
    assert!(!home.path("state").exists());
    block(&home, "a.test").assert_exit(0, &["no crawlgate has used this store"]);
    home.call(&["check", &site.url("/")])
        .assert_exit(0, &["host-blocked (a.test is blocked: their mail)"]);
    let explained = home.call(&["explain", &site.url("/")]);
    assert!(
        explained.ok().contains("crawlgate unblock"),
        "{explained:?}"
    );
    assert_eq!(site.connections(), 0);
}

#[test]
fn a_command_that_changes_nothing_or_less_than_it_seems_to_says_so() {
    let home = Home::new("hosts = [{match = 'b.test', action = 'block'}]");
    block(&home, "a.test");
    for (arguments, code, words) in [
        ("block c.test", 2, "--reason"),
        ("block --reason why", 2, "SITE"),
        ("block c.test --reason=", 2, "say why"),
        ("block https://c.test/ --reason why", 2, "no scheme"),
        ("block *.c.test --reason why", 2, "always included"),
        ("block c.test:443 --reason why", 2, "port"),
        ("block c.test --reason why --for 7", 2, "unit"),
        ("block c.test --reason why --for 0s", 2, "at least"),
        ("block www.c.test --reason why", 0, "leaves c.test"),
        ("unblock d.test", 1, "no block"),
        ("unblock img.a.test", 1, "the block on a.test covers it"),
        ("unblock b.test", 1, "[[hosts]] entry"),
        ("block img.a.test --reason why", 0, ""),
        ("unblock img.a.test", 0, "still refused"),
    ] {
        home.call(&Vec::from_iter(arguments.split(' ')))
            .assert_exit(code, &[words]);
    }
    home.call(&["block", "::1", "--reason", "a\n\x1b[2J"]).ok();
    let listed = home.call(&["block"]);
    let sites: Vec<_> = listed
        .ok()
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    assert_eq!(sites, ["[::1]", "a.test", "www.c.test"]);
    assert!(!listed.stdout.contains('\x1b'));

    let forgetful = Home::new("pace.store = 'memory'");
    forgetful
        .call(&["block", "a.test", "--reason", "why"])
        .assert_exit(2, &["no store"]);
    let (_socket, port) = closed_port();
    let down = Home::new(&format!("pace.store = 'redis://127.0.0.1:{port}'"));
    down.call(&["block", "a.test", "--reason", "why"])
        .assert_exit(1, &["cannot use"]);
    let site = Site::http("a.test", "");
    down.call(&["check", &site.url("/")])
        .assert_exit(0, &["only the blocks that were last seen"]);
}
