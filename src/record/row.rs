//! A decision as it is stored and read back.

use std::time::Duration;

use rusqlite::types::ValueRef::{self, Integer, Null};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::duration;

/// The columns of [`Row`], in its order.
pub const COLUMNS: &str = "id, time, client, run, method, url, agent, decision, reason, rule, line, status, wait_ms, host, cause, gap_ms, crawl_delay_ms, robots, job, sent, user_agent, bytes, would_wait_ms, would_meet";
pub const COLUMN_COUNT: usize = 24;

/// Clocks are read a moment apart from the sending itself.
pub const GAP_TOLERANCE_MS: i64 = 5;

/// The cause of a decision that stands in for one which never came.
pub const ANSWER_UNKNOWN: &str = "its replica fell silent, so the answer is unknown";

/// A decision. Its JSON is what commands and the API print, and what replicas exchange.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Row<T = String> {
    #[serde(skip)]
    pub id: i64,
    /// When the answer started.
    #[serde(serialize_with = "serialize_time")]
    #[serde(deserialize_with = "deserialize_time")]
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
    /// The time since the request that the host was sent before this one.
    pub gap_ms: Option<i64>,
    pub crawl_delay_ms: Option<i64>,
    #[serde(skip)]
    pub robots: Option<i64>,
    pub job: Option<T>,
    /// When the request was written to the site.
    #[serde(default, serialize_with = "serialize_sent")]
    #[serde(deserialize_with = "deserialize_sent")]
    pub sent: Option<i64>,
    pub user_agent: Option<T>,
    /// The size of the response's body, once it has ended.
    pub bytes: Option<i64>,
    /// Its wait, had it been paced. `None` unless its client was in report mode.
    pub would_wait_ms: Option<i64>,
    /// The limit that this wait would have met.
    pub would_meet: Option<T>,
}

impl<T> Row<T> {
    /// The time that it is filed under: that of the site's own log, if the site was asked.
    pub fn at(&self) -> i64 {
        self.sent.unwrap_or(self.time)
    }

    /// Whether its gap was shorter than the site asked for.
    pub fn has_short_gap(&self) -> bool {
        self.gap_ms
            .zip(self.crawl_delay_ms)
            .is_some_and(|(gap, asked)| gap + GAP_TOLERANCE_MS < asked)
    }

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
            sent: self.sent,
            user_agent: self.user_agent.as_ref().map(&mut map),
            bytes: self.bytes,
            would_wait_ms: self.would_wait_ms,
            would_meet: self.would_meet.as_ref().map(&mut map),
        }
    }
}

impl<'a> Row<&'a str> {
    /// The values of [`COLUMNS`].
    pub(super) fn values(&self) -> [ValueRef<'a>; COLUMN_COUNT] {
        let text = |text: Option<&'a str>| text.map_or(Null, ValueRef::from);
        [
            Integer(self.id),
            Integer(self.time),
            self.client.into(),
            text(self.run),
            self.method.into(),
            text(self.url),
            text(self.agent),
            self.decision.into(),
            text(self.reason),
            text(self.rule),
            number(self.line),
            number(self.status),
            Integer(self.wait_ms),
            self.host.into(),
            text(self.cause),
            number(self.gap_ms),
            number(self.crawl_delay_ms),
            number(self.robots),
            text(self.job),
            number(self.sent),
            text(self.user_agent),
            number(self.bytes),
            number(self.would_wait_ms),
            text(self.would_meet),
        ]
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
            sent: row.get(19)?,
            user_agent: row.get(20)?,
            bytes: row.get(21)?,
            would_wait_ms: row.get(22)?,
            would_meet: row.get(23)?,
        })
    }

    /// Whether the site answered with a challenge.
    pub fn was_challenged(&self) -> bool {
        let cause = self.cause.as_deref().unwrap_or_default();
        cause.starts_with("a challenge (")
    }

    /// Whether it stands in for a decision that its replica never shared.
    pub fn is_answer_unknown(&self) -> bool {
        self.cause.as_deref() == Some(ANSWER_UNKNOWN)
    }

    /// The URL up to its path.
    pub fn origin(&self) -> Option<&str> {
        let url = self.url.as_deref()?;
        let path_start = url.match_indices('/').nth(2).map(|(start, _)| start);
        Some(&url[..path_start.unwrap_or(url.len())])
    }

    /// The reason, and the rule or cause behind it.
    pub fn why(&self) -> String {
        // The Allow line that let a request through does not explain why its body was cut.
        let is_cut = self.decision == "allowed" && self.reason.is_some();
        let detail = self
            .rule
            .as_ref()
            .filter(|_| !is_cut && !self.is_answer_unknown())
            .zip(self.line)
            .map(|(rule, line)| format!("line {line}: {rule}"))
            .or(self.cause.clone());
        match (&self.reason, detail) {
            (Some(reason), Some(detail)) => format!("{reason} ({detail})"),
            (reason, detail) => reason.clone().or(detail).unwrap_or_default(),
        }
    }
}

pub(super) fn number(number: Option<impl Into<i64>>) -> ValueRef<'static> {
    number.map_or(Null, |number| Integer(number.into()))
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

pub fn deserialize_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    deserialize_sent(deserializer)?.ok_or_else(|| D::Error::custom("a time is missing"))
}

fn serialize_sent<S: Serializer>(sent: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    sent.map(show_time).serialize(serializer)
}

fn deserialize_sent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    let parse = |text: String| text.parse().map(jiff::Timestamp::as_millisecond);
    let text = Option::deserialize(deserializer)?;
    text.map(parse).transpose().map_err(D::Error::custom)
}
