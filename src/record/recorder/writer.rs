//! The record's thread: writes, prunes, and says when it cannot.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::Recorder;
use super::wary_clock::WaryClock;
use crate::config::{Kept, RecordConfig};
use crate::database::{Identity, identity};
use crate::record::insert::{self, Batch};
use crate::record::shared::Replicas;
use crate::record::{Result, answers, now, prune, schema, unstored};

const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const PRUNE_FOR: Duration = Duration::from_millis(200);
const SUM_FOR: Duration = Duration::from_millis(100);
const PRUNE_EVERY: Duration = Duration::from_secs(60);
const WRITE_EVERY: Duration = Duration::from_millis(250);

pub struct Writer {
    recorder: Arc<Recorder>,
    connection: Option<(Connection, Identity)>,
    /// The limits last written to the record.
    told: Option<RecordConfig>,
    /// The limit in force, which may be another process's.
    max_size: u64,
    /// In a row.
    failures: u32,
    clock: WaryClock,
    next_prune: Instant,
    next_complaint: Instant,
}

impl Writer {
    pub fn new(recorder: Arc<Recorder>) -> Self {
        Self {
            recorder,
            connection: None,
            told: None,
            max_size: u64::MAX,
            failures: 0,
            clock: WaryClock::new(Instant::now(), now()),
            next_prune: Instant::now(),
            next_complaint: Instant::now(),
        }
    }

    /// A batch that fails stays in hand and is tried again, while the next one fills up.
    pub fn run(mut self) {
        let mut batch = Batch::default();
        loop {
            let is_new = batch.is_empty();
            let (config, is_closing) = self.take(&mut batch);
            let is_off = config.kept == Kept::Nothing && batch.entries.is_empty();
            if is_off {
                batch = Batch::default();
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
            }
            let result = result.and_then(|()| self.catch_up(config, is_closing));
            let is_hopeless = result.as_ref().is_err_and(|error| !error.is_busy());
            self.note(result, &batch);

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
        self.connection = None;
        self.recorder.state.lock().is_closed = true;
        self.recorder.changed.notify_all();
    }

    fn take(&self, batch: &mut Batch) -> (RecordConfig, bool) {
        let mut state = self.recorder.state.lock();
        if batch.is_empty() {
            std::mem::swap(batch, &mut state.pending);
            (state.pending_bytes, state.in_hand) = (0, batch.entries.len());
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
        replicas.measure_gaps(&mut batch.entries);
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
        let open = || schema::open_for_writing(path).map(|connection| (connection, identity(path)));
        let (connection, _) = self.connection.insert(kept_open.map_or_else(open, Ok)?);
        let config = &prune::shared_limits(
            connection,
            config,
            self.told.replace(config) != Some(config),
        )?;
        // Pruning comes first, since on a full disk it may be what makes room.
        let start = Instant::now();
        let prune_at = self.clock.read(start, now());
        while start >= self.next_prune && start.elapsed() < PRUNE_FOR {
            if !prune::step(connection, config, prune_at)? {
                unstored::forget_before(path, prune_at - config.keep.as_millis() as i64);
                self.next_prune = start + PRUNE_EVERY.min(config.keep.max(Duration::from_secs(1)));
            }
        }
        if !batch.is_empty() {
            insert::store(connection, batch, now())?;
            let count = batch.entries.len() as u64;
            self.recorder.stored.fetch_add(count, Ordering::Relaxed);
        }
        self.max_size = config.max_size;
        Ok(())
    }

    /// Does what can wait for this process's own decisions.
    fn catch_up(&mut self, config: RecordConfig, is_closing: bool) -> Result<()> {
        let Some((connection, _)) = &mut self.connection else {
            return Ok(());
        };
        let start = Instant::now();
        if !is_closing {
            let imports = config.is_shared && config.kept != Kept::Nothing;
            if let Some(replicas) = self.recorder.replicas.as_ref().filter(|_| imports) {
                replicas.import(connection, config.kept)?;
            }
            while start.elapsed() < SUM_FOR && answers::sum_step(connection)? {}
        }
        let bytes = prune::used_bytes(connection)?;
        self.recorder.bytes.store(bytes, Ordering::Relaxed);
        if bytes > self.max_size {
            self.next_prune = start;
        }
        Ok(())
    }

    fn note(&mut self, result: Result<()>, batch: &Batch) {
        // Processes that share a record hold its lock by turns, so one wait too many is no news.
        self.failures = if result.is_ok() { 0 } else { self.failures + 1 };
        let fault = result
            .err()
            .filter(|error| !error.is_busy() || self.failures > 2)
            .map(|error| error.describe(&self.recorder.path));
        let mut state = self.recorder.state.lock();
        let is_dropping = state.pending.dropped > 0;
        let has_recovered =
            std::mem::replace(&mut state.fault, fault.clone()).is_some() && fault.is_none();
        (state.in_hand, state.drops_in_hand) = (batch.entries.len(), batch.dropped);
        drop(state);
        if self.failures > 0 {
            (self.connection, self.told) = (None, None);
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
