//! A robots.txt with its deciding lines marked, and a host's versions.

use std::collections::HashMap;

use maud::{Markup, html};

use super::Context;
use crate::admin::Problem;
use crate::admin::show::{number, robots_line, time};
use crate::record::{self, Reader, Version};
use crate::text::{printable, shorten};

/// Beyond these, only as many again of the lines that decided something are shown.
const MAX_LINES: usize = 2000;
const MAX_LINE: usize = 400;

/// A host's latest file, or the one that the query names, beside the list of its versions.
pub fn of_host(Context { reader, query, .. }: &Context, host: &str) -> Result<Markup, Problem> {
    let wanted = query.get("version", str::parse)?;
    let versions = reader.versions(host, wanted)?;
    // Links of release 0.1.0 name a version by its digest.
    let is_wanted = |version: &&Version| {
        wanted.is_none_or(|wanted| version.id == wanted || version.digest == wanted)
    };
    let shown = versions.iter().find(is_wanted);
    Ok(html! {
        div .columns {
            section {
                h2 { "robots.txt" }
                @match shown {
                    Some(version) => (with_hits(reader, version)?),
                    None if wanted.is_some() => p .empty { "That version is not in the record." },
                    None => p .empty { "None has been fetched for this host." },
                }
            }
            @if !versions.is_empty() {
                section {
                    h2 { "Versions" }
                    ol .versions { @for version in &versions {
                        li data-key=(version.id) aria-current=[shown.filter(|shown| shown.id == version.id).map(|_| "true")] {
                            a href=(query.with("version", &version.id.to_string())) { (time(version.first_seen)) }
                            " " span .dim { (version.origin) }
                            small { (printable(version.change.as_deref().unwrap_or("first seen"))) }
                        }
                    } }
                }
            }
        }
    })
}

/// A version with the line marked that decided one request.
pub fn as_decided(reader: &Reader, version: &Version, line: Option<u32>) -> record::Result<Markup> {
    let (text, _) = reader.robots_txt(version)?;
    let notes = line.map(|line| (line, "decided this".to_owned()));
    Ok(file(version, &text, &notes.into_iter().collect()))
}

fn with_hits(reader: &Reader, version: &Version) -> record::Result<Markup> {
    let (text, hits) = reader.robots_txt(version)?;
    let note = |(line, count)| (line, format!("decided {}", number(count)));
    Ok(file(version, &text, &hits.into_iter().map(note).collect()))
}

fn file(version: &Version, text: &str, notes: &HashMap<u32, String>) -> Markup {
    let lines = (1..)
        .zip(text.lines())
        .filter(|(number, _)| *number as usize <= MAX_LINES || notes.contains_key(number))
        .take(2 * MAX_LINES);
    html! {
        p .dim { (version.origin) "/robots.txt, first fetched " span .time { (time(version.first_seen)) } " and last " span .time { (time(version.last_seen)) " UTC" } }
        @if text.is_empty() { p .empty { "The site has no rules." } }
        table .robots { tbody {
            @for (number, content) in lines {
                (robots_line(&format!("L{number}"), number, &shorten(content, MAX_LINE), notes.get(&number)))
            }
        } }
        @if text.lines().nth(MAX_LINES).is_some() { p .dim { "After line " (number(MAX_LINES as i64)) ", only lines that decided a request are shown." } }
    }
}
