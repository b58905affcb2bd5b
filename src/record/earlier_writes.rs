//! The writes of a request before its last. A site's log shows each, though they share one decision.

use std::ops::ControlFlow;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::lookups::SiteView;
use super::reader::Filter;
use super::row::Row;
use super::{Reader, Result};

/// A write of a request that was then written again.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct EarlierWrite {
    pub sent: i64,
    pub host: String,
    pub method: String,
    pub url: Option<String>,
    pub user_agent: Option<String>,
    /// `None` if no answer came.
    pub status: Option<u16>,
    pub gap_ms: Option<i64>,
    pub crawl_delay_ms: Option<i64>,
    pub is_with_page: bool,
    pub permit: Option<String>,
    /// Its decision's. It is not stored.
    #[serde(skip)]
    pub(super) key: i64,
}

impl EarlierWrite {
    /// The write that a decision in the making has come to.
    pub(super) fn of(entry: Entry) -> Self {
        Self {
            sent: entry.row.at(),
            host: entry.row.host,
            method: entry.row.method,
            url: entry.row.url,
            user_agent: entry.row.user_agent,
            status: entry.site_status,
            gap_ms: None,
            crawl_delay_ms: entry.row.crawl_delay_ms,
            is_with_page: entry.is_with_page,
            permit: entry.permit,
            key: entry.key,
        }
    }

    /// As much of a request as is known of it. The row has no decision.
    fn into_request(self) -> (Row, SiteView) {
        let view = SiteView {
            status: self.status,
            is_with_page: self.is_with_page,
            permit: self.permit,
        };
        let row = Row {
            time: self.sent,
            sent: Some(self.sent),
            host: self.host,
            method: self.method,
            url: self.url,
            user_agent: self.user_agent,
            gap_ms: self.gap_ms,
            crawl_delay_ms: self.crawl_delay_ms,
            ..Row::default()
        };
        (row, view)
    }

    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        Ok(Self {
            sent: row.get("sent")?,
            host: row.get("host")?,
            method: row.get("method")?,
            url: row.get("url")?,
            user_agent: row.get("user_agent")?,
            status: row.get("status")?,
            gap_ms: row.get("gap_ms")?,
            crawl_delay_ms: row.get("crawl_delay_ms")?,
            is_with_page: row.get("is_with_page")?,
            permit: row.get("permit")?,
            key: 0,
        })
    }
}

pub fn add(db: &Connection, writes: &[EarlierWrite]) -> Result<()> {
    for write in writes {
        db.prepare_cached("INSERT INTO earlier_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![
                write.sent,
                write.host,
                write.method,
                write.url,
                write.user_agent,
                write.status,
                write.gap_ms,
                write.crawl_delay_ms,
                write.is_with_page,
                write.permit,
            ])?;
    }
    Ok(())
}

impl Reader {
    /// Visits the earlier writes that the filter's `host`, `since` and `until` let through, oldest first.
    pub fn each_earlier_write<B>(
        &self,
        filter: &Filter,
        mut visit: impl FnMut((Row, SiteView)) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        self.each_sent("earlier_writes", filter, EarlierWrite::read, |write| {
            visit(write.into_request())
        })
    }
}
