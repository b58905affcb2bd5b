//! The URLs that clients never got, with the cure for each cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::forms::{choice, field, field_if_filled};
use super::{Context, rows};
use crate::admin::Problem;
use crate::admin::show::count_of;
use crate::record::{Filter, LossCause};

pub fn page(context: &Context) -> Result<Markup, Problem> {
    let &Context { query, range, .. } = context;
    Ok(html! {
        div .heading { h1 { "Lost URLs" } (range.picker(query)) }
        form {
            (field(query, "host", "Host", "shop.example"))
            (choice(query, "client", "Client", &context.reader.client_names()?))
            (field(query, "job", "Job", "any"))
            (field_if_filled(query, "run", "Run"))
            (field_if_filled(query, "cause", "Cause"))
            input type="hidden" name="range" value=(range.name);
            button { "Filter" }
        }
        @match list(context) {
            Ok(list) => (list),
            Err(Problem(_, message)) => p .notice.bad role="alert" { (message) },
        }
    })
}

/// Each cause with its count and its cure, the most frequent first. `link` gets a cause's code.
pub fn causes(counts: &BTreeMap<String, i64>, link: impl Fn(&str) -> String) -> Markup {
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| Reverse(count));
    html! {
        ul .causes { @for (code, &count) in counts {
            @let cause = LossCause::from_code(code);
            li data-key=(code) {
                a href=(link(code)) { (count_of(count, "URL")) " never fetched" }
                ": " (cause.map_or(&**code, |cause| cause.in_words())) "."
                @if let Some(cause) = cause { small { (cause.cure()) "." } }
            }
        } }
    }
}

fn list(context: &Context) -> Result<Markup, Problem> {
    let &Context { reader, query, .. } = context;
    let filter = Filter {
        since: Some(context.range.since),
        ..query.filter()?
    };
    let parse =
        |code: &str| LossCause::from_code(code).ok_or("clear this field to see every cause");
    let cause = query.get("cause", parse)?;
    let mut counts = BTreeMap::new();
    reader.each_loss(&filter, |loss| {
        if cause.is_none_or(|cause| cause.code() == loss.cause) {
            *counts.entry(loss.cause.to_owned()).or_default() += 1;
        }
    })?;
    let limit = query.limit()?;
    let mut rows = reader.lost(&filter, cause, query.get("cursor", str::parse)?, limit + 1)?;
    let next = (rows.len() > limit).then(|| rows[limit - 1].id);
    rows.truncate(limit);
    Ok(html! {
        @if counts.is_empty() {
            section { p .empty { "No URL was lost in this period." } }
        } @else {
            section { h2 { "Causes" } (causes(&counts, |code| query.with("cause", code))) }
            section {
                h2 { "The last try of each" }
                (rows::table(&rows, context.range))
                @if let Some(next) = next { a .more href=(query.with("cursor", &next.to_string())) { "Older losses" } }
            }
        }
    })
}
