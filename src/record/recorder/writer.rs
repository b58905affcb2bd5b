//! The record's thread: writes, prunes, and says when it cannot.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::room::Room;
use super::upkeep::Upkeep;
use super::{MAX_PENDING_BYTES, Recorder};
use crate::config::{Kept, RecordConfig};
use crate::database::{Identity, identity, suspend};
use crate::disk::Space;
use crate::record::insert::{self, Batch};
use crate::record::open_requests::RENEW_EVERY;
use crate::record::shared::Replicas;
use crate::record::{RecordError, Result, now, prune, schema};

const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
/// A batch holds no more than the size of the disk divided by this.
const BATCHES_PER_DISK: u64 = 16;
const WRITE_EVERY: Duration = Duration::from_millis(250);

pub struct Writer {
    recorder: Arc<Recorder>,
    connection: Option<(Connection, Identity)>,
    /// The limits last written to the record.
    told: Option<RecordConfig>,
    /// The size of the batch in hand.
    batch_bytes: usize,
    /// In a row.
    failures: u32,
    upkeep: Upkeep,
    next_complaint: Instant,
    /// When the other replicas must next hear that this one still waits for its open requests.
    next_renewal: Instant,
}

impl Writer {
    pub fn new(recorder: Arc<Recorder>) -> Self {
        Self {
            upkeep: Upkeep::new(recorder.path.clone()),
            recorder,
            connection: None,
            told: None,
            batch_bytes: 0,
            failures: 0,
            next_complaint: Instant::now(),
            next_renewal: Instant::now(),
        }
    }

    /// A batch that fails stays in hand and is tried again, while the next one fills up.
    pub fn run(mut self) {
        let mut batch = Batch::default();
        loop {
            let is_new = batch.is_empty();
            let (config, is_closing) = self.take(&mut batch);
            let locks = suspend::defer();
            let is_off = config.kept == Kept::Nothing && batch.entries.is_empty();
            if is_off {
                batch = Batch {
                    label: batch.label,
                    omissions: batch.omissions,
                    ..Batch::default()
                };
            }
            let result = if is_off && !self.recorder.path.exists() {
                Ok(())
            } else if is_new && let Some(replicas) = self.recorder.replicas.clone() {
                self.write_among(&replicas, &mut batch, config)
            } else {
                // What was recorded earlier is pruned even while the record is off.
                self.write(&batch, config)
            };
            if result.is_ok() {
                batch = Batch::default();
                // At once, since a close that gives up during the pruning would count them as unstored.
                let mut state = self.recorder.state.lock();
                (state.in_hand, state.drops_in_hand) = (0, 0);
            }
            let result = result.and_then(|()| self.catch_up(config, is_closing));
            let is_hopeless = result.as_ref().is_err_and(|error| !error.is_busy());
            self.note(result, &batch);
            drop(locks);

            let recorder = self.recorder.clone();
            let mut state = recorder.state.lock();
            if is_closing && (is_hopeless || (batch.is_empty() && state.pending.is_empty())) {
                break;
            }
            let pause = if state.is_closing {
                Duration::from_millis(10)
            } else {
                WRITE_EVERY
            };
            recorder.changed.wait_while_for(
                &mut state,
                |state| state.is_closing == is_closing,
                pause,
            );
        }
        let locks = suspend::defer();
        self.connection = None;
        self.upkeep.leave_round();
        drop(locks);
        self.recorder.state.lock().is_closed = true;
        self.recorder.changed.notify_all();
    }

    fn take(&mut self, batch: &mut Batch) -> (RecordConfig, bool) {
        let mut state = self.recorder.state.lock();
        if batch.is_empty() {
            std::mem::swap(batch, &mut state.pending);
            self.batch_bytes = std::mem::take(&mut state.pending_bytes);
            state.in_hand = batch.entries.len();
            state.drops_in_hand = batch.dropped;
            self.recorder.changed.notify_all();
        }
        (state.config, state.is_closing)
    }

    /// Makes a batch's first attempt, after which the others get it whatever came of that.
    fn write_among(
        &mut self,
        replicas: &Replicas,
        batch: &mut Batch,
        config: RecordConfig,
    ) -> Result<()> {
        replicas.measure_gaps(batch);
        let is_due =
            Instant::now() >= self.next_renewal && !self.recorder.state.lock().open.is_empty();
        if is_due || !batch.open_requests.opened.is_empty() {
            batch.open_requests.process = Some(replicas.process);
            self.next_renewal = Instant::now() + RENEW_EVERY;
        }
        if config.is_shared && !batch.has_nothing_to_share() {
            batch.label = Some(replicas.next_label());
        }
        let result = self.write(batch, config);
        if let Some(label) = batch.label {
            replicas.publish(label, batch);
        }
        result
    }

