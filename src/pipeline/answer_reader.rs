//! Reads a site's answer, and tells the pacer what it says.

use std::time::SystemTime;

use super::identify::SiteRequest;
use crate::gate::Case;
use crate::http::{ResponseHead, Target};
use crate::pacing::{Pacer, Slot, Watch};
use crate::rules::answer::SiteAnswer;
use crate::rules::clients::Mode;
use crate::rules::decision::Decision;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::streaks::InStreak;

/// What it takes to understand one request's answer. It may outlive the request's client.
pub struct AnswerReader {
    target: Target,
    has_authorization: bool,
    /// Stands in for the slot that a request in report mode does not have.
    watch: Option<Watch>,
}

/// A site's answer, with its place in a row of refusals.
pub struct Heard(SiteAnswer, Option<InStreak>);

impl AnswerReader {
    pub fn new(request: &SiteRequest) -> Self {
        Self {
            target: request.target.clone(),
            has_authorization: request.head.fields.get("Authorization").is_some(),
            watch: None,
        }
    }

    /// In report mode, marks a request that a stop would refuse, and has its answer counted.
    pub async fn watch(&mut self, pacer: &Pacer, case: &Case<'_>, decision: &mut Decision) {
        // What a rule would have refused would never have reached the site.
        if case.mode == Mode::Report && decision.is_paced && decision.would_refuse.is_none() {
            let host = &self.target.origin.host;
            let watched = Box::pin(pacer.watch(&case.settings.config, host, &case.client));
            if let Some((watch, refusal)) = watched.await {
                self.watch = Some(watch);
                decision.would_refuse = refusal;
            }
        }
    }

    pub fn head(self, head: &ResponseHead, slot: Option<&mut Slot>) -> Heard {
        let answer = SiteAnswer::read(
            &self.target,
            self.has_authorization,
            head.status.as_u16(),
            &head.fields,
            SystemTime::now(),
        );
        let streak = match (slot, self.watch) {
            (Some(slot), _) => slot.answered(answer),
            (None, Some(mut watch)) => watch.answered(answer),
            (None, None) => None,
        };
        Heard(answer, streak)
    }

    /// Of all the ways in which no answer can come, only silence tells of the site's load.
    pub fn failure(self, refusal: &Refusal, slot: Option<&mut Slot>) {
        if let Some(slot) = slot.filter(|_| refusal.reason == Reason::UpstreamTimeout) {
            slot.answered(SiteAnswer::silence(&self.target));
        }
    }
}

impl Heard {
    pub fn enter_in(self, decision: &mut Decision) {
        decision.answer = Some(self.0);
        decision.streak = self.1;
    }
}
