//! `run`'s flags for the cache, and the hint that names them.

use std::time::Duration;

use crate::config::{Config, StoreChoice, parse_duration};
use crate::record::{self, Reader};
use crate::store::BlockStore;
use crate::text::count_of;

#[derive(clap::Args)]
pub struct Caching {
    /// Keep pages on disk, and reuse those that the site says are still good
    ///
    /// With a duration, as in --cache=1h, a copy that was fetched that recently will do, whatever
    /// the site says.
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, value_parser = parse_fresh)]
    cache: Option<Option<Duration>>,

    /// Answer from the cache alone, with copies of any age, and make no connection
    #[arg(long)]
    offline: bool,
}

impl Caching {
    /// Each flag, and whether it was given.
    pub fn flags(&self) -> [(&'static str, bool); 2] {
        [
            ("--cache", self.cache.is_some()),
            ("--offline", self.offline),
        ]
    }

    pub fn apply(&self, config: &mut Config) {
        config.cache.enabled |= self.cache.is_some() || self.offline;
        config.cache.is_offline = self.offline;
        if let Some(Some(fresh)) = self.cache {
            config.cache.fresh = fresh;
        }
        // No turn is taken, and reaching a Valkey would be a connection.
        if self.offline && matches!(config.pace.store, StoreChoice::Valkey(_)) {
            (config.blocks, _) = BlockStore::read(config, true);
            config.pace.store = StoreChoice::Memory;
        }
    }
}

/// A line for the summary of a finished run that `--cache=1h` would have spared requests.
pub fn hint(config: &Config, run: &str) -> Option<String> {
    if config.cache.is_offline || (config.cache.enabled && !config.cache.fresh.is_zero()) {
        return None;
    }
    let reader = Reader::open(&record::path_in(config.state_dir().ok()?)).ok()?;
    let count = reader.refetched(run).ok().filter(|&count| count > 0)?;
    Some(format!(
        "this run fetched {} that an earlier one had fetched within the hour; with --cache=1h, a rerun would not ask or wait again",
        count_of(count, "page")
    ))
}

fn parse_fresh(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a duration, as in --cache=1h or --cache=30m")
}
