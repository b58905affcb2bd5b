//! Keeps the record within `keep` and `max_size`, in steps short enough not to hold up a batch.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};

use super::{DAY, HOUR, Result, answers, forecasts, savings};
use crate::config::RecordConfig;

const MAX_ROWS_PER_STEP: i64 = 5000;
/// More than rows, since finding them takes a scan of all.
const MAX_TEXTS_PER_STEP: i64 = 20_000;
/// The lowest id that is still in use.
const OLDEST: &str = "coalesce((SELECT min(id) FROM decisions), (SELECT id FROM next_id))";

/// A process whose config sets no limits follows the last that one did, and not the defaults:
/// otherwise a casual `run` would cut a team's year of history to a month.
pub fn shared_limits(db: &Connection, config: RecordConfig, is_new: bool) -> Result<RecordConfig> {
    if config.sets_limits {
        if is_new {
            let limits = [
                config.keep.as_millis() as i64,
                i64::try_from(config.max_size).unwrap_or(i64::MAX),
            ];
            db.execute("INSERT OR REPLACE INTO limits VALUES (1, ?, ?)", limits)?;
        }
        return Ok(config);
    }
    let stored = db
        .prepare_cached("SELECT keep_ms, max_size FROM limits")?
        .query_row([], |row| <(i64, i64)>::try_from(row))
        .optional()?;
    Ok(stored.map_or(config, |(keep, max_size)| RecordConfig {
        keep: Duration::from_millis(keep as u64),
        max_size: max_size as u64,
        ..config
    }))
}

/// Returns whether there is more to do.
pub fn step(connection: &mut Connection, config: &RecordConfig, now: i64) -> Result<bool> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let cutoff = now - config.keep.as_millis() as i64;
    let used = used_bytes(&db)?;
    let has_deleted = if used > config.max_size {
        // Texts first, or a site with a huge, ever-changing file could push out all decisions.
        delete_texts_beyond(&db, config.max_size / 4)?
            || make_room(&db, used, config.max_size, now)?
    } else {
        delete_oldest_decisions(&db, cutoff, MAX_ROWS_PER_STEP)?
    };
    if !has_deleted {
        delete_the_rest(&db, cutoff)?;
    }
    answers::prune(&db)?;
    savings::prune(&db)?;
    forecasts::prune(&db)?;
    // Each row of the pragma's result is one page given back.
    db.prepare("PRAGMA incremental_vacuum(2000)")?
        .query_map([], |_| Ok(()))?
        .try_for_each(|freed| freed)?;
    db.commit()?;
    Ok(has_deleted)
}

pub fn used_bytes(db: &Connection) -> Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(db
        .prepare_cached(query)?
        .query_row([], |row| row.get::<_, i64>(0))? as u64)
}

/// Deletes about as many decisions as make up the excess, and all that only they needed.
fn make_room(db: &Connection, used: u64, max_size: u64, now: i64) -> Result<bool> {
    let count: i64 = db.query_row(&format!("SELECT id - {OLDEST} FROM next_id"), [], |row| {
        row.get(0)
    })?;
    // A little more, so that the next batch does not call for another step.
    let share = (used - max_size + max_size / 100) as f64 / used as f64;
    let has_deleted = delete_oldest_decisions(
        db,
        i64::MAX,
        ((count as f64 * share) as i64).clamp(1, MAX_ROWS_PER_STEP),
    )?;
    db.execute(
        &format!(
            "DELETE FROM totals WHERE hour = (SELECT min(hour) FROM totals) AND last_id < {OLDEST}"
        ),
        [],
    )?;
    let oldest = db
        .query_row("SELECT at FROM decisions ORDER BY id LIMIT 1", [], |row| {
            row.get(0)
        })
        .optional()?
        .unwrap_or(now);
    db.execute("DELETE FROM last_sends WHERE time < ?", [oldest])?;
    db.execute("DELETE FROM runs WHERE last_seen < ?", [oldest])?;
    db.execute("DELETE FROM robots_fetches WHERE sent < ?", [oldest])?;
    forget_replicas_before(db, oldest)?;
    let unneeded = "DELETE FROM robots_versions WHERE last_seen < ?1
        AND (last_seen < ?1 - ?2 OR NOT EXISTS (SELECT 1 FROM decisions WHERE decisions.host = robots_versions.host))";
    if db.execute(unneeded, [oldest, DAY])? > 0 {
        delete_unused_texts(db)?;
    }
    Ok(has_deleted)
}

