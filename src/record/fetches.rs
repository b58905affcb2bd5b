//! The requests for robots.txt, which a site's log shows although no client made them.

use std::ops::ControlFlow;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::entry::{MAX_URL, MAX_USER_AGENT};
use super::reader::Filter;
use super::{Reader, Result};
use crate::rules::observer::RobotsRequest;
use crate::rules::redact::push_redacted;
use crate::text::shorten;

/// One request for a robots.txt. Each retry and each redirect is another.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Fetch {
    pub sent: i64,
    /// The host that got it, which after a redirect need not be the one whose rules were wanted.
    pub host: String,
    pub url: String,
    pub user_agent: String,
    /// `None` if no answer came.
    pub status: Option<u16>,
}

impl Fetch {
    pub(super) fn new(request: &RobotsRequest) -> Self {
        let origin = &request.target.origin;
        let mut url = origin.to_string();
        push_redacted(&mut url, request.target.path_and_query());
        Self {
            sent: request.sent,
            host: origin.host.to_string(),
            url: shorten(&url, MAX_URL).into_owned(),
            user_agent: shorten(&request.user_agent, MAX_USER_AGENT).into_owned(),
            status: request.status,
        }
    }

    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        Ok(Self {
            sent: row.get("sent")?,
            host: row.get("host")?,
            url: row.get("url")?,
            user_agent: row.get("user_agent")?,
            status: row.get("status")?,
        })
    }
}

pub fn add(db: &Connection, fetches: &[Fetch]) -> Result<()> {
    for fetch in fetches {
        db.prepare_cached("INSERT INTO robots_fetches VALUES (?, ?, ?, ?, ?)")?
            .execute(params![
                fetch.sent,
                fetch.host,
                fetch.url,
                fetch.user_agent,
                fetch.status
            ])?;
    }
    Ok(())
}

impl Reader {
    /// Visits the fetches that the filter's `host`, `since` and `until` let through, oldest first.
    pub fn each_fetch<B>(
        &self,
        filter: &Filter,
        visit: impl FnMut(Fetch) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        self.each_sent("robots_fetches", filter, Fetch::read, visit)
    }
}
