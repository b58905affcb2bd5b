//! The table of decisions.

use maud::{Markup, html};

use super::links;
use super::range::Range;
use crate::admin::show::{self, cell};
use crate::record::{Row, show_gap};
use crate::text::{printable, shorten};

/// A decision's own page has the rest.
const MAX_TEXT: usize = 300;

/// A URL is never a link to its site: a click would be a request that nobody checked.
pub fn table(rows: &[Row], range: Range) -> Markup {
    html! {
        table .list.decisions {
            thead { tr {
                th { "Time (UTC)" } th { "Decision" } th .figure { "Status" } th { "Client" } th { "Request" }
                th .figure { "Gap" } th .figure { "Waited" }
            } }
            tbody { @for row in rows { (line(row, range)) } }
        }
    }
}

/// The decision's word. It loses its colour of success if the client did not get its page.
pub fn badge(row: &Row) -> Markup {
    let was_passed = !matches!(
        &*row.decision,
        "refused" | "would-refuse" | "failed" | "abandoned"
    );
    let is_troubled = row.status >= Some(400) || row.reason.is_some() || row.was_challenged();
    let class = if was_passed && is_troubled {
        "troubled"
    } else {
        &row.decision
    };
    html! { span .badge.(class) { (row.decision) } }
}

fn line(row: &Row, range: Range) -> Markup {
    let own_page = format!("/decisions/{}", row.id);
    html! {
        tr data-key=(row.id) {
            td .time { a href=(own_page) { (show::exact_time(row.at())) } }
            td { (badge(row)) }
            (cell("status", show::status(row)))
            td .sender {
                (links::client(&row.client, range))
                @if let Some(agent) = &row.agent { " " span .dim { "as " (printable(agent)) } }
                @if let Some(job) = &row.job { small { "job: " (printable(job)) } }
            }
            td .request { (request(row, range, &own_page)) }
            (cell("gap", show::gap(row)))
            (cell("waited", waited(row)))
        }
    }
}

/// In report mode nothing waits, so it is what the wait would have been.
fn waited(row: &Row) -> Option<Markup> {
    match row.would_wait_ms {
        Some(wait @ 1..) => Some(html! {
            (show_gap(Some(row.wait_ms))) small .short[row.would_meet.is_some()] { (show_gap(Some(wait))) " if enforced" }
        }),
        _ => (row.wait_ms > 0).then(|| html! { (show_gap(Some(row.wait_ms))) }),
    }
}

fn request(row: &Row, range: Range, own_page: &str) -> Markup {
    let url = row.url.as_deref().unwrap_or_default();
    let parts = url.split_once(&format!("//{}", row.host));
    let parts = parts.filter(|_| !row.host.is_empty());
    let rest = parts.map_or(url, |(_, rest)| rest);
    let why = row.why();
    let why = printable(&shorten(&why, MAX_TEXT)).into_owned();
    html! {
        span .dim { (printable(&shorten(&row.method, 20))) " " }
        @if let Some((scheme, _)) = parts {
            span .dim { (scheme) "//" }
            a href=(format!("/hosts/{}{}", row.host, range.as_query())) { (row.host) }
        }
        (printable(&shorten(rest, MAX_TEXT)))
        @if rest.len() > MAX_TEXT { " " a .whole href=(own_page) { "whole URL" } }
        @if let Some(line) = row.line {
            small { a href=(format!("{own_page}#L{line}")) { (why) } }
        } @else if !why.is_empty() {
            small { (why) }
        }
    }
}
