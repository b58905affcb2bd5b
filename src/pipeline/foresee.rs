//! Has report mode foresee a request's wait.

use super::decision_guard::DecisionGuard;
use super::identify::SiteRequest;
use super::{Context, visit};
use crate::gate::Allowed;
use crate::rules::clients::Mode;
use crate::rules::foresight::WaitLimits;

/// Puts a request that is about to be sent into its client's shadow queue, if it would have queued.
pub fn join(cx: &Context, request: &SiteRequest, allowed: &Allowed, decision: &mut DecisionGuard) {
    let case = allowed.case();
    // What would have been refused would have taken no turn.
    let would_queue = decision.is_paced && decision.would_refuse.is_none();
    if case.mode != Mode::Report || !would_queue || decision.shadow.is_some() {
        return;
    }
    let config = &case.settings.config;
    let mut terms = allowed.terms();
    if request.is_in_visit && visit::is_with_page(case) {
        terms = terms.with_page(visit::asset_delay(case));
    }
    let limits = WaitLimits {
        max_wait: config.pace.max_wait,
        max_hold: request.timeout.map(|_| config.pace.max_hold),
        max_queue: config.pace.max_queue,
    };
    let key = (
        case.client.clone(),
        config.queue_of(&case.target.origin.host),
    );
    // A client opens a connection because it has a request to make.
    let began = request.peer.unused_since.unwrap_or(decision.opened());
    decision.shadow = cx
        .pacer
        .shadows
        .join(key, began, terms, limits)
        .map(Box::new);
}
