//! Takes decisions off the requests' path, and writes them in batches from a thread of its own.

mod marker;
mod room;
#[cfg(test)]
mod tests;
mod upkeep;
mod wary_clock;
mod writer;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::writer::Writer;
use super::earlier_writes::EarlierWrite;
use super::entry::{Entry, is_refusal, key_of};
use super::fetches::Fetch;
use super::insert::Batch;
use super::omissions::Omission;
use super::open_requests::OpenRequest;
use super::robots::Sighting;
use super::shared::Replicas;
use super::unstored::Note;
use super::wal_of;
use crate::config::{Kept, RecordConfig};
use crate::http::Origin;
use crate::rules::decision::{Decision, Recorded};
use crate::rules::identity::Agent;
use crate::rules::observer::{FetchResult, Observer, RobotsRequest};
use crate::rules::streaks::Streaks;

/// For each of the batch being written and the one being gathered.
const MAX_PENDING_BYTES: usize = 32 * 1024 * 1024;
/// Copies of robots.txt must not crowd out decisions.
const ROOM_FOR_TEXTS: usize = MAX_PENDING_BYTES / 2;
const BYTES_PER_SEND: usize = 100;
const MAX_STRANGERS_PER_MINUTE: u64 = 120;
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);
/// Closing gives up once no process has written the record for this long.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);
const LONGEST_CLOSE: Duration = Duration::from_secs(60);

pub struct Recorder {
    pub path: PathBuf,
    state: Mutex<State>,
    changed: Condvar,
    /// Tells of drops while the record cannot. `None` once the last count has been left.
    note: Mutex<Option<Note>>,
    /// `None` unless the pace store is Valkey.
    replicas: Option<Arc<Replicas>>,
    pub stored: AtomicU64,
    pub dropped: AtomicU64,
    /// The database's size.
    pub bytes: AtomicU64,
}

struct State {
    config: RecordConfig,
    pending: Batch,
    /// `None` for a refusal that a stop would not make lost.
    streaks: Streaks<Option<Entry>>,
    /// The keys of the open requests that the other replicas are told of.
    open: foldhash::HashSet<i64>,
    pending_bytes: usize,
    /// A small disk takes only batches that are this many times smaller.
    batch_divisor: usize,
    /// How many decisions the thread has in hand.
    in_hand: usize,
    drops_in_hand: u64,
    /// A minute, and how many requests of no client came in it.
    strangers: (i64, u64),
    fault: Option<String>,
    is_closing: bool,
    is_closed: bool,
}

impl State {
    /// Returns false if there is no room.
    fn gather(&mut self, bytes: usize, room: usize, add: impl FnOnce(&mut Batch)) -> bool {
        let has_room = self.pending_bytes + bytes <= room / self.batch_divisor;
        if has_room {
            self.pending_bytes += bytes;
            add(&mut self.pending);
        }
        has_room
    }

    /// Gathers what became of a write. If that was open, the same batch closes it, so that no crash
    /// can leave a record with both or neither.
    fn gather_write(&mut self, key: i64, bytes: usize, add: impl FnOnce(&mut Batch)) -> bool {
        self.close_request(key);
        self.gather(bytes, MAX_PENDING_BYTES, add)
    }

    fn close_request(&mut self, key: i64) {
        if !self.open.is_empty() && self.open.remove(&key) {
            self.pending.open_requests.close(key);
        }
    }
}

