//! The JSON API.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::hosts::{self, LiveHosts};
use super::query::Query;
use super::queues::Queues;
use super::{Admin, Problem};
use crate::record::{self, DAY, Period, Reader};
use crate::text::printable_json;

pub async fn hosts(State(admin): State<Arc<Admin>>, query: Query) -> Result<Response, Problem> {
    admin.list_store().await;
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
    // By name, because any other order would shift between pages.
    let after = query.text("cursor").unwrap_or_default();
    let queues = Queues::new(admin);
    let recorded = reader.hosts_by_name(&period, after, limit + 1)?;
    let mut names = LiveHosts::new(admin, &queues).around(recorded);
    names.retain(|name| &**name > after);
    names.sort();
    let next = (names.len() > limit).then(|| names[limit - 1].clone());
    names.truncate(limit);
    let report = reader.report_on(&period, names.clone())?;
    let hosts = hosts::views(reader, &queues, &names, &report.hosts)?;
    Ok(json_response(&json!({"hosts": hosts, "next": next})))
}

fn list_decisions(reader: &Reader, query: &Query) -> Result<Response, Problem> {
    query.allow_only(&[
        "since", "until", "host", "client", "job", "run", "decision", "reason", "status", "gaps",
        "limit", "cursor",
    ])?;
    let (decisions, next) = query.decisions(reader, query.filter()?)?;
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
