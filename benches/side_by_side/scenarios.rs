//! The loads, each against a fresh proxy that it first warms up.

use std::cell::Cell;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::harness::{SITE_ROOT, ms};
use crate::load::{self, Client, Page, Route, quantile, timed};
use crate::proxies::{HOST, Kind, LENGTH, PACED_HOSTS, Started, WARM_UP, paced_host};

const CRAWL_DELAY: Duration = Duration::from_secs(1);
const IDLE_CONNECTIONS: usize = 2000;
const PAGE: &str = "/section-7/2026/an-ordinary-page.html";
const LARGE: &str = "/section-7/archive.bin";

pub struct Scenario {
    pub name: &'static str,
    pub figure: &'static str,
    pub is_tls: bool,
}

pub const SCENARIOS: [Scenario; 7] = [
    Scenario {
        name: "paced",
        figure: "CPU per paced request, plain HTTP (µs)",
        is_tls: false,
    },
    Scenario {
        name: "https",
        figure: "CPU per request, HTTPS (µs)",
        is_tls: true,
    },
    Scenario {
        name: "http",
        figure: "CPU per request, plain HTTP (µs)",
        is_tls: false,
    },
    Scenario {
        name: "handshake",
        figure: "CPU per new TLS connection (µs)",
        is_tls: true,
    },
    Scenario {
        name: "latency",
        figure: "Added median latency (µs)",
        is_tls: true,
    },
    Scenario {
        name: "download",
        figure: "CPU per MB downloaded (µs)",
        is_tls: true,
    },
    Scenario {
        name: "idle",
        figure: "Memory per idle connection (KiB)",
        is_tls: true,
    },
];

/// The site's ports.
pub struct Origin {
    plain: u16,
    tls: u16,
}

impl Origin {
    pub fn start() -> Self {
        static BYTES: LazyLock<Bytes> = LazyLock::new(|| vec![b'x'; 64 << 20].into());
        let page: Page = Arc::new(|host, path| match path {
            "/robots.txt" if host == HOST => robots_txt().into(),
            "/robots.txt" => {
                format!("{}Crawl-delay: {}\n", robots_txt(), CRAWL_DELAY.as_secs()).into()
            }
            LARGE => BYTES.clone(),
            _ => BYTES.slice(..1024),
        });
        let tls = load::start_site(Some(SITE_ROOT.server(HOST)), page.clone());
        Self {
            plain: load::start_site(None, page),
            tls,
        }
    }
}

/// 200 rules, of which a fifth float and must be tried on every path.
fn robots_txt() -> String {
    let mut file = String::from("User-agent: *\n");
    for n in 0..40 {
        writeln!(
            file,
            "Allow: /section-{n}/\nDisallow: /section-{n}/private/\nDisallow: /section-{n}/*/print$"
        )
        .unwrap();
        writeln!(
            file,
            "Disallow: /section-{n}/search\nDisallow: /*?filter-{n}="
        )
        .unwrap();
    }
    file
}

impl Scenario {
    pub fn suits(&self, kind: Kind) -> bool {
        match kind {
            Kind::TrafficServer => !self.is_tls,
            // It takes no hosts file, and the paced hosts are in no DNS.
            Kind::Mitmproxy => self.name != "paced",
            Kind::Crawlgate | Kind::Squid => true,
        }
    }

    pub async fn measure(&self, origin: &Origin, proxy: &Started) -> f64 {
        let (site, root) = if self.is_tls {
            (origin.tls, Some(&*proxy.root))
        } else {
            (origin.plain, None)
        };
        let route = &Route::new(site, Some(proxy.port), root);
        let status = if proxy.kind == Kind::Crawlgate {
            "403"
        } else {
            "200"
        };
        route
            .connect(HOST)
            .await
            .expect(status, "/section-7/private/a")
            .await;
        let page = async |client: &mut Client| {
            client.get(PAGE).await;
            1.0
        };
        match self.name {
            "paced" => paced_cpu(proxy, route).await,
            "handshake" => {
                proxy
                    .cpu_per_unit(route, 8, async |_| {
                        page(&mut route.connect(HOST).await).await
                    })
                    .await
            }
            "download" => {
                proxy
                    .cpu_per_unit(route, 1, async |client| {
                        client.get(LARGE).await as f64 / 1e6
                    })
                    .await
            }
            "latency" => {
                added_latency(&Route::new(site, None, Some(&SITE_ROOT.pem())), route).await
            }
            "idle" => idle_memory(proxy, route).await,
            _ => proxy.cpu_per_unit(route, 32, page).await,
        }
    }
}

/// Each host gets a request once per Crawl-delay. For a peer, the clients keep that pace themselves.
async fn paced_cpu(proxy: &Started, route: &Route) -> f64 {
    const GAPS: u32 = 5;
    let pages = Cell::new(0);
    let crawl = async |number: u32| {
        sleep(CRAWL_DELAY * number / PACED_HOSTS).await;
        let mut client = route.connect(&paced_host(number)).await;
        loop {
            client.get(PAGE).await;
            pages.set(pages.get() + 1);
            if proxy.kind != Kind::Crawlgate {
                sleep(CRAWL_DELAY).await;
            }
        }
    };
    let measure = async {
        sleep(CRAWL_DELAY * 3).await;
        let before = proxy.process.cpu();
        pages.set(0);
        sleep(CRAWL_DELAY * GAPS).await;
        let share = f64::from(pages.get()) / f64::from(PACED_HOSTS * GAPS);
        assert!((0.9..1.05).contains(&share), "{share} of the pace");
        (proxy.process.cpu() - before).as_secs_f64() * 1e6 / f64::from(pages.get())
    };
    tokio::select! {
        _ = join_all((0..PACED_HOSTS).map(crawl)) => unreachable!("the clients never stop"),
        cpu = measure => cpu,
    }
}

/// The two routes take turns, so that noise falls on both.
async fn added_latency(direct: &Route, proxied: &Route) -> f64 {
    let mut sides = [
        (direct.connect(HOST).await, Vec::new()),
        (proxied.connect(HOST).await, Vec::new()),
    ];
    let start = Instant::now();
    while start.elapsed() < WARM_UP + LENGTH {
        for (client, times) in &mut sides {
            for _ in 0..50 {
                let time = timed(client.get(PAGE)).await;
                times.extend((start.elapsed() > WARM_UP).then_some(time.as_secs_f64() * 1e6));
            }
        }
    }
    let [direct, proxied] = sides.map(|(_, mut times)| quantile(&mut times, 0.5));
    proxied - direct
}

async fn idle_memory(proxy: &Started, route: &Route) -> f64 {
    route.connect(HOST).await.get(PAGE).await;
    let (before, mut clients) = (proxy.process.bytes("RssAnon"), Vec::new());
    for _ in 0..IDLE_CONNECTIONS {
        let mut client = route.connect(HOST).await;
        client.get(PAGE).await;
        clients.push(client);
    }
    sleep(ms(1000)).await;
    let growth = proxy.process.bytes("RssAnon") - before;
    // Closing them would be no way to save memory.
    for client in &mut clients {
        client.get(PAGE).await;
    }
    growth as f64 / 1024.0 / IDLE_CONNECTIONS as f64
}
