//! Keeps the record within `keep` and `max_size`, in steps short enough not to hold up a batch.
//!
//! No step holds the write lock while it searches, and one that finds nothing does not take it.

pub mod limits;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use rusqlite::{Connection, OptionalExtension};

use self::sweep::Sweep;
use super::{DAY, HOUR, Result};
use crate::config::RecordConfig;

pub const MAX_ROWS_PER_STEP: u64 = 5000;
const MAX_TEXTS_PER_ROUND: i64 = 20_000;
/// The lowest id that is still in use.
const OLDEST: &str = "coalesce((SELECT min(id) FROM decisions), (SELECT id FROM next_id))";

/// An hourly sum goes with the totals of its host and client.
const WITHOUT_TOTALS: &str = "hour <= coalesce((SELECT min(hour) FROM totals), 1e18) AND NOT EXISTS (
    SELECT 1 FROM totals WHERE (hour, host, client) = ({table}.hour, {table}.host, {table}.client))";

/// What goes after the decisions: each table, the key of its [`Sweep`], and the rows that go.
///
/// `{cutoff}` is the start of `keep`. `{oldest}` is the same, or the time of the oldest decision if
/// the record is too large.
const LEFTOVERS: [(&str, &str, &str); 18] = [
    ("answers", "hour, host", WITHOUT_TOTALS),
    ("savings", "hour, host", WITHOUT_TOTALS),
    ("forecasts", "hour, host", WITHOUT_TOTALS),
    ("losses", "decision_id", "decision_id < {oldest_id}"),
    ("amendable", "key", "decision_id < {oldest_id}"),
    ("last_sends", "host", "time < {oldest}"),
    ("runs", "rowid", "last_seen < {oldest}"),
    ("foreign_runs", "id", "id NOT IN (SELECT id FROM runs)"),
    ("drops", "rowid", "time < {cutoff}"),
    ("robots_fetches", "sent", "sent < {oldest}"),
    ("earlier_writes", "rowid", "sent < {oldest}"),
    (
        "open_requests",
        "key",
        "coalesce(decision_id < {oldest_id}, time < {oldest} - {day})",
    ),
    ("omissions", "hour", "last_sent < {cutoff}"),
    // A day's margin, since the stream holds batches that the record may already have pruned.
    ("last_batches", "process", "time < {oldest} - {day}"),
    // Decisions are made by a file for up to a day after it was last fetched.
    (
        "robots_versions",
        "id",
        "last_seen < {oldest} AND (last_seen < {oldest} - {day} OR ({oldest} > {cutoff}
            AND NOT EXISTS (SELECT 1 FROM decisions WHERE host = robots_versions.host)))",
    ),
    (
        "robots_names",
        "origin",
        "version NOT IN (SELECT id FROM robots_versions)",
    ),
    (
        "rule_hits",
        "host",
        "NOT EXISTS (SELECT 1 FROM robots_versions WHERE (host, digest) = (rule_hits.host, rule_hits.digest))",
    ),
    (
        "robots_texts",
        "digest",
        "digest NOT IN (SELECT digest FROM robots_versions)",
    ),
];
/// The place of `robots_versions` in [`LEFTOVERS`]. The tables after it lose rows only if it has.
const VERSIONS: usize = {
    let mut place = 0;
    while !matches!(LEFTOVERS[place].0.as_bytes(), b"robots_versions") {
        place += 1;
    }
    place
};

/// One pass over all that may have to go.
pub struct Round {
    /// The start of `keep`.
    cutoff: i64,
    now: i64,
    is_too_large: bool,
    /// The oldest decisions go while they are from before this time, up to `quota` of them.
    before: i64,
    quota: i64,
    sweeps: VecDeque<Sweep>,
    /// How many of [`LEFTOVERS`] have been begun.
    begun: usize,
    has_lost_versions: bool,
    has_freed: bool,
}

impl Round {
    /// `stage` is 0, or the [`Self::stage`] of a round that another process left unfinished.
    pub fn new(db: &Connection, config: &RecordConfig, now: i64, stage: usize) -> Result<Self> {
        let cutoff = now - config.keep.as_millis() as i64;
        let used = used_bytes(db)?;
        let mut round = Self {
            cutoff,
            now,
            is_too_large: used > config.max_size,
            before: cutoff,
            quota: if stage == 0 { i64::MAX } else { 0 },
            sweeps: VecDeque::new(),
            begun: stage.saturating_sub(1),
            has_lost_versions: stage > 0,
            has_freed: stage > 0,
        };
        if round.is_too_large && stage == 0 {
            // Texts first, or a site with a huge, ever-changing file could push out all decisions.
            if let Some(sweep) = versions_beyond(db, config.max_size / 4)? {
                round.sweeps.push_back(sweep);
                round.has_lost_versions = true;
            } else {
                round.before = i64::MAX;
                round.quota = excess_decisions(db, used, config.max_size)?;
            }
        }
        Ok(round)
    }

    /// Where another process would take over. That is never among the decisions, since it would
    /// count their leftovers as excess, and delete too many.
    pub fn stage(&self) -> usize {
        (self.begun + usize::from(self.sweeps.is_empty())).max(1)
    }

    /// Whether the file can have shrunk.
    pub fn has_freed(&self) -> bool {
        self.has_freed
    }