impl Recorder {
    /// `run` is the id and the client of a run. The database is opened off this thread too.
    pub fn start(
        path: PathBuf,
        config: RecordConfig,
        run: Option<(String, String)>,
        valkey: Option<redis::Client>,
    ) -> Arc<Self> {
        let pending = Batch {
            runs: Vec::from_iter(run),
            ..Batch::default()
        };
        let state = State {
            config,
            pending,
            streaks: Streaks::default(),
            open: Default::default(),
            pending_bytes: 0,
            batch_divisor: 1,
            in_hand: 0,
            drops_in_hand: 0,
            strangers: (0, 0),
            fault: None,
            is_closing: false,
            is_closed: false,
        };
        let [stored, dropped, bytes] = Default::default();
        let recorder = Arc::new(Self {
            path,
            state: Mutex::new(state),
            changed: Condvar::new(),
            note: Mutex::new(Some(Note::default())),
            replicas: valkey.map(Replicas::start),
            stored,
            dropped,
            bytes,
        });
        let writer = Writer::new(recorder.clone());
        std::thread::spawn(move || writer.run());
        recorder
    }

    pub fn configure(&self, config: RecordConfig) {
        self.state.lock().config = config;
    }

    /// Why the record cannot be written at the moment.
    pub fn fault(&self) -> Option<String> {
        self.state.lock().fault.clone()
    }

    /// How many decisions this record and those of the other replicas could not exchange.
    pub fn unshared(&self) -> u64 {
        let replicas = self.replicas.as_ref();
        replicas.map_or(0, |replicas| replicas.unshared.load(Ordering::Relaxed))
    }

    pub fn pending(&self) -> usize {
        let state = self.state.lock();
        state.pending.entries.len() + state.in_hand
    }

    /// For a caller that may wait, and would sooner do so than lose decisions.
    pub fn wait_for_room(&self) {
        let is_crowded = |state: &mut State| {
            state.pending_bytes > MAX_PENDING_BYTES / 2 / state.batch_divisor
                && state.fault.is_none()
        };
        self.changed
            .wait_while_for(&mut self.state.lock(), is_crowded, WAIT_FOR_ROOM);
    }

    /// Writes what is pending, and says what could not be stored or shared.
    pub fn close(&self) -> Result<(), String> {
        let stored = self.close_writer();
        let replicas = self.replicas.as_ref();
        stored.and(replicas.map_or(Ok(()), |replicas| replicas.close()))
    }

    fn close_writer(&self) -> Result<(), String> {
        let mut state = self.state.lock();
        state.is_closing = true;
        self.changed.notify_all();
        let start = Instant::now();
        let last_write = || {
            wal_of(&self.path)
                .metadata()
                .and_then(|wal| wal.modified())
                .ok()
        };
        // In a crowd, this process's turn at the lock may be long in coming.
        loop {
            let before = last_write();
            self.changed
                .wait_while_for(&mut state, |state| !state.is_closed, CLOSE_WITHIN);
            if state.is_closed || last_write() == before || start.elapsed() >= LONGEST_CLOSE {
                break;
            }
        }
        let pending = (state.pending.entries.len() + state.in_hand) as u64;
        // Earlier drops are in the record itself.
        let unnoted = pending + state.pending.dropped + state.drops_in_hand;
        if let Some(note) = self.note.lock().take() {
            note.leave(&self.path, super::now(), unnoted);
        }
        let fault = state.fault.as_deref().unwrap_or("the record was too slow");
        match self.dropped.load(Ordering::Relaxed) + pending {
            0 => Ok(()),
            lost => Err(format!("{lost} decisions could not be stored: {fault}")),
        }
    }

    /// Anyone who can connect can cause these, and must not be able to push out the rest.
    fn has_room_for_a_stranger(&self, now: i64) -> bool {
        let (minute, count) = &mut self.state.lock().strangers;
        let this_minute = now / 60_000;
        *count = if std::mem::replace(minute, this_minute) == this_minute {
            *count + 1
        } else {
            1
        };
        *count <= MAX_STRANGERS_PER_MINUTE
    }

