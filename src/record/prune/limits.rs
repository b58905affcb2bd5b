//! The `keep` and `max_size` that a config last set for a record.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use crate::config::RecordConfig;
use crate::record::Result;

/// A process whose config sets no limits follows the last that one did, and not the defaults:
/// otherwise a casual `run` would cut a team's year of history to a month.
pub fn in_force(db: &Connection, config: RecordConfig) -> Result<RecordConfig> {
    if config.sets_limits {
        return Ok(config);
    }
    Ok(stored(db)?.map_or(config, |(keep, max_size)| RecordConfig {
        keep: Duration::from_millis(keep as u64),
        max_size: max_size as u64,
        ..config
    }))
}

/// Whether the config sets limits other than those that the record has.
pub fn differ(db: &Connection, config: RecordConfig) -> Result<bool> {
    Ok(config.sets_limits && stored(db)? != Some(of(config)))
}

pub fn store(db: &Connection, config: RecordConfig) -> Result<()> {
    db.execute("INSERT OR REPLACE INTO limits VALUES (1, ?, ?)", of(config))?;
    Ok(())
}

fn of(config: RecordConfig) -> (i64, i64) {
    let max_size = i64::try_from(config.max_size).unwrap_or(i64::MAX);
    (config.keep.as_millis() as i64, max_size)
}

fn stored(db: &Connection) -> Result<Option<(i64, i64)>> {
    let mut query = db.prepare_cached("SELECT keep_ms, max_size FROM limits")?;
    Ok(query.query_row([], |row| row.try_into()).optional()?)
}
