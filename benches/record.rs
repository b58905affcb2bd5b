//! `report`, `log` and the dashboard on a record of 5 million decisions.
//!
//! With `KEEP_IN=DIR`, the record stays in that folder, to be looked at with `serve --state-dir DIR`.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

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
    let state = std::env::var_os("KEEP_IN").map_or(scratch.path().join("state"), PathBuf::from);
    let config = scratch.path().join("config.toml");
    std::fs::write(
        &config,
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\nlog = {keep = '90d', max_size = '9GiB'}",
    )?;
    let crawlgate = |line: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_crawlgate"));
        command
            .args(line.split(' '))
            .env("CRAWLGATE_CONFIG", &config)
            .env("CRAWLGATE_STATE_DIR", &state);
        command
    };
    if !state.join("record.db").exists() {
        crawlgate("check --record").stdin(Stdio::null()).output()?;
        fill(&state.join("record.db"))?;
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

fn fill(path: &Path) -> Result {
    let start = Instant::now();
    rusqlite::Connection::open(path)?.execute_batch(include_str!("record.sql"))?;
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
