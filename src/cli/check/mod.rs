//! `crawlgate check`: filters a URL list by robots.txt.

mod header;
mod input;
mod judge;
mod lines;
mod list;
mod report;
mod rows;
mod sitemap;
mod spool;
mod unpack;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use self::judge::{Asker, Judge};
use self::spool::Spool;
use super::Common;
use super::arguments::{choose_agent, find_client, parse_agent};
use super::block::with_blocks;
use crate::config::Kept;
use crate::failure::Failure;
use crate::rules::identity::Agent;
use crate::{app, config};

/// Filter a URL list by robots.txt, without fetching any page
///
/// Prints the allowed URLs as CSV on stdout, and on stderr why each other one was skipped. A list
/// is one URL a line, a table with a column of URLs, or a sitemap, and may be gzipped.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crawlgate check urls.txt > allowed.csv 2>> skipped.log\n  crawlgate check --json https://shop.example/cart"
)]
pub struct Check {
    /// URLs, files that list them, or - for stdin (the default)
    #[arg(value_name = "URL|FILE|-")]
    inputs: Vec<OsString>,

    /// The User-Agent to fetch robots.txt with and to look rules up for
    ///
    /// Default: the client's or the config's user_agent, else crawlgate/VERSION.
    #[arg(long, value_name = "USER_AGENT", value_parser = parse_agent)]
    agent: Option<Agent>,

    /// Use the User-Agent, purposes and permits of this client of the config
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Judge every URL by this robots.txt, and use no network
    #[arg(long, value_name = "FILE")]
    robots: Option<PathBuf>,

    /// Print one JSON object a line for every URL, instead of CSV
    #[arg(long)]
    json: bool,

    /// Exit with 1 if any URL was skipped
    #[arg(long)]
    strict: bool,

    /// Store the decisions in the record, as the client check
    #[arg(long)]
    record: bool,

    #[command(flatten)]
    common: Common,
}

impl Check {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let config = with_blocks(config, self.robots.is_some());
        config
            .warnings
            .iter()
            .for_each(|warning| super::say(warning));
        let client = self.client.as_deref();
        let entry = client
            .map(|name| find_client(&config, name))
            .transpose()?
            .flatten();
        let agent = choose_agent(self.agent, &config, entry)?;
        let given = self.robots.as_deref().map(input::read_robots).transpose()?;
        let mut spool = Spool::open().map_err(spool::failure)?;
        let columns = input::read_lists(&self.inputs, &mut spool)?;
        if self.record && config.record.kept == Kept::Nothing {
            return Err(Failure::usage(
                "--record cannot work while [log] record is \"off\"; change one of them",
            ));
        }
        let recorder = self
            .record
            .then(|| app::start_recorder(&config, None))
            .transpose()?;
        let asker = Asker {
            client: client.unwrap_or_default().into(),
            agent: agent.clone(),
            purposes: config.purposes_of(entry).to_vec(),
        };
        let judge = Judge::new(config, asker, given, recorder.clone());
        let judged = app::block_on(async { judge.judge_all(&spool).await.map_err(spool::failure) });
        let unstored = recorder.and_then(|recorder| recorder.close().err());
        unstored.iter().for_each(|complaint| super::say(complaint));
        judged?;
        let skipped = report::write(&spool, columns.as_deref(), &agent, self.json)?;
        Ok(if unstored.is_some() || (self.strict && skipped > 0) {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}
