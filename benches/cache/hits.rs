//! The CPU for a hit from the disk, at two sizes of the cache and beside Squid.

use std::sync::Arc;
use std::time::Instant;

use crate::harness::{ms, setting};
use crate::load::{Client, Route, quantile};
use crate::proxies::{HOST, Kind, Started, pin_load};
use crate::seed::seed;
use crate::site::Site;

/// As many as are fetched through each proxy.
const FEW: u64 = 10_000;

/// A proxy with a cache of some size, and what was measured of it.
struct Contender {
    proxy: Started,
    copies: u64,
    route: Route,
    samples: Vec<f64>,
}

pub async fn measure() {
    let many = setting("COPIES", 1_000_000);
    let few = FEW.min(many / 10);
    let site = Arc::new(Site {
        robots_txt: "User-agent: *\nDisallow: /private/\n",
        cache_control: "max-age=86400",
        page: vec![b'x'; 1024].into(),
        ..Site::default()
    });
    let port = site.start();
    let mut sizes = vec![(Kind::Crawlgate, few), (Kind::Crawlgate, many)];
    if Kind::installed().contains(&Kind::Squid) {
        sizes.push((Kind::Squid, few));
    }
    let mut contenders = Vec::new();
    for (kind, copies) in sizes {
        contenders.push(Contender::fill(kind, copies, port).await);
    }
    pin_load();
    site.take_counts();
    for _ in 0..setting("ROUNDS", 5) {
        for contender in &mut contenders {
            contender.sample().await;
        }
    }
    assert_eq!(site.take_counts()[0], 0, "some requests were no hits");

    println!("| | Copies | CPU per hit (µs) | Lowest | Highest | Memory (MB) |");
    for Contender {
        proxy,
        copies,
        samples,
        ..
    } in &mut contenders
    {
        let [median, lowest, highest] = [0.5, 0.0, 1.0].map(|share| quantile(samples, share));
        let memory = proxy.process.bytes("VmRSS") as f64 / 1e6;
        let name = proxy.kind.name();
        println!("| {name} | {copies} | {median:.1} | {lowest:.1} | {highest:.1} | {memory:.1} |");
    }
}

impl Contender {
    /// Squid fetches each of its copies. crawlgate fetches one, and the rest are written directly.
    async fn fill(kind: Kind, copies: u64, site: u16) -> Self {
        let proxy = kind.start_caching();
        let route = Route::new(site, Some(proxy.port), None);
        let mut client = route.connect(HOST).await;
        let fetched = if kind == Kind::Squid { copies } else { 1 };
        for number in 0..fetched {
            client.get(&format!("/{number}")).await;
        }
        if kind == Kind::Crawlgate {
            let start = Instant::now();
            seed(
                &proxy.home.path("state/cache/current"),
                &format!("http://{HOST}:{site}"),
                copies,
            );
            eprintln!("seeded {copies} copies in {:.1?}", start.elapsed());
        }
        tokio::time::sleep(ms(500)).await;
        Self {
            proxy,
            copies,
            route,
            samples: Vec::new(),
        }
    }

    /// 32 connections ask for copies at random, so that no part of the cache stays hot.
    async fn sample(&mut self) {
        let copies = self.copies;
        let hit = async |client: &mut Client| {
            client.get(&format!("/{}", fastrand::u64(..copies))).await;
            1.0
        };
        self.samples
            .push(self.proxy.cpu_per_unit(&self.route, 32, hit).await);
    }
}
