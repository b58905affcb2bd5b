//! How often each site answered with each status, by the hour.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use super::entry::Entry;
use super::reader::Conditions;
use super::{HOUR, Reader, Result};

/// The two columns of a decision that [`Answers::of_row`] reads. Release 0.1.0 stores neither, and
/// its rows have the site's status unless crawlgate answered.
pub const COLUMNS: &str = "iif(site_status IS NOT 0, site_status,
    iif(decision IN ('refused', 'failed') OR method = 'CONNECT', NULL, status)), is_challenge";

/// Answers of one status.
#[derive(Clone, Copy)]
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
            let key = (row.time.div_euclid(HOUR), row.host, row.client, status);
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

/// An hour's answers go with its totals.
pub fn prune(db: &Connection) -> Result<()> {
    let delete = "DELETE FROM answers WHERE hour < coalesce((SELECT min(hour) FROM totals), ?)";
    db.prepare_cached(delete)?.execute([i64::MAX])?;
    Ok(())
}

impl Reader {
    /// Visits the hourly sums that meet `conditions`, each with its host.
    pub(super) fn each_hours_answers(
        &self,
        conditions: &Conditions,
        mut visit: impl FnMut(&str, Answers),
    ) -> Result<()> {
        let query = format!("SELECT host, status, count, challenges FROM answers {conditions}");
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
            );
        }
        Ok(())
    }
}
