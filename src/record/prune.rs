//! Keeps the record within `keep` and `max_size`, in steps short enough not to hold up a batch.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{DAY, HOUR, Result};
use crate::config::RecordConfig;

const MAX_ROWS_PER_STEP: u64 = 5000;

/// Returns whether there is more to do.
pub fn step(connection: &mut Connection, config: &RecordConfig, now: i64) -> Result<bool> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let cutoff = now - config.keep.as_millis() as i64;
    let is_too_large = used_bytes(&db)? > config.max_size;
    // Otherwise a site with a huge, ever-changing file could push out all decisions.
    let has_deleted = (is_too_large && delete_texts_beyond(&db, config.max_size / 4)?)
        || delete_oldest_decisions(&db, if is_too_large { i64::MAX } else { cutoff }, config)?;
    if is_too_large {
        let oldest = db
            .query_row("SELECT time FROM decisions ORDER BY id LIMIT 1", [], |row| row.get(0))
            .optional()?;
        delete_the_rest(&db, oldest.unwrap_or(now + DAY))?;
    } else if !has_deleted {
        delete_the_rest(&db, cutoff)?;
    }
    // Each row of the pragma's result is one page given back.
    db.prepare("PRAGMA incremental_vacuum(2000)")?
        .query_map([], |_| Ok(()))?
        .try_for_each(|freed| freed)?;
    db.commit()?;
    Ok(has_deleted)
}

pub fn used_bytes(db: &Connection) -> Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(db.prepare_cached(query)?.query_row([], |row| row.get::<_, i64>(0))? as u64)
}

/// An hour's totals go with its last decision. Until then, readers count that hour row by row.
fn delete_oldest_decisions(db: &Connection, cutoff: i64, config: &RecordConfig) -> Result<bool> {
    let query = "SELECT hour, min(first_id), max(last_id) FROM totals WHERE hour = (SELECT min(hour) FROM totals) GROUP BY hour";
    let oldest = db.query_row(query, [], |row| <(i64, i64, i64)>::try_from(row)).optional()?;
    let Some((hour, first_id, last_id)) = oldest.filter(|&(hour, ..)| hour * HOUR < cutoff) else {
        return Ok(false);
    };
    let (hour_end, limit) =
        ((hour + 1) * HOUR, MAX_ROWS_PER_STEP.min(config.max_size / 5000) as i64);
    let delete = "DELETE FROM decisions WHERE id IN (SELECT id FROM decisions WHERE id BETWEEN ? AND ? AND time < ? LIMIT ?)";
    let is_done =
        (db.execute(delete, [first_id, last_id, cutoff.min(hour_end), limit])? as i64) < limit;
    if is_done && hour_end <= cutoff {
        db.execute("DELETE FROM totals WHERE hour = ?", [hour])?;
    }
    db.execute("DELETE FROM losses WHERE decision_id < coalesce((SELECT min(id) FROM decisions), (SELECT id FROM next_id))", [])?;
    Ok(!is_done || hour_end <= cutoff)
}

fn delete_texts_beyond(db: &Connection, bytes: u64) -> Result<bool> {
    let total: i64 =
        db.query_row("SELECT coalesce(sum(length(body)), 0) FROM robots_texts", [], |row| {
            row.get(0)
        })?;
    if total as u64 <= bytes {
        return Ok(false);
    }
    // The least recently seen, until a tenth of the allowance is free.
    let deleted = db.execute(
        "DELETE FROM robots_versions WHERE digest IN (
            SELECT digest FROM (
                SELECT digest, sum(length(body)) OVER (ORDER BY seen DESC, digest) AS newer
                FROM robots_texts JOIN (SELECT digest, max(last_seen) AS seen FROM robots_versions GROUP BY digest) USING (digest))
            WHERE newer > ?)",
        [(bytes / 10 * 9) as i64],
    )?;
    Ok(deleted + delete_unused_texts(db)? > 0)
}

fn delete_the_rest(db: &Connection, cutoff: i64) -> Result<()> {
    for table_and_time in ["last_sends WHERE time", "runs WHERE last_seen", "drops WHERE time"] {
        db.execute(&format!("DELETE FROM {table_and_time} < ?"), [cutoff])?;
    }
    // Decisions are made by a file for up to a day after it was last fetched.
    if db.execute("DELETE FROM robots_versions WHERE last_seen < ?", [cutoff - DAY])? > 0 {
        delete_unused_texts(db)?;
    }
    Ok(())
}

fn delete_unused_texts(db: &Connection) -> Result<usize> {
    db.execute("DELETE FROM rule_hits WHERE (host, digest) NOT IN (SELECT host, digest FROM robots_versions)", [])?;
    Ok(db.execute(
        "DELETE FROM robots_texts WHERE digest NOT IN (SELECT digest FROM robots_versions)",
        [],
    )?)
}
