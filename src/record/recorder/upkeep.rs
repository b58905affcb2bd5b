//! When this process prunes the record. However many share it, only one does so at a time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::marker::{Marker, STALE_AFTER};
use super::room::{self, Room};
use super::wary_clock::WaryClock;
use crate::config::RecordConfig;
use crate::record::prune::{self, Round, limits};
use crate::record::{Result, answers, now, unstored};
use crate::text::size;

const PRUNE_FOR: Duration = Duration::from_millis(200);
const SUM_FOR: Duration = Duration::from_millis(100);
const PRUNE_EVERY: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(600);

pub struct Upkeep {
    record: PathBuf,
    round: Option<(Round, Marker)>,
    last_step: Instant,
    clock: WaryClock,
    next_round: Instant,
    /// Whether the limits have changed, so that no earlier round counts.
    has_new_limits: bool,
    next_warning: Instant,
}

impl Upkeep {
    pub fn new(record: PathBuf) -> Self {
        let start = Instant::now();
        Self {
            record,
            round: None,
            last_step: start,
            clock: WaryClock::new(start, now()),
            next_round: start,
            has_new_limits: false,
            next_warning: start,
        }
    }

    /// Gives up a round whose plans may no longer fit the record.
    pub fn leave_round(&mut self) {
        self.round = None;
    }

    /// Makes a config's limits the record's.
    pub fn adopt(&mut self, db: &Connection, config: RecordConfig) -> Result<()> {
        if limits::differ(db, config)? {
            limits::store(db, config)?;
            self.leave_round();
            self.has_new_limits = true;
        }
        Ok(())
    }

    /// Prunes for a moment if that is due, also to make room for a batch of so many bytes. Returns
    /// whether its round goes on.
    pub fn prune(&mut self, db: &Connection, config: RecordConfig, batch: usize) -> Result<bool> {
        let start = Instant::now();
        let mut room = Room::make(db, &self.record, batch)?;
        // After Ctrl-Z, another process may have done what the round still plans.
        let is_stale = self.last_step.elapsed() >= STALE_AFTER;
        if self
            .round
            .take_if(|(_, marker)| is_stale || marker.is_passed_over())
            .is_some()
        {
            self.next_round = start;
        }
        if self.round.is_none() {
            self.round = self.begin(db, config, room)?;
        }
        let Some((round, marker)) = &mut self.round else {
            return Ok(false);
        };
        while round.step(db, room.rows_per_step())? {
            room = Room::make(db, &self.record, batch)?;
            if start.elapsed() >= PRUNE_FOR || marker.is_passed_over() {
                self.last_step = Instant::now();
                marker.set_stage(round.stage());
                return Ok(true);
            }
        }
        marker.set_stage(0);
        let has_freed = round.has_freed();
        self.round = None;
        if has_freed {
            room::settle(db, &self.record)?;
        }
        Ok(false)
    }

    /// Works off what a migration has left, for a moment.
    pub fn sum(&self, db: &mut Connection) -> Result<()> {
        if answers::has_unsummed(db)?
            && let Some(_turn) = Marker::take(&self.record)
        {
            let start = Instant::now();
            while start.elapsed() < SUM_FOR && answers::sum_step(db)? {}
        }
        Ok(())
    }

    fn begin(
        &mut self,
        db: &Connection,
        config: RecordConfig,
        room: Room,
    ) -> Result<Option<(Round, Marker)>> {
        let start = Instant::now();
        let time = self.clock.read(start, now());
        let mut limits = limits::in_force(db, config)?;
        let is_disk_the_limit = room.max_size() < limits.max_size;
        limits.max_size = limits.max_size.min(room.max_size());
        let is_too_large = prune::used_bytes(db)? > limits.max_size;
        let is_urgent = is_too_large || self.has_new_limits;
        if !is_urgent && start < self.next_round {
            return Ok(None);
        }
        let every = limits.keep.clamp(Duration::from_secs(1), PRUNE_EVERY);
        self.next_round = start + every;
        let Some(marker) = Marker::take(&self.record) else {
            return Ok(None);
        };
        // Half, so that this process's own last round never counts.
        if !is_urgent && marker.has_finished_within(every / 2) && !limits::differ(db, config)? {
            return Ok(None);
        }
        if is_too_large && is_disk_the_limit && start >= self.next_warning {
            self.next_warning = start + WARN_EVERY;
            tracing::warn!(
                "the disk of {} is nearly full, so its oldest decisions are deleted to keep it to {}; free some space, or lower [log] max_size",
                self.record.display(),
                size(limits.max_size)
            );
        }
        unstored::forget_before(&self.record, time - limits.keep.as_millis() as i64);
        let is_afresh = std::mem::take(&mut self.has_new_limits);
        let stage = if is_afresh { 0 } else { marker.stage() };
        let round = Round::new(db, &limits, time, stage)?;
        marker.set_stage(round.stage());
        self.last_step = Instant::now();
        Ok(Some((round, marker)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Kept;
    use crate::record::DAY;
    use crate::record::fixture::{Fixture, sent};

    const CONFIG: RecordConfig = RecordConfig {
        kept: Kept::All,
        keep: Duration::from_secs(3600),
        max_size: 1 << 40,
        sets_limits: true,
        is_shared: false,
    };

    #[test]
    fn a_round_whose_first_step_failed_goes_on_at_the_next_try() {
        let mut record = Fixture::new();
        let old = now() - DAY;
        record.store((0..10).map(|_| sent(old, old, "a.test")));
        let folder = tempfile::tempdir().unwrap();
        let mut upkeep = Upkeep::new(folder.path().join("record.db"));
        upkeep.adopt(&record.db, CONFIG).unwrap();
        upkeep.last_step -= STALE_AFTER;
        record.db.execute_batch("PRAGMA query_only = ON").unwrap();
        assert!(upkeep.prune(&record.db, CONFIG, 0).is_err());
        record.db.execute_batch("PRAGMA query_only = OFF").unwrap();
        while upkeep.prune(&record.db, CONFIG, 0).unwrap() {}
        assert_eq!(record.rows(&Default::default()).len(), 0);
    }

    #[test]
    fn a_round_that_was_stopped_is_not_resumed() {
        let mut record = Fixture::new();
        record.store((0..1000).map(|_| sent(now(), now(), "a.test")));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("record.db");
        let mut upkeep = Upkeep::new(path.clone());
        let tight = RecordConfig {
            max_size: 1,
            ..CONFIG
        };
        let round = Round::new(&record.db, &tight, now(), 0).unwrap();
        upkeep.round = Some((round, Marker::take(&path).unwrap()));
        upkeep.last_step -= STALE_AFTER;
        while upkeep.prune(&record.db, CONFIG, 0).unwrap() {}
        assert_eq!(record.rows(&Default::default()).len(), 1000);
    }
}
