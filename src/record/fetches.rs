//! The requests for robots.txt, which a site's log shows although no client made them.

use std::ops::ControlFlow;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::entry::{MAX_URL, MAX_USER_AGENT};
use super::reader::{Conditions, Filter};
use super::{Reader, Result};
use crate::rules::decision::RobotsRequest;
use crate::rules::redact::push_redacted;
use crate::text::shorten;

const AT_A_TIME: usize = 1000;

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

    fn read(row: &rusqlite::Row) -> rusqlite::Result<(i64, Self)> {
        let (id, sent, host, url, user_agent, status) = row.try_into()?;
        let fetch = Self {
            sent,
            host,
            url,
            user_agent,
            status,
        };
        Ok((id, fetch))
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
        mut visit: impl FnMut(Fetch) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        let mut after = (filter.since.unwrap_or(i64::MIN), 0);
        loop {
            let conditions = Conditions::default()
                .and_host(&filter.host)
                .and("sent <= ?", filter.until)
                .and_pair("(sent, rowid) > (?, ?)", Some(after));
            let mut query = self.db.prepare_cached(&format!(
                "SELECT rowid, sent, host, url, user_agent, status FROM robots_fetches {conditions}
                 ORDER BY sent, rowid LIMIT {AT_A_TIME}"
            ))?;
            let rows = query.query_map(conditions.values(), Fetch::read)?;
            let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
            let is_last = rows.len() < AT_A_TIME;
            for (id, fetch) in rows {
                after = (fetch.sent, id);
                if let ControlFlow::Break(stop) = visit(fetch) {
                    return Ok(Some(stop));
                }
            }
            if is_last {
                return Ok(None);
            }
        }
    }
}
