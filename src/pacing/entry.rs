//! A request's place in its host's queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::arrivals::Source;
use super::in_flight::Outlook;
use super::lanes::WaiterId;
use super::{Progress, Queue, Slot, State, now};
use crate::config::PaceConfig;
use crate::rules::pace::{Forecast, Terms};
use crate::rules::refusal::{Reason, Refusal};
use crate::store::{Permission, Store};
use crate::text::duration;

/// Requests that one robots.txt wakes sort themselves within this time, which counts as no wait.
const BRIEF_WAIT: Duration = Duration::from_millis(500);

/// A request's place in its host's queue. Dropping it leaves the queue.
pub struct QueueEntry {
    queue: Arc<Queue>,
    store: Option<Arc<Store>>,
    store_wait: Option<StoreWait>,
    source: Source,
    id: WaiterId,
    position: Position,
    max_queue: usize,
    max_wait: Duration,
    deadline: Instant,
}

/// The store's last answer, when other processes were in the way.
#[derive(Clone, Copy)]
struct StoreWait {
    earliest: Instant,
    ask_again: Instant,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Position {
    Arriving,
    Waiting,
    Out,
}

/// Counts a request as waiting for hours to open, until it is dropped.
pub struct HoursWait {
    queue: Arc<Queue>,
    client: Arc<str>,
    id: WaiterId,
}

impl Drop for HoursWait {
    fn drop(&mut self) {
        self.queue
            .lock()
            .awaiting_hours
            .leave(&self.client, &self.id, false);
    }
}

pub enum Turn {
    Now(Slot),
    Later(Forecast),
}

impl QueueEntry {
    pub(super) fn new(
        queue: Arc<Queue>,
        store: Option<Arc<Store>>,
        source: Source,
        limits: &PaceConfig,
        deadline: Instant,
    ) -> Self {
        let id = WaiterId::default();
        queue.lock().arrivals.join(&source, &id);
        let PaceConfig {
            max_queue,
            max_wait,
            ..
        } = *limits;
        Self {
            queue,
            store,
            store_wait: None,
            source,
            id,
            position: Position::Arriving,
            max_queue,
            max_wait,
            deadline,
        }
    }

    /// A slot, if it is this request's turn now. Otherwise the request is waiting from here on.
    pub async fn try_go(
        &mut self,
        terms: Terms,
        progress: &Arc<Progress>,
    ) -> Result<Turn, Refusal> {
        if self.is_behind_an_arrival()
            && timeout(BRIEF_WAIT, self.wait_for_arrivals()).await.is_err()
        {
            return Ok(Turn::Later(Forecast {
                gap: terms.gap,
                ..Forecast::default()
            }));
        }
        let slot = match self.reserve(terms, progress)? {
            Some(slot) => self.clear_with_store(slot, terms, progress).await?,
            None => None,
        };
        let mut state = self.queue.lock();
        let now = now();
        if self.position == Position::Arriving {
            state.arrivals.leave(&self.source, &self.id);
            self.position = Position::Out;
        }
        if let Some(slot) = slot {
            state.lanes.leave(&self.source.client, &self.id, true);
            self.position = Position::Out;
            return Ok(Turn::Now(slot));
        }
        let outlook = self.outlook(&mut state, now, terms)?;
        if self.position == Position::Out {
            if !outlook.is_free && !state.lanes.has_room(&self.source.client, self.max_queue) {
                let cause = format!(
                    "{} requests are already waiting for {}",
                    state.lanes.waiting(),
                    self.queue.host
                );
                return Err(Reason::QueueFull
                    .because(cause)
                    .retry_after(outlook.earliest - now));
            }
            state.lanes.join(&self.source.client, &self.id, false);
            self.position = Position::Waiting;
        }
        Ok(Turn::Later(Forecast {
            gap: terms.gap,
            next_turn: outlook.earliest - now,
            requests_ahead: state.lanes.waiting() - 1,
            is_outside_hours: false,
        }))
    }

    /// Waits until the host is free for this request, but takes nothing: the rules may have
    /// changed meanwhile, so the caller checks them again before [`Self::try_go`].
    pub async fn wait(&self, terms: Terms) -> Result<(), Refusal> {
        if self.position == Position::Arriving {
            self.wait_for_arrivals().await;
            return Ok(());
        }
        loop {
            let outlook = self.outlook(&mut self.queue.lock(), now(), terms)?;
            if outlook.is_free {
                return Ok(());
            }
            let until = outlook
                .look_again
                .map_or(self.deadline, |at| at.min(self.deadline));
            let _ = tokio::time::timeout_at(until.into(), self.id.notified()).await;
        }
    }

