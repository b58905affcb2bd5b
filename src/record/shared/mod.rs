//! What the records of replicas have in common, through the Valkey that keeps their pace.
//!
//! Every replica tells it when it sends a request, so that each gap is the one that the site saw.
//! With `[log] shared`, each batch also goes into one stream, from which the others store it.
//!
//! Only the [`Courier`]'s thread talks to Valkey, so one that hangs holds up no record.

mod clock;
mod courier;
mod import;
mod message;
mod outbox;
mod sends;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use self::courier::Courier;
pub use self::import::is_first_copy;
use self::outbox::{Outbox, Parcel};
use self::sends::{Gaps, Send, key_of_send};
use self::stream::{Excerpt, Position};
use super::entry::key_of;
use super::insert::Batch;
use super::{Result, now, open_requests};
use crate::config::Kept;
use crate::rules::decision::Decision;

/// The time that the other replicas are given to tell of their requests, in milliseconds.
const SETTLE: i64 = 100;
const WAIT_FOR_GAPS: Duration = Duration::from_millis(350);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);
const MAX_SENDS_WAITING: usize = 50_000;

/// One process's link to the other replicas.
pub struct Replicas {
    /// Names this process in the stream.
    pub process: i64,
    batches: AtomicU64,
    work: Mutex<Work>,
    changed: Condvar,
    /// Decisions of this process that never reached the stream, and others' that it never read.
    pub unshared: AtomicU64,
}

/// Tells a batch from all others, so that no record stores it twice.
#[derive(Clone, Copy, Debug)]
pub struct Label {
    process: i64,
    /// It rises with each of the process's batches.
    number: i64,
}

/// What the courier is to do, and what it has brought.
#[derive(Default)]
struct Work {
    sends: Vec<Send>,
    /// Hosts whose gaps the writer is waiting for.
    question: Option<(Vec<String>, mpsc::Sender<Gaps>)>,
    outbox: Outbox,
    read_after: Option<Position>,
    inbox: Option<Excerpt>,
    is_down: bool,
    /// Since when Valkey has answered without a break.
    up_since: Option<Instant>,
    is_closed: bool,
}

impl Replicas {
    /// It connects only once there is something to do.
    pub fn start(client: redis::Client) -> Arc<Self> {
        let replicas = Arc::new(Self {
            process: getrandom::u64().map_or_else(|_| now(), |random| random as i64),
            batches: AtomicU64::new(0),
            work: Mutex::default(),
            changed: Condvar::new(),
            unshared: AtomicU64::new(0),
        });
        let courier = Courier::new(replicas.clone(), client);
        std::thread::spawn(move || courier.run());
        replicas
    }

    /// Tells the other replicas of a request that is being written.
    pub fn announce(&self, decision: &Decision) {
        let Some((target, time)) = decision.target.as_ref().zip(decision.sent) else {
            return;
        };
        let mut work = self.work.lock();
        if work.sends.len() < MAX_SENDS_WAITING {
            work.sends.push(Send {
                host: target.origin.host.clone(),
                key: key_of_send(key_of(decision), time),
                time,
            });
            self.changed.notify_all();
        }
    }

    /// Gives the batch's requests the gaps that Valkey knows of, if it answers in time.
    pub fn measure_gaps(&self, batch: &mut Batch) {
        let mut unpacked = batch.entries.unpack();
        unpacked.retain(|entry| entry.counts_for_gaps);
        let rows = unpacked
            .iter()
            .map(|entry| (entry.row.host, entry.row.at()));
        let earlier = batch.earlier_writes.iter();
        let opened = batch.open_requests.opened.values().map(|open| &open.entry);
        let opened = opened.filter(|entry| entry.counts_for_gaps);
        let sends = rows
            .chain(earlier.map(|write| (&*write.host, write.sent)))
            .chain(opened.map(|entry| (&*entry.row.host, entry.row.at())));
        let latest = sends.clone().map(|(_, time)| time).max();
        let Some(latest) = latest.filter(|_| !self.work.lock().is_down) else {
            return;
        };
        let hosts: foldhash::HashSet<_> = sends.map(|(host, _)| host).collect();
        let hosts = hosts.into_iter().map(str::to_owned).collect();
        let unsettled = (latest + SETTLE - now()).clamp(0, SETTLE);
        std::thread::sleep(Duration::from_millis(unsettled as u64));

        let (reply, answer) = mpsc::channel();
        self.assign(|work| work.question = Some((hosts, reply)));
        if let Ok(gaps) = answer.recv_timeout(WAIT_FOR_GAPS) {
            let gap_of = |key, time| gaps.get(&key_of_send(key, time)).copied();
            batch.entries.set_gaps(gap_of);
            for write in &mut batch.earlier_writes {
                write.gap_ms = gap_of(write.key, write.sent);
            }
            for (&key, open) in &mut batch.open_requests.opened {
                open.entry.row.gap_ms = gap_of(key, open.entry.row.at());
            }
        }
    }

    pub fn next_label(&self) -> Label {
        Label {
            process: self.process,
            number: self.batches.fetch_add(1, Ordering::Relaxed) as i64 + 1,
        }
    }

    /// Sends a batch on its way to the stream.
    pub fn publish(&self, label: Label, batch: &Batch) {
        let parcel = Parcel {
            number: label.number,
            decisions: batch.entries.len() as u64,
            body: message::encode(batch),
        };
        let dropped = self.assign(|work| work.outbox.push(parcel));
        self.count_unshared(dropped + batch.dropped);
    }

    /// Stores what has come from the stream, and asks for what follows it.
    pub fn import(&self, connection: &mut Connection, kept: Kept) -> Result<()> {
        let excerpt = self.work.lock().inbox.take();
        if let Some(excerpt) = excerpt
            && let missed @ 1.. = import::store(connection, &excerpt, kept, now())?
        {
            self.count_unshared(missed);
            tracing::warn!(
                "{missed} decisions of other replicas could not be had from the store, and are missing from this record"
            );
        }
        let position = import::position(connection)?;
        self.assign(|work| work.read_after = Some(position));
        // Only one who has been listening can tell that another is silent.
        let up_since = self.work.lock().up_since;
        if up_since.is_some_and(|since| since.elapsed() >= open_requests::SILENCE) {
            open_requests::give_up(connection, now())?;
        }
        Ok(())
    }

    /// Waits a little for what is still on its way, and says what never reached the stream.
    pub fn close(&self) -> Result<(), String> {
        let mut work = self.work.lock();
        let is_busy = |work: &mut Work| work.outbox.is_waiting() || !work.sends.is_empty();
        self.changed
            .wait_while_for(&mut work, is_busy, CLOSE_WITHIN);
        work.is_closed = true;
        self.changed.notify_all();
        match work.outbox.unpublished() {
            0 => Ok(()),
            count => Err(format!(
                "{count} decisions could not be shared, and only this record has them"
            )),
        }
    }

    fn assign<T>(&self, change: impl FnOnce(&mut Work) -> T) -> T {
        let result = change(&mut self.work.lock());
        self.changed.notify_all();
        result
    }

    fn count_unshared(&self, count: u64) {
        self.unshared.fetch_add(count, Ordering::Relaxed);
    }
}

impl Work {
    fn is_due(&self) -> bool {
        !self.sends.is_empty()
            || self.question.is_some()
            || self.outbox.is_waiting()
            || self.read_after.is_some()
    }
}