    /// Changes about so many rows or pages at most. Returns whether there is more to do.
    pub fn step(&mut self, db: &Connection, rows: u64) -> Result<bool> {
        let free_pages: i64 = db.query_row("PRAGMA freelist_count", [], |row| row.get(0))?;
        self.has_freed |= free_pages > 0;
        if free_pages as u64 >= rows && give_back(db, rows)? {
            return Ok(true);
        }
        if let Some(sweep) = self.sweeps.front_mut() {
            match sweep.step(db, rows)? {
                Some(_) => self.has_lost_versions |= self.begun == VERSIONS + 1,
                None => drop(self.sweeps.pop_front()),
            }
        } else if self.quota > 0 {
            self.plan_oldest_hour(db)?;
        } else if self.begun <= VERSIONS || (self.begun < LEFTOVERS.len() && self.has_lost_versions)
        {
            self.plan_leftover(db)?;
        } else {
            return Ok(free_pages > 0 && give_back(db, rows)?);
        }
        Ok(true)
    }

    /// An hour's totals go with its last decision. Until then, readers count that hour row by row.
    fn plan_oldest_hour(&mut self, db: &Connection) -> Result<()> {
        let query = "SELECT hour, min(first_id), max(last_id) FROM totals
            WHERE hour = (SELECT min(hour) FROM totals) AND (SELECT min(hour) FROM totals) * ? < ? GROUP BY hour";
        let oldest = db.query_row(query, [HOUR, self.before], |row| row.try_into());
        let Some((hour, first_id, last_id)): Option<(i64, i64, i64)> = oldest.optional()? else {
            self.quota = 0;
            return Ok(());
        };
        let hour_end = (hour + 1) * HOUR;
        let before = self.before.min(hour_end);
        let (count, up_to): (i64, i64) = db.query_row(
            "SELECT count(*), coalesce(max(id), 0) FROM (
                SELECT id FROM decisions WHERE id BETWEEN ? AND ? AND at < ? ORDER BY id LIMIT ?)",
            [first_id, last_id, before, self.quota],
            |row| row.try_into(),
        )?;
        let is_whole = count < self.quota && before == hour_end;
        self.quota = if is_whole { self.quota - count } else { 0 };
        let decisions = format!("id BETWEEN {first_id} AND {up_to} AND at < {before}");
        self.sweeps
            .push_back(Sweep::new("decisions", "id", decisions));
        // A total that gains a decision meanwhile gains a higher id, and so stays.
        let totals = if is_whole {
            format!("hour <= {hour} AND last_id <= {last_id}")
        } else {
            format!("hour <= {hour} AND last_id < {OLDEST}")
        };
        self.sweeps
            .push_back(Sweep::new("totals", "hour, host", totals));
        Ok(())
    }

    fn plan_leftover(&mut self, db: &Connection) -> Result<()> {
        let (table, key, condition) = LEFTOVERS[self.begun];
        let mut oldest = self.cutoff;
        if self.is_too_large {
            let query = "SELECT coalesce((SELECT at FROM decisions ORDER BY id LIMIT 1), ?)";
            oldest = oldest.max(db.query_row(query, [self.now], |row| row.get(0))?);
        }
        let condition = condition
            .replace("{table}", table)
            .replace("{oldest_id}", OLDEST)
            .replace("{oldest}", &oldest.to_string())
            .replace("{cutoff}", &self.cutoff.to_string())
            .replace("{day}", &DAY.to_string());
        self.sweeps.push_back(Sweep::new(table, key, condition));
        self.begun += 1;
        Ok(())
    }
}

pub fn used_bytes(db: &Connection) -> Result<u64> {
    let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(db
        .prepare_cached(query)?
        .query_row([], |row| row.get::<_, i64>(0))? as u64)
}

/// Takes up to so many free pages off the file. Returns whether it took any.
fn give_back(db: &Connection, pages: u64) -> Result<bool> {
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
    // Each row of the pragma's result is one page.
    let mut freed = vacuum.query_map([], |_| Ok(()))?;
    Ok(freed.try_fold(false, |_, page| page.map(|()| true))?)
}

/// About as many decisions as make up the excess, with all that only they need.
fn excess_decisions(db: &Connection, used: u64, max_size: u64) -> Result<i64> {
    let query = format!("SELECT id - {OLDEST} FROM next_id");
    let count: i64 = db.query_row(&query, [], |row| row.get(0))?;
    // A little more, so that the next batch does not call for another round.
    let share = (used - max_size + max_size / 100) as f64 / used as f64;
    // Decisions differ in size, so a large excess is measured again after half of them.
    Ok(((count as f64 * share.min(0.5)) as i64).max(1))
}

/// If the texts take more than so many bytes, the sweep of the versions that were seen least recently.
fn versions_beyond(db: &Connection, bytes: u64) -> Result<Option<Sweep>> {
    let query = "SELECT coalesce(sum(length(body)), 0) FROM robots_texts";
    if db.query_row(query, [], |row| row.get::<_, i64>(0))? as u64 <= bytes {
        return Ok(None);
    }
    // Until a tenth of the allowance is free.
    let digests: String = db.query_row(
        "SELECT coalesce(group_concat(digest), '') FROM (
            SELECT digest FROM (
                SELECT digest, sum(length(body)) OVER (ORDER BY seen DESC, digest) AS newer
                FROM robots_texts JOIN (SELECT digest, max(last_seen) AS seen FROM robots_versions GROUP BY digest) USING (digest))
            WHERE newer > ? ORDER BY newer DESC LIMIT ?)",
        [(bytes / 10 * 9) as i64, MAX_TEXTS_PER_ROUND],
        |row| row.get(0),
    )?;
    let condition = format!("+digest IN ({digests})");
    Ok(Some(Sweep::new("robots_versions", "id", condition)))
}

/// Prunes until the record is within its limits.
#[cfg(test)]
pub fn fully(db: &Connection, config: &RecordConfig, now: i64) {
    loop {
        let mut round = Round::new(db, config, now, 0).unwrap();
        while round.step(db, 100).unwrap() {}
        if used_bytes(db).unwrap() <= config.max_size {
            return;
        }
    }
}
