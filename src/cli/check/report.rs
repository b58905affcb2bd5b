//! Prints the findings: results on stdout, skips and the summary on stderr.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::judge::Judged;
use super::list::List;
use crate::cli::{say, write_csv_row};
use crate::rules::decision::push_redacted;
use crate::rules::identity::Agent;
use crate::rules::robots::Citation;
use crate::text::{printable, printable_json};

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
pub fn write(list: &List, findings: &[Judged], agent: &Agent, as_json: bool) -> io::Result<usize> {
    let stdout = BufWriter::new(io::stdout().lock());
    if as_json {
        write_json(stdout, list, findings, agent)
    } else {
        write_csv(stdout, list, findings)
    }?;

    let mut counts = BTreeMap::<_, usize>::new();
    let mut stderr = BufWriter::new(io::stderr().lock());
    for (entry, finding) in list.entries.iter().zip(findings) {
        if let Some((code, cause)) = skip(finding) {
            *counts.entry(code).or_default() += 1;
            let _ = writeln!(
                stderr,
                "skip {}: {code} ({})",
                printable(&without_secrets(&entry.url, finding.is_ok())),
                printable(cause)
            );
        }
    }
    drop(stderr);
    let skipped = counts.values().sum();
    let reasons: Vec<_> = counts
        .iter()
        .map(|(code, count)| format!("{count} {code}"))
        .collect();
    say(&format!(
        "{:.0} checked {} URL{} as {}: {} allowed, {skipped} skipped{}",
        jiff::Timestamp::now(),
        findings.len(),
        if findings.len() == 1 { "" } else { "s" },
        agent.name.as_deref().unwrap_or("*"),
        findings.len() - skipped,
        if reasons.is_empty() {
            String::new()
        } else {
            format!(" ({})", reasons.join(", "))
        },
    ));
    Ok(skipped)
}

fn write_csv(stdout: impl Write, list: &List, findings: &[Judged]) -> io::Result<()> {
    let mut csv = csv::Writer::from_writer(stdout);
    write_csv_row(&mut csv, list.columns.as_deref().unwrap_or(&["url".into()]))?;
    for (entry, _) in list
        .entries
        .iter()
        .zip(findings)
        .filter(|(_, finding)| skip(finding).is_none())
    {
        write_csv_row(
            &mut csv,
            if list.columns.is_some() {
                &entry.cells
            } else {
                std::slice::from_ref(&entry.url)
            },
        )?;
    }
    csv.flush()
}

fn write_json(
    mut stdout: impl Write,
    list: &List,
    findings: &[Judged],
    agent: &Agent,
) -> io::Result<()> {
    for (entry, finding) in list.entries.iter().zip(findings) {
        let (reason, citation) = (skip(finding).map(|(code, _)| code), citation(finding));
        let row = JsonRow {
            url: &entry.url,
            allowed: reason.is_none(),
            reason,
            rule: citation.map(|citation| &*citation.rule),
            line: citation.map(|citation| citation.line),
            agent: agent.name.as_deref(),
            crawl_delay: finding
                .as_ref()
                .ok()
                .and_then(|verdict| verdict.crawl_delay)
                .map(|delay| delay.as_secs_f64()),
        };
        writeln!(stdout, "{}", printable_json(&serde_json::to_string(&row)?))?;
    }
    stdout.flush()
}

/// The code and the cause.
fn skip(finding: &Judged) -> Option<(&'static str, &str)> {
    match finding {
        Ok(verdict) => verdict
            .outcome
            .as_ref()
            .err()
            .map(|refusal| (refusal.reason.code(), &*refusal.cause)),
        Err(fault) => Some(("invalid-url", fault)),
    }
}

fn citation(finding: &Judged) -> Option<&Citation> {
    finding
        .as_ref()
        .ok()?
        .outcome
        .as_ref()
        .map_or_else(|refusal| refusal.rule.as_ref(), Option::as_ref)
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
