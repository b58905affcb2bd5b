//! Four replicas under load, while they and their store are killed, frozen and emptied in a seeded order.
//!
//! `FAULT_REQUESTS=1000000` gives the long form, `TEST_BINARY` names a release build for it, and
//! `FAULT_SEED` gives another order.
#![cfg(unix)]

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::harness::*;

const GAP: Duration = Duration::from_millis(100);
const PAST_THE_LEASE: Duration = Duration::from_secs(14);
/// After each round of faults, the replicas must answer this many more.
const REQUESTS_PER_ROUND: u64 = 3000;
const BUDGET: usize = 5;
const CHALLENGES_TO_A_STOP: usize = 3;
const STORE_DOWN: &str = "pace-store-down";
const CACHE_HIT: &str = "hit";

#[test]
fn local() {
    survive(Store::local());
}

#[test]
#[ignore = "needs redis-server"]
fn valkey() {
    survive(Store::valkey());
}

#[derive(Default)]
struct Load {
    /// Without those that were refused because the store was down.
    answered: AtomicU64,
    outcomes: Mutex<BTreeMap<String, u64>>,
    is_over: AtomicBool,
}

/// Also ends the load when a fault's own step panics.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

/// A site that has had all the pages that it may get. No fault may let another through.
struct Closed {
    site: Site,
    pages: usize,
    refusal: &'static str,
}

/// One client of one replica at one site. It keeps its connection while that lives.
struct Client<'a> {
    load: &'a Load,
    replica: &'a Mutex<Proxy>,
    /// Tells the site which replica a page came through.
    header: String,
    site: &'a Site,
    /// With the id of the process that it leads to.
    connection: Option<(Wire, u32)>,
}

fn survive(mut store: Store) {
    let requests = setting("FAULT_REQUESTS", REQUESTS_PER_ROUND);
    let mut random = fastrand::Rng::with_seed(setting("FAULT_SEED", 9309));
    let mut below = |limit: u64| random.u64(..limit);
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let site_count = (requests / 5000).clamp(20, 200);
    let sites: Vec<_> = (0..site_count).map(open_site).collect();
    let closed = closed_sites();
    let replicas = [(); 4].map(|()| Mutex::new(start_replica(&store)));
    let (load, mut thaws) = (Load::default(), Vec::new());
    let start = Instant::now();
    let first_day = today();

    for Closed { site, refusal, .. } in &closed {
        for replica in &replicas {
            let is_refused = || replica.lock().unwrap().get(site, "/").outcome() == *refusal;
            eventually(refusal, || is_refused().then_some(()));
        }
    }
    thread::scope(|scope| {
        let _ending = Ending(&load);
        for (index, replica) in replicas.iter().enumerate() {
            let client = |site| Client {
                load: &load,
                replica,
                header: format!("Replica: {index}"),
                site,
                connection: None,
            };
            for site in &sites {
                let client = client(site);
                scope.spawn(move || client.crawl());
            }
            for Closed { site, refusal, .. } in &closed {
                let client = client(site);
                scope.spawn(move || client.keep_trying(refusal));
            }
        }
        loop {
            let before = load.answered.load(SeqCst);
            let first = below(3);
            for fault in (first..first + 3).map(|fault| fault % 3) {
                sleep(ms(1000 + below(2000)));
                let victim = below(4) as usize;
                match fault {
                    0 => {
                        replicas[victim].lock().unwrap().process.signal("STOP");
                        sleep(PAST_THE_LEASE);
                        thaws.push((victim.to_string(), Instant::now()));
                        replicas[victim].lock().unwrap().process.signal("CONT");
                    }
                    1 => lose_data(&mut store, ms(below(1000))),
                    _ => {
                        let mut replica = replicas[victim].lock().unwrap();
                        replica.process.signal("KILL");
                        *replica = start_replica(&store);
                    }
                }
            }
            // Long enough for the hosts that a loss has held to get pages again.
            sleep(ms(3000));
            let deadline = Instant::now() + PATIENCE * 4;
            while load.answered.load(SeqCst) < before + REQUESTS_PER_ROUND {
                assert!(Instant::now() < deadline, "the replicas did not recover");
                sleep(ms(100));
            }
            let answered = load.answered.load(SeqCst);
            println!("{answered} requests in {:.0?}", start.elapsed());
            if answered >= requests {
                break;
            }
        }
    });

    let outcomes = load.outcomes.into_inner().unwrap();
    println!("{} rounds of faults, with {outcomes:?}", thaws.len());
    assert!(outcomes.contains_key(CACHE_HIT) && outcomes.contains_key("robots-disallow"));
    check_pages(&sites, &thaws);
    for Closed { site, pages, .. } in &closed {
        let is_renewed = site.host == "budget.test" && today() != first_day;
        let found = site.pages().len();
        assert!(
            found == *pages || (is_renewed && found <= 2 * pages),
            "{} got {found} pages, not {pages}",
            site.host
        );
    }
}

fn robots() -> String {
    format!("{PRIVATE}Crawl-delay: {}", GAP.as_secs_f64())
}

/// Each body names its host and path, so that a copy cannot pass for another.
fn open_site(number: u64) -> Site {
    let site = Site::http(&format!("s{number}.test"), &robots());
    for (path, control) in [("/page", "no-store"), ("/kept", "max-age=5")] {
        let control = format!("Cache-Control: {control}");
        let answer = reply(200, &[&control], site.url(path));
        site.on(path, [Step::Sleep(ms(10)), answer]);
    }
    site
}

