//! Prints the findings: results on stdout, skips and the summary on stderr.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::iter::repeat;

use serde::Serialize;

use super::spool::{self, INVALID_URL, Spool, Which};
use crate::cli::{say, write_csv_row};
use crate::failure::Failure;
use crate::rules::identity::Agent;
use crate::rules::redact::push_redacted;
use crate::text::{count_of, printable, printable_json};

#[derive(Serialize)]
struct JsonRow<'a> {
    url: &'a str,
    allowed: bool,
    reason: Option<&'a str>,
    rule: Option<&'a str>,
    line: Option<u32>,
    agent: Option<&'a str>,
    crawl_delay: Option<f64>,
}

/// Returns how many URLs were skipped.
pub fn write(
    spool: &Spool,
    columns: Option<&[String]>,
    agent: &Agent,
    as_json: bool,
) -> Result<u64, Failure> {
    spool.sort_findings().map_err(spool::failure)?;
    let stdout = BufWriter::new(io::stdout().lock());
    if as_json {
        write_json(stdout, spool, agent)
    } else {
        write_csv(stdout, spool, columns)
    }?;

    let counts = write_skips(spool)?;
    if spool.urls == 0 {
        say(
            "warning: the input holds no URL; check that it is the right file, and that its URLs start with http:// or https://",
        );
    }
    let skipped = counts.values().sum();
    let reasons: Vec<_> = counts
        .iter()
        .map(|(code, count)| format!("{count} {code}"))
        .collect();
    say(&format!(
        "{:.0} checked {} as {}: {} allowed, {skipped} skipped{}",
        jiff::Timestamp::now(),
        count_of(spool.entries as i64, "URL"),
        agent.name.as_deref().unwrap_or("*"),
        spool.entries - skipped,
        if reasons.is_empty() {
            String::new()
        } else {
            format!(" ({})", reasons.join(", "))
        },
    ));
    Ok(skipped)
}

fn write_csv(stdout: impl Write, spool: &Spool, columns: Option<&[String]>) -> Result<(), Failure> {
    let mut csv = csv::Writer::from_writer(stdout);
    write_csv_row(&mut csv, columns.unwrap_or(&["url".into()])).map_err(Failure::of_output)?;
    spool.for_each(Which::Allowed, |url, cells, _| match columns {
        None => write_csv_row(&mut csv, [url]),
        Some(columns) => {
            let padded = cells.iter().map(String::as_str).chain(repeat(""));
            write_csv_row(&mut csv, padded.take(columns.len()))
        }
    })?;
    csv.flush().map_err(Failure::of_output)
}

fn write_json(mut stdout: impl Write, spool: &Spool, agent: &Agent) -> Result<(), Failure> {
    spool.for_each(Which::All, |url, _, finding| {
        let row = JsonRow {
            url,
            allowed: finding.code.is_none(),
            reason: finding.code,
            rule: finding.rule,
            line: finding.line,
            agent: agent.name.as_deref(),
            crawl_delay: finding.crawl_delay,
        };
        writeln!(stdout, "{}", printable_json(&serde_json::to_string(&row)?))
    })?;
    stdout.flush().map_err(Failure::of_output)
}

/// Returns how many there were of each code.
fn write_skips(spool: &Spool) -> Result<BTreeMap<String, u64>, Failure> {
    let mut counts = BTreeMap::new();
    let mut stderr = BufWriter::new(io::stderr().lock());
    spool.for_each(Which::Skipped, |url, _, finding| {
        let code = finding.code.unwrap_or_default();
        *counts.entry(code.into()).or_default() += 1;
        let _ = writeln!(
            stderr,
            "skip {}: {code} ({})",
            printable(&without_secrets(url, code != INVALID_URL)),
            printable(finding.cause)
        );
        Ok(())
    })?;
    Ok(counts)
}

/// stderr usually ends up in a log file.
fn without_secrets(url: &str, is_valid: bool) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    // In what is no URL, a password may itself hold a slash.
    let authority = &rest[..rest
        .find(['/', '?', '#'])
        .filter(|_| is_valid)
        .unwrap_or(rest.len())];
    let at = authority
        .rfind('@')
        .filter(|&at| is_valid || rest[..at].contains(':'));
    let mut shown = [scheme, at.map_or("", |_| "REDACTED")].concat();
    push_redacted(&mut shown, &rest[at.unwrap_or(0)..]);
    shown
}
