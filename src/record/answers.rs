//! How often each site answered with each status, by the hour.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::reader::Conditions;
use super::{HOUR, Reader, Result};

/// The two columns of a decision that [`Answers::of_row`] reads. Release 0.1.0 stores neither, and
/// its rows have the site's status unless crawlgate answered.
pub const COLUMNS: &str = "iif(site_status IS NOT 0, site_status,
    iif(decision IN ('refused', 'failed') OR method = 'CONNECT', NULL, status)), is_challenge";

/// The rows of format 1 from the id `?1` to `?2` that `answers` does not count yet, in its form.
const UNSUMMED: &str = "SELECT time / 3600000 AS hour, host, client, status, 1, 0
    FROM decisions NOT INDEXED
    WHERE id BETWEEN max(?1, (SELECT first_id FROM unsummed)) AND min(?2, (SELECT last_id FROM unsummed))
        AND status NOT NULL AND decision NOT IN ('refused', 'failed') AND method != 'CONNECT'";
const ROWS_PER_STEP: i64 = 20_000;

/// Answers of one status.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Answers {
    pub status: u16,
    pub count: i64,
    pub challenges: i64,
}

impl Answers {
    /// Reads [`COLUMNS`], which start at `first`. `None` if the site gave no answer.
    pub fn of_row(row: &rusqlite::Row, first: usize) -> rusqlite::Result<Option<Self>> {
        let challenges = row.get(first + 1)?;
        let status: Option<u16> = row.get(first)?;
        Ok(status.map(|status| Self {
            status,
            count: 1,
            challenges,
        }))
    }
}

pub fn add(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut sums = BTreeMap::<_, (i64, i64)>::new();
    for entry in entries {
        if let Some(status) = entry.site_status {
            let row = &entry.row;
            let key = (row.at().div_euclid(HOUR), row.host, row.client, status);
            let (count, challenges) = sums.entry(key).or_default();
            *count += 1;
            *challenges += i64::from(entry.is_challenge);
        }
    }
    let mut upsert = db.prepare_cached(
        "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            count = count + excluded.count, challenges = challenges + excluded.challenges",
    )?;
    for ((hour, host, client, status), (count, challenges)) in sums {
        upsert.execute(params![hour, host, client, status, count, challenges])?;
    }
    Ok(())
}

/// Whether there are rows of format 1 left to count.
pub fn has_unsummed(db: &Connection) -> Result<bool> {
    Ok(last_unsummed(db)?.is_some())
}

/// Counts some more rows of format 1, the newest first. Returns whether there were any.
pub fn sum_step(connection: &mut Connection) -> Result<bool> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have been quicker.
    let Some(last_id) = last_unsummed(&db)? else {
        return Ok(false);
    };
    let first_id = last_id - ROWS_PER_STEP + 1;
    let upsert = format!(
        "INSERT INTO answers SELECT hour, host, client, status, count(*), 0 FROM ({UNSUMMED})
         GROUP BY 1, 2, 3, 4 ON CONFLICT DO UPDATE SET count = count + excluded.count"
    );
    db.execute(&upsert, [first_id, last_id])?;
    db.execute("UPDATE unsummed SET last_id = ?", [first_id - 1])?;
    db.execute("DELETE FROM unsummed WHERE last_id < first_id", [])?;
    db.commit()?;
    Ok(true)
}

fn last_unsummed(db: &Connection) -> Result<Option<i64>> {
    let mut query = db.prepare_cached("SELECT last_id FROM unsummed")?;
    Ok(query.query_row([], |row| row.get(0)).optional()?)
}

impl Reader {
    /// Visits the hourly sums that meet `conditions`, each with its host.
    pub(super) fn each_hours_answers(
        &self,
        conditions: &Conditions,
        mut visit: impl FnMut(&str, Answers) -> Result<()>,
    ) -> Result<()> {
        let mut source = "answers".to_owned();
        if has_unsummed(&self.db)? {
            let ids = format!(
                "SELECT coalesce(min(first_id), 1), coalesce(max(last_id), 0) FROM totals {conditions}"
            );
            let (first_id, last_id): (i64, i64) =
                self.db
                    .query_row(&ids, conditions.values(), |row| row.try_into())?;
            // In one statement, so that no step of the writer falls between the two parts.
            let unsummed = UNSUMMED
                .replace("?1", &first_id.to_string())
                .replace("?2", &last_id.to_string());
            source = format!("(SELECT * FROM answers UNION ALL {unsummed})");
        }
        let query = format!("SELECT host, status, count, challenges FROM {source} {conditions}");
        let mut query = self.db.prepare(&query)?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            let answers = Answers {
                status: row.get(1)?,
                count: row.get(2)?,
                challenges: row.get(3)?,
            };
            visit(
                row.get_ref(0)?.as_str().map_err(rusqlite::Error::from)?,
                answers,
            )?;
        }
        Ok(())
    }
}
