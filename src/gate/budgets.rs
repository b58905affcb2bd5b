//! Holds requests to their budgets, which the store counts for all processes.
//!
//! A request is charged before it is written, and refunded if it then is not. So a process that dies
//! can leave a budget short, but never overspent.

use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Case, Gate, Question};
use crate::config::Config;
use crate::http::Host;
use crate::progress::now;
use crate::rules::budget::{Account, Booking, Claim, Limits, Standing, Usage, day_of};
use crate::rules::clients::Mode;
use crate::rules::decision::Decision;
use crate::rules::host_policy::Action;
use crate::rules::queue::QueueKey;
use crate::rules::refusal::{Reason, Refusal};
use crate::store::{self, Store};

/// How long a request that has yet to take its turn may go by the process's copy.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Beyond the end of its day, on any replica's clock.
const KEPT: Duration = Duration::from_secs(26 * 60 * 60);
const MAX_QUEUES: usize = 100_000;
const RESTORED_AT_ONCE: usize = 1000;

/// A day's number, and a queue.
type Key = (i64, QueueKey);

/// What has been spent, as far as this process knows.
pub struct Budgets {
    store: Option<Arc<Store>>,
    copies: Mutex<Copies>,
    run: Mutex<Account>,
    watches_for_losses: Once,
}

/// The counts of the latest day. They decide alone where there is no store, and refill one that is emptied.
#[derive(Default)]
struct Copies {
    day: i64,
    queues: HashMap<Key, KnownUsage>,
}

#[derive(Default)]
struct KnownUsage {
    usage: Usage,
    read_at: Option<Instant>,
}

/// One request's share of its budgets. Dropping it gives that back.
pub struct Charge {
    budgets: Arc<Budgets>,
    /// `None` once the request has been written.
    claim: Option<Claim>,
}

impl Gate {
    /// Refuses a request whose budget is spent, so that it does not queue in vain.
    pub async fn check_budgets(&self, case: &Case<'_>) -> Result<(), Refusal> {
        if case.mode == Mode::Report {
            return Ok(());
        }
        // Boxed, so that a request with no budget is spared its memory.
        match self.claim(case) {
            Some(claim) => Box::pin(self.budgets.check(&claim)).await,
            None => Ok(()),
        }
    }

    /// Charges a request that is about to be sent. Report mode only marks one whose budget is spent.
    pub async fn charge(
        &self,
        case: &Case<'_>,
        decision: &mut Decision,
    ) -> Result<Option<Box<Charge>>, Refusal> {
        // What a rule would have refused would never have been sent.
        let Some(claim) = self.claim(case).filter(|_| decision.would_refuse.is_none()) else {
            return Ok(None);
        };
        // A task of its own hears the store's answer, and so refunds for a client that has left.
        let charged = tokio::spawn(self.budgets.clone().charge(claim)).await;
        let stopping = |_| Err(Reason::ShuttingDown.because("crawlgate is shutting down"));
        match charged.unwrap_or_else(stopping) {
            Ok(charge) => Ok(Some(charge)),
            Err(refusal) if case.mode == Mode::Enforce => Err(refusal),
            Err(refusal) => {
                decision.would_refuse = Some(refusal).filter(|it| it.reason == Reason::BudgetSpent);
                Ok(None)
            }
        }
    }

    fn claim(&self, case: &Case) -> Option<Box<Claim>> {
        if !case.settings.config.has_budgets {
            return None;
        }
        self.budgets.watch_for_losses();
        let now = (self.wall_clock)();
        case.question().claim(&case.client, case.mode, now)
    }
}

impl Question<'_> {
    /// What the request would take from which budgets. `None` if it counts towards none.
    pub fn claim(&self, client: &Arc<str>, mode: Mode, time: Timestamp) -> Option<Box<Claim>> {
        let Self { config, target, .. } = self;
        let host = &target.origin.host;
        let limits = limits_of(config, host, self.action(), client);
        (limits != Limits::default() && !self.is_for_robots_txt()).then(|| {
            Box::new(Claim {
                host: host.clone(),
                queue: config.queue_of(host),
                client: client.clone(),
                mode,
                limits,
                time,
            })
        })
    }
}

/// What is not crawling counts only under its host's own entry.
fn limits_of(config: &Config, host: &Host, action: Action, client: &str) -> Limits {
    let of_host = config.entry(host).max_per_day;
    match action {
        Action::Enforce => Limits {
            queue: of_host.or(config.pace.max_per_day),
            client: config
                .clients
                .iter()
                .find_map(|entry| entry.max_per_day.filter(|_| *entry.name == *client)),
            run: config.pace.max_requests,
        },
        Action::Exempt => Limits {
            queue: of_host,
            ..Limits::default()
        },
        Action::Tunnel | Action::Block => Limits::default(),
    }
}

impl Budgets {
    pub fn new(store: Option<Arc<Store>>) -> Arc<Self> {
        Arc::new(Self {
            store,
            copies: Mutex::default(),
            run: Mutex::default(),
            watches_for_losses: Once::new(),
        })
    }

    /// Starts the task that restores the counts. A process that has no budget is spared it.
    fn watch_for_losses(self: &Arc<Self>) {
        if let Some(store) = &self.store {
            self.watches_for_losses.call_once(|| {
                let losses = store.losses.clone();
                tokio::spawn(Self::restore_after(losses, Arc::downgrade(self)));
            });
        }
    }

    /// Puts every count back each time that the store has lost its data.
    async fn restore_after(mut losses: watch::Receiver<()>, budgets: Weak<Self>) {
        while losses.changed().await.is_ok()
            && let Some(budgets) = budgets.upgrade()
            && let Some(store) = &budgets.store
        {
            let keys: Vec<Key> = budgets.copies.lock().queues.keys().cloned().collect();
            for keys in keys.chunks(RESTORED_AT_ONCE) {
                // One that fails is put back by its queue's next request.
                join_all(keys.iter().map(|key| budgets.edit(store, key, |_| ()))).await;
            }
        }
    }

