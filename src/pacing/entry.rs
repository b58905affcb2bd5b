//! A request's place in its host's queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::arrivals::Source;
use super::beat::Beat;
use super::handle::QueueHandle;
use super::holds::Hold;
use super::in_flight::Outlook;
use super::lanes::{Place, Rank, WaiterId};
use super::{Progress, Queue, Slot, State, now};
use crate::config::PaceConfig;
use crate::http::Origin;
use crate::rules::pace::{Forecast, Terms};
use crate::rules::refusal::{Reason, Refusal};
use crate::store::Permission;
use crate::text::duration;

/// Requests that one robots.txt wakes sort themselves within this time, which counts as no wait.
const BRIEF_WAIT: Duration = Duration::from_millis(500);

/// A request's place in its host's queue. Dropping it leaves the queue.
pub struct QueueEntry {
    handle: Arc<QueueHandle>,
    store_wait: Option<StoreWait>,
    source: Source,
    place: Place,
    id: WaiterId,
    position: Position,
    /// True from the start of a wait to its end. If it is dropped then, its client has given up.
    is_asleep: bool,
    /// For a request that may wait past `max_wait`.
    hold: Option<Box<Hold>>,
    max_queue: usize,
    max_wait: Duration,
    deadline: Instant,
    beat: Option<Beat>,
}

/// The store's last answer, when other processes were in the way.
#[derive(Clone, Copy)]
struct StoreWait {
    earliest: Instant,
    ask_again: Instant,
    /// Since when no gap has been in the way, but only other processes' requests.
    busy_since: Option<Instant>,
}

impl StoreWait {
    fn after(earliest: Duration, ask_again: Duration) -> Self {
        let now = now();
        Self {
            earliest: now + earliest,
            ask_again: now + ask_again,
            busy_since: None,
        }
    }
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
    place: Place,
    id: WaiterId,
}

impl Drop for HoursWait {
    fn drop(&mut self) {
        self.queue
            .lock()
            .awaiting_hours
            .leave(&self.place, &self.id, false);
    }
}

pub enum Turn {
    Now(Slot),
    Later(Forecast),
}