    /// Marks the refusals that led to a stop as lost, once it begins.
    fn follow_streak(&self, decision: &Decision, entry: &Entry<Cow<str>>) {
        let is_undecided = decision.can_be_lost() && !decision.is_loss();
        let owned = || is_undecided.then(|| entry.map_text(|text| text.to_string()));
        let lost = self.state.lock().streaks.follow(decision, owned);
        for entry in lost.iter().flatten() {
            let add = |batch: &mut Batch| batch.led_to_stop.push(entry);
            if !self.gather(entry.bytes_held(), MAX_PENDING_BYTES, add) {
                self.count_drop();
            }
        }
    }

    /// Gives the decision a row. Returns the entry's place in the pending batch, if there was room.
    fn add(&self, entry: &Entry<Cow<str>>) -> Option<u32> {
        let mut index = None;
        let add = |batch: &mut Batch| {
            index = Some(batch.entries.len() as u32);
            batch.entries.push(entry);
        };
        let bytes = entry.bytes_held();
        if !self.state.lock().gather_write(entry.key, bytes, add) {
            self.count_drop();
        }
        index
    }

    /// Notes what the settings keep out of the record as this request is sent, and returns what they keep.
    fn note_omissions(&self, decision: &Decision) -> Kept {
        let state = &mut *self.state.lock();
        if state.config.kept != Kept::All {
            // A reload has come between its write and its decision.
            state.close_request(key_of(decision));
        }
        let State {
            config, pending, ..
        } = state;
        if let Some(sent) = decision.sent {
            if config.kept != Kept::All {
                pending.omissions.add(Omission::Unrecorded, sent);
            }
            if self.replicas.is_some() && !config.is_shared {
                pending.omissions.add(Omission::Unshared, sent);
            }
        }
        config.kept
    }

    /// Keeps what later rows need of a decision that gets none.
    fn pass_over(&self, decision: &Decision, time: i64) {
        let _ = decision.recorded.set(Recorded::PassedOver { time });
        self.count_for_gaps(decision);
    }

    /// Lets the next gap run from a write that is not stored.
    fn count_for_gaps(&self, decision: &Decision) {
        if decision.counts_for_gaps()
            && let Some((target, sent)) = decision.target.as_ref().zip(decision.sent)
        {
            let add = |batch: &mut Batch| batch.unrecorded.push((target.origin.host.clone(), sent));
            self.gather(BYTES_PER_SEND, MAX_PENDING_BYTES / 4, add);
        }
    }

    /// Enters the end of a body whose decision has a row.
    fn amend(&self, decision: &Decision, time: i64, index: u32) {
        let mut state = self.state.lock();
        let kept = state.config.kept;
        // Most bodies end before their rows are written.
        let pending = &mut state.pending.entries;
        if decision.cut.is_none() && pending.end(index as usize, decision, kept == Kept::All) {
            return;
        }
        drop(state);
        let end = entry_of(decision, time, kept);
        let add = |batch: &mut Batch| batch.ends.push(&end);
        if !self.gather(end.bytes_held(), MAX_PENDING_BYTES, add) && decision.cut.is_some() {
            self.count_drop();
        }
    }

    fn count_drop(&self) {
        self.state.lock().pending.dropped += 1;
        self.dropped.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns false if there is no room.
    fn gather(&self, bytes: usize, room: usize, add: impl FnOnce(&mut Batch)) -> bool {
        self.state.lock().gather(bytes, room, add)
    }
}

fn entry_of(decision: &Decision, time: i64, kept: Kept) -> Entry<Cow<'_, str>> {
    let mut entry = Entry::new(decision, time);
    // Without the allowed requests, nobody could tell that a URL was fetched after all.
    entry.is_loss = entry.is_loss.filter(|_| kept == Kept::All);
    entry
}

impl Observer for Recorder {
    fn decided(&self, decision: &Decision) {
        let kept = self.note_omissions(decision);
        if kept == Kept::Nothing {
            return;
        }
        let time = super::now();
        if kept == Kept::Refused && !is_refusal(decision.word()) {
            return self.pass_over(decision, time);
        }
        let entry = entry_of(decision, time, kept);
        if decision.is_from_a_stranger() && !self.has_room_for_a_stranger(time) {
            self.count_drop();
        } else if let Some(index) = self.add(&entry) {
            let _ = decision.recorded.set(Recorded::Row { time, index });
        }
        if decision.streak.is_some() && kept == Kept::All {
            self.follow_streak(decision, &entry);
        }
    }

