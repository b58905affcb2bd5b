//! A report as text for a terminal.

use std::cmp::Reverse;
use std::fmt::Write;

use jiff::Timestamp;

use super::findings::every_kind;
use super::full::FullReport;
use crate::config::Config;
use crate::record::{Finding, HostReport, RecordError, Report, Result, show_gap, show_time};
use crate::rules::permits::PermitEntry;
use crate::text::{count_of, printable};

const MAX_ITEMS: usize = 20;
const MAX_HOSTS: usize = 50;
/// How many hosts, clients and changes are searched for findings at a time.
const AT_A_TIME: usize = if cfg!(test) { 7 } else { 1000 };

/// As much of a report as its text shows.
#[derive(Default)]
struct Excerpt {
    requests: i64,
    refused: i64,
    lost: i64,
    client_count: usize,
    host_count: usize,
    /// The table's rows.
    busiest: Vec<Vec<String>>,
    /// Each kind with its weightiest items, and how many it has in all.
    findings: Vec<(Finding, usize)>,
    /// What has yet to be searched for findings.
    unsearched: Report,
}

impl Excerpt {
    fn of(report: &FullReport) -> Result<Self> {
        let mut excerpt = Self::default();
        let kinds = every_kind(&excerpt.unsearched).into_iter();
        excerpt.findings = kinds.map(|kind| (kind, 0)).collect();
        excerpt.unsearched.forecasts = report.rest.forecasts.clone();
        report.hosts.each(|host| {
            excerpt.host_count += 1;
            if excerpt.busiest.len() < MAX_HOSTS {
                excerpt.busiest.push(host_row(&host));
            }
            excerpt.make_room().hosts.push(host);
            Ok::<_, RecordError>(())
        })?;
        report.clients.each(|client| {
            excerpt.client_count += 1;
            excerpt.requests += client.requests;
            excerpt.refused += client.refused;
            excerpt.lost += client.lost;
            excerpt.make_room().clients.push(client);
            Ok::<_, RecordError>(())
        })?;
        report.each_change(|version| {
            excerpt.make_room().robots_changes.push(version);
            Ok::<_, RecordError>(())
        })?;
        excerpt.search();
        excerpt.findings.retain(|&(_, count)| count > 0);
        Ok(excerpt)
    }

    /// The unsearched part, with room for one more entry.
    fn make_room(&mut self) -> &mut Report {
        let part = &self.unsearched;
        if part.hosts.len() + part.clients.len() + part.robots_changes.len() >= AT_A_TIME {
            self.search();
        }
        &mut self.unsearched
    }

    fn search(&mut self) {
        let found = every_kind(&std::mem::take(&mut self.unsearched));
        for ((finding, count), new) in self.findings.iter_mut().zip(found) {
            *count += new.items.len();
            finding.items.extend(new.items);
            finding.items.sort_by_key(|item| Reverse(item.weight));
            finding.items.truncate(MAX_ITEMS);
        }
    }
}

/// With the `config`, it also names the entries in it that need a look.
pub fn report_text(report: &FullReport, config: Option<&Config>) -> Result<String> {
    let excerpt = Excerpt::of(report)?;
    let report = &report.rest;
    let mut lines = vec![format!(
        "Since {}: {} from {} to {}, {} refused, {} lost.",
        show_time(report.since / 1000 * 1000).replace(".000", ""),
        count_of(excerpt.requests, "request"),
        count_of(excerpt.client_count as i64, "client"),
        count_of(excerpt.host_count as i64, "host"),
        excerpt.refused,
        excerpt.lost,
    )];
    lines.extend(report.cache.in_words());
    if report.dropped > 0 {
        lines.push(format!(
            "{} more could not be stored, and are missing here.",
            count_of(report.dropped, "decision")
        ));
    }
    let of_config = config.map_or(Vec::new(), |config| {
        [unverified_hosts(config), ended_permits(config)].concat()
    });
    if excerpt.findings.is_empty() && of_config.is_empty() && excerpt.host_count > 0 {
        lines.extend([String::new(), "Nothing needs a look.".into()]);
    }
    for (finding, count) in &excerpt.findings {
        lines.extend([
            String::new(),
            format!("{}. {}", finding.title, finding.advice),
        ]);
        let rows = finding
            .items
            .iter()
            .map(|item| vec![item.subject.clone(), item.detail.clone()]);
        lines.extend(columns(&rows.collect::<Vec<_>>(), false));
        lines.extend(rest(*count, MAX_ITEMS));
    }
    lines.extend(of_config);
    if excerpt.host_count > 0 {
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
        let rows: Vec<_> = [header].into_iter().chain(excerpt.busiest).collect();
        lines.push(String::new());
        lines.extend(columns(&rows, true));
        lines.extend(rest(excerpt.host_count, MAX_HOSTS));
    }
    Ok(lines.iter().map(|line| printable(line) + "\n").collect())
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
