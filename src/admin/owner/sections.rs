//! The words and markup of the owner's page, written for a reader who has never heard of crawlgate.

use maud::{Markup, html};

use super::OwnersPage;
use super::summary::{MAX_VERSIONS, Summary, UsedVersion, Uses, has_reached_the_site};
use crate::admin::search::in_unicode;
use crate::admin::show::{self, cell, count_of, exact_gap, exact_time, number, time};
use crate::record::{self, Fetch, Row, SiteView, show_gap};
use crate::text::printable;

pub fn introduction(page: &OwnersPage, summary: &Summary) -> Markup {
    let tile = |name, count, part: &str| show::tile(name, &number(count), Some(format!("#{part}")));
    html! {
        div .heading { h1 {
            "Our requests to " (page.host)
            @if let Some(unicode) = in_unicode(&page.host) { " " bdi .dim { (unicode) } }
        } }
        p .lead {
            "This is our proxy's record from " b { (time(page.since)) } " to " b { (time(page.until)) " UTC" } ", to compare with your own log. "
            "Each time is the moment at which the request was sent. A gap is the time since our request before it, apart from those for robots.txt"
            @if summary.with_page > 0 { " and for a page's files" } "."
        }
        @if summary.with_page > 0 {
            p .notice {
                "Gaps run from page to page. They leave out " (count_of(summary.with_page, "request"))
                " for a page's images, styles, scripts or fonts, which came sooner. Each is marked “a file that went with its page”."
            }
        }
        @if let Some(start) = summary.record_starts {
            p .notice { "The record begins at " (time(start)) " UTC, and says nothing of the time before." }
        }
        @if summary.dropped > 0 {
            p .notice { "Some requests could not be recorded since this period began, so the list may be incomplete." }
        }
        @if page.lacks_allowed_requests {
            p .notice.bad { "This proxy is not set to record every request, so the list may be incomplete." }
        } @else if summary.was_unrecorded {
            p .notice.bad { "For some of this period the proxy was not set to record every request, so the list may be incomplete." }
        }
        @if page.lacks_other_replicas || summary.was_unshared {
            p .notice { "This is one replica's record. Others may have sent requests that it lacks." }
        }
        @if summary.sent_in_spite > 0 {
            p .notice { "The proxy was only observing for " (count_of(summary.sent_in_spite, "request")) " that it would otherwise have held back." }
        }
        dl .tiles {
            (tile("Requests sent", summary.sent + summary.earlier_writes, "sent"))
            (show::tile(if summary.with_page > 0 { "Smallest gap between pages" } else { "Smallest gap" }, &summary.min_gap_ms.map_or("-".into(), exact_gap), None))
            (show::tile("Gaps shorter than asked", &number(summary.short_gaps), None))
            (tile("Held back by robots.txt", summary.disallowed, "not-sent"))
            (tile("Fetches of robots.txt", summary.fetches, "fetches"))
        }
    }
}

pub fn agents(summary: &Summary) -> Markup {
    uses("How we named ourselves", "User-Agent", &summary.agents)
}

pub fn permits(summary: &Summary) -> Markup {
    uses(
        "Permits that we used",
        "What we noted of your permission",
        &summary.permits,
    )
}

fn uses(title: &str, column: &str, uses: &Uses) -> Markup {
    html! {
        @if !uses.by_name.is_empty() {
            section {
                h2 { (title) }
                table .list {
                    thead { tr { th { (column) } th .figure { "Requests" } th .figure { "First (UTC)" } th .figure { "Last" } } }
                    tbody { @for (name, used) in &uses.by_name {
                        tr {
                            td .name { (printable(name)) }
                            (cell("requests", Some(number(used.count))))
                            (cell("from", Some(time(used.first))))
                            (cell("to", Some(time(used.last))))
                        }
                    } }
                }
                @if uses.has_more { p .dim { "There were more. Each request below names its own." } }
            }
        }
    }
}

pub fn versions_heading(summary: &Summary) -> Markup {
    html! {
        h2 { "Your robots.txt, as we read it" }
        @if summary.without_version > 0 {
            p .dim {
                "The version that decided " (count_of(summary.without_version, "request")) " is not shown: "
                @if summary.versions.len() == MAX_VERSIONS { "a shorter period would have room for it." } @else { "it is no longer in the record." }
            }
        } @else if summary.versions.is_empty() {
            p .empty { "No version decided a request in this period." }
        }
    }
}

pub fn version_heading(
    number: usize,
    UsedVersion { version, used, .. }: &UsedVersion,
    text: &str,
) -> Markup {
    html! {
        h3 id=(format!("v{number}")) { "Version " (number) }
        p .dim {
            (version.origin) "/robots.txt, first fetched at " (time(version.first_seen)) ". It decided "
            (count_of(used.count, "request")) " from " (time(used.first)) " to " (time(used.last)) "."
            @if text.is_empty() { " There was no file, or an empty one." }
        }
    }
}

pub fn version_line(version: usize, used: &UsedVersion, line: u32, content: &str) -> Markup {
    let note = used
        .hits
        .get(&line)
        .map(|&count| format!("decided {}", number(count)));
    show::robots_line(&format!("v{version}-L{line}"), line, content, note.as_ref())
}

