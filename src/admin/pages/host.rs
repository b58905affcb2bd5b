//! One host: its figures, its robots.txt with the deciding lines marked, and earlier versions.

use std::collections::HashMap;

use maud::{Markup, html};

use super::range::Range;
use super::tables::{self, number, time};
use super::{Context, chart};
use crate::admin::Problem;
use crate::http::Host;
use crate::record::{Filter, HostReport, Version, show_gap};
use crate::rules::refusal::Reason;
use crate::rules::robots::{Field, read_line};
use crate::text::{printable, shorten};

/// Beyond these, only the lines that decided something are shown.
const MAX_LINES: u32 = 2000;
const MAX_LINE: usize = 400;
const LATEST: usize = 15;

pub fn page(
    Context {
        admin,
        reader,
        query,
    }: &Context,
    host: &str,
) -> Result<Markup, Problem> {
    let range = Range::of(query);
    let report = reader.report(&range.period(Some(host)))?;
    let recorded = report.hosts.first().cloned();
    let view = admin.host_view(recorded.unwrap_or(HostReport::empty(host.into())));
    let config = admin.proxy.config();
    let paced = Host::parse(host).filter(|host| config.entry(host).is_paced());
    let queue = paced.map(|host| config.queue_of(&host).describe(config.pace.per));
    let (latest, _) = reader.page(
        &Filter {
            host: Some(host.into()),
            ..Filter::default()
        },
        None,
        LATEST,
    )?;
    let wanted = query.get("version", str::parse)?;
    let versions = reader.versions(host, wanted)?;
    let shown = versions
        .iter()
        .find(|version| wanted.is_none_or(|digest| version.digest == digest));
    let robots_txt = shown
        .map(|version| reader.robots_txt(version))
        .transpose()?;
    let figures = view.report.figures;
    Ok(html! {
        div .heading { h1 { (host) } (range.picker(query)) }
        div #content data-live {
            @if let Some(reason) = &view.report.exemption { p .notice { "Exempt from robots.txt: " (printable(reason)) } }
            @if view.pause_ms > 0 { p .notice { "Paused for another " (show_gap(Some(view.pause_ms))) ", because the site asked to slow down." } }
            @if view.floor_ms > 0 { p .notice { "The site answered 429 to gaps below " (show_gap(Some(view.floor_ms))) ", so none is shorter. Give it a [[hosts]] entry with at least that delay." } }
            @for stop in &view.stops { p .notice.bad { (printable(&stop.to_string())) ". " (Reason::SiteRefusing.cure()) "." } }
            (tables::tiles(&[
                ("Requests", number(figures.requests)),
                ("Refused", number(view.report.refused)),
                ("Lost", number(view.report.lost)),
                ("Waiting now", number(view.waiting as i64)),
                ("Gap asked", show_gap(figures.crawl_delay_ms)),
                ("Smallest gap", show_gap(figures.min_gap_ms)),
            ]))
            (answers(&view.report))
            @if let Some(spared) = view.report.cache.in_words() { p .dim { (spared) } }
            @if let Some(queue) = &queue { p .dim { "One pace holds for " (queue) "." } }
            section { h2 { "Requests over time" } (chart::chart(&report, range)) }
        }
        div .columns {
            section {
                h2 { "robots.txt" }
                @match shown.zip(robots_txt) {
                    Some((version, (text, hits))) => (file(version, &text, &hits)),
                    None if wanted.is_some() => p .empty { "That version is not in the record." },
                    None => p .empty { "None has been fetched for this host." },
                }
            }
            @if !versions.is_empty() {
                section {
                    h2 { "Versions" }
                    ol .versions { @for version in &versions {
                        li aria-current=[shown.filter(|shown| shown.id == version.id).map(|_| "true")] {
                            a href=(query.with("version", &version.digest.to_string())) { (time(version.first_seen)) }
                            " " span .dim { (version.origin) }
                            small { (printable(version.change.as_deref().unwrap_or("first seen"))) }
                        }
                    } }
                }
            }
        }
        section #latest data-live {
            h2 { "Latest decisions" a href=(tables::decisions_of("host", host)) { "All" } }
            @if latest.is_empty() { p .empty { "None yet." } } @else { (tables::decisions(&latest)) }
        }
    })
}

fn answers(report: &HostReport) -> Markup {
    let count = |(status, &count)| format!("{} with {status}", number(count));
    let counts: Vec<_> = report.statuses.iter().map(count).collect();
    html! {
        @if !counts.is_empty() {
            p .dim {
                "The site answered " (counts.join(", ")) "."
                @if report.challenges > 0 { " Challenges among them: " (number(report.challenges)) "." }
            }
        }
    }
}

fn file(version: &Version, text: &str, hits: &HashMap<u32, i64>) -> Markup {
    let lines = (1..)
        .zip(text.lines())
        .filter(|(number, _)| *number <= MAX_LINES || hits.contains_key(number));
    html! {
        p .dim { (version.origin) "/robots.txt, first fetched " (time(version.first_seen)) " and last " (time(version.last_seen)) }
        @if text.is_empty() { p .empty { "The site has no rules." } }
        table .robots {
            @for (line, content) in lines {
                @let hits = hits.get(&line);
                @let allows = read_line(content).is_some_and(|(field, _)| field == Field::Allow);
                tr id=(format!("L{line}")) .allowed[hits.is_some() && allows].refused[hits.is_some() && !allows] {
                    th { (line) }
                    td { (printable(&shorten(content, MAX_LINE).replace('\t', " "))) }
                    td { @if let Some(&count) = hits { "decided " (number(count)) } }
                }
            }
        }
        @if text.lines().nth(MAX_LINES as usize).is_some() { p .dim { "After line " (number(MAX_LINES.into())) ", only the lines that decided a request are shown." } }
    }
}
