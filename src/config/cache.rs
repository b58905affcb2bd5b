//! `[cache]`.

use std::time::Duration;

use super::reader::{Result, Table};
use super::values::{body_size, duration, size, switch};

/// The page cache's settings.
#[derive(Clone, Copy, Debug)]
pub struct CacheConfig {
    pub enabled: bool,
    pub fresh: Duration,
    pub max_size: u64,
    pub max_body: u64,
    /// Set by `run --offline`, and by no key.
    pub is_offline: bool,
}

pub fn read(root: &Table) -> Result<CacheConfig> {
    let table = root.section("cache", &["enabled", "fresh", "max_size", "max_body"])?;
    Ok(CacheConfig {
        enabled: table.get("enabled", switch)?.unwrap_or(false),
        fresh: table.get("fresh", duration)?.unwrap_or_default(),
        max_size: table.get("max_size", size)?.unwrap_or(2 << 30),
        max_body: table.get("max_body", body_size)?.unwrap_or(64 << 20),
        is_offline: false,
    })
}
