//! The time and memory of `crawlgate check` on a short list and a long one, of 1,000 origins that
//! are all served from one loopback port.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

const ORIGINS: usize = 1000;
const LISTS: [usize; 2] = [100_000, 5_000_000];
/// What a distant site would take.
const LATENCY: Duration = Duration::from_millis(100);

fn main() -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || serve_robots_txt(&listener));
    // The peak is that of all children so far, so the lists grow.
    LISTS.into_iter().try_for_each(|urls| measure(urls, port))
}

fn measure(urls: usize, port: u16) -> io::Result<()> {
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
    let mut list = BufWriter::new(File::create(folder.path().join("urls.txt"))?);
    (0..urls).try_for_each(|n| list.write_all(url(n).as_bytes()))?;
    list.flush()?;
    fs::write(
        folder.path().join("config.toml"),
        "[network.resolve]\n'*.test' = '127.0.0.1'",
    )?;

    let start = Instant::now();
    let mut check = Command::new(env!("CARGO_BIN_EXE_crawlgate"));
    let allowed = folder.path().join("allowed.csv");
    let status = check
        .args(["check", "--config", "config.toml", "urls.txt"])
        .current_dir(&folder)
        .stdout(File::create(&allowed)?)
        .stderr(Stdio::null())
        .status()?;
    let elapsed = start.elapsed();
    assert!(status.success());
    assert_eq!(
        BufReader::new(File::open(allowed)?).lines().count(),
        1 + urls * 3 / 4,
        "the header and the allowed URLs"
    );
    println!(
        "check: {urls} URLs on {ORIGINS} origins that answer after {LATENCY:?}: {elapsed:.2?}"
    );
    #[cfg(target_os = "linux")]
    {
        use nix::sys::resource::{UsageWho, getrusage};
        let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() * 1024;
        println!("check: {urls} URLs: a peak of {} MB", peak / 1_000_000);
    }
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