    fn sent(&self, so_far: &Decision) {
        if let Some(replicas) = self.replicas.as_ref().filter(|_| so_far.counts_for_gaps()) {
            replicas.announce(so_far);
        }
    }

    fn unanswered(&self, so_far: &Decision) {
        let open = OpenRequest::new(so_far, super::now());
        let (key, bytes) = (open.entry.key, open.entry.bytes_held());
        let add = |batch: &mut Batch| drop(batch.open_requests.opened.insert(key, open));
        let mut state = self.state.lock();
        let is_wanted = self.replicas.is_some() && state.config.kept == Kept::All;
        // They must not crowd out decisions.
        if is_wanted && state.gather(bytes, MAX_PENDING_BYTES / 2, add) {
            state.open.insert(key);
        }
    }

    fn repeating(&self, so_far: &Decision) {
        match self.note_omissions(so_far) {
            Kept::Nothing => {}
            Kept::Refused => self.count_for_gaps(so_far),
            Kept::All => {
                let entry = Entry::new(so_far, super::now()).map_text(|text| text.to_string());
                let bytes = entry.bytes_held();
                let add = |batch: &mut Batch| batch.earlier_writes.push(EarlierWrite::of(entry));
                if !self.state.lock().gather_write(key_of(so_far), bytes, add) {
                    self.count_drop();
                }
            }
        }
    }

    fn ended(&self, decision: &Decision) {
        match decision.recorded.get() {
            Some(&Recorded::Row { time, index }) => self.amend(decision, time, index),
            // Its URL is lost, which a record of refusals is there to show.
            Some(&Recorded::PassedOver { time }) if decision.cut.is_some() => {
                let kept = self.state.lock().config.kept;
                let mut entry = entry_of(decision, time, kept);
                // It has been counted, and the request before it has no row to measure from.
                entry.counts_for_gaps = false;
                if kept != Kept::Nothing {
                    self.add(&entry);
                }
            }
            _ => {}
        }
    }

    fn asked_for_robots(&self, request: &RobotsRequest) {
        if self.state.lock().config.kept != Kept::Nothing {
            let fetch = Fetch::new(request);
            let bytes = fetch.url.len() + fetch.user_agent.len() + 600;
            self.gather(bytes, MAX_PENDING_BYTES, |batch| batch.fetches.push(fetch));
        }
    }

    fn run_started(&self, id: &str, client: &str) {
        if self.state.lock().config.kept != Kept::Nothing {
            let add = |batch: &mut Batch| batch.runs.push((id.into(), client.into()));
            // Without room, its first decision still makes it known.
            self.gather(600, ROOM_FOR_TEXTS, add);
        }
    }

    fn fetched(&self, origin: &Origin, agent: &Agent, result: FetchResult) {
        let (digest, text) = match result {
            FetchResult::Rules { digest, text } => (digest, Some(text)),
            FetchResult::Unchanged { digest, text } => (digest, text),
            FetchResult::AuthError | FetchResult::Failed => return,
        };
        if self.state.lock().config.kept != Kept::Nothing {
            let sighting = Sighting {
                host: origin.host.to_string(),
                origin: origin.to_string(),
                name: agent.key(),
                digest,
                body: text.map(Vec::from),
                time: super::now(),
            };
            if !self.gather(text.map_or(0, <[u8]>::len) + 600, ROOM_FOR_TEXTS, |batch| {
                batch.sightings.push(sighting)
            }) {
                tracing::debug!("the record had no room for the robots.txt of {origin}");
            }
        }
    }
}
