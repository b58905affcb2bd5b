//! A request's place in its host's queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::arrivals::Source;
use super::flights::Outlook;
use super::lanes::Ticket;
use super::{Progress, Queue, Slot, State, now};
use crate::config::PaceConfig;
use crate::rules::pace::{Forecast, Terms};
use crate::rules::refusal::{Reason, Refusal};
use crate::store::{Permission, Store};
use crate::text::duration;

/// Dropping it leaves the queue.
pub struct Place {
    queue: Arc<Queue>,
    store: Option<Arc<Store>>,
    hold: Option<Hold>,
    source: Source,
    ticket: Ticket,
    stage: Stage,
    max_queue: usize,
    max_wait: Duration,
    deadline: Instant,
}

/// The store's last answer, when other processes were in the way.
#[derive(Clone, Copy)]
struct Hold {
    earliest: Instant,
    ask_again: Instant,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Stage {
    Arriving,
    Waiting,
    Out,
}

/// Counts a request as waiting for hours to open, until it is dropped.
pub struct Doze {
    queue: Arc<Queue>,
    client: Arc<str>,
    ticket: Ticket,
}

impl Drop for Doze {
    fn drop(&mut self) {
        self.queue
            .lock()
            .dozing
            .leave(&self.client, &self.ticket, false);
    }
}

pub enum Turn {
    Now(Slot),
    Later(Forecast),
}

impl Place {
    pub(super) fn new(
        queue: Arc<Queue>,
        store: Option<Arc<Store>>,
        source: Source,
        limits: &PaceConfig,
        deadline: Instant,
    ) -> Self {
        let ticket = Ticket::default();
        queue.lock().arrivals.join(&source, &ticket);
        let PaceConfig {
            max_queue,
            max_wait,
            ..
        } = *limits;
        Self {
            queue,
            store,
            hold: None,
            source,
            ticket,
            stage: Stage::Arriving,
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
        while self.stage == Stage::Arriving
            && !self
                .queue
                .lock()
                .arrivals
                .is_first(&self.source, &self.ticket)
        {
            self.ticket.notified().await;
        }
        let slot = match self.reserve(terms, progress)? {
            Some(slot) => self.clear_with_store(slot, terms, progress).await?,
            None => None,
        };
        let mut state = self.queue.lock();
        let now = now();
        if self.stage == Stage::Arriving {
            state.arrivals.leave(&self.source, &self.ticket);
            self.stage = Stage::Out;
        }
        if let Some(slot) = slot {
            state.lanes.leave(&self.source.client, &self.ticket, true);
            self.stage = Stage::Out;
            return Ok(Turn::Now(slot));
        }
        let outlook = self.outlook(&mut state, now, terms)?;
        if self.stage == Stage::Out {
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
            state.lanes.join(&self.source.client, &self.ticket, false);
            self.stage = Stage::Waiting;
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
        loop {
            let outlook = self.outlook(&mut self.queue.lock(), now(), terms)?;
            if outlook.is_free {
                return Ok(());
            }
            let until = outlook
                .look_again
                .map_or(self.deadline, |at| at.min(self.deadline));
            let _ = tokio::time::timeout_at(until.into(), self.ticket.notified()).await;
        }
    }

    /// Holds a request that waits for hours to `max_queue`. With `steps_aside`, others may pass it.
    pub fn doze(&mut self, length: Duration, steps_aside: bool) -> Result<Option<Doze>, Refusal> {
        let (mut state, client) = (self.queue.lock(), &self.source.client);
        match self.stage {
            Stage::Waiting if !steps_aside => return Ok(None),
            Stage::Waiting => {
                state.lanes.leave(client, &self.ticket, false);
                self.stage = Stage::Out;
            }
            _ if state.dozing.has_room(client, self.max_queue) => {}
            _ => {
                let cause = format!(
                    "{} requests are already waiting for the hours of {}",
                    state.dozing.waiting(),
                    self.queue.host
                );
                return Err(Reason::QueueFull.because(cause).retry_after(length));
            }
        }
        let ticket = Ticket::default();
        state.dozing.join(client, &ticket, false);
        Ok(Some(Doze {
            queue: self.queue.clone(),
            client: client.clone(),
            ticket,
        }))
    }

    /// Queues again, ahead of the client's later requests, to send a request a second time.
    pub fn rejoin(&mut self) {
        self.queue
            .lock()
            .lanes
            .join(&self.source.client, &self.ticket, true);
        self.stage = Stage::Waiting;
    }

    /// A slot, if nothing in this process is in the way.
    fn reserve(&self, terms: Terms, progress: &Arc<Progress>) -> Result<Option<Slot>, Refusal> {
        let mut state = self.queue.lock();
        Ok(self.outlook(&mut state, now(), terms)?.is_free.then(|| {
            state.flights.take_off(progress, terms);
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
        let has_stalled = move || queue.lock().flights.has_stalled(now(), &progress);
        // The question itself may earn a ticket, which must be withdrawn if the client leaves.
        self.hold = Some(Hold {
            earliest: now(),
            ask_again: now(),
        });
        match store.take(&self.queue.host, terms, has_stalled).await? {
            Permission::Granted(lease) => {
                (slot.lease, self.hold) = (Some(Box::new(lease)), None);
                Ok(Some(slot))
            }
            Permission::Later {
                earliest,
                ask_again,
            } => {
                self.hold = Some(Hold {
                    earliest: now() + earliest,
                    ask_again: now() + ask_again,
                });
                Ok(None)
            }
        }
    }

    fn outlook(&self, state: &mut State, now: Instant, terms: Terms) -> Result<Outlook, Refusal> {
        let mut outlook = state.flights.outlook(now, terms);
        if let Some(hold) = self.hold.filter(|hold| now < hold.ask_again) {
            outlook.is_free = false;
            outlook.earliest = outlook.earliest.max(hold.earliest);
            outlook.look_again = outlook.look_again.map(|at| at.max(hold.ask_again));
        }
        if !state.lanes.is_first(&self.ticket) {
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

impl Drop for Place {
    fn drop(&mut self) {
        if let (Some(store), Some(_)) = (&self.store, self.hold) {
            store.withdraw(&self.queue.host);
        }
        match self.stage {
            Stage::Arriving => self.queue.lock().arrivals.leave(&self.source, &self.ticket),
            Stage::Waiting => {
                self.queue
                    .lock()
                    .lanes
                    .leave(&self.source.client, &self.ticket, false)
            }
            Stage::Out => {}
        }
    }
}
