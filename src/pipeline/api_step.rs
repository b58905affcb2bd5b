//! What is particular to API calls in the life of a request.

use super::Context;
use super::identify::SiteRequest;
use crate::gate::Case;
use crate::rules::api_call::{is_api_call, with_cure};
use crate::rules::decision::Decision;
use crate::rules::grant::Grant;
use crate::rules::host_policy::Action;
use crate::rules::refusal::Refusal;

/// Holds an API call that passes to what crawling has left in force at its host.
pub async fn restrain(cx: &Context, case: &mut Case<'_>, decision: &mut Decision) {
    case.grant = Some(Grant::ApiCall(cx.gate.restraints.on(case).await));
    decision.is_paced = case.is_paced();
}

/// A function that names `api_calls = "pass"` in the refusal of an API call that was checked as crawling.
pub fn cure_namer<'a>(
    request: &'a SiteRequest,
    decision: &Decision,
) -> impl Fn(Refusal) -> Refusal + Copy + use<'a> {
    let is_checked = decision.action == Action::Enforce && decision.grant.is_none();
    let head = &request.head;
    move |refusal| {
        if is_checked && is_api_call(&head.method, &head.fields) {
            with_cure(refusal)
        } else {
            refusal
        }
    }
}
