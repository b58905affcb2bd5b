//! Gathers a request's one decision, and reports it however the request ends.

use std::pin::pin;
use std::sync::Arc;

use http::{Method, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::Proxy;
use super::session::Session;
use crate::gate::Ruling;
use crate::http::Target;
use crate::rules::clients::Mode;
use crate::rules::decision::{Decision, Ending, LONG_HOLD};
use crate::rules::host_policy::{Action, HostEntry};
use crate::rules::identity::Agent;
use crate::rules::pace::Forecast;
use crate::rules::refusal::Refusal;

/// A shutdown may drop a request at any point, so the decision is reported on drop.
pub struct DecisionGuard {
    proxy: Arc<Proxy>,
    decision: Decision,
    opened: Instant,
    waiting_since: Option<Instant>,
    sent_at: Option<Instant>,
    is_void: bool,
    was_held: bool,
}

impl DecisionGuard {
    pub fn open(session: &Session, method: &Method) -> Self {
        let proxy = session.proxy.clone();
        let run = proxy.job.as_ref().map(|job| job.run.clone());
        let decision = Decision::new(session.client.clone(), run, method.clone());
        Self {
            proxy,
            decision,
            opened: Instant::now(),
            waiting_since: None,
            sent_at: None,
            is_void: false,
            was_held: false,
        }
    }

    pub fn aimed_at(&mut self, target: &Target, action: Action) {
        (self.decision.target, self.decision.action) = (Some(target.clone()), action);
    }

    pub fn belongs_to(&mut self, client: &Arc<str>) {
        self.decision.client = client.clone();
    }

    pub fn sent_as(&mut self, agent: &Agent, entry: &HostEntry) {
        self.decision.set_sender(agent, entry);
    }

    /// Returns the refusal, unless report mode only notes it.
    pub fn judged(&mut self, verdict: Ruling, mode: Mode) -> Result<(), Refusal> {
        self.decision.would_refuse = verdict.enter_in(&mut self.decision);
        let is_enforced =
            |refusal: &mut Refusal| mode == Mode::Enforce || !refusal.reason.is_only_reported();
        self.decision
            .would_refuse
            .take_if(is_enforced)
            .map_or(Ok(()), Err)
    }

    /// Times a wait for a turn, and tells the observers if it is a long one.
    pub async fn wait<T>(&mut self, forecast: Forecast, turn: impl Future<Output = T>) -> T {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        self.decision.forecast.get_or_insert(forecast);
        let mut turn = pin!(turn);
        if !self.was_held {
            if let Ok(soon) = timeout_at(since + LONG_HOLD, &mut turn).await {
                return soon;
            }
            self.was_held = true;
            self.proxy.observer.held(&self.decision);
        }
        turn.await
    }

    pub fn stop_waiting(&mut self) {
        self.decision.wait += self
            .waiting_since
            .take()
            .map(|since| since.elapsed())
            .unwrap_or_default();
    }

    pub fn so_far(&self) -> &Decision {
        &self.decision
    }

    pub fn sent(&mut self, at: std::time::Instant) {
        self.sent_at = Some(at.into());
    }

    pub fn forwarded(&mut self, status: StatusCode) {
        self.decision.ending = Ending::Allowed(Some(status.as_u16()));
    }

    pub fn refused(&mut self, status: StatusCode, refusal: Refusal) {
        self.decision.ending = Ending::Refused(Some(status.as_u16()), refusal);
    }

    /// An intercepted CONNECT decides nothing: the requests inside it do.
    pub fn void(&mut self) {
        self.is_void = true;
    }
}

impl Drop for DecisionGuard {
    fn drop(&mut self) {
        if !self.is_void {
            self.stop_waiting();
            let now = Instant::now();
            self.decision.elapsed = now - self.opened;
            self.decision.with_site = self.sent_at.map(|sent| now - sent);
            self.proxy.observer.decided(&self.decision);
        }
    }
}
