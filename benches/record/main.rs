//! Two large records. Name `month` or `hosts` to run only that.
//!
//! `month` has 5 million decisions in format 1: its migration, then `report`, `log` and the dashboard.
//! `hosts` has a million hosts, and needs Linux and curl.
//!
//! With `KEEP_IN=DIR`, each record stays in a folder there, to be looked at with `serve --state-dir DIR/month`.
//! `TEST_BINARY` names another build.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
#[cfg(target_os = "linux")]
mod hosts;
#[allow(dead_code, unused_imports)]
#[path = "../load/mod.rs"]
mod load;

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use harness::{Home, Proxy, Site, binary, eventually};
use rusqlite::Connection;

const DECISIONS: usize = 5_000_000;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const COMMANDS: [&str; 6] = [
    "report",
    "report --since 30d",
    "report --client prices --format json",
    "log --host shop.example",
    "log --host site-500.example --since 30d",
    "log --lost --since 30d --format urls",
];
const PAGES: [&str; 13] = [
    "/",
    "/?range=1h",
    "/?range=7d",
    "/?range=30d",
    "/hosts?range=30d",
    "/hosts/shop.example",
    "/hosts/shop.example?range=30d",
    "/decisions",
    "/decisions?client=n8n&reason=upstream-timeout",
    "/decisions?host=shop.example&decision=abandoned&since=30d",
    "/decisions?reason=queue-full",
    "/api/v1/hosts",
    "/api/v1/decisions?limit=1000",
];

fn main() -> Result {
    let scratch = tempfile::tempdir()?;
    let folder = std::env::var_os("KEEP_IN").map_or(scratch.path().into(), PathBuf::from);
    for part in load::chosen(&["month", "hosts"]) {
        match part {
            #[cfg(target_os = "linux")]
            "hosts" => hosts::measure(&folder.join(part))?,
            "month" => measure_month(folder.join(part))?,
            _ => println!("{part} needs Linux"),
        }
    }
    Ok(())
}

fn measure_month(state: PathBuf) -> Result {
    let scratch = tempfile::tempdir()?;
    let config = scratch.path().join("config.toml");
    std::fs::write(
        &config,
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\nlog = {keep = '90d', max_size = '9GiB'}",
    )?;
    let crawlgate = |line: &str| {
        let mut command = Command::new(binary());
        command
            .args(line.split(' '))
            .env("CRAWLGATE_CONFIG", &config)
            .env("CRAWLGATE_STATE_DIR", &state);
        command
    };
    if !state.join("record.db").exists() {
        std::fs::create_dir_all(&state)?;
        fill(&state.join("record.db"))?;
    }
    let record = Connection::open(state.join("record.db"))?;
    if record.query_row("PRAGMA user_version", [], |row| row.get(0)) == Ok(1) {
        migrate(&state, &record)?;
        let mut log = crawlgate("log --since 90d")
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(log.stdout.take().ok_or("no stdout")?).lines();
        let old = lines.filter(|line| line.as_ref().is_ok_and(|line| line.contains(".example")));
        assert_eq!(old.count(), DECISIONS);
        log.wait()?;
        println!("log prints all {DECISIONS} decisions of format 1");
    }
    println!(
        "the record takes {} MB",
        state.join("record.db").metadata()?.len() / 1_000_000
    );

    for line in COMMANDS {
        time(line, || {
            let output = crawlgate(line).output()?;
            assert!(output.status.success(), "{output:?}");
            Ok(output.stdout.lines().count())
        })?;
    }
    let mut serve = crawlgate("serve").stderr(Stdio::piped()).spawn()?;
    let log = BufReader::new(serve.stderr.take().ok_or("no stderr")?)
        .lines()
        .map_while(std::result::Result::ok);
    let admin = log.take(9).find_map(|line| {
        Some(
            line.split_once("dashboard is at http://")?
                .1
                .trim_end_matches('/')
                .to_owned(),
        )
    });
    let timed = admin.ok_or("serve did not start".into()).and_then(|admin| {
        PAGES
            .iter()
            .try_for_each(|path| time(path, || get(&admin, path)))
    });
    serve.kill()?;
    serve.wait()?;
    timed
}

/// Starts `serve` on the record, and sends it one request after another until all of it is migrated.
fn migrate(state: &Path, record: &Connection) -> Result {
    let site = Site::http("new.test", "");
    let home = Home::new("log = {keep = '90d', max_size = '9GiB'}");
    let mut command = home.program(binary());
    command.args(["serve", "--config", "crawlgate.toml", "--state-dir"]);
    command.arg(state);
    let start = Instant::now();
    let proxy = Proxy::start_as(home, command);
    let mut wire = proxy.connect();
    let mut times = Vec::new();
    let (mut first_answer, mut first_stored) = (None, None);
    let count = |query| record.query_row(query, [], |row| row.get::<_, i64>(0));
    let stored = "SELECT id - 5000001 FROM next_id";
    while count("SELECT count(*) FROM unsummed") != Ok(0) {
        let asked = Instant::now();
        assert_eq!(wire.get(&site.url("/")).outcome(), "200");
        times.push(asked.elapsed());
        first_answer.get_or_insert(start.elapsed());
        if first_stored.is_none() && count(stored)? > 0 {
            first_stored = Some(start.elapsed());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let length = start.elapsed();
    eventually("every new decision to be stored", || {
        (count(stored) == Ok(times.len() as i64)).then_some(())
    });
    times.sort_unstable();
    println!(
        "migration: first answer after {:.0?}, first decision stored after {:.0?}, all done after {length:.1?}",
        first_answer.unwrap_or(length),
        first_stored.unwrap_or(length),
    );
    println!(
        "meanwhile {} requests, all stored, took {:.2?} at the median and {:.0?} at most",
        times.len(),
        times[times.len() / 2],
        times[times.len() - 1]
    );
    Ok(())
}

fn fill(path: &Path) -> Result {
    let start = Instant::now();
    let record = Connection::open(path)?;
    record.execute_batch(concat!(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;",
        "PRAGMA application_id = 0x63675231; PRAGMA user_version = 1;",
        include_str!("../../src/record/schema.sql"),
        include_str!("month.sql"),
    ))?;
    println!("filled the record in {:.0?}", start.elapsed());
    Ok(())
}

/// Prints the median of five runs.
fn time(name: &str, run: impl Fn() -> Result<usize>) -> Result {
    let mut runs: Vec<(Duration, usize)> = Vec::new();
    for _ in 0..5 {
        let (start, rows) = (Instant::now(), run()?);
        runs.push((start.elapsed(), rows));
    }
    runs.sort();
    println!(
        "{:5} ms {:6} rows  {name}",
        runs[2].0.as_millis(),
        runs[2].1
    );
    Ok(())
}

fn get(address: &str, path: &str) -> Result<usize> {
    let (mut stream, mut page) = (TcpStream::connect(address)?, String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    stream.read_to_string(&mut page)?;
    assert!(
        page.starts_with("HTTP/1.1 200") && !page.contains("role=\"alert\""),
        "{page}"
    );
    Ok(page.matches("<tr").count() + page.matches("\"host\":").count())
}