    /// Today's use of each daily budget that pages of this host count towards, or why the store is down.
    pub async fn standings(&self, config: &Config, host: &Host) -> Result<Vec<Standing>, String> {
        let limits = |client| limits_of(config, host, config.entry(host).action, client);
        let of_clients = config
            .clients
            .iter()
            .filter_map(|client| Some((Some(client.name.clone()), limits(&client.name).client?)));
        let of_queue = limits("").queue.map(|limit| (None, limit));
        let budgets: Vec<_> = of_queue.into_iter().chain(of_clients).collect();
        let key = (day_of(Timestamp::now()), config.queue_of(host));
        let usage = match &self.store {
            Some(store) if !budgets.is_empty() => {
                self.edit(store, &key, |usage| usage.clone()).await?
            }
            _ => self.known(&key),
        };
        let standing = |(client, limit)| usage.standing(client, limit);
        Ok(budgets.into_iter().map(standing).collect())
    }

    /// Fails if any of the claim's budgets is spent.
    pub async fn check(&self, claim: &Claim) -> Result<(), Refusal> {
        claim.book_for_run(&mut self.run.lock(), Booking::Check)?;
        self.book_daily(claim, Booking::Check).await
    }

    async fn charge(self: Arc<Self>, claim: Box<Claim>) -> Result<Box<Charge>, Refusal> {
        claim.book_for_run(&mut self.run.lock(), Booking::Charge)?;
        if let Err(refusal) = self.book_daily(&claim, Booking::Charge).await {
            claim.book_for_run(&mut self.run.lock(), Booking::Refund)?;
            return Err(refusal);
        }
        Ok(Box::new(Charge {
            budgets: self,
            claim: Some(*claim),
        }))
    }

    async fn book_daily(&self, claim: &Claim, booking: Booking) -> Result<(), Refusal> {
        if !claim.limits.has_daily() {
            return Ok(());
        }
        let key = (day_of(claim.time), claim.queue.clone());
        let copy_will_do = booking == Booking::Check && self.is_fresh(&key);
        if let Some(store) = self.store.as_ref().filter(|_| !copy_will_do) {
            let own = claim.clone();
            match self
                .edit(store, &key, move |it| it.book(&own, booking))
                .await
            {
                Ok(booked) => return booked,
                Err(fault) if store.refuses_when_down() => return Err(store::refusal(&fault)),
                Err(_) => {}
            }
        }
        self.with_copy(&key, |copy| copy.usage.book(claim, booking))?
    }

    /// Changes the stored usage, once it holds all that this process knows, and keeps the result.
    async fn edit<T: Send + 'static>(
        &self,
        store: &Store,
        key: &Key,
        change: impl Fn(&mut Usage) -> T + Send + 'static,
    ) -> Result<T, String> {
        let known = self.known(key);
        let edited = store.edit(format!("budget:{}:{}", key.0, key.1), move |_, document| {
            let stored: Usage = document.read().unwrap_or_default();
            let mut usage = stored.clone();
            usage.merge(&known);
            let result = change(&mut usage);
            if usage != stored {
                document.replace(&usage, KEPT);
            }
            (usage, result)
        });
        let (usage, result) = edited.await?;
        let _ = self.with_copy(key, |copy| {
            copy.usage.merge(&usage);
            copy.read_at = Some(now());
        });
        Ok(result)
    }

    fn known(&self, key: &Key) -> Usage {
        let copies = self.copies.lock();
        let copy = copies.queues.get(key);
        copy.map(|copy| copy.usage.clone()).unwrap_or_default()
    }

    fn is_fresh(&self, key: &Key) -> bool {
        let read_at = self.copies.lock().queues.get(key).and_then(|it| it.read_at);
        read_at.is_some_and(|at| now() < at + FRESH_FOR)
    }

    /// Fails if there is no room for the queue, and no store to remember the others.
    fn with_copy<T>(
        &self,
        key: &Key,
        work: impl FnOnce(&mut KnownUsage) -> T,
    ) -> Result<T, Refusal> {
        let Copies { day, queues } = &mut *self.copies.lock();
        if key.0 != *day {
            *day = key.0;
            queues.retain(|(other, _), _| *other >= key.0);
        }
        if queues.len() >= MAX_QUEUES && !queues.contains_key(key) {
            if self.store.is_none() {
                let cause = format!("the budgets of {MAX_QUEUES} sites are being counted today");
                return Err(Reason::Overloaded
                    .because(cause)
                    .cured_by("Set [pace] store to \"local\", which counts any number")
                    .retry_after(Duration::from_secs(3600)));
            }
            queues.clear();
        }
        Ok(work(queues.entry(key.clone()).or_default()))
    }
}

impl Charge {
    /// Notes that the request is being written.
    pub fn spend(mut self) {
        self.claim = None;
    }

    /// Gives it back, and waits until the request could take it again.
    pub async fn refund(mut self) {
        if let Some(refund) = self.start_refund() {
            let _ = refund.await;
        }
    }

    fn start_refund(&mut self) -> Option<JoinHandle<Result<(), Refusal>>> {
        let claim = self.claim.take()?;
        let budgets = self.budgets.clone();
        let _ = claim.book_for_run(&mut budgets.run.lock(), Booking::Refund);
        let refund = async move { budgets.book_daily(&claim, Booking::Refund).await };
        Some(Handle::try_current().ok()?.spawn(refund))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.start_refund();
    }
}
