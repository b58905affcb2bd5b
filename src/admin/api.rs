//! The JSON API.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::query::Query;
use super::{Admin, Problem};
use crate::record::{self, DAY, Period, Reader};
use crate::text::printable_json;

pub async fn hosts(State(admin): State<Arc<Admin>>, query: Query) -> Result<Response, Problem> {
    admin
        .read_record(move |admin, reader| list_hosts(admin, &reader?, &query))
        .await
}

pub async fn decisions(State(admin): State<Arc<Admin>>, query: Query) -> Result<Response, Problem> {
    admin
        .read_record(move |_, reader| list_decisions(&reader?, &query))
        .await
}

fn list_hosts(admin: &Admin, reader: &Reader, query: &Query) -> Result<Response, Problem> {
    query.allow_only(&["since", "client", "limit", "cursor"])?;
    let since = query
        .get("since", record::parse_time)?
        .unwrap_or(record::now() - DAY);
    let period = Period {
        since,
        client: query.text("client").map(str::to_owned),
        ..Period::default()
    };
    let limit = query.limit()?;
    let mut hosts = admin.host_views(reader.report(&period)?.hosts);
    // By name, because any other order would shift between pages.
    hosts.retain(|view| Some(&*view.report.host) > query.text("cursor"));
    hosts.sort_by(|a, b| a.report.host.cmp(&b.report.host));
    let next = (hosts.len() > limit).then(|| hosts[limit - 1].report.host.clone());
    hosts.truncate(limit);
    Ok(json_response(&json!({"hosts": hosts, "next": next})))
}

fn list_decisions(reader: &Reader, query: &Query) -> Result<Response, Problem> {
    query.allow_only(&[
        "since", "until", "host", "client", "job", "run", "decision", "reason", "limit", "cursor",
    ])?;
    let (decisions, next) = query.decisions(reader)?;
    Ok(json_response(
        &json!({"decisions": decisions, "next": next.map(|next| next.to_string())}),
    ))
}

pub fn error(message: &str) -> Response {
    json_response(&json!({"error": message}))
}

/// Unlike `axum::Json`, this escapes all that could drive a terminal.
fn json_response(value: &Value) -> Response {
    let text = format!("{}\n", printable_json(&value.to_string()));
    ([(CONTENT_TYPE, "application/json")], text).into_response()
}
