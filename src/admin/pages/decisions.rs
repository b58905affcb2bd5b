//! The decisions, filtered.

use maud::{Markup, html};

use super::{Context, tables};
use crate::admin::Problem;
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

pub fn page(Context { reader, query, .. }: &Context) -> Result<Markup, Problem> {
    let field = |name: &str, label: &str, hint: &str| html! { label { (label) input name=(name) value=[query.text(name)] placeholder=(hint); } };
    let choice = |name: &str, label: &str, options: &[&str]| {
        html! {
            label { (label) select name=(name) {
                option value="" { "any" }
                @for option in options { option selected[query.text(name) == Some(option)] { (option) } }
            } }
        }
    };
    Ok(html! {
        div .heading { h1 { "Decisions" } }
        form {
            (field("host", "Host", "shop.example"))
            (field("client", "Client", "any"))
            (choice("decision", "Decision", &WORDS))
            (choice("reason", "Reason", &Reason::ALL.map(Reason::code)))
            (field("since", "Since", "24h or 2026-03-17"))
            (field("until", "Until", "now"))
            button { "Filter" }
        }
        section #content data-live {
            // A mistyped filter keeps the form, so that it can be corrected.
            @match query.decisions(reader) {
                Err(Problem(_, message)) => p .notice.bad role="alert" { (message) },
                Ok((rows, _)) if rows.is_empty() => p .empty { "No decision matches." },
                Ok((rows, next)) => {
                    (tables::decisions(&rows))
                    @if let Some(next) = next { a .more href=(query.with("cursor", &next.to_string())) { "Older decisions" } }
                }
            }
        }
    })
}
