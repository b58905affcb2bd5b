//! Requests that a slow site has not answered yet, so that the death of their process does not hide them.
//!
//! Each record holds them aside until their decisions come. If their process falls silent first, the
//! record gives each a stand-in decision, which gives way to the real one if that comes after all.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::insert::{self, Batch};
use super::row::{ANSWER_UNKNOWN, COLUMNS, Row};
use super::{Result, amend};
use crate::rules::decision::Decision;

/// A process that has open requests shares a batch at least this often.
pub const RENEW_EVERY: Duration = Duration::from_secs(2);
/// One that has shared none for this long is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(10);
const AT_A_TIME: usize = 1000;

/// The stand-in for a request's decision.
#[derive(Deserialize, Serialize)]
pub struct OpenRequest {
    pub entry: Entry,
    /// Its row's, which a row's own JSON does not show.
    robots: Option<i64>,
}

impl OpenRequest {
    pub fn new(so_far: &Decision, time: i64) -> Self {
        let mut entry = Entry::new(so_far, time).map_text(|text| text.to_string());
        entry.row.cause = Some(ANSWER_UNKNOWN.into());
        // Nobody knows whether its client got the page, or how its wait would have ended.
        (entry.is_loss, entry.is_amendable) = (None, false);
        (entry.row.would_wait_ms, entry.row.would_meet) = (None, None);
        let robots = entry.row.robots;
        Self { entry, robots }
    }
}

/// What a batch tells of its process's open requests. Each goes by its decision's key.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct OpenRequests {
    /// Set if any was opened, or to show that the process lives.
    pub process: Option<i64>,
    pub opened: BTreeMap<i64, OpenRequest>,
    /// Those of earlier batches that have a decision, or were written again.
    closed: Vec<i64>,
}

impl OpenRequests {
    pub fn is_empty(&self) -> bool {
        self.process.is_none() && self.opened.is_empty() && self.closed.is_empty()
    }

    pub fn close(&mut self, key: i64) {
        if self.opened.remove(&key).is_none() {
            self.closed.push(key);
        }
    }

    pub fn rows(&mut self) -> impl Iterator<Item = &mut Row> {
        self.opened.values_mut().map(|open| &mut open.entry.row)
    }

    /// It must come before the batch's gaps are measured.
    pub fn store(&self, db: &Connection, now: i64) -> Result<()> {
        for key in &self.closed {
            let stand_in: Option<Option<i64>> = db
                .prepare_cached("DELETE FROM open_requests WHERE key = ? RETURNING decision_id")?
                .query_row([key], |row| row.get(0))
                .optional()?;
            if let Some(id) = stand_in.flatten() {
                retract(db, id)?;
            }
        }
        for (key, open) in &self.opened {
            let json = serde_json::to_string(open).expect("an entry has no map");
            db.prepare_cached("REPLACE INTO open_requests VALUES (?, ?, ?, NULL, ?)")?
                .execute(params![key, self.process.unwrap_or(0), now, json])?;
        }
        Ok(())
    }
}

/// Stores the stand-ins for the open requests of processes that have fallen silent.
pub fn give_up(connection: &mut Connection, now: i64) -> Result<()> {
    // Usually there is none, and then the record need not be locked.
    if orphans(connection, now)?.is_empty() {
        return Ok(());
    }
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let first_id = insert::next_id(&db)?;
    let mut batch = Batch::default();
    for (key, json) in orphans(&db, now)? {
        let Ok(OpenRequest { mut entry, robots }) = serde_json::from_str(&json) else {
            db.execute("DELETE FROM open_requests WHERE key = ?", [key])?;
            batch.dropped += 1;
            continue;
        };
        (entry.row.time, entry.row.robots) = (now.max(entry.row.at()), robots);
        db.prepare_cached("UPDATE open_requests SET decision_id = ?, entry = '' WHERE key = ?")?
            .execute([first_id + batch.entries.len() as i64, key])?;
        batch.entries.push(&entry);
    }
    insert::store_batch(&db, &batch, now)?;
    Ok(db.commit()?)
}

fn orphans(db: &Connection, now: i64) -> Result<Vec<(i64, String)>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT key, entry FROM open_requests WHERE decision_id IS NULL AND process NOT IN (
            SELECT process FROM last_batches WHERE abs(time - ?) < ?)
         LIMIT {AT_A_TIME}"
    ))?;
    let rows = query.query_map([now, SILENCE.as_millis() as i64], |row| row.try_into())?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Deletes a stand-in, and takes it out of all that counts it.
fn retract(db: &Connection, id: i64) -> Result<()> {
    let read = |row: &rusqlite::Row| Ok((Row::read(row)?, row.get("lacks_contact")?));
    let deleted = db
        .prepare_cached(&format!(
            "DELETE FROM decisions WHERE id = ? RETURNING {COLUMNS}, lacks_contact"
        ))?
        .query_row([id], read)
        .optional()?;
    let Some((row, lacks_contact)) = deleted else {
        return Ok(());
    };
    amend::take_from_total(db, &row.map_text(String::as_str), lacks_contact)?;
    db.execute(
        "UPDATE rule_hits SET count = count - 1 WHERE (host, digest, line) = (?, ?, ?)",
        params![row.host, row.robots, row.line],
    )?;
    // Otherwise the real decision's gap would run from its own stand-in.
    match row.gap_ms {
        Some(gap) => db.execute(
            "UPDATE last_sends SET time = time - ? WHERE (host, time) = (?, ?)",
            params![gap, row.host, row.sent],
        ),
        None => db.execute(
            "DELETE FROM last_sends WHERE (host, time) = (?, ?)",
            params![row.host, row.sent],
        ),
    }?;
    Ok(())
}
