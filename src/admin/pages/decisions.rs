//! The decisions, filtered.

use http::StatusCode;
use maud::{Markup, html};

use super::forms::{choice, field, field_if_filled};
use super::{Context, links, rows};
use crate::admin::Problem;
use crate::admin::show::time;
use crate::record::{self, Filter};
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

pub fn page(context: &Context) -> Result<Markup, Problem> {
    let query = context.query;
    Ok(html! {
        div .heading { h1 { "Decisions" } }
        form {
            (field(query, "host", "Host", "shop.example"))
            (choice(query, "client", "Client", &context.reader.client_names()?))
            (field(query, "job", "Job", "any"))
            (field_if_filled(query, "run", "Run"))
            (choice(query, "decision", "Decision", &WORDS))
            (choice(query, "reason", "Reason", &Reason::ALL.map(Reason::code)))
            (field(query, "status", "Status", "429 or 5xx"))
            (choice(query, "gaps", "Gaps", &["short"]))
            (field(query, "since", "Since (UTC)", "2026-03-17 14:00"))
            (field(query, "until", "Until (UTC)", "now"))
            button { "Filter" }
        }
        section {
            // A mistyped filter keeps the form, so that it can be corrected.
            @match list(context) {
                Ok(list) => (list),
                Err(Problem(_, message)) => p .notice.bad role="alert" { (message) },
            }
        }
    })
}

fn list(context: &Context) -> Result<Markup, Problem> {
    let query = context.query;
    let filter = Filter {
        until: query.get("until", record::parse_end)?,
        ..query.filter()?
    };
    let period = describe_period(&filter)?;
    let (rows, next) = query.decisions(context.reader, filter)?;
    Ok(html! {
        @if let Some(period) = period { p #period .dim { (period) } }
        @if rows.is_empty() {
            p .empty {
                "No decision matches."
                @if let Some(host) = query.text("host") {
                    " " a href=(links::with_query("/hosts", &[("search", host), ("range", "30d")])) { "Search for hosts like this one" }
                }
            }
        } @else {
            (rows::table(&rows, context.range))
        }
        @if let Some(next) = next { a .more href=(query.with("cursor", &next.to_string())) { "Older decisions" } }
    })
}

/// Says how the typed times were read.
fn describe_period(filter: &Filter) -> Result<Option<String>, Problem> {
    Ok(match (filter.since, filter.until) {
        (None, None) => None,
        (Some(since), None) => Some(format!("Since {} UTC", time(since))),
        (None, Some(until)) => Some(format!("Until {} UTC", time(until))),
        (Some(since), Some(until)) => {
            let period = format!("From {} to {} UTC", time(since), time(until));
            if since > until {
                let fault = format!("{period} is no period. Put the earlier time in Since.");
                return Err(Problem(StatusCode::BAD_REQUEST, fault));
            }
            Some(period)
        }
    })
}
