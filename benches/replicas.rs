//! Four replicas on each shared store: how fully they use one host, and how much the store carries.
//! Then how closely their shared record matches a slow site's log, with one of them killed,
//! and what the stream of decisions takes in Valkey.
//!
//! It needs `redis-server`. `TEST_BINARY` names another build for the last two, which the
//! argument `record` runs alone.

#[allow(dead_code, unused_imports)]
#[path = "../tests/suite/harness/mod.rs"]
mod harness;

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use harness::{Home, Proxy, Site, Store, Trial, Valkey, binary, compare_fleet, eventually, ms};

const LENGTH: Duration = Duration::from_secs(20);

fn main() {
    if !std::env::args().any(|word| word == "record") {
        measure_turns();
    }
    measure_record();
    measure_stream();
}

fn serve(home: &Home) -> Command {
    let mut command = home.program(binary());
    command.args(["serve", "--config", "crawlgate.toml"]);
    command
}

/// One replica fetches 100 distinct URLs a second from 50 hosts, and then a new one catches up.
fn measure_stream() {
    const COUNT: u32 = 2000;
    let (valkey, site) = (Valkey::start(&[]), Site::http("a.test", ""));
    let start_replica = || {
        let home = Home::new(&format!("{}\nlog.shared = true", valkey.setting()));
        let command = serve(&home);
        Proxy::start_as(home, command)
    };
    let first = start_replica();
    let mut wire = first.connect();
    let mut random = fastrand::Rng::with_seed(1);
    let start = Instant::now();
    for number in 0..COUNT {
        thread::sleep((start + ms(10) * number) - Instant::now());
        let slug: String = (0..20).map(|_| random.lowercase()).collect();
        let url = format!(
            "http://s{}.test:{}/catalog/{number}/{slug}",
            random.u8(..50),
            site.port
        );
        let agent = "User-Agent: AcmeBot/1.0 (+https://acme.example/bot)";
        wire.send(&format!("GET {url}"), &[agent]).response();
    }
    first.home.recorded(COUNT as usize, &[]);
    let start = Instant::now();
    let second = start_replica();
    second.home.recorded(COUNT as usize, &[]);
    let caught_up = start.elapsed();
    let bytes = valkey.command(&["MEMORY", "USAGE", "crawlgate:1:record", "SAMPLES", "0"]);
    println!(
        "stream: {} bytes a decision; a new replica had all {COUNT} after {caught_up:.1?}",
        bytes.parse::<u32>().unwrap() / COUNT
    );

    let mut delays = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|number| {
        thread::sleep(ms(random.u64(..250)));
        first.get(&site, "/");
        let answered = Instant::now();
        let has_it = || second.home.recorded(0, &["--host", "a.test"]).len() == number;
        eventually("the decision to be shared", || has_it().then_some(()));
        answered.elapsed()
    });
    delays.sort_unstable();
    println!(
        "a decision is in another record after {:.0?} at the median and {:.0?} at most",
        delays[4], delays[8]
    );
}

fn measure_record() {
    let trial = Trial {
        phase: LENGTH,
        concurrency: 4,
        answer_times: [4000, 50, 900].map(ms),
        may_lose: ms(1000),
    };
    let comparison = compare_fleet(trial, |_, home| serve(home));
    let errors = &comparison.gap_errors;
    println!(
        "shared record: {} requests in the site's order, at most {} missing from a record; \
         gaps differ by {} ms at the median and {} ms at most, and {} of {} by over 20 ms",
        comparison.requests,
        comparison.missing,
        errors[errors.len() / 2],
        errors[errors.len() - 1],
        errors.iter().filter(|&&error| error > 20).count(),
        errors.len(),
    );
}

fn measure_turns() {
    for (name, store) in [("local", Store::local()), ("valkey", Store::valkey())] {
        let replicas = [(); 4].map(|()| store.replica("log.record = 'off'"));

        let site = Site::http("one.test", "User-agent: *\nCrawl-delay: 0.2");
        keep_busy(&replicas, |_| vec![&site, &site], LENGTH);
        let mut pages = site.pages();
        pages.sort_by_key(|page| page.at);
        let span = pages[pages.len() - 1].at - pages[0].at;
        let used = 0.2 * (pages.len() - 1) as f64 / span.as_secs_f64();
        let shares = ["/0", "/1", "/2", "/3"]
            .map(|path| pages.iter().filter(|page| page.target() == path).count());
        println!(
            "{name}: {:.1}% of a 200 ms gap's rate, shared as {shares:?}",
            used * 100.0
        );

        let robots = "User-agent: *\nCrawl-delay: 0.001";
        let sites: Vec<_> = (0..64)
            .map(|n| Site::http(&format!("s{n}.test"), robots))
            .collect();
        keep_busy(
            &replicas,
            |index| sites.iter().skip(index).step_by(4).collect(),
            LENGTH / 4,
        );
        let turns: usize = sites.iter().map(|site| site.pages().len()).sum();
        println!(
            "{name}: {:.0} turns a second on 64 hosts",
            turns as f64 / (LENGTH / 4).as_secs_f64()
        );
    }
}

/// One client for each site that a replica is given.
fn keep_busy<'a>(replicas: &[Proxy], sites: impl Fn(usize) -> Vec<&'a Site>, length: Duration) {
    let end = Instant::now() + length;
    thread::scope(|scope| {
        for (index, replica) in replicas.iter().enumerate() {
            for site in sites(index) {
                scope.spawn(move || {
                    let (mut wire, url) = (replica.connect(), site.url(&format!("/{index}")));
                    while Instant::now() < end {
                        assert_eq!(wire.get(&url).outcome(), "200");
                    }
                });
            }
        }
    });
}
