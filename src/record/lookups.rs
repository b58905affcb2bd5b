//! Single facts that the dashboard looks up.

use rusqlite::OptionalExtension;

use super::answers::{self, Answers};
use super::row::{COLUMNS, Row};
use super::{Reader, Result};

/// How many of a host's latest decisions tell what it asks.
const RECENT: i64 = 30;
const MAX_CLIENT_NAMES: usize = 1000;

/// What a site's owner needs to know of a request, beside its row.
#[derive(Default)]
pub struct SiteView {
    /// The status in the site's own log. A client gets another after a revalidation or a failure.
    pub status: Option<u16>,
    /// Whether it is a file that went with its page, outside the gaps.
    pub is_with_page: bool,
    /// The reason of its permit.
    pub permit: Option<String>,
}

impl Reader {
    pub fn decision(&self, id: i64) -> Result<Option<Row>> {
        let query = format!("SELECT {COLUMNS} FROM decisions WHERE id = ?");
        Ok(self.db.query_row(&query, [id], Row::read).optional()?)
    }

    /// Nothing is known of a decision that has been pruned.
    pub fn site_view(&self, id: i64) -> Result<SiteView> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT is_with_page, permit, {} FROM decisions WHERE id = ?",
            answers::COLUMNS
        ))?;
        let view = query.query_row([id], |row| {
            Ok(SiteView {
                is_with_page: row.get(0)?,
                permit: row.get(1)?,
                status: Answers::of_row(row, 2)?.map(|answer| answer.status),
            })
        });
        Ok(view.optional()?.unwrap_or_default())
    }

    /// The time before which the record knows nothing, be it pruned or new. `None` if it is empty.
    pub fn start(&self) -> Result<Option<i64>> {
        let query = "SELECT min(at) FROM (
            SELECT (SELECT at FROM decisions ORDER BY id LIMIT 1) AS at
            UNION ALL SELECT min(sent) FROM robots_fetches)";
        match self.pruned_until()? {
            None => Ok(self.db.query_row(query, [], |row| row.get(0))?),
            pruned => Ok(pruned),
        }
    }

    /// The time of the oldest decision that is left. `None` if none was ever pruned.
    fn pruned_until(&self) -> Result<Option<i64>> {
        let query =
            "SELECT at FROM (SELECT id, at FROM decisions ORDER BY id LIMIT 1) WHERE id > 1";
        Ok(self.db.query_row(query, [], |row| row.get(0)).optional()?)
    }

    /// The gap that a host's latest robots.txt asks for. If that differs among recent agents, the longest.
    pub fn asked_gap(&self, host: &str) -> Result<Option<i64>> {
        // A permit's delay is not the file's.
        let mut query = self.db.prepare_cached(
            "WITH recent AS (
                SELECT * FROM (SELECT id, permit, robots, crawl_delay_ms FROM decisions WHERE host = ? ORDER BY id DESC LIMIT ?)
                WHERE robots NOT NULL AND permit IS NULL)
             SELECT max(crawl_delay_ms) FROM recent WHERE robots = (SELECT robots FROM recent ORDER BY id DESC LIMIT 1)",
        )?;
        Ok(query.query_row((host, RECENT), |row| row.get(0))?)
    }

    /// The names of the clients in the record, in order. Of too many, the latest to be seen.
    pub fn client_names(&self) -> Result<Vec<String>> {
        let mut query = self.db.prepare(&format!(
            "SELECT client FROM (SELECT DISTINCT client FROM totals ORDER BY hour DESC LIMIT {MAX_CLIENT_NAMES})
             ORDER BY client COLLATE NOCASE"
        ))?;
        let names = query.query_map([], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }
}
