//! `crawlgate cache`: what the page cache holds, and dropping it.

use std::process::ExitCode;

use super::{Common, print};
use crate::cache::{Store, Totals};
use crate::config;
use crate::failure::Failure;
use crate::record::parse_host;
use crate::text::{count_of, printable, size};

/// Say what the page cache holds, or drop it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate cache
  crawlgate cache clear shop.example
  crawlgate cache clear")]
pub struct CacheCommand {
    /// What to do [default: say what it holds]
    #[arg(value_enum)]
    action: Option<Action>,

    /// Drop only this host's copies
    #[arg(value_parser = parse_host)]
    host: Option<String>,

    /// JSON has `entries` and `bytes`
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Drop the copies, also while a proxy is running
    Clear,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl CacheCommand {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let mut store = Store::new(config.state_dir()?);
        let totals = match self.action {
            Some(Action::Clear) => store.clear(self.host.as_deref()),
            None => store.totals().map(Some),
        };
        let counted = totals.map_err(|error| Failure::usage(store.describe(&error)))?;
        let totals = counted.unwrap_or_default();
        let Totals { entries, bytes } = totals;
        let amount = format!("{} ({})", count_of(entries, "page"), size(bytes as u64));
        let line = match (self.format, self.action) {
            (Format::Json, _) => serde_json::to_string(&totals).unwrap_or_default(),
            _ if counted.is_none() => {
                "Dropped the whole cache, whose index could not be read.".into()
            }
            (Format::Text, Some(Action::Clear)) => format!("Dropped {amount}."),
            (Format::Text, None) => format!(
                "The cache in {} holds {amount}, and may grow to {}.",
                store.root().display(),
                size(config.cache.max_size)
            ),
        };
        print(&format!("{}\n", printable(&line)))
    }
}
