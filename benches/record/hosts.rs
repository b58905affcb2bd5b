//! A record of a million hosts: the time and memory of each command and page, and a crowd of runs.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rusqlite::Connection;

use crate::Result;
use crate::harness::{Home, Proxy, Running, Site, binary};

const SETTINGS: &str =
    "log = {max_size = '9GiB'}\nadmin.listen = '127.0.0.1:0'\npace.delay = '10ms'";
const COMMANDS: [&str; 5] = [
    "report",
    "report --format json",
    "log",
    "log --format urls",
    "log --lost",
];
const PAGES: [&str; 16] = [
    "/",
    "/?range=1h",
    "/?range=30d",
    "/hosts",
    "/hosts?search=site-777",
    "/hosts/site-7.example",
    "/hosts/site-7.example/report",
    "/clients",
    "/clients/crawler",
    "/losses",
    "/decisions",
    "/decisions/500000",
    "/decisions?reason=queue-full",
    "/decisions?status=418",
    "/api/v1/hosts?limit=1000",
    "/api/v1/decisions?limit=1000",
];

pub fn measure(state: &Path) -> Result {
    let record = state.join("record.db");
    if !record.exists() {
        std::fs::create_dir_all(state)?;
        Connection::open(&record)?.execute_batch(concat!(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;",
            "PRAGMA application_id = 0x63675231; PRAGMA user_version = 2;",
            include_str!("../../src/record/schema.sql"),
            include_str!("../../src/record/schema_2.sql"),
            include_str!("hosts.sql"),
        ))?;
    }
    println!(
        "the record takes {} MB",
        record.metadata()?.len() / 1_000_000
    );
    PAGES.iter().for_each(|path| measure_page(state, path));
    COMMANDS
        .iter()
        .try_for_each(|line| measure_command(state, line))?;
    [50, 200]
        .into_iter()
        .try_for_each(|count| measure_crowd(state, count))
}

fn crawlgate(home: &Home, state: &Path, line: &str) -> std::process::Command {
    let mut command = home.program(binary());
    command.args(line.split(' '));
    command.env("CRAWLGATE_CONFIG", home.path("crawlgate.toml"));
    command.env("CRAWLGATE_STATE_DIR", state);
    command
}

/// Each page gets a process of its own, so that it cannot reuse another's memory.
fn measure_page(state: &Path, path: &str) {
    let home = Home::new(SETTINGS);
    let serve = crawlgate(&home, state, "serve");
    let proxy = Proxy::start_as(home, serve);
    // A round of pruning would count as the page's work.
    let is_busy = || {
        let before = proxy.process.cpu();
        std::thread::sleep(Duration::from_millis(600));
        proxy.process.cpu() - before > Duration::from_millis(10)
    };
    while is_busy() {}
    let idle = proxy.process.bytes("VmRSS");
    let get = || {
        let (start, cpu) = (Instant::now(), proxy.process.cpu());
        assert_eq!(proxy.admin(path, &[]).outcome(), "200");
        (start.elapsed(), proxy.process.cpu() - cpu)
    };
    let mut runs = [get(), get(), get()];
    runs.sort();
    let (time, cpu) = runs[1];
    let added = (proxy.process.bytes("VmHWM") - idle) / 1_000_000;
    println!(
        "{:6} ms {:6} ms of CPU {added:4} MB added  {path}",
        time.as_millis(),
        cpu.as_millis()
    );
}

fn measure_command(state: &Path, line: &str) -> Result {
    let home = Home::new(SETTINGS);
    let (start, cpu) = (Instant::now(), children_cpu()?);
    let mut process = Running::start(crawlgate(&home, state, line).stdout(Stdio::null()));
    let mut peak = 0;
    while process.0.try_wait()?.is_none() {
        // A process that has just ended has no such figure.
        peak = process.try_bytes("VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(process.0.wait()?.success());
    println!(
        "{:6} ms {:6} ms of CPU {:4} MB in all {line}",
        start.elapsed().as_millis(),
        (children_cpu()? - cpu).as_millis(),
        peak / 1_000_000
    );
    Ok(())
}

/// Starts so many runs of curl at once, each for one page of one site, while pruning is due.
fn measure_crowd(state: &Path, count: usize) -> Result {
    let (home, site) = (Home::new(SETTINGS), Site::http("crowd.test", ""));
    let record = Connection::open(state.join("record.db"))?;
    let stored = || record.query_row("SELECT id FROM next_id", [], |row| row.get::<_, i64>(0));
    std::fs::remove_file(state.join("record.pruning"))?;
    let (before, cpu) = (stored()?, children_cpu()?);
    let job = format!("run --quiet -- curl -sf {}", site.url("/"));
    let start = |_| Running::start(crawlgate(&home, state, &job).stdout(Stdio::null()));
    for mut job in Vec::from_iter((0..count).map(start)) {
        assert!(job.0.wait()?.success());
    }
    println!(
        "{count} runs stored {} decisions, with {:.0?} of CPU each",
        stored()? - before,
        (children_cpu()? - cpu) / count as u32
    );
    Ok(())
}

/// That of the child processes which have ended.
fn children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros.try_into()?))
}
