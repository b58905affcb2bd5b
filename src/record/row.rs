//! A decision as it is stored and read back.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::{Serialize, Serializer};

use crate::rules::decision::{Decision, Ending};
use crate::rules::host_policy::Action;
use crate::rules::refusal::Reason;
use crate::rules::text::shorten;

/// Far longer than servers accept.
const MAX_URL: usize = 16 * 1024;
const MAX_WORD: usize = 200;
/// Its key is never stored, so a mark gives no secret away, and matches only within one process.
static MARKER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// The columns of [`Row`], in its order.
pub const COLUMNS: &str = "id, time, client, run, method, url, agent, decision, reason, rule, line, status, wait_ms, host, cause, gap_ms, crawl_delay_ms, robots";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub id: i64,
    #[serde(serialize_with = "serialize_time")]
    pub time: i64,
    pub client: String,
    pub run: Option<String>,
    pub method: String,
    pub url: Option<String>,
    pub agent: Option<String>,
    pub decision: String,
    pub reason: Option<String>,
    pub rule: Option<String>,
    pub line: Option<u32>,
    pub status: Option<u16>,
    pub wait_ms: i64,
    /// Empty if the request named none, or was no client's.
    pub host: String,
    pub cause: Option<String>,
    pub gap_ms: Option<i64>,
    pub crawl_delay_ms: Option<i64>,
    #[serde(skip)]
    pub robots: Option<i64>,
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
        })
    }

    /// The reason, and the rule or cause behind it.
    pub fn why(&self) -> String {
        let detail = self
            .rule
            .as_ref()
            .zip(self.line)
            .map(|(rule, line)| format!("line {line}: {rule}"))
            .or(self.cause.clone());
        match (&self.reason, detail) {
            (Some(reason), Some(detail)) => format!("{reason} ({detail})"),
            (reason, detail) => reason.clone().or(detail).unwrap_or_default(),
        }
    }
}

/// A row on its way in, with what the other tables need.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub row: Row,
    pub sent_micros: Option<i64>,
    pub lacks_contact: bool,
    /// `None` if it says nothing about whether the client got the URL.
    pub is_loss: Option<bool>,
    /// Tells apart URLs that are recorded alike.
    pub mark: u32,
}

impl Entry {
    pub fn new(decision: &Decision, now_micros: i64) -> Self {
        let (url, reason, rule) =
            (decision.url(), decision.refusal().map(|refusal| refusal.reason), decision.rule());
        let path = decision.target.as_ref().map_or("", |target| target.path_and_query());
        let is_whole = url.as_ref().is_some_and(|url| url.ends_with(path));
        let mark = if is_whole { 0 } else { MARKER.hash_one(path) as u32 };
        let is_from_check =
            matches!(decision.ending, Ending::Allowed(None) | Ending::Refused(None, _));
        Self {
            sent_micros: decision
                .with_site
                .map(|with_site| now_micros - with_site.as_micros() as i64),
            lacks_contact: decision.with_site.is_some()
                && decision.action == Action::Enforce
                && !decision.has_contact,
            is_loss: (url.is_some() && !is_from_check).then(|| decision.is_loss()),
            mark,
            row: Row {
                id: 0,
                time: now_micros / 1000,
                client: decision.client.to_string(),
                run: decision.run.as_deref().map(str::to_owned),
                method: shorten(decision.method.as_str(), MAX_WORD).into(),
                url: url.map(
                    |url| if url.len() > MAX_URL { shorten(&url, MAX_URL).into() } else { url },
                ),
                agent: decision.agent.as_deref().map(|name| shorten(name, MAX_WORD).into()),
                decision: decision.word().into(),
                reason: reason.map(|reason| reason.code().into()),
                rule: rule.map(|citation| citation.rule.clone()),
                line: rule.map(|citation| citation.line),
                status: decision.status(),
                wait_ms: decision.wait.as_millis() as i64,
                // A request of no client says nothing about the host.
                host: decision
                    .target
                    .as_ref()
                    .filter(|_| !decision.is_from_a_stranger())
                    .map(|target| target.origin.host.to_string())
                    .unwrap_or_default(),
                // A rule's cause only repeats it.
                cause: decision
                    .cause()
                    .filter(|_| rule.is_none() || reason != Some(Reason::RobotsDisallow))
                    .map(str::to_owned),
                gap_ms: None,
                crawl_delay_ms: decision.crawl_delay.map(|delay| delay.as_millis() as i64),
                robots: decision.robots_digest,
            },
        }
    }

    /// Roughly.
    pub fn bytes_held(&self) -> usize {
        let Row { url, agent, cause, method, .. } = &self.row;
        600 + method.len()
            + [url, agent, cause].into_iter().flatten().map(String::len).sum::<usize>()
    }
}

/// RFC 3339, in UTC.
pub fn show_time(time: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(time).unwrap_or_default())
}

pub fn serialize_time<S: Serializer>(time: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&show_time(*time))
}
