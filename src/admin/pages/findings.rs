//! What needs a look.

use maud::{Markup, html};

use super::links::{self, Scope};
use crate::admin::show::count_of;
use crate::record::{Finding, Item, Report, findings};
use crate::text::{printable, shorten};

const ITEMS_PER_FINDING: usize = 3;
const MAX_DETAIL: usize = 240;

pub fn section(report: &Report, scope: Scope) -> Markup {
    let mut findings = findings(report);
    // A client's page has a section of its own for its losses.
    if scope.client.is_some() {
        findings.retain(|finding| finding.items.iter().all(|item| item.loss.is_none()));
    }
    html! {
        @if !findings.is_empty() {
            section #findings { h2 { "Needs a look" } div .findings { @for one in &findings { (finding(one, scope)) } } }
        }
    }
}

fn finding(finding: &Finding, scope: Scope) -> Markup {
    html! {
        div data-key=(finding.title) {
            h3 { (finding.title) }
            ul { @for one in finding.items.iter().take(ITEMS_PER_FINDING) { (item(one, scope)) } }
            p .dim {
                (finding.advice)
                @if finding.items.len() > ITEMS_PER_FINDING { " " code { "crawlgate report" } " has more." }
            }
        }
    }
}

fn item(item: &Item, scope: Scope) -> Markup {
    html! {
        li {
            @if item.is_host { (links::host(&item.subject, scope.range)) } @else { (links::client(&item.subject, scope.range)) }
            ": "
            @match item.loss {
                Some((cause, count)) => {
                    a href=(scope.of_client(&item.subject).losses(&[("cause", cause.code())])) { (count_of(count, "URL")) " never fetched" }
                    ": " (cause.in_words()) ". " (cause.cure()) "."
                }
                None => (printable(&shorten(&item.detail, MAX_DETAIL))),
            }
        }
    }
}
