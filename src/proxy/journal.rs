//! Gathers a request's one decision, and reports it however the request ends.

use std::time::Duration;

use http::{Method, StatusCode};
use tokio::time::Instant;

use super::session::Session;
use crate::log;
use crate::rules::decision::{Decision, Ending};
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::refusal::Refusal;
use crate::rules::robots::Citation;
use crate::rules::target::Target;

/// A disconnect drops the request's handler, so the decision is reported on drop.
pub struct Journal {
    decision: Decision,
    waiting_since: Option<Instant>,
    is_void: bool,
}

impl Journal {
    pub fn open(session: &Session, method: &Method) -> Self {
        let decision = Decision {
            client: session.client.clone(),
            method: method.clone(),
            target: None,
            action: Action::Enforce,
            agent: None,
            allowed_by: None,
            wait: Duration::ZERO,
            sent: false,
            ending: Ending::Abandoned,
        };
        Self { decision, waiting_since: None, is_void: false }
    }

    pub fn aimed_at(&mut self, target: &Target, action: Action) {
        (self.decision.target, self.decision.action) = (Some(target.clone()), action);
    }

    pub fn sent_as(&mut self, agent: &Agent) {
        self.decision.agent.clone_from(&agent.name);
    }

    pub fn allowed_by(&mut self, rule: Option<Citation>) {
        self.decision.allowed_by = rule;
    }

    pub fn start_waiting(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub fn stop_waiting(&mut self) {
        self.decision.wait +=
            self.waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
    }

    pub fn waited(&self) -> Duration {
        self.decision.wait
    }

    pub fn sent(&mut self) {
        self.decision.sent = true;
    }

    pub fn forwarded(&mut self, status: StatusCode) {
        self.decision.ending = Ending::Forwarded(status.as_u16());
    }

    pub fn refused(&mut self, status: StatusCode, refusal: Refusal) {
        self.decision.ending = Ending::Refused(status.as_u16(), refusal);
    }

    /// An intercepted CONNECT decides nothing: the requests inside it do.
    pub fn void(&mut self) {
        self.is_void = true;
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        if !self.is_void {
            self.stop_waiting();
            log::decision(&self.decision);
        }
    }
}
