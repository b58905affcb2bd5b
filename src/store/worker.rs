//! The one thread that talks to the store. It commits all pending steps together, in their order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;

use super::ledger::{Answer, Ledger, RENEW_EVERY, Step};
use super::{Backend, Health, StoreError};
use crate::rules::pace::{Feedback, Terms};

const TICK: Duration = Duration::from_millis(250);
/// News that nobody waits for is committed with what follows it within this time.
const LINGER: Duration = Duration::from_millis(5);
pub const CLOSING: Duration = Duration::from_secs(2);
const MAX_BATCH: usize = 1000;
/// Steps kept for a store that is down.
const MAX_BACKLOG: usize = 10_000;

pub type StallTest = Box<dyn Fn() -> bool + Send>;

pub enum Message {
    Do(Operation),
    Close(Sender<()>),
}

pub struct Operation {
    pub host: Arc<str>,
    pub step: Step,
    pub at: Instant,
    /// Dropped if the store fails.
    pub reply: Option<oneshot::Sender<Answer>>,
    pub has_stalled: Option<StallTest>,
}

impl Operation {
    pub fn new(host: Arc<str>, step: Step) -> Self {
        Self {
            host,
            step,
            at: Instant::now(),
            reply: None,
            has_stalled: None,
        }
    }

    fn is_urgent(&self) -> bool {
        self.reply.is_some() || self.is_pause() || self.at.elapsed() >= LINGER
    }

    fn is_pause(&self) -> bool {
        matches!(
            self.step,
            Step::Hear {
                feedback: Feedback::SlowDown(_),
                ..
            }
        )
    }
}

struct Tended {
    host: Arc<str>,
    terms: Terms,
    renewed: Instant,
    has_stalled: StallTest,
}

struct Worker {
    backend: Box<dyn Backend>,
    health: Arc<Health>,
    pending: Vec<Operation>,
    leases: HashMap<u64, Tended>,
}

pub fn start(backend: Box<dyn Backend>, health: Arc<Health>) -> io::Result<Sender<Message>> {
    let (sender, messages) = mpsc::channel();
    let worker = Worker {
        backend,
        health,
        pending: Vec::new(),
        leases: HashMap::new(),
    };
    thread::Builder::new()
        .name("pace store".into())
        .spawn(move || worker.run(&messages))?;
    Ok(sender)
}

impl Worker {
    fn run(mut self, messages: &Receiver<Message>) {
        let (mut last_tended, mut last_commit) = (Instant::now(), Instant::now());
        loop {
            let lingering = self
                .pending
                .first()
                .filter(|_| self.health.lock().is_none());
            let wait = lingering.map_or(TICK, |oldest| LINGER.saturating_sub(oldest.at.elapsed()));
            let first = match messages.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            let is_down = self.health.lock().is_some();
            let batch = if is_down { usize::MAX } else { MAX_BATCH };
            for message in first.into_iter().chain(messages.try_iter().take(batch)) {
                match message {
                    Message::Do(operation) => {
                        // A renewal that followed it would put the lease back.
                        if let Step::Release { lease } = operation.step {
                            self.leases.remove(&lease);
                        }
                        self.pending.push(operation);
                    }
                    Message::Close(done) => {
                        self.close();
                        let _ = done.send(());
                        return;
                    }
                }
            }
            if last_tended.elapsed() >= TICK {
                last_tended = Instant::now();
                self.tend_leases(false);
            }
            let is_due = if is_down {
                last_commit.elapsed() >= TICK
            } else {
                self.pending.iter().any(Operation::is_urgent)
                    || last_commit.elapsed() >= self.backend.heartbeat()
            };
            if is_due {
                self.commit();
                last_commit = Instant::now();
            }
        }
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
            .map(|it| &it.host)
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
                self.pending.push(Operation::new(tended.host.clone(), step));
            }
            !ends
        });
    }

    fn commit(&mut self) {
        let outcome = self.apply_pending();
        self.health
            .set(outcome.as_ref().err().map(StoreError::to_string));
        let Ok(answers) = outcome else {
            return self.keep_backlog();
        };
        for (operation, answer) in self.pending.drain(..).zip(answers) {
            match (operation.step, answer, operation.has_stalled) {
                (Step::Take { lease, terms, .. }, Answer::Yes, Some(has_stalled)) => {
                    let tended = Tended {
                        host: operation.host,
                        terms,
                        renewed: operation.at,
                        has_stalled,
                    };
                    self.leases.insert(lease, tended);
                }
                (Step::Release { lease }, ..) => drop(self.leases.remove(&lease)),
                _ => {}
            }
            if let Some(reply) = operation.reply {
                let _ = reply.send(answer);
            }
        }
    }

    fn apply_pending(&mut self) -> Result<Vec<Answer>, StoreError> {
        // Ages are taken before the store's clock is read, so a step can only count as later.
        let mut by_host = BTreeMap::<&str, Vec<_>>::new();
        for (index, operation) in self.pending.iter().enumerate() {
            let step = (index, operation.at.elapsed(), operation.step);
            by_host.entry(&operation.host).or_default().push(step);
        }
        let (hosts, steps): (Vec<_>, Vec<_>) = by_host.into_iter().unzip();
        let mut answers = vec![Answer::Yes; self.pending.len()];
        self.backend.transact(&hosts, &mut |host, moment, text| {
            let mut ledger = text.map_or_else(Ledger::default, |text| {
                serde_json::from_str(text).unwrap_or_else(|_| Ledger::just_used(moment.now))
            });
            for &(index, age, step) in &steps[host] {
                answers[index] = ledger.apply(moment, age, step);
            }
            let text = serde_json::to_string(&ledger).expect("it holds only numbers");
            (text, ledger.keep_for(moment.now))
        })?;
        Ok(answers)
    }

    /// Questions fail now. News is kept, and pauses longest.
    fn keep_backlog(&mut self) {
        self.pending.retain(|operation| {
            !matches!(
                operation.step,
                Step::Take { .. } | Step::Renew { .. } | Step::Confirm { .. }
            )
        });
        let mut excess = self.pending.len().saturating_sub(MAX_BACKLOG);
        self.pending.retain(|operation| {
            let goes = excess > 0 && !operation.is_pause();
            excess -= usize::from(goes);
            !goes
        });
        self.pending.drain(..excess);
    }
}
