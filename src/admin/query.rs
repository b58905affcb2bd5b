//! A request's query parameters, which the API and the pages share.

use std::collections::BTreeMap;
use std::fmt::Display;

use axum::extract::{self, FromRequestParts};
use http::StatusCode;
use http::request::Parts;
use url::form_urlencoded;

use super::{Problem, search};
use crate::record::{self, Cursor, Filter, Reader, Row};

const MAX_LIMIT: usize = 1000;

/// A query's parameters. Empty values, which a form sends for its unused fields, are left out.
#[derive(Clone, Default)]
pub struct Query(BTreeMap<String, String>);

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let extract::Query(pairs) =
            extract::Query::<Vec<(String, String)>>::try_from_uri(&parts.uri)
                .map_err(|fault| Problem(StatusCode::BAD_REQUEST, fault.body_text()))?;
        let filled = pairs
            .into_iter()
            .map(|(name, value)| (name, value.trim().to_owned()))
            .filter(|(_, value)| !value.is_empty());
        Ok(Self(filled.collect()))
    }
}

impl Query {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn get<T, E: Display>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Problem> {
        self.text(name)
            .map(parse)
            .transpose()
            .map_err(|fault| Problem(StatusCode::BAD_REQUEST, format!("{name}: {fault}")))
    }

    /// So that a mistyped filter does not pass for one that matches everything.
    pub fn allow_only(&self, names: &[&str]) -> Result<(), Problem> {
        match self.0.keys().find(|name| !names.contains(&name.as_str())) {
            Some(name) => Err(Problem(
                StatusCode::BAD_REQUEST,
                format!("unknown parameter {name:?}; use {}", names.join(", ")),
            )),
            None => Ok(()),
        }
    }

    pub fn limit(&self) -> Result<usize, Problem> {
        let parse = |text: &str| {
            text.parse()
                .ok()
                .filter(|limit| (1..=MAX_LIMIT).contains(limit))
                .ok_or("write a number from 1 to 1000")
        };
        Ok(self.get("limit", parse)?.unwrap_or(100))
    }

    /// This query with one parameter changed, as a link to its first page unless that is `cursor`.
    pub fn with(&self, name: &str, value: &str) -> String {
        let others = self
            .0
            .iter()
            .filter(|(other, _)| *other != name && *other != "cursor");
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(others)
                .append_pair(name, value)
                .finish()
        )
    }

    /// The decisions that it asks for.
    pub fn filter(&self) -> Result<Filter, Problem> {
        let since = self.get("since", record::parse_time)?;
        let until = self.get("until", record::parse_time)?;
        let is_short = |text: &str| (text == "short").then_some(()).ok_or("write short");
        Ok(Filter {
            since,
            until: record::whole_day_if_same(since, until),
            host: self.get("host", search::parse_host)?,
            client: self.text("client").map(str::to_owned),
            run: self.text("run").map(str::to_owned),
            job: self.text("job").map(str::to_owned),
            decision: self.get("decision", record::parse_decision)?,
            reason: self.get("reason", record::parse_reason)?,
            status: self.get("status", record::parse_status)?,
            short_gaps: self.get("gaps", is_short)?.is_some(),
            ..Filter::default()
        })
    }

    /// The page that it asks for, of the decisions that meet `filter`.
    pub fn decisions(
        &self,
        reader: &Reader,
        filter: Filter,
    ) -> Result<(Vec<Row>, Option<Cursor>), Problem> {
        let cursor = self.get("cursor", str::parse)?;
        let limit = self.limit()?;
        Ok(reader
            .resolve_run(filter)?
            .map(|filter| reader.page(&filter, cursor, limit))
            .transpose()?
            .unwrap_or_default())
    }
}
