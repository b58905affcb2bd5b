//! A report as text for a terminal.

use std::fmt::Write;

use jiff::Timestamp;

use super::{HostReport, Report, findings, show_gap, show_time};
use crate::config::Config;
use crate::rules::permits::PermitEntry;
use crate::text::{count_of, printable};

const MAX_ITEMS: usize = 20;
const MAX_HOSTS: usize = 50;

/// With the `config`, it also names the entries in it that need a look.
pub fn report_text(report: &Report, config: Option<&Config>) -> String {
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
    let of_config = config.map_or(Vec::new(), |config| {
        [unverified_hosts(config), ended_permits(config)].concat()
    });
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
