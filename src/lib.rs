//! A forward proxy that makes any scraper obey robots.txt and Crawl-delay.
//!
//! The product is the `crawlgate` command. The library offers its robots.txt matcher, [`Robots`].

// A module imports only from those below it.
mod cli;

mod app;

mod admin;
mod alerts;
mod team;

mod launch;
mod server;

mod pipeline;

mod failure;

mod gate;

mod robots_cache;

mod cache;
mod pacing;

mod store;
mod upstream;

mod log;
mod metrics;
mod record;
mod tls;

mod config;

mod database;
mod disk;
mod http1;
mod http2;
mod own_request;
mod saved;

mod rules;

mod alarm;
mod progress;
mod signing;

mod http;
mod private;
mod socket;
mod text;

pub use self::cli::main;
pub use self::rules::robots::{Robots, Verdict};

/// Property tests try the same cases on every run, and leave no files behind.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(9309),
        failure_persistence: None,
        ..Config::default()
    }
}
