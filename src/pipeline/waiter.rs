//! Holds an allowed request until its hours are open and its turn has come.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::decision_guard::DecisionGuard;
use super::identify::SiteRequest;
use super::visit;
use crate::gate::{Allowed, Case};
use crate::http::Origin;
use crate::pacing::{Pacer, Place, QueueEntry, Rank, Slot, Turn};
use crate::progress::now;
use crate::rules::clients::Mode;
use crate::rules::host_policy::Action;
use crate::rules::pace::Forecast;
use crate::rules::refusal::Refusal;
use crate::signing::Signer;
use crate::upstream::{Permit, Settings};

/// One request's dealings with the pacer, across all of its verdicts.
pub struct Waiter<'a> {
    request: &'a SiteRequest<'a>,
    /// `None` for a request that is not paced.
    entry: Option<QueueEntry>,
    arrived: Instant,
    /// The end of `max_wait` or `max_hold`, for hours and the queue together.
    deadline: Option<Instant>,
    had_a_turn: bool,
}

/// A page's permit: a verdict, and the turn that was taken with no wait in the queue since.
pub struct PagePermit<'a> {
    allowed: Allowed<'a>,
    slot: Option<Slot>,
    timeout: Option<Duration>,
}

impl<'a> Waiter<'a> {
    pub fn new(request: &'a SiteRequest) -> Self {
        Self {
            request,
            entry: None,
            arrived: now(),
            deadline: None,
            had_a_turn: false,
        }
    }

    /// Fixes the request's order among its client's before it is judged.
    ///
    /// Returns the moment by which its hours must open.
    pub fn join(&mut self, pacer: &Pacer, case: &Case) -> Result<Instant, Refusal> {
        let limits = &case.settings.config.pace;
        let longest = match self.request.timeout {
            Some(_) => limits.max_hold,
            None => limits.max_wait,
        };
        let deadline = *self.deadline.get_or_insert(self.arrived + longest);
        let had_a_turn = std::mem::take(&mut self.had_a_turn);
        match &mut self.entry {
            _ if !case.is_paced() => self.entry = None,
            // Its turn was voided or its connection died, which must not cost it its order.
            Some(entry) if had_a_turn => entry.rejoin(),
            None if case.mode == Mode::Enforce => {
                let origin = &case.target.origin;
                let config = &case.settings.config;
                self.entry = Some(pacer.arrive(config, origin, self.place(case), deadline)?);
            }
            // An entry stays, so a reload into report mode drains a queue at its pace.
            Some(entry) => entry.note_awake(),
            None => {}
        }
        Ok(deadline.min(now() + limits.max_wait))
    }

    fn place(&self, case: &Case) -> Place {
        let is_with_page = self.request.is_in_visit && visit::is_with_page(case);
        Place {
            client: case.client.clone(),
            job: self.request.job.clone(),
            arrived: self.arrived,
            will_wait: self.request.timeout.is_some(),
            rank: if is_with_page || case.question().is_only_halted() {
                Rank::WithPage
            } else {
                Rank::Page
            },
        }
    }

    /// Gives up the request's order, so that no later one waits behind it. It may join again.
    pub fn leave(&mut self) {
        self.entry = None;
    }

    /// The end of all its waiting.
    pub fn deadline(&self) -> Instant {
        self.deadline.unwrap_or_else(now)
    }

    /// A permit, if the request may go now. Otherwise it waits and returns `None`, to be judged again.
    pub async fn turn<'b>(
        &mut self,
        allowed: Allowed<'b>,
        decision: &mut DecisionGuard<'_>,
    ) -> Result<Option<PagePermit<'b>>, Refusal> {
        let settings = &allowed.case().settings;
        if !allowed.closed_for()?.is_zero() {
            self.wait_for_hours(&allowed, decision).await?;
            return Ok(None);
        }
        if settings.is_replaced() {
            return Ok(None);
        }
        let Some(entry) = &mut self.entry else {
            return Ok(Some(self.permit(allowed, None, decision)));
        };
        let terms = if self.request.is_in_visit {
            visit::terms_of_file(&allowed, decision)
        } else {
            allowed.terms()
        };
        let forecast = match entry.try_go(terms, &self.request.progress).await? {
            Turn::Now(slot) => return Ok(Some(self.permit(allowed, Some(slot), decision))),
            Turn::Later(forecast) => forecast,
        };
        let wait = pin!(settings.until_replaced(entry.wait(terms)));
        decision.wait(forecast, wait).await.transpose()?;
        Ok(None)
    }

    fn permit<'b>(
        &mut self,
        allowed: Allowed<'b>,
        slot: Option<Slot>,
        decision: &mut DecisionGuard<'_>,
    ) -> PagePermit<'b> {
        self.had_a_turn = true;
        decision.stop_waiting();
        PagePermit {
            allowed,
            slot,
            timeout: self.request.timeout,
        }
    }

    async fn wait_for_hours(
        &mut self,
        allowed: &Allowed<'_>,
        decision: &mut DecisionGuard<'_>,
    ) -> Result<(), Refusal> {
        let length = allowed.closed_for()?;
        let _counted = match &mut self.entry {
            // Visit-time binds one agent, whose entry must not hold up the others.
            Some(entry) => entry.wait_for_hours(length, allowed.has_visit_time())?,
            None => None,
        };
        let forecast = Forecast {
            next_turn: length,
            is_outside_hours: true,
            ..Forecast::default()
        };
        let wait = pin!(allowed.case().settings.until_replaced(sleep(length)));
        decision.wait(forecast, wait).await;
        Ok(())
    }
}

impl PagePermit<'_> {
    pub fn allowed(&self) -> &Allowed<'_> {
        &self.allowed
    }

    pub fn case(&self) -> &Case<'_> {
        self.allowed.case()
    }
}

impl Permit for PagePermit<'_> {
    type Receipt = Option<Slot>;

    fn settings(&self) -> &Arc<Settings> {
        &self.case().settings
    }

    fn origin(&self) -> &Origin {
        &self.case().target.origin
    }

    fn signer(&self) -> Option<&Signer> {
        let case = self.case();
        let signer = case.agent.signer.as_deref();
        signer.filter(|_| case.action() == Action::Enforce)
    }

    fn dial_limit(&self) -> Option<Duration> {
        self.timeout
    }

    /// The turn is confirmed first, since that may wait for the store.
    async fn confirm(&mut self, has_dialled: bool) -> bool {
        if let Some(slot) = &mut self.slot
            && !slot.confirm(has_dialled).await
        {
            return false;
        }
        self.allowed.still_stands()
    }

    fn spend(mut self) -> Option<Slot> {
        if let Some(slot) = &mut self.slot {
            slot.sent();
        }
        self.slot
    }
}
