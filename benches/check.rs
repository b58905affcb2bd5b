//! `crawlgate check` on 100,000 URLs of 1,000 origins, all served from one loopback port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

const ORIGINS: usize = 1000;
const URLS: usize = 100_000;
/// What a distant site would take.
const LATENCY: Duration = Duration::from_millis(100);

fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || serve_robots_txt(&listener));

    let folder = tempfile::tempdir()?;
    let url = |n: usize| {
        format!(
            "http://s{}.test:{port}/{}/{n}\n",
            n % ORIGINS,
            if (n / ORIGINS).is_multiple_of(4) {
                "private"
            } else {
                "open"
            }
        )
    };
    fs::write(
        folder.path().join("urls.txt"),
        (0..URLS).map(url).collect::<String>(),
    )?;
    fs::write(
        folder.path().join("config.toml"),
        "[network.resolve]\n'*.test' = '127.0.0.1'",
    )?;

    let start = Instant::now();
    let mut check = Command::new(env!("CARGO_BIN_EXE_crawlgate"));
    let output = check
        .args(["check", "--config", "config.toml", "urls.txt"])
        .current_dir(&folder)
        .output()?;
    let elapsed = start.elapsed();
    assert_eq!(
        output.stdout.lines().count(),
        1 + URLS * 3 / 4,
        "the header and the allowed URLs"
    );
    println!(
        "check: {URLS} URLs on {ORIGINS} origins that answer after {LATENCY:?}: {elapsed:.2?}"
    );
    Ok(())
}

fn serve_robots_txt(listener: &TcpListener) {
    for mut stream in listener.incoming().flatten() {
        thread::spawn(move || {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            thread::sleep(LATENCY);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nUser-agent: *\nDisallow: /private/\n")
        });
    }
}