    /// Holds a request that waits for hours to `max_queue`. With `steps_aside`, others may pass it.
    pub fn wait_for_hours(
        &mut self,
        length: Duration,
        steps_aside: bool,
    ) -> Result<Option<HoursWait>, Refusal> {
        let (mut state, client) = (self.queue.lock(), &self.source.client);
        match self.position {
            Position::Waiting if !steps_aside => return Ok(None),
            Position::Waiting => {
                state.lanes.leave(client, &self.id, false);
                self.position = Position::Out;
            }
            _ if state.awaiting_hours.has_room(client, self.max_queue) => {}
            _ => {
                let cause = format!(
                    "{} requests are already waiting for the hours of {}",
                    state.awaiting_hours.waiting(),
                    self.queue.host
                );
                return Err(Reason::QueueFull.because(cause).retry_after(length));
            }
        }
        let id = WaiterId::default();
        state.awaiting_hours.join(client, &id, false);
        Ok(Some(HoursWait {
            queue: self.queue.clone(),
            client: client.clone(),
            id,
        }))
    }

    /// Queues again, ahead of the client's later requests, to send a request a second time.
    pub fn rejoin(&mut self) {
        self.queue
            .lock()
            .lanes
            .join(&self.source.client, &self.id, true);
        self.position = Position::Waiting;
    }

    /// Whether an earlier request of this client and origin has yet to join the queue.
    fn is_behind_an_arrival(&self) -> bool {
        self.position == Position::Arriving
            && !self.queue.lock().arrivals.is_first(&self.source, &self.id)
    }

    async fn wait_for_arrivals(&self) {
        while self.is_behind_an_arrival() {
            self.id.notified().await;
        }
    }

    /// A slot, if nothing in this process is in the way.
    fn reserve(&self, terms: Terms, progress: &Arc<Progress>) -> Result<Option<Slot>, Refusal> {
        let mut state = self.queue.lock();
        Ok(self.outlook(&mut state, now(), terms)?.is_free.then(|| {
            state.in_flight.start(progress, terms);
            Slot::new(self.queue.clone(), progress.clone(), terms)
        }))
    }

    /// Gives the slot back if another process is in the way.
    async fn clear_with_store(
        &mut self,
        mut slot: Slot,
        terms: Terms,
        progress: &Arc<Progress>,
    ) -> Result<Option<Slot>, Refusal> {
        // A host with no gap for anyone is spared the round trip.
        let Some(store) = self.store.as_ref().filter(|_| !terms.longest_gap.is_zero()) else {
            return Ok(Some(slot));
        };
        let (queue, progress) = (self.queue.clone(), progress.clone());
        let has_stalled = move || queue.lock().in_flight.has_stalled(now(), &progress);
        // The question itself may earn a ticket, which must be withdrawn if the client leaves.
        self.store_wait = Some(StoreWait {
            earliest: now(),
            ask_again: now(),
        });
        match store.take(&self.queue.host, terms, has_stalled).await? {
            Permission::Granted(lease) => {
                (slot.lease, self.store_wait) = (Some(Box::new(lease)), None);
                Ok(Some(slot))
            }
            Permission::Later {
                earliest,
                ask_again,
            } => {
                self.store_wait = Some(StoreWait {
                    earliest: now() + earliest,
                    ask_again: now() + ask_again,
                });
                Ok(None)
            }
        }
    }

    fn outlook(&self, state: &mut State, now: Instant, terms: Terms) -> Result<Outlook, Refusal> {
        let mut outlook = state.in_flight.outlook(now, terms);
        if let Some(store_wait) = self
            .store_wait
            .filter(|store_wait| now < store_wait.ask_again)
        {
            outlook.is_free = false;
            outlook.earliest = outlook.earliest.max(store_wait.earliest);
            outlook.look_again = outlook.look_again.map(|at| at.max(store_wait.ask_again));
        }
        if !state.lanes.is_first(&self.id) {
            (outlook.is_free, outlook.look_again) = (false, None);
        }
        let (host, next_turn) = (&self.queue.host, outlook.earliest - now);
        // Any other refusal waits for the deadline, or a client that retries would burn its list.
        let cause = if next_turn > self.max_wait {
            format!(
                "the next turn at {host} is {} away, and max_wait is {}",
                duration(next_turn),
                duration(self.max_wait)
            )
        } else if now >= self.deadline && !outlook.is_free {
            format!("no turn at {host} came within {}", duration(self.max_wait))
        } else {
            return Ok(outlook);
        };
        Err(Reason::WaitTooLong.because(cause).retry_after(next_turn))
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        if let (Some(store), Some(_)) = (&self.store, self.store_wait) {
            store.withdraw(&self.queue.host);
        }
        match self.position {
            Position::Arriving => self.queue.lock().arrivals.leave(&self.source, &self.id),
            Position::Waiting => {
                self.queue
                    .lock()
                    .lanes
                    .leave(&self.source.client, &self.id, false)
            }
            Position::Out => {}
        }
    }
}
