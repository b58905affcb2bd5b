//! What the cache spared each site, by the hour.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::reader::Conditions;
use super::{HOUR, Reader, Result};
use crate::rules::caching::Saving;
use crate::text::{count_of, size};

/// The two columns of a decision that [`Savings::of_row`] reads.
pub const COLUMNS: &str = "is_hit, bytes_spared";
/// How many of the latest decisions are searched for pages that were fetched twice.
const MAX_SEARCHED: i64 = 20_000;

/// The sum of the requests that the cache served.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Savings {
    /// Each is a request that the site was spared.
    pub hits: i64,
    pub revalidations: i64,
    pub bytes_spared: i64,
}

impl Savings {
    pub fn of(saving: Saving) -> Self {
        let (Saving::Hit(bytes) | Saving::Revalidated(bytes)) = saving;
        Self::of_one(matches!(saving, Saving::Hit(_)), bytes as i64)
    }

    /// Reads [`COLUMNS`], which start at `first`. `None` if the cache did not serve the request.
    pub(super) fn of_row(row: &rusqlite::Row, first: usize) -> rusqlite::Result<Option<Self>> {
        let is_hit: Option<bool> = row.get(first)?;
        let bytes: Option<i64> = row.get(first + 1)?;
        Ok(is_hit
            .zip(bytes)
            .map(|(is_hit, bytes)| Self::of_one(is_hit, bytes)))
    }

    pub fn add(&mut self, other: Self) {
        self.hits += other.hits;
        self.revalidations += other.revalidations;
        self.bytes_spared += other.bytes_spared;
    }

    /// The figures as a sentence. `None` if the cache served nothing.
    pub fn in_words(&self) -> Option<String> {
        (self.hits + self.revalidations > 0).then(|| {
            format!(
                "The cache spared sites {} and {}, with {} and {}.",
                count_of(self.hits, "request"),
                size(self.bytes_spared as u64),
                count_of(self.hits, "hit"),
                count_of(self.revalidations, "revalidation")
            )
        })
    }

    fn of_one(is_hit: bool, bytes_spared: i64) -> Self {
        Self {
            hits: is_hit.into(),
            revalidations: (!is_hit).into(),
            bytes_spared,
        }
    }
}

pub fn add(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut sums = BTreeMap::<_, Savings>::new();
    for Entry { row, saving, .. } in entries {
        if let Some(saving) = *saving {
            let key = (row.at().div_euclid(HOUR), row.host, row.client);
            sums.entry(key).or_default().add(Savings::of(saving));
        }
    }
    for ((hour, host, client), sum) in sums {
        db.prepare_cached(
            "INSERT INTO savings VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET
                hits = hits + ?4, revalidations = revalidations + ?5, bytes = bytes + ?6",
        )?
        .execute(params![
            hour,
            host,
            client,
            sum.hits,
            sum.revalidations,
            sum.bytes_spared
        ])?;
    }
    Ok(())
}

impl Reader {
    /// Visits the hourly sums that meet `conditions`, each with its host.
    pub(super) fn each_hours_savings(
        &self,
        conditions: &Conditions,
        mut visit: impl FnMut(&str, Savings) -> Result<()>,
    ) -> Result<()> {
        let query = format!("SELECT host, hits, revalidations, bytes FROM savings {conditions}");
        let mut query = self.db.prepare(&query)?;
        for row in query.query_map(conditions.values(), |row| {
            <(String, _, _, _)>::try_from(row)
        })? {
            let (host, hits, revalidations, bytes_spared) = row?;
            visit(
                &host,
                Savings {
                    hits,
                    revalidations,
                    bytes_spared,
                },
            )?;
        }
        Ok(())
    }

    /// How many of a run's pages another run had fetched in the hour before, so that `fresh` would have
    /// spared them.
    pub fn refetched(&self, run: &str) -> Result<i64> {
        let query = "SELECT count(*) FROM (
            SELECT 1 FROM decisions
            WHERE id > (SELECT max(id) FROM decisions) - ?2
                AND time >= (SELECT started - ?3 FROM runs WHERE id = ?1)
                AND run NOT NULL AND method = 'GET' AND decision = 'allowed' AND reason IS NULL AND status = 200
            GROUP BY url
            HAVING min(time) FILTER (WHERE run != ?1) <= max(time) FILTER (WHERE run = ?1)
                AND max(time) FILTER (WHERE run != ?1) >= min(time) FILTER (WHERE run = ?1) - ?3)";
        Ok(self
            .db
            .query_row(query, params![run, MAX_SEARCHED, HOUR], |row| row.get(0))?)
    }
}
