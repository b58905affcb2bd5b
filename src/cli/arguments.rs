//! Reads the arguments that several commands take.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use crate::config::parse_agent;
use crate::failure::Failure;
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::rules::robots::{MAX_BODY, unpack};

/// Not a value parser, because clap would repeat the URL and its secret in the error.
pub fn parse_proxy(text: &str) -> Result<ProxyUrl, Failure> {
    let proxy = ProxyUrl::parse(text).ok().filter(|proxy| proxy.protocol == Protocol::Http);
    proxy.ok_or_else(|| {
        Failure::usage(
            "--proxy is not a crawlgate's URL; write it like http://name:secret@gate.example:9309",
        )
    })
}

pub fn read_robots_file(path: &Path) -> Result<Vec<u8>, Failure> {
    let text =
        File::open(path).and_then(|file| read_at_most(file, MAX_BODY as u64)).and_then(unpack);
    let unreadable = |error| {
        Failure::usage(format!(
            "cannot read {}: {error}; give --robots a saved robots.txt",
            path.display()
        ))
    };
    text.map_err(unreadable)
}

pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