impl QueueEntry {
    pub(super) fn new(
        handle: QueueHandle,
        origin: &Origin,
        place: Place,
        hold: Option<Box<Hold>>,
        limits: &PaceConfig,
        deadline: Instant,
        beat: Option<Beat>,
    ) -> Self {
        let id = WaiterId::default();
        let source = Source {
            client: place.client.clone(),
            origin: origin.clone(),
        };
        handle.queue.lock().arrivals.join(&source, &id);
        let PaceConfig {
            max_queue,
            max_wait,
            ..
        } = *limits;
        Self {
            handle: Arc::new(handle),
            store_wait: None,
            source,
            place,
            id,
            position: Position::Arriving,
            is_asleep: false,
            hold,
            max_queue,
            max_wait,
            deadline,
            beat,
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
        self.handle.confirm_stop().await;
        let slot = match self.reserve(terms, progress)? {
            // Boxed, so that a request that is still waiting is spared its memory.
            Some(slot) => Box::pin(self.clear_with_store(slot, terms, progress)).await?,
            None => None,
        };
        let mut state = self.handle.queue.lock();
        let now = now();
        if self.position == Position::Arriving {
            state.arrivals.leave(&self.source, &self.id);
            self.position = Position::Out;
        }
        if let Some(slot) = slot {
            state.lanes.leave(&self.place, &self.id, true);
            self.position = Position::Out;
            return Ok(Turn::Now(slot));
        }
        let outlook = self.outlook(&mut state, now, terms)?;
        if self.position == Position::Out {
            if !outlook.is_free && !state.lanes.has_room(&self.place, self.max_queue) {
                let cause = format!(
                    "{} requests are already waiting for {}",
                    state.lanes.waiting(),
                    self.handle.site.host
                );
                return Err(Reason::QueueFull
                    .because(cause)
                    .retry_after(outlook.earliest - now));
            }
            state.lanes.join(&self.place, &self.id, false);
            self.position = Position::Waiting;
        }
        Ok(Turn::Later(Forecast {
            gap: terms.gap.max(state.history.floor(now)),
            next_turn: outlook.earliest - now,
            requests_ahead: state.lanes.waiting() - 1,
            is_outside_hours: false,
        }))
    }

    /// Waits until the host is free for this request, but takes nothing: the rules may have
    /// changed meanwhile, so the caller checks them again before [`Self::try_go`].
    pub async fn wait(&mut self, terms: Terms) -> Result<(), Refusal> {
        if self.position == Position::Arriving {
            self.wait_for_arrivals().await;
            return Ok(());
        }
        loop {
            let outlook = self.outlook(&mut self.handle.queue.lock(), now(), terms)?;
            if outlook.is_free {
                return Ok(());
            }
            let limit = self.next_limit(outlook.earliest)?;
            let on_the_beat = |at| self.beat.map_or(at, |beat| beat.delay(at, terms.gap));
            let until = outlook
                .look_again
                .map_or(limit, |at| on_the_beat(at).min(limit));
            self.is_asleep = true;
            let _ = tokio::time::timeout_at(until.into(), self.id.notified()).await;
            self.is_asleep = false;
        }
    }

    /// Notes that the client is still there, though a wait may have been dropped for another cause.
    pub fn note_awake(&mut self) {
        self.is_asleep = false;
    }

    /// When the request next meets a limit. Past `max_wait`, it needs a share of the connections.
    fn next_limit(&mut self, next_turn: Instant) -> Result<Instant, Refusal> {
        let Some(hold) = &mut self.hold else {
            return Ok(self.deadline);
        };
        if now() < hold.begins {
            return Ok(hold.begins.min(self.deadline));
        }
        if hold.keep(&self.id) {
            return Ok(self.deadline);
        }
        let cause = format!(
            "no turn at {} came within {}, and this client has its share of the {} requests that may be held for longer",
            self.handle.site.host,
            duration(self.max_wait),
            hold.limit
        );
        Err(Reason::WaitTooLong
            .because(cause)
            .cured_by("Send fewer requests at once, or raise [network] max_connections")
            .retry_after(next_turn - now()))
    }

    /// Holds a request that waits for hours to `max_queue`. With `steps_aside`, others may pass it.
    pub fn wait_for_hours(
        &mut self,
        length: Duration,
        steps_aside: bool,
    ) -> Result<Option<HoursWait>, Refusal> {
        let mut state = self.handle.queue.lock();
        let place = &self.place;
        match self.position {
            Position::Waiting if !steps_aside => return Ok(None),
            Position::Waiting => {
                state.lanes.leave(place, &self.id, false);
                self.position = Position::Out;
            }
            _ if state.awaiting_hours.has_room(place, self.max_queue) => {}
            _ => {
                let cause = format!(
                    "{} requests are already waiting for the hours of {}",
                    state.awaiting_hours.waiting(),
                    self.handle.site.host
                );
                return Err(Reason::QueueFull.because(cause).retry_after(length));
            }
        }
        let id = WaiterId::default();
        state.awaiting_hours.join(place, &id, false);
        Ok(Some(HoursWait {
            queue: self.handle.queue.clone(),
            place: place.clone(),
            id,
        }))
    }

    /// Queues ahead of all other clients, for a request that theirs may be waiting for.
    pub fn go_first(&mut self) {
        self.place.rank = Rank::Urgent;
        let mut state = self.handle.queue.lock();
        state.arrivals.leave(&self.source, &self.id);
        state.lanes.join(&self.place, &self.id, false);
        self.position = Position::Waiting;
    }

    /// Queues again, ahead of the client's later requests, to send a request a second time.
    pub fn rejoin(&mut self) {
        self.handle
            .queue
            .lock()
            .lanes
            .join(&self.place, &self.id, true);
        self.position = Position::Waiting;
    }

    /// Whether an earlier request of this client and origin has yet to join the queue.
    fn is_behind_an_arrival(&self) -> bool {
        self.position == Position::Arriving
            && !self
                .handle
                .queue
                .lock()
                .arrivals
                .is_first(&self.source, &self.id)
    }

    async fn wait_for_arrivals(&self) {
        while self.is_behind_an_arrival() {
            self.id.notified().await;
        }
    }

    /// A slot, if nothing in this process is in the way.
    fn reserve(&self, terms: Terms, progress: &Arc<Progress>) -> Result<Option<Slot>, Refusal> {
        let mut state = self.handle.queue.lock();
        Ok(self.outlook(&mut state, now(), terms)?.is_free.then(|| {
            state.in_flight.start(progress, terms);
            Slot::new(self.handle.clone(), progress.clone(), terms)
        }))
    }

    /// Gives the slot back if another process is in the way, and fails if the client is stopped.
    async fn clear_with_store(
        &mut self,
        mut slot: Slot,
        terms: Terms,
        progress: &Arc<Progress>,
    ) -> Result<Option<Slot>, Refusal> {
        let handle = &self.handle;
        // A host with no gap for anyone is spared the turn in the store, unless it has a floor.
        let has_gap =
            || !terms.longest_gap.is_zero() || !handle.queue.lock().history.floor(now()).is_zero();
        // The store's answer may bring a floor.
        let needs_a_turn = has_gap() || !handle.admit().await || has_gap();
        if let Some(store) = handle.store.as_ref().filter(|_| needs_a_turn) {
            let (queue, progress) = (handle.queue.clone(), progress.clone());
            let has_stalled = move || queue.lock().in_flight.has_stalled(now(), &progress);
            let busy_since = self.store_wait.and_then(|wait| wait.busy_since);
            // The question itself may earn a ticket, which must be withdrawn if the client leaves.
            self.store_wait = Some(StoreWait::after(Duration::ZERO, Duration::ZERO));
            let (permission, snapshot) = store
                .take(&handle.site, &handle.requester, terms, has_stalled)
                .await?;
            if let Some(snapshot) = snapshot {
                handle.queue.lock().history.adopt(snapshot);
            }
            match permission {
                Permission::Granted(lease) => slot.lease = Some(Box::new(lease)),
                Permission::Later {
                    earliest,
                    ask_again,
                } => {
                    self.store_wait = Some(StoreWait {
                        busy_since: earliest.is_zero().then(|| busy_since.unwrap_or_else(now)),
                        ..StoreWait::after(earliest, ask_again)
                    });
                    return Ok(None);
                }
            }
            self.store_wait = None;
        }
        let verdict = handle.let_through(&mut handle.queue.lock());
        verdict.map(|()| Some(slot))
    }

    fn outlook(&self, state: &mut State, now: Instant, terms: Terms) -> Result<Outlook, Refusal> {
        self.handle.check(state, now)?;
        let terms = terms.at_least(state.history.floor(now));
        let mut outlook = state.in_flight.outlook(now, terms);
        if let Some(store_wait) = self
            .store_wait
            .filter(|store_wait| now < store_wait.ask_again)
        {
            outlook.is_free = false;
            outlook.earliest = outlook.earliest.max(store_wait.earliest);
            outlook.look_again = outlook.look_again.map(|at| at.max(store_wait.ask_again));
        }
        if !state.lanes.is_first(&self.place, &self.id) {
            (outlook.is_free, outlook.look_again) = (false, None);
        }
        let next_turn = outlook.earliest - now;
        // Any other refusal waits for the deadline, or a client that retries would burn its list.
        let refusal = if next_turn > self.max_wait {
            Reason::WaitTooLong.because(format!(
                "the next turn at {} is {} away, and max_wait is {}",
                self.handle.site.host,
                duration(next_turn),
                duration(self.max_wait)
            ))
        } else if now >= self.deadline && !outlook.is_free {
            self.out_of_time(state, now, terms)
        } else {
            return Ok(outlook);
        };
        Err(refusal.retry_after(next_turn))
    }

    /// The refusal for a request that has waited as long as it may.
    fn out_of_time(&self, state: &State, now: Instant, terms: Terms) -> Refusal {
        let limit = self.deadline - self.place.arrived;
        let host = &self.handle.site.host;
        let cause = format!("no turn at {host} came within {}", duration(limit));
        let elsewhere = self.store_wait.and_then(|wait| wait.busy_since);
        let busy_since = state.in_flight.full_since(terms).or(elsewhere);
        match busy_since.map(|since| now - since) {
            Some(busy_for) if busy_for > limit / 2 => Reason::WaitTooLong
                .because(format!(
                    "{cause}, because one exchange with it has taken {} so far",
                    duration(busy_for)
                ))
                .cured_by("Try again when that has ended, or raise concurrency for this host"),
            _ if self.place.will_wait => Reason::WaitTooLong
                .because(cause)
                .cured_by("Try again later, send fewer requests at once, or raise [pace] max_hold"),
            _ => Reason::WaitTooLong.because(cause),
        }
    }
}

impl Drop for QueueEntry {
    fn drop(&mut self) {
        if let (Some(store), Some(_)) = (&self.handle.store, self.store_wait)
            && self.place.rank != Rank::WithPage
        {
            store.withdraw(&self.handle.site);
        }
        match self.position {
            Position::Arriving => self
                .handle
                .queue
                .lock()
                .arrivals
                .leave(&self.source, &self.id),
            Position::Waiting => {
                let lanes = &mut self.handle.queue.lock().lanes;
                if self.is_asleep && !self.place.will_wait {
                    lanes.note_give_up(&self.place);
                }
                lanes.leave(&self.place, &self.id, false);
            }
            Position::Out => {}
        }
    }
}
