//! The pieces that several pages share.

use maud::{Markup, html};

use crate::admin::hosts::HostView;
use crate::admin::query::Query;
use crate::record::{Row, show_gap};
use crate::text::{printable, shorten};

const MAX_URL: usize = 300;

/// With commas between the thousands.
pub fn number(count: i64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

pub fn time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .unwrap_or_default()
        .strftime("%-d %b %H:%M:%S")
        .to_string()
}

pub fn host_link(host: &str) -> Markup {
    html! { a href=(format!("/hosts/{host}")) { (host) } }
}

pub fn decisions_of(name: &str, value: &str) -> String {
    format!("/decisions{}", Query::default().with(name, value))
}

pub fn tiles(tiles: &[(&str, String)]) -> Markup {
    html! { dl .tiles { @for (name, value) in tiles { div { dt { (name) } dd { (value) } } } } }
}

pub fn hosts(views: &[HostView]) -> Markup {
    let figure =
        |count: i64| html! { @if count == 0 { span .dim { "0" } } @else { (number(count)) } };
    html! {
        table .hosts {
            thead { tr {
                th { "Host" } th { "Requests" } th { "Refused" } th .wide { "Lost" } th { "Delay" }
                th .wide title="The site's Crawl-delay or Request-rate" { "Asked" } th .wide { "Smallest gap" } th { "Queue" } th .wide { "Pause" }
            } }
            tbody { @for HostView { report, delay_ms, waiting, pause_ms, stops, .. } in views {
                @let pause = (*pause_ms > 0).then(|| show_gap(Some((pause_ms + 999) / 1000 * 1000)));
                tr {
                    td {
                        (host_link(&report.host))
                        @if let Some(reason) = &report.exemption { " " span .badge.exempt title=(reason) { "exempt" } }
                        @if let Some(stop) = stops.first() { " " span .badge.refused title=(printable(&stop.to_string())) { "stopped" } }
                        @if let Some(pause) = &pause { " " span .badge.failed.narrow { "paused " (pause) } }
                    }
                    td { (figure(report.figures.requests)) }
                    td { (figure(report.refused)) }
                    td .wide { (figure(report.lost)) }
                    td { (show_gap(*delay_ms)) }
                    td .wide { (show_gap(report.figures.crawl_delay_ms)) }
                    td .wide.short[report.figures.short_gaps > 0] { (show_gap(report.figures.min_gap_ms)) }
                    td { (figure(*waiting as i64)) }
                    td .wide { @if let Some(pause) = &pause { span .badge.failed { (pause) } } @else { span .dim { "-" } } }
                }
            } }
        }
    }
}

/// A URL is never a link to its site: a click would be a request that nobody checked.
pub fn decisions(rows: &[Row]) -> Markup {
    html! {
        table .decisions {
            thead { tr { th { "Time" } th { "Decision" } th { "Client" } th { "Request" } th { "Status" } th { "Waited" } } }
            tbody { @for row in rows {
                @let (url, why) = (row.url.as_deref().unwrap_or_default(), row.why());
                @let (scheme, path) = url.split_once(&format!("//{}", row.host)).unwrap_or(("", url));
                tr {
                    td .time { (time(row.time)) }
                    td { span .badge.(row.decision) { (row.decision) } }
                    td { a href=(decisions_of("client", &row.client)) { (printable(&row.client)) } }
                    td .request {
                        span .dim { (shorten(&row.method, 20)) " " (scheme) @if !scheme.is_empty() { "//" } }
                        @if !scheme.is_empty() { (host_link(&row.host)) }
                        (printable(&shorten(path, MAX_URL)))
                        @if let Some((digest, line)) = row.robots.zip(row.line) {
                            small { a href=(format!("/hosts/{}?version={digest}#L{line}", row.host)) { (printable(&why)) } }
                        } @else if !why.is_empty() {
                            small { (printable(&why)) }
                        }
                    }
                    td .wide { (row.status.map_or("-".into(), |status| status.to_string())) }
                    td .wide { (show_gap(Some(row.wait_ms).filter(|&wait| wait > 0))) }
                }
            } }
        }
    }
}
