//! Mixed clients, reloads and unruly sites, which themselves check the two promises.
//!
//! `SOAK_SECONDS=1800` gives the long form, and `SOAK_SEED` other choices.
#![cfg(target_os = "linux")]

mod clients;
mod conduct;
mod sites;

use std::collections::BTreeMap;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::clients::Client;
use self::sites::Host;
use crate::harness::*;

const HOSTS: usize = 24;
const CLIENTS: usize = 32;
/// After each, the load stops and the process is measured.
const PHASES: u32 = 6;
/// SQLite's caches alone may still grow by 10 MB.
const MAX_GROWTH: u64 = 16_000_000;

/// The connection that asked for the metrics may still be open, and a sweep of the store running.
const FILES_IN_PASSING: usize = 3;

const SETTINGS: &str = "
    robots = {ttl = '1s', error_ttl = '200ms', timeout = '2s'}
    network.response_timeout = '1s'
    network.http2 = 'always'
    pace.stop_after = 3
    pace.rest = '1s'
    log.level = 'warn'";
/// Each bounds the wait, since a floor may grow past a client's patience. The last is an error,
/// after which the one before stays.
const VARIANTS: [&str; 4] = [
    "pace.max_wait = '5s'",
    "pace.max_wait = '9s'\npace.delay = '80ms'\npace.max_queue = 2\nnetwork.via = false",
    "pace.max_wait = '500ms'\nhosts = [{match = 'h0.test', action = 'block'}]",
    "pace.delay = 'soon'",
];

#[test]
fn the_promises_hold_nothing_grows_and_each_request_has_one_decision() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 30));
    let mut random = Rng::with_seed(setting("SOAK_SEED", 9309));
    let hosts: Vec<_> = (0..HOSTS)
        .map(|number| Host::start(number, random.fork()))
        .collect();
    let proxy = Proxy::start("");
    let mut clients: Vec<_> = (0..CLIENTS)
        .map(|number| Client::new(number, random.fork(), &proxy))
        .collect();

    let mut readings = Vec::new();
    for phase in 1..=PHASES {
        let end = Instant::now() + length / PHASES;
        reload(&proxy, VARIANTS[0]);
        thread::scope(|scope| {
            for client in &mut clients {
                scope.spawn(|| client.work_until(end, &hosts));
            }
            while Instant::now() < end {
                sleep(ms(random.u64(500..4000)).min(end - Instant::now()));
                reload(&proxy, VARIANTS[random.usize(..VARIANTS.len())]);
            }
        });
        // A reload closes the idle connections to sites, and a fetch may outlive its client.
        reload(&proxy, VARIANTS[0]);
        eventually("every connection to be closed", || {
            (hosts.iter().all(|host| host.is_left_alone()) && is_idle(&proxy)).then_some(())
        });
        let (memory, files) = (proxy.process.bytes("RssAnon"), proxy.process.open_files());
        println!(
            "phase {phase}: {:.1} MB, {files} open files, {:.1?} of CPU",
            memory as f64 / 1e6,
            proxy.process.cpu()
        );
        readings.push((memory, files));
        hosts.iter().for_each(|host| host.assert_content());
    }
    let (early, last) = (readings[1], readings[readings.len() - 1]);
    assert!(
        last.0 <= early.0 + MAX_GROWTH && last.1 <= early.1 + FILES_IN_PASSING,
        "{readings:?}"
    );
    let pages: usize = hosts.iter().map(|host| host.pages()).sum();
    println!("the sites checked {pages} pages");
    assert!(pages > HOSTS);
    check_the_record(&proxy, &clients);
}

fn reload(proxy: &Proxy, variant: &str) {
    proxy.home.configure(&format!("{SETTINGS}\n{variant}"));
    proxy.process.signal("HUP");
}

fn is_idle(proxy: &Proxy) -> bool {
    let metrics = proxy.admin("/metrics", &[]).text();
    ["connections", "queue_depth", "requests_in_flight"]
        .iter()
        .all(|name| metrics.contains(&format!("\ncrawlgate_{name} 0\n")))
}

fn check_the_record(proxy: &Proxy, clients: &[Client]) {
    let mut unrecorded: BTreeMap<_, _> = clients
        .iter()
        .flat_map(|client| &client.sent)
        .map(|(id, heard)| (&**id, heard))
        .collect();
    let mut fine_but_failed = 0;
    let mut kinds = BTreeMap::<String, usize>::new();
    for decision in proxy.home.recorded(unrecorded.len(), &["--since", "30d"]) {
        let text = |field: &str| decision[field].as_str();
        let heard = text("job").and_then(|id| unrecorded.remove(id));
        let heard =
            heard.unwrap_or_else(|| panic!("a second decision, or one for no request: {decision}"));
        let outcome = text("reason").map_or(decision["status"].to_string(), str::to_owned);
        // A body that is cut gets its reason after the client has seen the status.
        let was_cut = decision["decision"] == "allowed" && text("reason").is_some();
        let told = if was_cut { "200" } else { &outcome };
        assert!(
            heard.as_ref().is_none_or(|heard| heard == told),
            "{heard:?}: {decision}"
        );
        fine_but_failed += usize::from(
            decision["decision"] == "failed"
                && text("url").is_some_and(|url| url.contains("/fine?")),
        );
        *kinds
            .entry(format!("{} {outcome}", text("decision").unwrap()))
            .or_default() += 1;
    }
    println!("{} decisions: {kinds:#?}", kinds.values().sum::<usize>());
    assert!(unrecorded.is_empty(), "no decision for {unrecorded:?}");
    println!("{fine_but_failed} good pages failed");
    assert!(fine_but_failed * 100 <= kinds["allowed 200"]);
    for kind in [
        "allowed 429",
        "allowed upstream-protocol",
        "refused site-refusing",
        "abandoned null",
        "failed upstream-timeout",
        "refused robots-disallow",
    ] {
        assert!(kinds.contains_key(kind), "no request was {kind}");
    }
}
