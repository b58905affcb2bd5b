//! The one thread that talks to the store. It commits all pending steps together, in their order.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Thread;
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::{oneshot, watch};

use super::blocks::KnownBlocks;
use super::edits::PendingEdit;
use super::ledger::{Answer, RENEW_EVERY, Step, TICKET_GRACE};
use super::queue_state::{Change, QUEUE, QueueState, Site, keys_of};
use super::recovery::Recovery;
use super::{Backend, Health, Snapshot, StoreError};
use crate::http::Host;
use crate::rules::pace::{Feedback, Terms};
use crate::rules::stop::Outcome;

const TICK: Duration = Duration::from_millis(250);
/// News that nobody waits for is committed with what follows it within this time.
const LINGER: Duration = Duration::from_millis(10);
pub const CLOSING: Duration = Duration::from_secs(2);
const MAX_BATCH: usize = 1000;
/// Steps kept for a store that is down.
const MAX_BACKLOG: usize = 10_000;

pub type StallTest = Box<dyn Fn() -> bool + Send>;

#[allow(
    clippy::large_enum_variant,
    reason = "nearly all messages are of the large kind"
)]
pub enum Message {
    Do(Operation),
    Edit(Box<dyn PendingEdit>),
    /// The process is about to be stopped. It goes on when the sender of `resumed` is dropped.
    StandAside {
        done: Sender<()>,
        resumed: Receiver<()>,
    },
    Close(Sender<()>),
}

/// The way to the thread. While that is busy, only an urgent message wakes it.
pub struct Mailbox {
    sender: Sender<Message>,
    thread: Thread,
}

impl Mailbox {
    /// Once the thread has ended, the message is dropped.
    pub fn send(&self, message: Message) {
        let is_urgent = match &message {
            Message::Do(operation) => operation.is_urgent(),
            _ => true,
        };
        let _ = self.sender.send(message);
        if is_urgent {
            self.thread.unpark();
        }
    }
}

pub struct Operation {
    pub site: Site,
    pub change: Change,
    pub at: Instant,
    /// Dropped if the store fails.
    pub reply: Option<oneshot::Sender<(Answer, Snapshot)>>,
    pub has_stalled: Option<StallTest>,
}

impl Operation {
    pub fn new(site: Site, change: Change) -> Self {
        Self {
            site,
            change,
            at: Instant::now(),
            reply: None,
            has_stalled: None,
        }
    }

    fn is_urgent(&self) -> bool {
        self.reply.is_some() || self.is_pause() || self.is_refusal() || self.at.elapsed() >= LINGER
    }

    fn is_pause(&self) -> bool {
        match &self.change {
            Change::Step(Step::Hear { feedback, .. }) => matches!(feedback, Feedback::SlowDown(_)),
            // A request that took no turn here has paused its own process alone.
            Change::Answered {
                answer,
                own_backoff: None,
                ..
            } => answer.asks_to_slow_down(),
            _ => false,
        }
    }

    fn is_refusal(&self) -> bool {
        matches!(&self.change, Change::Ended(requester, Outcome::Answered(answer)) if requester.rules.counts(answer))
    }

    /// Whether it is of no use once the moment has passed.
    fn is_fleeting(&self) -> bool {
        matches!(
            self.change,
            Change::Take { .. }
                | Change::Admit(_)
                | Change::Look
                | Change::RestorePause(_)
                | Change::RestoreHistory(_)
                | Change::Step(Step::Renew { .. } | Step::Confirm { .. })
        )
    }
}

/// One pending operation, as its queue's documents see it.
struct Planned {
    index: usize,
    /// The place of its host's ledger among them.
    host: usize,
    age: Duration,
}

struct Tended {
    site: Site,
    terms: Terms,
    renewed: Instant,
    has_stalled: StallTest,
}

/// This process's place in the line for a host.
struct Waiting {
    site: Site,
    process: u64,
    expires: Instant,
}

struct Worker {
    backend: Box<dyn Backend>,
    health: Arc<Health>,
    blocks: KnownBlocks,
    pending: Vec<Operation>,
    edits: Vec<Box<dyn PendingEdit>>,
    leases: HashMap<u64, Tended>,
    lines: foldhash::HashMap<Host, Waiting>,
    recovery: Recovery,
    found_loss: watch::Sender<()>,
}

pub(super) fn start(
    backend: Box<dyn Backend>,
    blocks: KnownBlocks,
    health: Arc<Health>,
    found_loss: watch::Sender<()>,
) -> io::Result<Mailbox> {
    let (sender, messages) = mpsc::channel();
    let worker = Worker {
        lines: foldhash::HashMap::default(),
        recovery: Recovery::new(backend.lost_at()),
        found_loss,
        backend,
        health,
        blocks,
        pending: Vec::new(),
        edits: Vec::new(),
        leases: HashMap::new(),
    };
    let spawned = thread::Builder::new()
        .name("pace store".into())
        .spawn(move || worker.run(&messages))?;
    let thread = spawned.thread().clone();
    Ok(Mailbox { sender, thread })
}

