use std::fmt::Write;
use std::io;
use std::process::ExitCode;

use jiff::Timestamp;

use super::{Common, open_record, print};
use crate::admin::{OwnersPage, PageError};
use crate::config::{self, Config};
use crate::failure::Failure;
use crate::record::{self, HostReport, Period, Report, findings, show_gap, show_time};
use crate::rules::permits::PermitEntry;
use crate::text::{count_of, printable, printable_json};

const MAX_ITEMS: usize = 20;
const MAX_HOSTS: usize = 50;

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
            Format::Text | Format::Html => text(&report, &config),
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

fn text(report: &Report, config: &Config) -> String {
    let sum = |figure: fn(&_) -> i64| report.clients.iter().map(figure).sum::<i64>();
    let mut lines = vec![format!(
        "Since {}: {} from {} to {}, {} refused, {} lost.",
        show_time(report.since / 1000 * 1000).replace(".000", ""),
        count_of(sum(|client| client.requests), "request"),
        count_of(report.clients.len() as i64, "client"),
        count_of(report.hosts.len() as i64, "host"),
        sum(|client| client.refused),
        sum(|client| client.lost),
    )];
    lines.extend(report.cache.in_words());
    if report.dropped > 0 {
        lines.push(format!(
            "{} more could not be stored, and are missing here.",
            count_of(report.dropped, "decision")
        ));
    }
    let findings = findings(report);
    let of_config = [unverified_hosts(config), ended_permits(config)].concat();
    if findings.is_empty() && of_config.is_empty() && !report.hosts.is_empty() {
        lines.extend([String::new(), "Nothing needs a look.".into()]);
    }
    for finding in findings {
        lines.extend([
            String::new(),
            format!("{}. {}", finding.title, finding.advice),
        ]);
        let rows = finding
            .items
            .iter()
            .take(MAX_ITEMS)
            .map(|item| vec![item.subject.clone(), item.detail.clone()]);
        lines.extend(columns(&rows.collect::<Vec<_>>(), false));
        lines.extend(rest(finding.items.len(), MAX_ITEMS));
    }
    lines.extend(of_config);
    if !report.hosts.is_empty() {
        let header = [
            "host",
            "requests",
            "refused",
            "lost",
            "smallest gap",
            "gap asked",
        ]
        .map(String::from)
        .to_vec();
        let rows: Vec<_> = [header]
            .into_iter()
            .chain(report.hosts.iter().take(MAX_HOSTS).map(host_row))
            .collect();
        lines.push(String::new());
        lines.extend(columns(&rows, true));
        lines.extend(rest(report.hosts.len(), MAX_HOSTS));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// A section on the entries with `verify = false`, which should not outlast their reasons.
fn unverified_hosts(config: &Config) -> Vec<String> {
    let mut rows: Vec<_> = config
        .entries()
        .filter(|(_, entry)| entry.skips_verification)
        .map(|(pattern, entry)| {
            vec![
                pattern.to_string(),
                entry.reason.clone().unwrap_or_default(),
            ]
        })
        .collect();
    if rows.is_empty() {
        return Vec::new();
    }
    rows.sort();
    let heading = "Hosts with verify = false. Anyone on the way can pose as them, so remove the key once the certificate is mended.";
    [vec![String::new(), heading.into()], columns(&rows, false)].concat()
}

/// A section on the permits that do nothing any more.
fn ended_permits(config: &Config) -> Vec<String> {
    let row = |permit: &PermitEntry| {
        let end = &permit.until.as_ref()?.as_written;
        Some(vec![permit.hosts(), format!("{end}: {}", permit.reason)])
    };
    let ended = config.permits.ended(Timestamp::now());
    let rows: Vec<_> = ended.filter_map(row).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let heading = "Permits that have ended. robots.txt binds again there, so ask each owner to renew, or remove the entry.";
    [vec![String::new(), heading.into()], columns(&rows, false)].concat()
}

fn host_row(host: &HostReport) -> Vec<String> {
    let counts = [host.figures.requests, host.refused, host.lost].map(|count| count.to_string());
    let gaps = [host.figures.min_gap_ms, host.figures.crawl_delay_ms].map(show_gap);
    [host.host.clone()]
        .into_iter()
        .chain(counts)
        .chain(gaps)
        .collect()
}

fn rest(count: usize, shown: usize) -> Option<String> {
    (count > shown).then(|| format!("  and {} more; --format json has all", count - shown))
}

/// The first column is set left, and with `are_figures` the others right.
fn columns(rows: &[Vec<String>], are_figures: bool) -> Vec<String> {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let mut line = format!("  {:1$}", row[0], width(0));
        for (column, cell) in row.iter().enumerate().skip(1) {
            let _ = write!(
                line,
                "  {cell:>0$}",
                if are_figures { width(column) } else { 0 }
            );
        }
        line
    };
    rows.iter().map(line).collect()
}
