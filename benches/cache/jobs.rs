//! Whole jobs under `crawlgate run`. The script is this program, started again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::harness::{Home, binary, finish, ms};
use crate::load::{Route, quantile, timed};
use crate::site::Site;

/// The variable that makes this program the script. It holds the site's port and a number of pages.
pub const SCRIPT: &str = "BENCH_SCRIPT";
const PAGE_SIZE: usize = 20_000;

/// Fetches the pages one after another, through the proxy if the environment names one.
pub async fn script(orders: &str) {
    let (port, pages) = orders.split_once(' ').unwrap();
    let proxy = std::env::var("http_proxy").ok();
    let proxy = proxy.map(|url| url.rsplit(':').next().unwrap().parse().unwrap());
    let route = Route::new(port.parse().unwrap(), proxy, None);
    let mut client = route.connect("site.test").await;
    for number in 0..pages.parse().unwrap() {
        assert_eq!(client.get(&format!("/{number}")).await, PAGE_SIZE as u64);
    }
}

/// Ten runs of a 10-page script at Crawl-delay 2, against a site that takes 100 ms and forbids caching.
pub async fn reruns() {
    let site = Arc::new(Site {
        robots_txt: "User-agent: *\nCrawl-delay: 2\n",
        cache_control: "no-cache",
        page: vec![b'x'; PAGE_SIZE].into(),
        delay: ms(100),
        ..Site::default()
    });
    let (home, port) = (Home::new(""), site.start());
    let direct = run(&home, None, port, 10).await;
    site.take_counts();
    let mut times = Vec::new();
    for _ in 0..10 {
        times.push(run(&home, Some("--cache=1h"), port, 10).await);
    }
    let [requests, _] = site.take_counts();
    println!("| Page requests in 10 runs | First run | Reruns: median | Slowest | Direct |");
    println!(
        "| {requests} | {:.1?} | {:.0?} | {:.0?} | {direct:.2?} |",
        times[0],
        quantile(&mut times[1..].to_vec(), 0.5),
        times[1..].iter().max().unwrap(),
    );
}

/// Two crawls of 1,000 pages that must be revalidated, of which 5% change in between.
pub async fn recrawl() {
    let site = Arc::new(Site {
        cache_control: "no-cache",
        page: vec![b'x'; PAGE_SIZE].into(),
        ..Site::default()
    });
    let (home, port) = (Home::new(""), site.start());
    run(&home, Some("--cache"), port, 1000).await;
    let [_, first] = site.take_counts();
    site.edition.store(1, Ordering::Relaxed);
    run(&home, Some("--cache"), port, 1000).await;
    let [requests, second] = site.take_counts();
    println!("| Bytes in the first crawl | In the second | Share | Its page requests |");
    let share = second as f64 / first as f64 * 100.0;
    println!("| {first} | {second} | {share:.1}% | {requests} |");
}

/// The time from start to exit. Without a flag the script goes direct.
async fn run(home: &Home, flag: Option<&str>, port: u16, pages: u64) -> Duration {
    let script = std::env::current_exe().unwrap();
    let mut command = home.program(flag.map_or(script.clone(), |_| binary().into()));
    if let Some(flag) = flag {
        command
            .args(["run", "--config", "crawlgate.toml", flag, "--"])
            .arg(script);
    }
    command.env(SCRIPT, format!("{port} {pages}"));
    let ended = tokio::task::spawn_blocking(move || finish(&mut command).ok().len());
    timed(async { ended.await.unwrap() }).await
}