impl Worker {
    fn run(mut self, messages: &Receiver<Message>) {
        let (mut last_tended, mut last_commit) = (Instant::now(), Instant::now());
        let mut is_busy = false;
        loop {
            let lingering = self
                .pending
                .first()
                .filter(|_| self.health.lock().is_none());
            let mut wait = TICK;
            if is_busy || lingering.is_some() {
                let age = lingering.map(|oldest| oldest.at.elapsed());
                thread::park_timeout(LINGER.saturating_sub(age.unwrap_or_default()));
                wait = Duration::ZERO;
            }
            let first = match messages.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            is_busy = first.is_some();
            let is_down = self.health.lock().is_some();
            let batch = if is_down { usize::MAX } else { MAX_BATCH };
            for message in first.into_iter().chain(messages.try_iter().take(batch)) {
                match message {
                    Message::Do(operation) => {
                        // A renewal that followed it would put the lease back.
                        if let Change::Step(Step::Release { lease }) = operation.change {
                            self.leases.remove(&lease);
                        }
                        self.pending.push(operation);
                    }
                    Message::Edit(edit) => self.edits.push(edit),
                    Message::StandAside { done, resumed } => {
                        self.stand_aside();
                        let _ = done.send(());
                        let _ = resumed.recv();
                    }
                    Message::Close(done) => {
                        self.close();
                        let _ = done.send(());
                        return;
                    }
                }
            }
            if self.pending.len() > MAX_BATCH && !is_down {
                // More may be waiting, whose wake-up has been used.
                thread::current().unpark();
            }
            if last_tended.elapsed() >= TICK {
                last_tended = Instant::now();
                self.tend_leases(false);
                self.lines.retain(|_, line| last_tended < line.expires);
                self.recovery.tidy_if_due();
            }
            let is_due = if is_down {
                last_commit.elapsed() >= TICK
            } else {
                !self.edits.is_empty()
                    || self.pending.iter().any(Operation::is_urgent)
                    || last_commit.elapsed() >= self.backend.heartbeat()
            };
            if is_due {
                self.commit();
                last_commit = Instant::now();
            } else if !is_down && let Err(error) = self.blocks.sync_if_due(&mut *self.backend) {
                self.health.set(Some(error.to_string()));
            }
            if self.backend.lost_at() != self.recovery.made_good && self.health.lock().is_none() {
                self.commit();
            }
        }
    }

    /// Stores all news, and gives up every place in line. Questions are kept for later.
    fn stand_aside(&mut self) {
        let questions = self.pending.extract_if(.., |it| it.reply.is_some());
        let questions: Vec<_> = questions.collect();
        for (_, Waiting { site, process, .. }) in self.lines.drain() {
            let withdraw = Change::Step(Step::Withdraw { process });
            self.pending.push(Operation::new(site, withdraw));
        }
        if !self.pending.is_empty() && self.health.lock().is_none() {
            self.commit();
        }
        self.pending.extend(questions);
    }

    /// Only a pause is worth delaying the exit for: leases expire by themselves.
    fn close(&mut self) {
        let deadline = Instant::now() + CLOSING;
        self.tend_leases(true);
        self.commit();
        while self.pending.iter().any(Operation::is_pause) && Instant::now() < deadline {
            thread::sleep(TICK);
            self.commit();
        }
        let hosts: BTreeSet<_> = self
            .pending
            .iter()
            .filter(|it| it.is_pause())
            .map(|it| it.site.host.to_string())
            .collect();
        for host in hosts {
            tracing::error!(
                "{host} asked for a pause that could not be stored, so other processes will not keep it"
            );
        }
    }

    fn tend_leases(&mut self, is_closing: bool) {
        self.leases.retain(|&lease, tended| {
            let ends = is_closing || (tended.has_stalled)();
            if ends || tended.renewed.elapsed() >= RENEW_EVERY {
                tended.renewed = Instant::now();
                let step = if ends {
                    Step::Expire { lease }
                } else {
                    Step::Renew {
                        lease,
                        terms: tended.terms,
                    }
                };
                self.pending
                    .push(Operation::new(tended.site.clone(), Change::Step(step)));
            }
            !ends
        });
    }