    fn write(&mut self, batch: &Batch, config: RecordConfig) -> Result<()> {
        let path = &self.recorder.path;
        // A file that was moved away or replaced would go on taking decisions that nobody finds.
        let kept_open = self
            .connection
            .take()
            .filter(|(_, opened)| *opened == identity(path));
        let open = || -> Result<_> {
            self.upkeep.leave_round();
            self.told = None;
            let connection = schema::open_for_writing(path)?;
            let disk = Space::at(path).map_or(u64::MAX, |space| space.size.max(1));
            let divisor = (MAX_PENDING_BYTES as u64 * BATCHES_PER_DISK).div_ceil(disk);
            self.recorder.state.lock().batch_divisor = divisor as usize;
            Ok((connection, identity(path)))
        };
        let opened = kept_open.map_or_else(open, Ok)?;
        let (connection, _) = self.connection.insert(opened);
        if self.told != Some(config) {
            self.upkeep.adopt(connection, config)?;
            self.told = Some(config);
        }
        if batch.is_empty() {
            return Ok(());
        }
        let mut is_pruning = true;
        while !Room::make(connection, path, self.batch_bytes)?.fits_batch() {
            if !is_pruning {
                return Err(RecordError::NoRoom);
            }
            is_pruning = self.upkeep.prune(connection, config, self.batch_bytes)?;
        }
        insert::store(connection, batch, now())?;
        let count = batch.entries.len() as u64;
        self.recorder.stored.fetch_add(count, Ordering::Relaxed);
        Ok(())
    }

    /// Does what can wait for this process's own decisions.
    fn catch_up(&mut self, config: RecordConfig, is_closing: bool) -> Result<()> {
        let Some((connection, _)) = &mut self.connection else {
            return Ok(());
        };
        // The next batch may be as large as the last.
        self.upkeep.prune(connection, config, self.batch_bytes)?;
        if !is_closing && Room::make(connection, &self.recorder.path, 0)?.fits_batch() {
            let imports = config.is_shared && config.kept != Kept::Nothing;
            if let Some(replicas) = self.recorder.replicas.as_ref().filter(|_| imports) {
                replicas.import(connection, config.kept)?;
            }
            self.upkeep.sum(connection)?;
        }
        let bytes = prune::used_bytes(connection)?;
        self.recorder.bytes.store(bytes, Ordering::Relaxed);
        Ok(())
    }

    fn note(&mut self, result: Result<()>, batch: &Batch) {
        // Processes that share a record hold its lock by turns, so one wait too many is no news.
        self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        if result
            .as_ref()
            .is_err_and(|error| !error.is_busy() && !matches!(error, RecordError::NoRoom))
        {
            self.connection = None;
            self.upkeep.leave_round();
        }
        let fault = result
            .err()
            .filter(|error| !error.is_busy() || self.failures > 2)
            .map(|error| error.describe(&self.recorder.path));
        let mut state = self.recorder.state.lock();
        let is_dropping = state.pending.dropped > 0;
        let has_recovered =
            std::mem::replace(&mut state.fault, fault.clone()).is_some() && fault.is_none();
        (state.in_hand, state.drops_in_hand) = (batch.entries.len(), batch.dropped);
        let uncounted = state.pending.dropped + batch.dropped;
        drop(state);
        if let Some(note) = &mut *self.recorder.note.lock()
            && (self.failures > 0 || note.is_written())
        {
            note.set(&self.recorder.path, now(), uncounted);
        }
        if (fault.is_some() || is_dropping) && Instant::now() >= self.next_complaint {
            self.next_complaint = Instant::now() + COMPLAIN_EVERY;
            let (fault, dropped) = (
                fault.unwrap_or("the record cannot take every decision".into()),
                self.recorder.dropped.load(Ordering::Relaxed),
            );
            tracing::error!(
                "{fault}. Requests are still checked and paced; {dropped} decisions were dropped so far"
            );
        } else if has_recovered {
            tracing::info!("the record is being written again");
        }
    }
}
