//! A decision as it is stored and read back.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::text::duration;

/// The columns of [`Row`], in its order.
pub const COLUMNS: &str = "id, time, client, run, method, url, agent, decision, reason, rule, line, status, wait_ms, host, cause, gap_ms, crawl_delay_ms, robots, job";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row<T = String> {
    #[serde(skip)]
    pub id: i64,
    #[serde(serialize_with = "serialize_time")]
    pub time: i64,
    pub client: T,
    pub run: Option<T>,
    pub method: T,
    pub url: Option<T>,
    pub agent: Option<T>,
    pub decision: T,
    pub reason: Option<T>,
    pub rule: Option<T>,
    pub line: Option<u32>,
    pub status: Option<u16>,
    pub wait_ms: i64,
    /// Empty if the request named none, or was no client's.
    pub host: T,
    pub cause: Option<T>,
    pub gap_ms: Option<i64>,
    pub crawl_delay_ms: Option<i64>,
    #[serde(skip)]
    pub robots: Option<i64>,
    pub job: Option<T>,
}

impl<T> Row<T> {
    pub fn map_text<'a, U>(&'a self, mut map: impl FnMut(&'a T) -> U) -> Row<U> {
        Row {
            id: self.id,
            time: self.time,
            client: map(&self.client),
            run: self.run.as_ref().map(&mut map),
            method: map(&self.method),
            url: self.url.as_ref().map(&mut map),
            agent: self.agent.as_ref().map(&mut map),
            decision: map(&self.decision),
            reason: self.reason.as_ref().map(&mut map),
            rule: self.rule.as_ref().map(&mut map),
            line: self.line,
            status: self.status,
            wait_ms: self.wait_ms,
            host: map(&self.host),
            cause: self.cause.as_ref().map(&mut map),
            gap_ms: self.gap_ms,
            crawl_delay_ms: self.crawl_delay_ms,
            robots: self.robots,
            job: self.job.as_ref().map(&mut map),
        }
    }
}

impl Row {
    pub fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            time: row.get(1)?,
            client: row.get(2)?,
            run: row.get(3)?,
            method: row.get(4)?,
            url: row.get(5)?,
            agent: row.get(6)?,
            decision: row.get(7)?,
            reason: row.get(8)?,
            rule: row.get(9)?,
            line: row.get(10)?,
            status: row.get(11)?,
            wait_ms: row.get(12)?,
            host: row.get(13)?,
            cause: row.get(14)?,
            gap_ms: row.get(15)?,
            crawl_delay_ms: row.get(16)?,
            robots: row.get(17)?,
            job: row.get(18)?,
        })
    }

    /// The reason, and the rule or cause behind it.
    pub fn why(&self) -> String {
        // The Allow line that let a request through does not explain why its body was cut.
        let is_cut = self.decision == "allowed" && self.reason.is_some();
        let detail = self
            .rule
            .as_ref()
            .filter(|_| !is_cut)
            .zip(self.line)
            .map(|(rule, line)| format!("line {line}: {rule}"))
            .or(self.cause.clone());
        match (&self.reason, detail) {
            (Some(reason), Some(detail)) => format!("{reason} ({detail})"),
            (reason, detail) => reason.clone().or(detail).unwrap_or_default(),
        }
    }
}

pub fn show_gap(millis: Option<i64>) -> String {
    millis.map_or("-".into(), |millis| {
        duration(Duration::from_millis(millis.unsigned_abs()))
    })
}

/// RFC 3339, in UTC.
pub fn show_time(time: i64) -> String {
    format!(
        "{:.3}",
        jiff::Timestamp::from_millisecond(time).unwrap_or_default()
    )
}

pub fn serialize_time<S: Serializer>(time: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&show_time(*time))
}