    fn commit(&mut self) {
        // Blocks go first, so that no turn is granted by a process that has yet to hear of one.
        let synced = self.blocks.sync_if_due(&mut *self.backend);
        let lost_at = self.backend.lost_at();
        let has_lost = lost_at != self.recovery.made_good;
        if has_lost {
            let changes = self.recovery.changes();
            let restored = changes.map(|(site, change)| Operation::new(site, change));
            self.pending.splice(..0, restored);
        }
        let outcome = synced.and_then(|()| self.apply_pending());
        self.health
            .set(outcome.as_ref().err().map(StoreError::to_string));
        let Ok(answers) = outcome else {
            return self.keep_backlog();
        };
        self.backend.pulse().beat();
        if has_lost {
            self.recovery.made_good = lost_at;
            self.found_loss.send_replace(());
        }
        self.edits.drain(..).for_each(PendingEdit::finish);
        for (operation, (answer, snapshot)) in self.pending.drain(..).zip(answers) {
            match (operation.change, answer, operation.has_stalled) {
                (Change::Take { lease, terms, .. }, Answer::Yes, Some(has_stalled)) => {
                    let tended = Tended {
                        site: operation.site,
                        terms,
                        renewed: operation.at,
                        has_stalled,
                    };
                    self.leases.insert(lease, tended);
                }
                (Change::Take { process, .. }, Answer::No { ask_again, .. }, _) => {
                    let waiting = Waiting {
                        expires: Instant::now() + ask_again + TICKET_GRACE,
                        site: operation.site,
                        process,
                    };
                    self.lines.insert(waiting.site.host.clone(), waiting);
                }
                (Change::Step(Step::Release { lease }), ..) => drop(self.leases.remove(&lease)),
                _ => {}
            }
            if let Some((reply, snapshot)) = operation.reply.zip(snapshot) {
                let _ = reply.send((answer, snapshot));
            }
        }
    }

    /// Returns each operation's answer, with its queue's history if somebody waits for it.
    fn apply_pending(&mut self) -> Result<Vec<(Answer, Option<Snapshot>)>, StoreError> {
        let (mut groups, plans) = self.plan();
        let mut edits = edits_by_key(&mut self.edits);
        groups.extend(edits.iter().map(|same| vec![same[0].key().into()]));
        let mut answers = vec![(Answer::Yes, None); self.pending.len()];
        self.backend
            .transact(&groups, &mut |group, moment, documents| {
                if let Some(index) = group.checked_sub(plans.len()) {
                    for edit in edits[index].iter_mut() {
                        edit.apply(moment.now, &mut documents[0]);
                    }
                    return;
                }
                let mut state = QueueState::read(moment, documents);
                for &Planned { index, host, age } in &plans[group] {
                    let Operation {
                        site, change, at, ..
                    } = &self.pending[index];
                    // A question's age includes the wait for the store's lock.
                    let age = if matches!(change, Change::Take { .. }) {
                        at.elapsed()
                    } else {
                        age
                    };
                    answers[index].0 = state.apply(host, age, change);
                    self.recovery.note_pause(site, state.pause_seen(host));
                }
                let history = state.write();
                let site = &self.pending[plans[group][0].index].site;
                self.recovery.note_history(site, moment, &history);
                for &Planned { index, .. } in &plans[group] {
                    answers[index].1 = self.pending[index].reply.as_ref().map(|_| Snapshot {
                        history: history.clone(),
                        clock: moment.now,
                        taken_at: Instant::now(),
                    });
                }
            })?;
        Ok(answers)
    }

    /// For each queue that has any pending operations: the keys that they touch, and the operations.
    fn plan(&self) -> (Vec<Vec<String>>, Vec<Vec<Planned>>) {
        let mut groups = Vec::new();
        let mut plans = Vec::new();
        let mut group_of = foldhash::HashMap::default();
        let mut place_of = foldhash::HashMap::default();
        for (index, Operation { site, at, .. }) in self.pending.iter().enumerate() {
            let group = *group_of.entry(&site.queue).or_insert_with(|| {
                groups.push(keys_of(&site.queue));
                plans.push(Vec::new());
                groups.len() - 1
            });
            let host = if site.is_named_as_its_queue() {
                QUEUE
            } else {
                *place_of.entry((group, &site.host)).or_insert_with(|| {
                    groups[group].push(site.host.to_string());
                    groups[group].len() - 1
                })
            };
            // Ages are taken before the store's clock is read, so a change can only count as later.
            let age = at.elapsed();
            plans[group].push(Planned { index, host, age });
        }
        (groups, plans)
    }

    /// Questions fail now. News is kept, and pauses longest.
    fn keep_backlog(&mut self) {
        self.edits.clear();
        self.pending.retain(|operation| !operation.is_fleeting());
        let mut excess = self.pending.len().saturating_sub(MAX_BACKLOG);
        self.pending.retain(|operation| {
            let goes = excess > 0 && !operation.is_pause();
            excess -= usize::from(goes);
            !goes
        });
        self.pending.drain(..excess);
    }
}

/// The edits of each document, in their order.
fn edits_by_key(edits: &mut [Box<dyn PendingEdit>]) -> Vec<&mut [Box<dyn PendingEdit>]> {
    edits.sort_by(|first, second| first.key().cmp(second.key()));
    edits
        .chunk_by_mut(|first, second| first.key() == second.key())
        .collect()
}
