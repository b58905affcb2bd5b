//! What requests cost while they wait, to the processor and to a request for another host.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::harness::{Proxy, ms};
use crate::load::{self, Route, quantile, timed};
use crate::{host, number_of, start_proxy};

const WAITING: usize = 5000;
/// With 1,000 each, which is the default `max_queue`.
const SLOW_HOSTS: usize = 5;
const QUIET_FOR: Duration = Duration::from_secs(10);

pub async fn run() {
    let page = |host: &str, path: &str| match path {
        "/robots.txt" if number_of(host) < SLOW_HOSTS => "User-agent: *\nCrawl-delay: 200".into(),
        _ => "".into(),
    };
    let proxy = start_proxy();
    let route = Route::new(
        load::start_site(None, Arc::new(page)),
        Some(proxy.port),
        None,
    );
    for number in 0..SLOW_HOSTS {
        route.connect(&host(number)).await.get("/first").await;
    }
    println!("| Waiting | CPU in {QUIET_FOR:?} | Another host: median | 99% | Memory |");
    measure(&proxy, &route, 0).await;

    let mut waiters = JoinSet::new();
    for number in 0..WAITING {
        let mut client = route.connect(&host(number % SLOW_HOSTS)).await;
        waiters.spawn(async move { client.get("/later").await });
    }
    measure(&proxy, &route, WAITING).await;
    assert!(waiters.try_join_next().is_none(), "a request did not wait");
}

async fn measure(proxy: &Proxy, route: &Route, waiting: usize) {
    // After 3 s each request tells the observers, once, that it is held.
    sleep(ms(5000)).await;
    let before = proxy.process.cpu();
    sleep(QUIET_FOR).await;
    let cpu = proxy.process.cpu() - before;

    let (mut client, mut times) = (route.connect(&host(SLOW_HOSTS)).await, Vec::new());
    for _ in 0..1000 {
        times.push(timed(client.get("/other")).await);
        sleep(ms(2)).await;
    }
    let [median, usual] = [0.5, 0.99].map(|share| quantile(&mut times, share));
    let memory = proxy.process.bytes("VmRSS") / 1_000_000;
    println!("| {waiting} | {cpu:.1?} | {median:.0?} | {usual:.1?} | {memory} MB |");
}
