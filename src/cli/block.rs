//! `crawlgate block` and `crawlgate unblock`: stop a site for every process that shares the store.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Common, print, say};
use crate::config::{self, Config, StoreChoice};
use crate::failure::Failure;
use crate::http::{Host, HostPattern};
use crate::rules::blocks::{Block, Blocks, MAX_BLOCKS};
use crate::store::{BlockStore, Store};
use crate::text::printable;

const MAX_REASON: usize = 500;

/// Stop all requests to a site at once, or list the sites that are stopped
///
/// A block covers the name and all its subdomains. It is kept in the store, so within 2 s it binds
/// every crawlgate that shares that, with its waiting requests, downloads and tunnels. Use the
/// proxy's own --config or --state-dir.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate block shop.example --reason 'their mail of 3 March'
  crawlgate block shop.example --reason 'their sale' --for 2d
  crawlgate block")]
pub struct BlockCommand {
    /// A host's name or address [default: list the blocks]
    #[arg(value_parser = parse_site, requires = "reason")]
    site: Option<Host>,

    /// Why, which every refused client is told
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, requires = "site")]
    reason: Option<String>,

    /// End the block after this time [default: only unblock ends it]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length, requires = "site")]
    length: Option<Duration>,

    #[command(flatten)]
    common: Common,
}

/// End a block
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crawlgate unblock shop.example")]
pub struct Unblock {
    /// The site, as crawlgate block lists it
    #[arg(value_parser = parse_site)]
    site: Host,

    #[command(flatten)]
    common: Common,
}

impl BlockCommand {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let is_new = is_unused(&config);
        let Some((site, reason)) = self.site.zip(self.reason) else {
            return list(&config);
        };
        let mut store = open(&config)?;
        let earlier = store.in_force();
        let is_renewal = earlier.on(&site).is_some();
        if !is_renewal && earlier.iter().len() >= MAX_BLOCKS {
            return Err(Failure::other(format!(
                "{site} was not blocked, since {MAX_BLOCKS} sites are already; move lasting blocks to [[hosts]] entries with action = \"block\""
            )));
        }
        let since = Timestamp::now();
        let block = Block {
            reason,
            since,
            until: self
                .length
                .and_then(|length| since.checked_add(length).ok()),
        };
        store.order(&site, Some(&block))?;

        if is_new {
            say(
                "no crawlgate has used this store before; to stop one that is running, give this command its --config or --state-dir",
            );
        }
        warn_of_bare_name(&store.in_force(), &site);
        let subdomains = match site {
            Host::Name(_) => " and all its subdomains",
            Host::Address(_) => ", but not the names that lead to it",
        };
        let renewal = if is_renewal {
            " This replaces its earlier block."
        } else {
            ""
        };
        print_line(&format!(
            "Blocked {site}{subdomains}{}, for every crawlgate that uses the store {}.{renewal}",
            block.end_in_words(),
            store.name
        ))
    }
}

impl Unblock {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let site = self.site;
        if is_unused(&config) {
            return Err(Failure::other(nothing_stored(&config)?));
        }
        let mut store = open(&config)?;
        let earlier = store.in_force();
        if earlier.on(&site).is_none() {
            let cure = other_block(&config, &earlier, &site);
            let cure = cure.unwrap_or("crawlgate block lists those that have".into());
            return Err(Failure::other(format!(
                "{site} has no block of its own in the store {}; {cure}",
                store.name
            )));
        }
        store.order(&site, None)?;
        if let Some(other) = other_block(&config, &store.in_force(), &site) {
            say(&format!("{site} is still refused: {other}"));
        }
        print_line(&format!(
            "Ended the block on {site}, for every crawlgate that uses the store {}.",
            store.name
        ))
    }
}

/// Adds the store's blocks to the config of a command that judges URLs and needs no state.
pub fn with_blocks(config: Config, is_offline: bool) -> Arc<Config> {
    let (blocks, doubt) = BlockStore::read(&config, is_offline);
    if let Some(why) = doubt {
        say(&format!(
            "only the blocks that were last seen here apply: {why}"
        ));
    }
    Arc::new(config.with_blocks(blocks))
}

fn list(config: &Config) -> Result<ExitCode, Failure> {
    if is_unused(config) {
        say(&nothing_stored(config)?);
        return Ok(ExitCode::SUCCESS);
    }
    let store = open(config)?;
    let blocks = store.in_force();
    let names = blocks.iter().map(|(site, _)| site.to_string().len());
    let Some(width) = names.max() else {
        say(&format!("no site is blocked in the store {}", store.name));
        return Ok(ExitCode::SUCCESS);
    };
    let line = |(site, block): (&Host, &Block)| {
        format!(
            "{:width$}  since {:.0}{}  {}\n",
            site.to_string(),
            block.since,
            block.end_in_words(),
            printable(&block.reason)
        )
    };
    print(&blocks.iter().map(line).collect::<String>())
}

fn open(config: &Config) -> Result<BlockStore, Failure> {
    BlockStore::open(config)?.ok_or_else(|| {
        Failure::usage(
            "with [pace] store = \"memory\" there is no store to keep a block in; choose another, or give the site a [[hosts]] entry with action = \"block\"",
        )
    })
}

/// Whether the store is a local one that does not exist yet.
fn is_unused(config: &Config) -> bool {
    config.pace.store == StoreChoice::Local && !Store::exists_locally(config)
}

fn nothing_stored(config: &Config) -> Result<String, Failure> {
    Ok(format!(
        "no site is blocked, since there is no store in {} yet; --config and --state-dir choose another",
        config.state_dir()?.display()
    ))
}

/// What else refuses a site that has no block of its own.
fn other_block(config: &Config, blocks: &Blocks, site: &Host) -> Option<String> {
    match blocks.covering(site) {
        Some((parent, _)) => Some(format!("the block on {parent} covers it")),
        None => config
            .block_on(site)
            .map(|_| "its [[hosts]] entry has action = \"block\"".into()),
    }
}

/// A name that was copied from a browser is seldom all of its site.
fn warn_of_bare_name(blocks: &Blocks, site: &Host) {
    let bare = site.to_string().strip_prefix("www.").and_then(Host::parse);
    if let Some(bare) = bare.filter(|bare| blocks.covering(bare).is_none()) {
        say(&format!(
            "this leaves {bare} and its other subdomains open; block {bare} to stop them too"
        ));
    }
}

fn print_line(line: &str) -> Result<ExitCode, Failure> {
    print(&format!("{}\n", printable(line)))
}

fn parse_site(text: &str) -> Result<Host, &'static str> {
    match HostPattern::parse(text.trim()) {
        Some(HostPattern::Exact(site)) => Ok(site),
        _ => Err(
            "write a name like shop.example, with no scheme, port, path or *; its subdomains are always included",
        ),
    }
}

fn parse_reason(text: &str) -> Result<String, String> {
    let reason = text.trim();
    if reason.is_empty() || reason.len() > MAX_REASON {
        return Err(format!(
            "say why in 1 to {MAX_REASON} bytes, like 'their mail of 3 March'"
        ));
    }
    Ok(reason.into())
}

/// A bare number is seconds elsewhere, but here it may well mean days.
fn parse_length(text: &str) -> Result<Duration, &'static str> {
    let has_unit = text.contains(char::is_alphabetic);
    config::parse_duration(text)
        .filter(|length| has_unit && *length >= Duration::from_secs(1))
        .ok_or("write a duration of at least 1s with its unit, like 30m, 12h or 7d")
}
