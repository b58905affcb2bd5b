//! `crawlgate log`: the decisions in the record.

mod own;
mod printer;

use std::ops::{ControlFlow, RangeInclusive};
use std::process::ExitCode;
use std::time::Duration;

use self::printer::{Format, Printer};
use super::team::Team;
use super::{Common, open_record, say};
use crate::config::{self, Kept};
use crate::failure::Failure;
use crate::record::{self, Filter};

const FOLLOW_EVERY: Duration = Duration::from_millis(250);

/// Print decisions from the record, oldest first
///
/// With a team's proxy, it prints the decisions of the client whose secret is given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  crawlgate log --host shop.example --since 2026-03-17 --until 2026-03-18
  crawlgate log --refused --follow
  crawlgate log --run last --lost --format urls > again.txt")]
pub struct Log {
    /// A duration back from now, a date, or an RFC 3339 time [default: 24h, unless --run or --until is given]
    #[arg(long, value_name = "WHEN", value_parser = record::parse_time)]
    since: Option<i64>,

    /// Written like --since
    #[arg(long, value_name = "WHEN", value_parser = record::parse_time)]
    until: Option<i64>,

    /// Only requests to this host, or with '*.shop.example' to its subdomains
    #[arg(long, value_parser = record::parse_host_pattern)]
    host: Option<String>,

    /// Only this client's requests
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Only the requests with this Crawlgate-Job, such as an n8n workflow's name
    #[arg(long, value_name = "NAME")]
    job: Option<String>,

    /// Only one run's requests. With --client, last is that client's last
    #[arg(long, value_name = "ID|last")]
    run: Option<String>,

    /// Only decisions with this reason code
    #[arg(long, value_name = "CODE", value_parser = record::parse_reason)]
    reason: Option<String>,

    /// Only requests that were answered with this status, or one of this class
    #[arg(long, value_name = "403|5xx", value_parser = record::parse_status)]
    status: Option<RangeInclusive<u16>>,

    /// Only refusals, with those that report mode would have made
    #[arg(long)]
    refused: bool,

    /// Only URLs that no rule forbade, but that the job never got
    #[arg(long)]
    lost: bool,

    /// Go on printing new decisions
    #[arg(long, short)]
    follow: bool,

    /// JSON is one object a line, and urls each distinct URL once
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    team: Team,

    #[command(flatten)]
    common: Common,
}

impl Log {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let Self {
            since,
            until,
            host,
            client,
            job,
            run,
            reason,
            status,
            refused,
            lost,
            follow,
            format,
            team,
            common,
        } = self;
        let until = record::whole_day_if_same(since, until);
        let since =
            since.or((run.is_none() && until.is_none()).then(|| record::now() - record::DAY));
        let filter = Filter {
            since,
            until,
            host,
            client,
            job,
            run: run.clone(),
            reason,
            status,
            refused,
            lost,
            ..Filter::default()
        };
        if let Some(proxy) = team.proxy()? {
            return own::print(&proxy, filter, format, follow);
        }
        let config = config::load(&common.overrides())?;
        if lost && config.record.kept != Kept::All {
            return Err(Failure::usage(
                "--lost needs [log] record = \"all\", to tell which URLs were fetched after all",
            ));
        }
        let (mut reader, failed) = open_record(&config)?;
        let no_run = || {
            Failure::other(format!(
                "the record has no run {:?}; check --config and --state-dir, and [log] record",
                run.unwrap_or_default()
            ))
        };
        let mut filter = reader
            .resolve_run(filter)
            .map_err(&failed)?
            .ok_or_else(no_run)?;
        if let dropped @ 1.. = reader
            .dropped_since(filter.since.unwrap_or(0))
            .map_err(&failed)?
        {
            say(&format!(
                "{dropped} decisions since then could not be stored, and may be missing here"
            ));
        }

        let (mut printer, mut printed_up_to) =
            (Printer::new(format).map_err(Failure::of_output)?, 0);
        loop {
            let last_id = reader.last_id().map_err(&failed)?;
            // A smaller id means that the record was replaced.
            let after = if last_id < printed_up_to {
                0
            } else {
                printed_up_to
            };
            let print = |row| {
                printer
                    .print(&row)
                    .map_or_else(ControlFlow::Break, ControlFlow::Continue)
            };
            let stopped = reader
                .each(&filter, after, last_id, print)
                .map_err(&failed)?;
            stopped.map_or(Ok(()), Err)?;
            printer.flush().map_err(Failure::of_output)?;
            if !follow {
                printer.warnings().iter().for_each(|warning| say(warning));
                return Ok(ExitCode::SUCCESS);
            }
            (printed_up_to, filter.until) = (last_id, until);
            std::thread::sleep(FOLLOW_EVERY);
            reader = reader.reopen().map_err(&failed)?;
        }
    }
}
