//! Four replicas that share their record, one of which is killed, held against their site's own log.

use std::collections::HashMap;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Home, Message, Proxy, Site, Step, Valkey, Wire, eventually, ok};

const SETTINGS: &str = "log.shared = true\npace.delay = '250ms'";

/// How the replicas are tried.
pub struct Trial {
    /// They are kept busy for three of these, in the second of which the first replica is down.
    pub phase: Duration,
    pub concurrency: usize,
    /// The site's time for each answer, by turns. With concurrency, later requests overtake slow ones.
    pub answer_times: [Duration; 3],
    /// How long before its death the requests that the killed replica sent may be missing.
    pub may_lose: Duration,
}

/// How the records differ from the site's log, beyond what has been asserted.
#[derive(Debug)]
pub struct Comparison {
    pub requests: usize,
    /// Requests that the record which lacks the most does not have.
    pub missing: usize,
    /// How far each recorded gap is from the site's, in milliseconds and in rising order.
    pub gap_errors: Vec<u64>,
}

/// Asserts that each record has the site's requests in the site's order, but for the killed
/// replica's last. `serve` gives a replica's command.
pub fn compare_fleet(trial: Trial, serve: impl Fn(usize, &Home) -> Command) -> Comparison {
    let Trial {
        phase,
        concurrency,
        answer_times,
        may_lose,
    } = trial;
    let valkey = Valkey::start(&[]);
    let site = Site::http("slow.test", "");
    let settings = format!(
        "{SETTINGS}\npace.concurrency = {concurrency}\n{}",
        valkey.setting()
    );
    let start = |number, home: Home| {
        let command = serve(number, &home);
        Proxy::start_as(home, command)
    };
    let mut replicas = [0, 1, 2, 3].map(|number| start(number, Home::new(&settings)));

    let is_over = AtomicBool::new(false);
    let killed_at = thread::scope(|scope| {
        let crawl = |name: &'static str, port| {
            let (site, is_over) = (&site, &is_over);
            scope.spawn(move || crawl(site, name, port, answer_times, is_over));
        };
        for (name, replica) in ["killed", "b", "c", "d"].into_iter().zip(&replicas) {
            crawl(name, replica.port);
        }
        thread::sleep(phase);
        let victim = &mut replicas[0];
        victim.process.0.kill().unwrap();
        let killed_at = Instant::now();
        thread::sleep(phase);
        let home = std::mem::replace(&mut victim.home, Home::new(""));
        victim.home.write("stderr", "");
        *victim = start(0, home);
        crawl("restarted", victim.port);
        thread::sleep(phase);
        is_over.store(true, Ordering::SeqCst);
        killed_at
    });

    let mut log = site.pages();
    log.sort_by_key(|page| page.at);
    let may_be_missing =
        |page: &Message| page.target().starts_with("/killed/") && page.at + may_lose > killed_at;
    let mut comparison = Comparison {
        requests: log.len(),
        missing: 0,
        gap_errors: Vec::new(),
    };
    for replica in &replicas {
        let (record, expected) = eventually("a record to hold the site's log", || {
            let record = sent_requests(&replica.home, &site);
            let is_recorded = |page: &Message| record.iter().any(|(path, _)| path == page.target());
            let expected = log.iter().filter(|page| is_recorded(page));
            let expected: Vec<_> = expected.map(Message::target).collect();
            let is_whole = log
                .iter()
                .all(|page| is_recorded(page) || may_be_missing(page));
            is_whole.then_some((record, expected))
        });
        let paths: Vec<_> = record.iter().map(|(path, _)| path).collect();
        assert_eq!(paths, expected);
        comparison.missing = comparison.missing.max(log.len() - record.len());
        let recorded: HashMap<_, _> = record.into_iter().collect();
        for [before, page] in log.array_windows() {
            if let Some(row) = recorded.get(page.target()) {
                let gap = row["gap_ms"].as_u64().expect("only the first has no gap");
                let seen = (page.at - before.at).as_millis() as u64;
                comparison.gap_errors.push(gap.abs_diff(seen));
            }
        }
    }
    comparison.gap_errors.sort_unstable();
    comparison
}

/// Fetches one page after another, until the end or the replica's death.
fn crawl(site: &Site, name: &str, port: u16, answer_times: [Duration; 3], is_over: &AtomicBool) {
    let mut wire = Wire::to(port);
    for number in (name.len()..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
        let path = format!("/{name}/{number}");
        site.on(&path, [Step::Sleep(answer_times[number % 3]), ok("ok")]);
        let request = format!("GET {} HTTP/1.1\r\n\r\n", site.url(&path));
        if wire
            .write(request)
            .and_then(|()| wire.try_response())
            .is_err()
        {
            return;
        }
    }
}

/// Each path with its decision, as `log` prints them.
fn sent_requests(home: &Home, site: &Site) -> Vec<(String, Value)> {
    let with_path = |row: Value| (row["url"].as_str().unwrap().replace(&site.url(""), ""), row);
    let rows = home.recorded(0, &[]).into_iter();
    rows.filter(|row| !row["sent"].is_null())
        .map(with_path)
        .collect()
}
