//! Stores the other replicas' batches, once each, together with how far the stream has been read.

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};

use super::stream::{Excerpt, Position, StreamEntry};
use super::{Label, message};
use crate::config::Kept;
use crate::record::insert::{self, Batch};
use crate::record::{RecordError, Result, lost_urls};

/// Further apart than this, two clocks are not worth bringing together.
const MAX_SHIFT: i64 = 100 * 365 * crate::record::DAY;

pub fn position(db: &Connection) -> Result<Position> {
    let stored: Option<(String, i64)> = db
        .prepare_cached("SELECT entry, decisions FROM stream_position")?
        .query_row([], |row| row.try_into())
        .optional()?;
    let (id, decisions) = stored.unzip();
    let id = id.unwrap_or("0".into());
    Ok(Position { id, decisions })
}

/// Whether the record lacks this batch. The caller stores it in the same transaction if so.
pub fn is_first_copy(db: &Connection, label: Label, now: i64) -> Result<bool> {
    let mut upsert = db.prepare_cached(
        "INSERT INTO last_batches VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET number = ?2, time = ?3 WHERE number < ?2",
    )?;
    Ok(upsert.execute([label.process, label.number, now])? > 0)
}

/// Returns how many decisions it has missed, because they had left the stream or were unreadable.
pub fn store(connection: &mut Connection, excerpt: &Excerpt, kept: Kept, now: i64) -> Result<u64> {
    let Some(last) = excerpt.entries.last() else {
        return Ok(0);
    };
    let mut db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process on this record may have been quicker.
    if position(&db)? != excerpt.after {
        return Ok(0);
    }
    let mut expected = excerpt.after.decisions;
    let (mut missed, mut never_sent) = (0, 0);
    for entry in &excerpt.entries {
        missed += (entry.before - expected.unwrap_or(entry.before)).clamp(0, u32::MAX.into());
        expected = Some(entry.before + entry.decisions);
        if is_first_copy(&db, entry.label, now)? {
            never_sent += entry.dropped;
            let attempt = db.savepoint()?;
            if store_entry(&attempt, entry, kept, now)? {
                attempt.commit()?;
            } else {
                missed += entry.decisions;
            }
        }
    }
    insert::count_drops(&db, now, missed + never_sent)?;
    db.prepare_cached("REPLACE INTO stream_position VALUES (1, ?, ?)")?
        .execute(params![last.id, expected])?;
    db.commit()?;
    Ok(missed as u64)
}

/// Returns false for an entry that no attempt could store, which must not block those behind it.
fn store_entry(db: &Connection, entry: &StreamEntry, kept: Kept, now: i64) -> Result<bool> {
    let batch = message::decode(&entry.body);
    let Some(mut batch) = batch.filter(|_| (-MAX_SHIFT..MAX_SHIFT).contains(&entry.shift)) else {
        return Ok(false);
    };
    batch.shift_times(entry.shift);
    if kept == Kept::Refused {
        batch.keep_only_refusals();
    }
    match store_batch(db, &batch, now) {
        Err(RecordError::Sqlite(error))
            if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) =>
        {
            Ok(false)
        }
        stored => stored.map(|()| true),
    }
}

fn store_batch(db: &Connection, batch: &Batch, now: i64) -> Result<()> {
    let first_id = insert::next_id(db)?;
    insert::store_batch(db, batch, now)?;
    let mut entries = batch.entries.unpack();
    let started = batch.runs.iter().map(|(id, _)| &**id);
    let runs = entries.iter().filter_map(|entry| entry.row.run);
    for run in runs.chain(started).collect::<foldhash::HashSet<_>>() {
        db.prepare_cached("INSERT OR IGNORE INTO foreign_runs VALUES (?)")?
            .execute([run])?;
    }
    entries.extend(batch.ends.unpack());
    lost_urls::regain_fetched_meanwhile(db, &entries, first_id)
}
