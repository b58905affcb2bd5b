//! One page from each of a million hosts, all with a robots.txt of their own.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use crate::harness::ms;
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

pub async fn run() {
    let page: Page = Arc::new(|host, path| match path {
        "/robots.txt" => robots_txt(number_of(host)).into(),
        _ => "".into(),
    });
    let proxy = start_proxy();
    let route = |_| Route::new(load::start_site(None, page.clone()), Some(proxy.port), None);
    let routes: [Route; PORTS] = std::array::from_fn(route);
    println!("| Hosts seen | Origins cached | Memory | Peak | Hosts a second |");
    for step in 0..STEPS {
        let (start, routes) = (Instant::now(), &routes);
        let visit = |client: usize| async move {
            let mut connection = routes[client % PORTS].connect("").await;
            for number in (step * STEP + client..(step + 1) * STEP).step_by(CLIENTS) {
                connection.turn_to(&host(number));
                connection.get("/articles/one").await;
            }
        };
        join_all((0..CLIENTS).map(visit)).await;
        let rate = STEP as f64 / start.elapsed().as_secs_f64();
        tokio::time::sleep(ms(2000)).await;
        let metrics = proxy.admin("/metrics", &[]).text();
        let cached = metrics
            .lines()
            .find_map(|line| line.strip_prefix("crawlgate_robots_cache_origins "));
        let [memory, peak] = ["VmRSS", "VmHWM"].map(|field| proxy.process.bytes(field) / 1_000_000);
        println!(
            "| {} | {} | {memory} MB | {peak} MB | {rate:.0} |",
            (step + 1) * STEP,
            cached.unwrap()
        );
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
