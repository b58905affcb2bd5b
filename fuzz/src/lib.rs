//! crawlgate's parsers, compiled from its own source files, since its library keeps them private.

// Each is linted in the main crate, where all of it is used.
#![allow(dead_code, unused_imports, clippy::all)]

#[path = "../../src/http1/codec/mod.rs"]
mod codec;
#[path = "../../src/launch/capture/dns.rs"]
pub mod dns;
#[path = "../../src/http/mod.rs"]
pub mod http;
#[path = "../../src/rules/robots/naive.rs"]
pub mod naive;
#[path = "../../src/http1/codec/rewrite.rs"]
pub mod rewrite;
#[path = "../../src/text.rs"]
pub mod text;

#[path = "../../src/cli/check"]
pub mod check {
    mod header;
    mod lines;
    pub mod list;
    mod rows;
    mod sitemap;
    pub mod unpack;
}

#[path = "../../src/rules"]
pub mod rules {
    pub mod hours;
    pub mod identity;
    pub mod pace;
    pub mod purpose;
    pub mod robots;
}

/// Stands in for the signer that an agent may hold, which no parser uses.
mod signing {
    #[derive(Debug)]
    pub struct Signer;
}

// What `rewrite` takes from the codec, whose child it is in the main crate.
use codec::*;

/// Asks a file all that the gate asks, and returns the lines that it would cite.
pub fn citations(
    robots: &rules::robots::Robots,
    agent: Option<&str>,
    target: &http::Target,
) -> Vec<rules::robots::Citation> {
    use rules::purpose::PURPOSES;

    let path = target.path_and_query();
    let gap = robots.crawl_delay(agent).max(robots.request_rate(agent));
    assert!(gap <= robots.longest_delay() && gap <= Some(rules::pace::LONGEST_ASKED));
    if let Some(hours) = robots.visit_time(agent) {
        let wait = rules::hours::until_open(&[&hours], jiff::Timestamp::UNIX_EPOCH);
        assert!(
            wait.is_some_and(|wait| wait <= rules::pace::LONGEST_ASKED),
            "{hours} never opens"
        );
    }
    let signals = PURPOSES
        .iter()
        .map(|&(_, purpose)| robots.preference(agent, path, purpose)?.citation);
    signals
        .chain([robots.check_target(agent, target).citation()])
        .flatten()
        .collect()
}

/// Whether the file allows the URL, and by which line.
pub fn verdict(
    robots: &rules::robots::Robots,
    agent: &str,
    target: &http::Target,
) -> naive::Outcome {
    let verdict = robots.check_target(Some(agent), target);
    (verdict.is_allowed(), verdict.line())
}
