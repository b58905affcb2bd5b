//! Numbers, times and small pieces of markup that the dashboard and the owner's page share.

use maud::{Markup, Render, html};

use crate::record::{Row, show_gap};
use crate::rules::robots::{Field, read_line};
use crate::text::printable;

/// With commas between the thousands.
pub fn number(count: i64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// `1 request`, `2,000 requests`.
pub fn count_of(count: i64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", number(count))
}

/// In UTC, to the second, in a form that the filters take.
pub fn time(millis: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn exact_time(millis: i64) -> String {
    format!("{}.{:03}", time(millis), millis.rem_euclid(1000))
}

/// To the millisecond if it is under ten minutes, so that a short gap never rounds to what was asked.
pub fn exact_gap(millis: i64) -> String {
    match millis {
        0..600_000 => format!("{}.{:03}s", millis / 1000, millis % 1000),
        _ => show_gap(Some(millis)),
    }
}

/// A table's cell. A narrow screen has no room for headings, and shows `label` in its place.
pub fn cell(label: &str, value: Option<impl Render>) -> Markup {
    html! {
        @match value {
            Some(value) => td .figure data-label=(label) { (value) },
            None => td .figure.none { "-" },
        }
    }
}

/// A row's gap, marked if it was shorter than the site asked.
pub fn gap(row: &Row) -> Option<Markup> {
    let gap = exact_gap(row.gap_ms?);
    Some(html! {
        @if row.has_short_gap() {
            span .short { (gap) } small .short { "short of " (show_gap(row.crawl_delay_ms)) }
        } @else {
            (gap)
        }
    })
}

/// A row's status, marked if it is an error's.
pub fn status(row: &Row) -> Option<Markup> {
    let status = row.status?;
    Some(html! { span .short[status >= 400] { (status) } })
}

/// One of the large figures at the top of a page.
pub fn tile(name: &str, value: &str, link: Option<String>) -> Markup {
    html! {
        div { dt { (name) } dd { @if let Some(link) = link { a href=(link) { (value) } } @else { (value) } } }
    }
}

/// One line of a robots.txt. A `note` marks it as one that decided.
pub fn robots_line(id: &str, number: u32, content: &str, note: Option<&String>) -> Markup {
    let allows = read_line(content).is_some_and(|(field, _)| field == Field::Allow);
    html! {
        tr id=(id) .allowed[note.is_some() && allows].refused[note.is_some() && !allows] {
            th { (number) }
            td { (printable(&content.replace('\t', " "))) }
            td { @if let Some(note) = note { (note) } }
        }
    }
}
