//! The times at which the settings kept requests out of the record, which today's settings do not tell.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::reader::{Conditions, Filter};
use super::{HOUR, Reader, Result};

/// Why the record lacks requests. The numbers are stored.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Omission {
    /// `record` was not `"all"`.
    Unrecorded = 0,
    /// The store was Valkey, without `shared`.
    Unshared = 1,
}

/// For each kind of omission, the first and the last request that was sent under it.
#[derive(Default, Deserialize, Serialize)]
pub struct Omissions(Vec<(Omission, i64, i64)>);

impl Omissions {
    pub fn add(&mut self, omission: Omission, sent: i64) {
        match self.0.iter_mut().find(|(kind, ..)| *kind == omission) {
            Some((_, first, last)) => (*first, *last) = (sent.min(*first), sent.max(*last)),
            None => self.0.push((omission, sent, sent)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut i64> {
        self.0.iter_mut().flat_map(|(_, first, last)| [first, last])
    }

    pub fn store(&self, db: &Connection) -> Result<()> {
        for &(omission, first, last) in &self.0 {
            db.prepare_cached(
                "INSERT INTO omissions VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
                 SET first_sent = min(first_sent, ?3), last_sent = max(last_sent, ?4)",
            )?
            .execute(params![
                first.div_euclid(HOUR),
                omission as i64,
                first,
                last
            ])?;
        }
        Ok(())
    }
}

impl Reader {
    /// Whether this omission falls between the filter's `since` and `until`, for any host.
    pub fn has_omission(&self, omission: Omission, filter: &Filter) -> Result<bool> {
        let conditions = Conditions::default()
            .and("kind = ?", Some(omission as i64))
            .and("last_sent >= ?", filter.since)
            .and("first_sent <= ?", filter.until);
        let query = format!("SELECT 1 FROM omissions {conditions}");
        Ok(self.db.prepare(&query)?.exists(conditions.values())?)
    }
}
