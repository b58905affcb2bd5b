//! The memory that cached origins take: a million for one agent name, and 100,000 for three.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;

use crate::harness::{Proxy, ms, setting};
use crate::load::{self, Page, Route};
use crate::{host, number_of, start_proxy};

const STEP: usize = 100_000;
const STEPS: usize = 10;
const CLIENTS: usize = 32;
/// Spreads the closed connections that the system remembers.
const PORTS: usize = 16;

/// In each thousand files, how many have how many rules. Like the 4,231 files of popular sites in
/// Protego's test data, they have a median of 11 rules, a mean of 48, and 18 bytes to a pattern.
const SIZES: [(usize, usize); 9] = [
    (110, 0),
    (190, 3),
    (250, 11),
    (200, 28),
    (150, 57),
    (70, 120),
    (20, 290),
    (9, 800),
    (1, 9500),
];
const NAMES: [&str; 5] = [
    "*",
    "Googlebot",
    "AhrefsBot",
    "MJ12bot",
    "Mediapartners-Google",
];
const AGENTS: [&str; 3] = ["BenchBot/1.0", "python-requests/2.32.3", "Scrapy/2.13"];

pub async fn run() {
    let crawl = Crawl::start(robots_txt);
    println!("| Hosts seen | Origins cached | Memory | Peak | Hosts a second |");
    for step in 0..STEPS {
        let seen = (step + 1) * STEP;
        let time = load::timed(crawl.visit(seen - STEP..seen, &AGENTS[..1])).await;
        let rate = STEP as f64 / time.as_secs_f64();
        let (cached, [memory, peak]) = crawl.measure().await;
        println!("| {seen} | {cached} | {memory} MB | {peak} MB | {rate:.0} |");
    }
}

/// 100,000 origins, each asked by three agent names and serving them all one text.
pub async fn run_with_names() {
    let count = setting("ORIGINS", STEP as u64) as usize;
    println!("| Files | Origins | Fetches | Memory | Peak |");
    let kinds: [(_, RobotsTxt); 3] = [
        ("One text for all origins", |_| robots_txt(2)),
        ("Their own, of real sizes", robots_txt),
        ("Their own, of one rule", |number| {
            format!("User-agent: *\nDisallow: /{number}/\n")
        }),
    ];
    for (kind, file) in kinds {
        let crawl = Crawl::start(file);
        crawl.visit(0..count, &AGENTS).await;
        let (cached, [memory, peak]) = crawl.measure().await;
        let fetches = crawl.fetches.load(Ordering::Relaxed);
        println!("| {kind} | {cached} | {fetches} | {memory} MB | {peak} MB |");
    }
}

/// From a host's number to its file.
type RobotsTxt = fn(usize) -> String;

/// A proxy, and the sites behind it.
struct Crawl {
    proxy: Proxy,
    routes: [Route; PORTS],
    fetches: Arc<AtomicUsize>,
}

impl Crawl {
    fn start(file: RobotsTxt) -> Self {
        let fetches = Arc::<AtomicUsize>::default();
        let counter = fetches.clone();
        let page: Page = Arc::new(move |host, path| match path {
            "/robots.txt" => {
                counter.fetch_add(1, Ordering::Relaxed);
                file(number_of(host)).into()
            }
            _ => "".into(),
        });
        let proxy = start_proxy();
        let route = |_| Route::new(load::start_site(None, page.clone()), Some(proxy.port), None);
        let routes = std::array::from_fn(route);
        Self {
            proxy,
            routes,
            fetches,
        }
    }

    /// Each agent gets one page from each of these hosts.
    async fn visit(&self, hosts: Range<usize>, agents: &[&'static str]) {
        let visit = async |client: usize| {
            let mut connection = self.routes[client % PORTS].connect("").await;
            for number in hosts.clone().skip(client).step_by(CLIENTS) {
                connection.turn_to(&host(number));
                for agent in agents {
                    connection.user_agent = agent;
                    connection.get("/articles/one").await;
                }
            }
        };
        join_all((0..CLIENTS).map(visit)).await;
    }

    /// The origins that are cached, and the memory and its peak in MB.
    async fn measure(&self) -> (String, [u64; 2]) {
        tokio::time::sleep(ms(2000)).await;
        let metrics = self.proxy.admin("/metrics", &[]).text();
        let cached = metrics
            .lines()
            .find_map(|line| line.strip_prefix("crawlgate_robots_cache_origins "));
        let memory = ["VmRSS", "VmHWM"].map(|field| self.proxy.process.bytes(field) / 1_000_000);
        (cached.unwrap().into(), memory)
    }
}

fn robots_txt(number: usize) -> String {
    let mut sizes = SIZES
        .iter()
        .flat_map(|&(files, rules)| std::iter::repeat_n(rules, files));
    // A prime stride mixes the sizes.
    let rules = sizes.nth(number * 7919 % 1000).unwrap();
    let mut file = format!("Sitemap: http://{}/sitemap.xml\n", host(number));
    for (group, name) in NAMES.iter().enumerate() {
        writeln!(
            file,
            "\n# The rules for {name}\nUser-agent: {name}\nDisallow:"
        )
        .unwrap();
        for rule in (group..rules).step_by(NAMES.len()) {
            let middle = if rule % 4 == 0 { '*' } else { 'x' };
            writeln!(file, "Disallow: /{rule:04}/{middle}/{number:08}/").unwrap();
        }
    }
    file
}
