//! One decision with all its facts, and the robots.txt of its time.

use maud::{Markup, Render, html};

use super::{Context, links, robots, rows};
use crate::admin::Problem;
use crate::admin::show::{self, exact_gap, exact_time};
use crate::record::{Row, show_gap};
use crate::rules::refusal::Reason;
use crate::text::printable;

pub fn page(context: &Context, id: i64) -> Result<Markup, Problem> {
    let Some(row) = context.reader.decision(id)? else {
        return Ok(html! {
            div .heading { h1 { "Decision" } }
            p .empty { "That decision is not in the record. It may have been pruned." }
        });
    };
    let version = context.reader.version_of(&row)?;
    Ok(html! {
        div .heading { h1 { "Decision" } }
        section { dl .facts { (facts(context, &row)) } }
        @if row.robots.is_some() {
            section {
                h2 { "robots.txt at that time" }
                @match &version {
                    Some(version) => (robots::as_decided(context.reader, version, row.line)?),
                    None => p .empty { "That version is not in the record." },
                }
            }
        }
    })
}

fn facts(Context { range, .. }: &Context, row: &Row) -> Markup {
    let text = |text: &Option<String>| text.as_deref().map(|text| printable(text).into_owned());
    let in_utc = |time| format!("{} UTC", exact_time(time));
    let filter = |name: &str, value: &Option<String>| {
        let value = value.as_deref()?;
        let link = links::with_query("/decisions", &[("client", &row.client), (name, value)]);
        Some(html! { a href=(link) { (printable(value)) } })
    };
    let reason = row.reason.as_deref().and_then(Reason::from_code);
    let rule = row.line.zip(text(&row.rule));
    html! {
        (fact("Request", Some(html! { span .request { (printable(&row.method)) " " (text(&row.url).unwrap_or_default()) } })))
        (fact("Decision", Some(rows::badge(row))))
        (fact("Status", show::status(row)))
        (fact("Reason", text(&row.reason)))
        (fact("Rule", rule.map(|(line, rule)| html! { a href=(format!("#L{line}")) { "line " (line) } ": " (rule) })))
        (fact("Cause", text(&row.cause)))
        (fact("Cure", reason.filter(|_| row.decision != "allowed").map(Reason::cure)))
        (fact("Sent", row.sent.map(in_utc)))
        (fact(if row.sent.is_some() { "Answered" } else { "Decided" }, Some(in_utc(row.time))))
        (fact("Gap", show::gap(row)))
        (fact("Gap asked", row.crawl_delay_ms.map(|asked| show_gap(Some(asked)))))
        (fact("Waited", Some(exact_gap(row.wait_ms))))
        (fact("Would wait", row.would_wait_ms.map(exact_gap)))
        (fact("Would meet", text(&row.would_meet)))
        (fact("Body", row.bytes.map(|bytes| show::count_of(bytes, "byte"))))
        (fact("Host", (!row.host.is_empty()).then(|| links::host(&row.host, *range))))
        (fact("Client", Some(links::client(&row.client, *range))))
        (fact("Job", filter("job", &row.job)))
        (fact("Run", filter("run", &row.run)))
        (fact("Agent", text(&row.agent)))
        (fact("User-Agent", text(&row.user_agent)))
    }
}

fn fact(name: &str, value: Option<impl Render>) -> Markup {
    html! { @if let Some(value) = value { dt { (name) } dd { (value) } } }
}