pub fn fetches_heading(summary: &Summary) -> Markup {
    html! {
        h2 { "Fetches of robots.txt" }
        @if summary.fetches == 0 { p .empty { "None is recorded for this period." } }
    }
}

pub fn fetch_columns() -> Markup {
    html! { th { "Sent (UTC)" } th { "Request" } th .figure { "Status" } }
}

pub fn fetch(fetch: &Fetch) -> Markup {
    let status = fetch
        .status
        .map_or("no answer".into(), |status| status.to_string());
    html! {
        tr {
            td .time { (exact_time(fetch.sent)) }
            td .request { span .dim { "GET " } (printable(&fetch.url)) small { (printable(&fetch.user_agent)) } }
            (cell("status", Some(status)))
        }
    }
}

pub fn requests_heading(summary: &Summary, were_sent: bool) -> Markup {
    html! {
        @if were_sent {
            h2 { "Requests that we sent" }
            @if summary.sent == 0 {
                p .empty { "None in this period." }
            } @else {
                p .dim {
                    "A value that may be a secret reads REDACTED. Of an API call, a form's submission or a request that was not checked, only the origin is recorded."
                    @if summary.earlier_writes > 0 { " Of a request that was sent more than once, this list has the last time, and " a href="#repeated" { "the next list" } " the others." }
                    @if summary.without_sent_time > 0 { " A time with * is that of your answer, since the time of sending was not recorded." }
                }
            }
        } @else {
            h2 { "Requests that never reached you" }
            @if summary.not_sent == 0 { p .empty { "None in this period." } }
        }
    }
}

pub fn earlier_writes_heading() -> Markup {
    html! {
        h2 { "Requests that we had to send again" }
        p .dim { "The connection closed before any answer, or you confirmed a copy that we could no longer use." }
    }
}

pub fn request_columns(were_sent: bool) -> Markup {
    html! {
        @if were_sent {
            th { "Sent (UTC)" } th { "Request" } th .figure { "Status" } th .figure { "Bytes" } th .figure { "Gap" } th .figure { "Asked" }
        } @else {
            th { "Time (UTC)" } th { "Request" } th .figure { "Why" }
        }
    }
}

/// `version` is the number of the robots.txt that decided it.
pub fn request(row: &Row, version: Option<usize>, view: &SiteView) -> Markup {
    let was_sent = has_reached_the_site(row);
    let agent = row.user_agent.as_ref().or(row.agent.as_ref());
    // The header is recorded only as it is sent, and a tunnel's is never seen.
    let no_agent = match row.sent.is_some() && row.method != "CONNECT" {
        true => "no User-Agent",
        false => "User-Agent not recorded",
    };
    // A 304 has no body. What its client got came from the cache.
    let bytes = if view.status == Some(304) {
        Some(0)
    } else {
        row.bytes
    };
    html! {
        tr {
            td .time { (exact_time(row.at())) @if was_sent && row.sent.is_none() { "*" } }
            td .request {
                span .dim { (printable(&row.method)) " " } (printable(row.url.as_deref().unwrap_or_default()))
                small {
                    (agent.map_or(no_agent.into(), |agent| printable(agent)))
                    @if let Some(version) = version { " · " (rule(row, version)) }
                    @if was_sent {
                        @if let Some(permit) = &view.permit { " · under a permit: " (printable(permit)) }
                        @if view.is_with_page { " · a file that went with its page" }
                        @if let Some(remark) = remark(row) { " · " (remark) }
                    }
                }
            }
            @if was_sent {
                (cell("status", view.status))
                (cell("bytes", bytes.map(number)))
                (cell("gap", show::gap(row)))
                (cell("asked", row.crawl_delay_ms.map(|asked| show_gap(Some(asked)))))
            } @else {
                td .figure { (why_not_sent(row)) }
            }
        }
    }
}

fn rule(row: &Row, version: usize) -> Markup {
    html! {
        @match row.line.zip(row.rule.as_ref()) {
            Some((line, rule)) => { a href=(format!("#v{version}-L{line}")) { "version " (version) ", line " (line) } ": " (printable(rule)) }
            None => a href=(format!("#v{version}")) { "version " (version) },
        }
    }
}

/// What set a request that was sent apart from the usual.
fn remark(row: &Row) -> Option<String> {
    let reason = row.reason.as_deref().unwrap_or_default();
    Some(match &*row.decision {
        "would-refuse" => format!("sent in spite of {reason}"),
        "api" => "an API call, not checked against robots.txt".into(),
        "exempt" => "not checked against robots.txt".into(),
        "tunnel" => "a connection whose requests the proxy did not read".into(),
        "abandoned" if row.is_answer_unknown() => "our proxy stopped; the answer is unknown".into(),
        "abandoned" => "we left before the answer".into(),
        _ => row.reason.clone()?,
    })
}

fn why_not_sent(row: &Row) -> &str {
    match (&*row.decision, &row.reason) {
        ("cached", _) => "served from our cache",
        ("abandoned", _) => "given up while it waited",
        (_, Some(_)) if row.line.is_some() && row.decision == "refused" => "refused by robots.txt",
        (_, Some(reason)) => reason,
        (_, None) => "only checked",
    }
}

pub fn footer() -> Markup {
    html! { footer { "Written by crawlgate " (env!("CARGO_PKG_VERSION")) " at " (time(record::now())) " UTC." } }
}