/// An hour's totals go with its last decision. Until then, readers count that hour row by row.
fn delete_oldest_decisions(db: &Connection, cutoff: i64, limit: i64) -> Result<bool> {
    let query = "SELECT hour, min(first_id), max(last_id) FROM totals WHERE hour = (SELECT min(hour) FROM totals) GROUP BY hour";
    let oldest = db
        .query_row(query, [], |row| <(i64, i64, i64)>::try_from(row))
        .optional()?;
    let Some((hour, first_id, last_id)) = oldest.filter(|&(hour, ..)| hour * HOUR < cutoff) else {
        return Ok(false);
    };
    let hour_end = (hour + 1) * HOUR;
    let delete = "DELETE FROM decisions WHERE id IN (SELECT id FROM decisions WHERE id BETWEEN ? AND ? AND at < ? LIMIT ?)";
    let is_done =
        (db.execute(delete, [first_id, last_id, cutoff.min(hour_end), limit])? as i64) < limit;
    if is_done && hour_end <= cutoff {
        db.execute("DELETE FROM totals WHERE hour = ?", [hour])?;
    }
    for table in ["losses", "amendable"] {
        let delete = format!("DELETE FROM {table} WHERE decision_id < {OLDEST}");
        db.execute(&delete, [])?;
    }
    Ok(!is_done || hour_end <= cutoff)
}

fn delete_texts_beyond(db: &Connection, bytes: u64) -> Result<bool> {
    let total: i64 = db.query_row(
        "SELECT coalesce(sum(length(body)), 0) FROM robots_texts",
        [],
        |row| row.get(0),
    )?;
    if total as u64 <= bytes {
        return Ok(false);
    }
    // The least recently seen, until a tenth of the allowance is free.
    let deleted = db.execute(
        "DELETE FROM robots_versions WHERE digest IN (
            SELECT digest FROM (
                SELECT digest, sum(length(body)) OVER (ORDER BY seen DESC, digest) AS newer
                FROM robots_texts JOIN (SELECT digest, max(last_seen) AS seen FROM robots_versions GROUP BY digest) USING (digest))
            WHERE newer > ? ORDER BY newer DESC LIMIT ?)",
        [(bytes / 10 * 9) as i64, MAX_TEXTS_PER_STEP],
    )?;
    Ok(deleted + delete_unused_texts(db)? > 0)
}

fn delete_the_rest(db: &Connection, cutoff: i64) -> Result<()> {
    for table_and_time in [
        "last_sends WHERE time",
        "runs WHERE last_seen",
        "drops WHERE time",
        "robots_fetches WHERE sent",
    ] {
        db.execute(&format!("DELETE FROM {table_and_time} < ?"), [cutoff])?;
    }
    forget_replicas_before(db, cutoff)?;
    // Decisions are made by a file for up to a day after it was last fetched.
    if db.execute(
        "DELETE FROM robots_versions WHERE last_seen < ?",
        [cutoff - DAY],
    )? > 0
    {
        delete_unused_texts(db)?;
    }
    Ok(())
}

fn forget_replicas_before(db: &Connection, cutoff: i64) -> Result<()> {
    // A day's margin, since the stream holds batches that the record may already have pruned.
    db.execute("DELETE FROM last_batches WHERE time < ?", [cutoff - DAY])?;
    db.execute(
        "DELETE FROM foreign_runs WHERE id NOT IN (SELECT id FROM runs)",
        [],
    )?;
    Ok(())
}

fn delete_unused_texts(db: &Connection) -> Result<usize> {
    db.execute(
        "DELETE FROM robots_names WHERE version NOT IN (SELECT id FROM robots_versions)",
        [],
    )?;
    db.execute("DELETE FROM rule_hits WHERE (host, digest) NOT IN (SELECT host, digest FROM robots_versions)", [])?;
    Ok(db.execute(
        "DELETE FROM robots_texts WHERE digest NOT IN (SELECT digest FROM robots_versions)",
        [],
    )?)
}
