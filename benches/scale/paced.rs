//! Every host has a request waiting at all times, and the site times each against its turn.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::SITE_ROOT;
use crate::load::{self, Page, Route, quantile};
use crate::{host, number_of, start_proxy};

/// The gap grows with the hosts, so that each size carries the same load.
const REQUESTS_A_SECOND: u32 = 1000;
/// First requests are spread over so many gaps, since each costs three handshakes.
const WARM_UP_GAPS: u32 = 4;
const LENGTH: Duration = Duration::from_secs(30);

pub fn run() {
    println!(
        "| Hosts | Gap | CPU per request | Gaps | Short | Late: median | 99% | Most | Memory |"
    );
    for is_tls in [false, true] {
        for hosts in [1000, 10_000] {
            load::block_on(measure(hosts, is_tls));
        }
    }
}

async fn measure(hosts: u32, is_tls: bool) {
    let gap = Duration::from_secs(1) * hosts / REQUESTS_A_SECOND;
    let last_pages = Mutex::new(vec![None::<Instant>; hosts as usize]);
    let gaps = Arc::new(Mutex::new(Vec::new()));
    let seen = gaps.clone();
    let page: Page = Arc::new(move |host, path| {
        if path == "/robots.txt" {
            return format!(
                "User-agent: *\nDisallow: /private/\nCrawl-delay: {}\n",
                gap.as_secs()
            )
            .into();
        }
        let now = Instant::now();
        let before = last_pages.lock().unwrap()[number_of(host)].replace(now);
        seen.lock()
            .unwrap()
            .extend(before.map(|before| now - before));
        vec![b'x'; 1024].into()
    });
    let site = load::start_site(is_tls.then(|| SITE_ROOT.server("*.scale.test")), page);
    let proxy = start_proxy();
    let route = Route::new(
        site,
        Some(proxy.port),
        is_tls.then(|| proxy.ca()).as_deref(),
    );

    let mut clients = JoinSet::new();
    for number in 0..hosts {
        let route = route.clone();
        clients.spawn(async move {
            sleep(gap * number / hosts + gap * (number % WARM_UP_GAPS)).await;
            let mut client = route.connect(&host(number as usize)).await;
            loop {
                client.get("/articles/one").await;
            }
        });
    }
    sleep(gap * (WARM_UP_GAPS + 1)).await;
    let (warm_up, cpu_before) = (gaps.lock().unwrap().len(), proxy.process.cpu());
    sleep(LENGTH).await;
    let (mut gaps, cpu) = (
        gaps.lock().unwrap().clone(),
        proxy.process.cpu() - cpu_before,
    );
    assert!(clients.try_join_next().is_none(), "a client failed");

    let short = gaps.iter().filter(|found| **found < gap).count();
    let gaps = &mut gaps[warm_up..];
    let [median, usual, most] =
        [0.5, 0.99, 1.0].map(|share| quantile(gaps, share).saturating_sub(gap));
    println!(
        "| {hosts}, {} | {gap:?} | {:.0?} | {} | {short} | {median:.1?} | {usual:.1?} | {most:.1?} | {} MB |",
        if is_tls { "HTTPS" } else { "HTTP" },
        cpu / gaps.len() as u32,
        gaps.len(),
        proxy.process.bytes("VmRSS") / 1_000_000,
    );
}
