//! Reads the arguments that several commands take.

use std::fs::File;
use std::path::Path;

pub use crate::config::parse_agent;
use crate::failure::Failure;
use crate::launch::DEFAULT_NO_PROXY;
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::rules::robots::{MAX_BODY, unpack};
use crate::saved::read_at_most;

#[derive(clap::Args)]
pub struct Bypass {
    /// The hosts that go around the proxy, whatever was inherited
    #[arg(long, value_name = "LIST", default_value = DEFAULT_NO_PROXY)]
    pub no_proxy: String,
}

/// Not a value parser, because clap would repeat the URL and its secret in the error.
pub fn parse_proxy(text: &str) -> Result<ProxyUrl, Failure> {
    let proxy = ProxyUrl::parse(text)
        .ok()
        .filter(|proxy| proxy.protocol == Protocol::Http);
    proxy.ok_or_else(|| {
        Failure::usage(
            "--proxy is not a crawlgate's URL; write it like http://name:secret@gate.example:9309",
        )
    })
}

pub fn read_robots_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let text = File::open(path)
        .and_then(|file| read_at_most(file, MAX_BODY as u64))
        .and_then(unpack);
    let unreadable = |error| {
        Failure::usage(format!(
            "cannot read {}: {error}; give --robots a saved robots.txt",
            path.display()
        ))
    };
    text.map_err(unreadable)
}
