//! The JSON API.

use serde_json::{Value, json};

use super::query::Query;
use super::{Admin, Problem};
use crate::record::{self, DAY, Period, Reader};
use crate::text::printable_json;

type Content = (&'static str, String);

pub fn hosts(admin: &Admin, reader: &Reader, query: &Query) -> Result<Content, Problem> {
    query.allow_only(&["since", "client", "limit", "cursor"])?;
    let since = query
        .get("since", record::parse_time)?
        .unwrap_or(record::now() - DAY);
    let period = Period {
        since,
        client: query.text("client").map(str::to_owned),
        ..Period::default()
    };
    let (limit, mut hosts) = (
        query.limit()?,
        admin.host_views(reader.report(&period)?.hosts),
    );
    // By name, because any other order would shift between pages.
    hosts.retain(|view| Some(&*view.report.host) > query.text("cursor"));
    hosts.sort_by(|a, b| a.report.host.cmp(&b.report.host));
    let next = (hosts.len() > limit).then(|| hosts[limit - 1].report.host.clone());
    hosts.truncate(limit);
    Ok(content(&json!({"hosts": hosts, "next": next})))
}

pub fn decisions(reader: &Reader, query: &Query) -> Result<Content, Problem> {
    query.allow_only(&[
        "since", "until", "host", "client", "run", "decision", "reason", "limit", "cursor",
    ])?;
    let (decisions, next) = query.decisions(reader)?;
    Ok(content(
        &json!({"decisions": decisions, "next": next.map(|next| next.to_string())}),
    ))
}

pub fn error(message: &str) -> Content {
    content(&json!({"error": message}))
}

fn content(value: &Value) -> Content {
    (
        "application/json",
        format!("{}\n", printable_json(&value.to_string())),
    )
}
