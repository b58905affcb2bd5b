use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use super::team::{INCOMPLETE, Team};
use super::{Common, open_record, print, say};
use crate::admin::{OwnersPage, PageError};
use crate::app;
use crate::config::{self, Config};
use crate::failure::Failure;
use crate::record::{self, Period, RecordError, report_text};
use crate::server::own::{RecordLine, RecordQuery, Wanted};
use crate::team::TeamProxy;
use crate::text::{printable, printable_json};

/// Say what in the record needs a look
///
/// With a team's proxy, it covers the decisions of the client whose secret is given.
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
    team: Team,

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
        let period = Period {
            since: self.since,
            until: record::whole_day_if_same(Some(self.since), self.until),
            host: self.host,
            client: self.client,
            ..Period::default()
        };
        if let Some(proxy) = self.team.proxy()? {
            return print_own(&proxy, period, self.format);
        }
        let config = config::load(&self.common.overrides())?;
        if matches!(self.format, Format::Html) {
            return write_owners_page(&config, period);
        }
        let (reader, failed) = open_record(&config)?;
        let report = reader.full_report(&period).map_err(&failed)?;
        if matches!(self.format, Format::Text) {
            return print(&report_text(&report, Some(&config)).map_err(failed)?);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        let written = report.write_json(|json| Ok(write!(out, "{}", printable_json(json))?));
        let end = |()| Ok(writeln!(out).and_then(|()| out.flush())?);
        exit_code(written.and_then(end), failed)
    }
}

/// Prints a client's own report, from a team's proxy.
fn print_own(proxy: &TeamProxy, period: Period, format: Format) -> Result<ExitCode, Failure> {
    let wanted = match format {
        Format::Text => Wanted::TextReport,
        Format::Json => Wanted::JsonReport,
        Format::Html => {
            return Err(Failure::usage(
                "the owner's page needs every client's decisions; make it on the proxy's machine, without --proxy and CRAWLGATE_PROXY",
            ));
        }
    };
    let answer = app::block_on(async {
        proxy.check_own_record().await?;
        proxy
            .read_record(&RecordQuery::for_report(period, wanted))
            .await
    })?;
    let mut out = BufWriter::new(io::stdout().lock());
    let end = answer.each(|line| {
        let written = match line {
            RecordLine::Text(line) => writeln!(out, "{}", printable(&line)),
            RecordLine::Json(part) => write!(out, "{}", printable_json(&part)),
            _ => Ok(()),
        };
        written.map_err(Failure::of_output)
    })?;
    if matches!(format, Format::Json) {
        writeln!(out).map_err(Failure::of_output)?;
    }
    out.flush().map_err(Failure::of_output)?;
    if end.is_incomplete {
        say(INCOMPLETE);
    }
    Ok(ExitCode::SUCCESS)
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
    let page = OwnersPage::new(config, host, period.since, period.until);
    exit_code(page.write(&reader, io::stdout()), failed)
}

fn exit_code(
    written: Result<(), PageError>,
    failed: impl Fn(RecordError) -> Failure,
) -> Result<ExitCode, Failure> {
    match written {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(PageError::Record(error)) => Err(failed(error)),
        Err(PageError::Output(error)) => Err(Failure::of_output(error)),
    }
}
