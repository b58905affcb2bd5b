//! Four replicas under load, while they and their store are killed and frozen in a seeded order.
//!
//! `FAULT_ROUNDS=5` gives the long form, and `FAULT_SEED` another order.
#![cfg(unix)]

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::harness::*;

const GAP: Duration = Duration::from_millis(100);
const PAST_THE_LEASE: Duration = Duration::from_secs(14);
const REQUESTS_PER_ROUND: usize = 2000;
const SETTINGS: &str = "log.level = 'info'\nlog.record = 'off'";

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
    served: AtomicUsize,
    is_over: AtomicBool,
}

/// Also ends the load when a fault's own step panics.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

fn survive(mut store: Store) {
    let rounds = setting("FAULT_ROUNDS", 1) as usize;
    let mut random = fastrand::Rng::with_seed(setting("FAULT_SEED", 9309));
    let mut below = |limit: u64| random.u64(..limit);
    let robots = format!("User-agent: *\nCrawl-delay: {}", GAP.as_secs_f64());
    let sites: Vec<_> = (0..20)
        .map(|n| Site::http(&format!("s{n}.test"), &robots))
        .collect();
    let replicas = [(); 4].map(|()| Mutex::new(store.replica(SETTINGS)));
    let (load, mut thaws) = (Load::default(), Vec::new());

    thread::scope(|scope| {
        let _ending = Ending(&load);
        for (index, replica) in replicas.iter().enumerate() {
            for site in &sites {
                let (load, path) = (&load, format!("/{index}"));
                site.on(&path, [Step::Sleep(ms(10)), ok("page")]);
                scope.spawn(move || keep_asking(load, replica, site, &path));
            }
        }
        for round in 1..=rounds {
            let first = below(3);
            for fault in (first..first + 3).map(|fault| fault % 3) {
                sleep(ms(1000 + below(2000)));
                let victim = below(4) as usize;
                match (fault, &mut store) {
                    (0, _) => {
                        replicas[victim].lock().unwrap().process.signal("STOP");
                        sleep(PAST_THE_LEASE);
                        thaws.push((format!("/{victim}"), Instant::now()));
                        replicas[victim].lock().unwrap().process.signal("CONT");
                    }
                    (1, Store::Valkey(valkey)) => {
                        valkey.kill();
                        sleep(ms(below(1000)));
                        valkey.restart();
                    }
                    _ => {
                        let mut replica = replicas[victim].lock().unwrap();
                        replica.process.signal("KILL");
                        *replica = store.replica(SETTINGS);
                    }
                }
            }
            let deadline = Instant::now() + PATIENCE * 4;
            while load.served.load(SeqCst) < round * REQUESTS_PER_ROUND {
                assert!(Instant::now() < deadline, "the replicas did not recover");
                sleep(ms(100));
            }
        }
    });
    check_gaps(&sites, &thaws);
}

fn keep_asking(load: &Load, replica: &Mutex<Proxy>, site: &Site, path: &str) {
    while !load.is_over.load(SeqCst) {
        let (mut wire, process) = {
            let replica = replica.lock().unwrap();
            (replica.start_get(site, path), replica.process.0.id())
        };
        wire.wait_up_to(PATIENCE * 4);
        match wire.try_response() {
            Ok(page) if page.outcome() == "200" => drop(load.served.fetch_add(1, SeqCst)),
            Ok(refusal) => {
                assert_eq!(refusal.outcome(), "pace-store-down");
                sleep(GAP);
            }
            Err(error) => {
                let now = replica.lock().unwrap().process.0.id();
                assert_ne!(now, process, "a live replica gave no answer: {error}");
            }
        }
    }
}

/// A freeze between the last check and the write is a window that no lease closes. It is so
/// narrow that a freeze can hardly catch two requests in it.
fn check_gaps(sites: &[Site], thaws: &[(String, Instant)]) {
    let came_at_a_thaw = |page: &Message| {
        thaws
            .iter()
            .any(|(path, at)| page.target() == path && (*at..*at + ms(1000)).contains(&page.at))
    };
    let (mut count, mut smallest, mut in_the_window) = (0, Duration::MAX, 0);
    for site in sites {
        let mut pages = site.pages();
        pages.sort_by_key(|page| page.at);
        count += pages.len();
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
