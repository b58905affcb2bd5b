use std::io;
use std::process::ExitCode;

use super::{Common, open_record, print};
use crate::admin::{OwnersPage, PageError};
use crate::config::{self, Config};
use crate::failure::Failure;
use crate::record::{self, Period, report_text};
use crate::text::printable_json;

/// Say what in the record needs a look
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crawlgate report\n  crawlgate report --since 30d --client n8n --format json\n  crawlgate report --host shop.example --since 2026-03-17 --format html > shop.html"
)]
pub struct ReportCommand {
    /// A duration back from now, a date, or an RFC 3339 time
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = record::parse_time)]
    since: i64,

    /// Written like --since
    #[arg(long, value_name = "WHEN", value_parser = record::parse_time)]
    until: Option<i64>,

    /// Only requests to this host, or with '*.shop.example' to its subdomains
    #[arg(long, value_parser = record::parse_host_pattern)]
    host: Option<String>,

    /// Only this client's requests
    #[arg(long, value_name = "NAME")]
    client: Option<String>,

    /// Text shows the weightiest entries, and JSON all. HTML is the page for the owner of --host
    #[arg(long, value_enum, default_value_t)]
    format: Format,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Html,
}

impl ReportCommand {
    pub fn run(self) -> Result<ExitCode, Failure> {
        let config = config::load(&self.common.overrides())?;
        let period = Period {
            since: self.since,
            until: record::whole_day_if_same(Some(self.since), self.until),
            host: self.host,
            client: self.client,
            ..Period::default()
        };
        if matches!(self.format, Format::Html) {
            return write_owners_page(&config, period);
        }
        let (reader, failed) = open_record(&config)?;
        let report = reader.report(&period).map_err(failed)?;
        print(&match self.format {
            Format::Text | Format::Html => report_text(&report, &config),
            Format::Json => {
                format!(
                    "{}\n",
                    printable_json(&serde_json::to_string(&report).unwrap_or_default())
                )
            }
        })
    }
}

fn write_owners_page(config: &Config, period: Period) -> Result<ExitCode, Failure> {
    let Some(host) = period.host.filter(|host| !host.starts_with('*')) else {
        return Err(Failure::usage(
            "--format html is the page for the owner of one host; name it with --host shop.example",
        ));
    };
    if period.client.is_some() {
        return Err(Failure::usage(
            "the owner's page has the requests of every client, as the site's own log does; leave out --client",
        ));
    }
    if period.until.is_some_and(|until| until < period.since) {
        return Err(Failure::usage(
            "--until is before --since, whose default is 7d; give an earlier --since",
        ));
    }
    let (reader, failed) = open_record(config)?;
    match OwnersPage::new(config, host, period.since, period.until).write(&reader, io::stdout()) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(PageError::Record(error)) => Err(failed(error)),
        Err(PageError::Output(error)) => Err(Failure::of_output(error)),
    }
}