fn closed_sites() -> [Closed; 3] {
    let closed = |host, answer, pages, refusal| {
        let site = Site::http(host, &robots());
        site.on(ANY_PAGE, [answer]);
        Closed {
            site,
            pages,
            refusal,
        }
    };
    let page = reply(200, &["Cache-Control: no-store"], "");
    let challenge = reply(403, &["Cf-Mitigated: challenge"], "");
    let pause = reply(429, &["Retry-After: 86400"], "");
    [
        closed("budget.test", page, BUDGET, "budget-spent"),
        closed(
            "stop.test",
            challenge,
            CHALLENGES_TO_A_STOP,
            "site-refusing",
        ),
        closed("pause.test", pause, 1, "wait-too-long"),
    ]
}

/// Its time-outs outlast a freeze, which may come in the middle of a connection or of a first fetch.
fn start_replica(store: &Store) -> Proxy {
    let home = Home::new(&format!(
        "{}
        log.level = 'info'
        log.record = 'off'
        robots.timeout = '1m'
        network.connect_timeout = '1m'
        cache.enabled = true
        pace.rest = '1h'
        pace.max_per_day = 10_000_000
        [[hosts]]
        match = 'budget.test'
        max_per_day = {BUDGET}",
        store.setting()
    ));
    let serve = home.crawlgate(&["serve"]);
    Proxy::start_as(home, serve)
}

fn lose_data(store: &mut Store, outage: Duration) {
    match store {
        Store::Valkey(valkey) => {
            valkey.kill();
            sleep(outage);
            valkey.restart();
        }
        Store::Local(home) => std::fs::remove_file(home.path("state/pace.db")).unwrap(),
        Store::Memory => unreachable!("it is not shared"),
    }
}

fn today() -> i64 {
    jiff::Timestamp::now().as_second() / (24 * 60 * 60)
}

impl Client<'_> {
    /// Asks in turn for a page, a page that may be cached, and one that is disallowed.
    fn crawl(mut self) {
        let paths = ["/page", "/kept", "/private/page"];
        for path in paths.into_iter().cycle() {
            let Some(answer) = self.ask(path) else { return };
            if path.starts_with("/private/") {
                assert_eq!(answer.outcome(), "robots-disallow");
            } else {
                assert_eq!(answer.outcome(), "200", "{}", answer.text());
                assert_eq!(answer.text(), self.site.url(path));
            }
        }
    }

    fn keep_trying(mut self, refusal: &str) {
        while let Some(answer) = self.ask("/") {
            // A new day brings a new budget.
            assert!([refusal, "200"].contains(&answer.outcome()), "{answer:?}");
            sleep(GAP * 2);
        }
    }

    /// Asks until a replica with a store answers. `None` once the load is over.
    fn ask(&mut self, path: &str) -> Option<Message> {
        while !self.load.is_over.load(SeqCst) {
            let (wire, process) = self.connection.get_or_insert_with(|| {
                let replica = self.replica.lock().unwrap();
                (replica.connect(), replica.process.0.id())
            });
            wire.wait_up_to(PATIENCE * 4);
            let url = self.site.url(path);
            let request = format!("GET {url} HTTP/1.1\r\n{}\r\n\r\n", self.header);
            let answer = match wire.write(request).and_then(|()| wire.try_response()) {
                Ok(answer) => answer,
                Err(error) => {
                    let now = self.replica.lock().unwrap().process.0.id();
                    assert_ne!(now, *process, "a live replica gave no answer: {error}");
                    self.connection = None;
                    continue;
                }
            };
            if answer.header("connection") == Some("close") {
                self.connection = None;
            }
            self.load.count(&answer);
            if answer.outcome() != STORE_DOWN {
                return Some(answer);
            }
            sleep(GAP);
        }
        None
    }
}

impl Load {
    fn count(&self, answer: &Message) {
        let outcome = match answer.header("cache-status") {
            Some(status) if status.contains("; hit") => CACHE_HIT,
            _ => answer.outcome(),
        };
        self.answered
            .fetch_add((outcome != STORE_DOWN).into(), SeqCst);
        let outcomes = &mut self.outcomes.lock().unwrap();
        *outcomes.entry(outcome.into()).or_default() += 1;
    }
}

/// No site saw a disallowed request or a short gap.
///
/// A freeze between the last check and the write is a window that no lease closes. It is so
/// narrow that a freeze can hardly catch two requests in it.
fn check_pages(sites: &[Site], thaws: &[(String, Instant)]) {
    let came_at_a_thaw = |page: &Message| {
        thaws.iter().any(|(replica, at)| {
            page.header("replica") == Some(replica) && (*at..*at + ms(1000)).contains(&page.at)
        })
    };
    let (mut count, mut smallest, mut in_the_window) = (0, Duration::MAX, 0);
    for site in sites {
        let mut pages = site.pages();
        pages.sort_by_key(|page| page.at);
        count += pages.len();
        let disallowed = pages.iter().find(|it| it.target().starts_with("/private/"));
        assert!(disallowed.is_none(), "{} saw {disallowed:?}", site.host);
        let gaps = pages.windows(2).map(|pair| (pair[1].at - pair[0].at, pair));
        smallest = gaps
            .clone()
            .map(|(gap, _)| gap)
            .fold(smallest, Duration::min);
        let short: Vec<_> = gaps.filter(|(gap, _)| *gap < GAP).collect();
        for (gap, pair) in &short {
            assert!(
                pair.iter().any(came_at_a_thaw),
                "{} saw a gap of {gap:?}",
                site.host
            );
        }
        in_the_window += usize::from(!short.is_empty());
    }
    println!("{count} pages, smallest gap {smallest:?}, {in_the_window} caught in a freeze");
    assert!(in_the_window <= thaws.len());
}
