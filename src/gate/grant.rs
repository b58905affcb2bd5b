//! Finds whether a request has a grant, and what follows from one.

use std::time::Duration;

use jiff::Timestamp;

use super::Question;
use crate::config::Config;
use crate::http::Target;
use crate::rules::api_call::Restraint;
use crate::rules::grant::Grant;
use crate::rules::host_policy::Action;
use crate::rules::pace::Terms;
use crate::rules::permits::PermitEntry;

/// Any gap above zero makes a request take its turn in the store, where others' pauses are.
const SHARED_GAP: Duration = Duration::from_millis(1);

/// The grant for a client's request. An API call's [`Restraint`] is for the running proxy to fill in.
pub fn grant_for(
    config: &Config,
    target: &Target,
    client: &str,
    is_passed_api_call: bool,
    now: impl FnOnce() -> Timestamp,
) -> Option<Grant> {
    if (config.permits.is_empty() && !is_passed_api_call)
        || config.entry(&target.origin.host).action != Action::Enforce
    {
        return None;
    }
    match config.permits.covering(target, client, now()) {
        // A pace that the owner has named holds for API calls too.
        Some(permit) if permit.delay.is_some() || !is_passed_api_call => {
            Some(Grant::Permit(permit.clone()))
        }
        _ => is_passed_api_call.then_some(Grant::ApiCall(Restraint::None)),
    }
}

impl Question<'_> {
    /// The action of the host's entry, or `Exempt` for an API call that passes.
    pub fn action(&self) -> Action {
        match self.grant {
            Some(Grant::ApiCall(_)) => Action::Exempt,
            _ => self.config.entry(&self.target.origin.host).action,
        }
    }

    pub fn permit(&self) -> Option<&PermitEntry> {
        self.grant?.permit()
    }

    /// Whether the request waits in its host's queue.
    pub fn is_paced(&self) -> bool {
        let entry = self.config.entry(&self.target.origin.host);
        match self.grant {
            Some(Grant::ApiCall(restraint)) => *restraint != Restraint::None || entry.sets_a_pace(),
            _ => entry.is_paced(),
        }
    }

    /// Whether it is an API call that is in the queue only to meet a pause or a stop.
    pub fn is_only_halted(&self) -> bool {
        matches!(self.grant, Some(Grant::ApiCall(Restraint::Halt)))
            && !self.config.entry(&self.target.origin.host).sets_a_pace()
    }

    /// What the grant makes of the usual terms.
    pub(super) fn granted(&self, usual: Terms) -> Terms {
        let gap = match self.grant {
            None | Some(Grant::ApiCall(Restraint::None)) => return usual,
            Some(Grant::Permit(permit)) => permit.delay.unwrap_or(usual.gap),
            Some(Grant::ApiCall(Restraint::Gap(asked))) => usual.gap.max(*asked),
            Some(Grant::ApiCall(Restraint::Halt)) => {
                let shared = Terms {
                    longest_gap: usual.longest_gap.max(SHARED_GAP),
                    ..usual
                };
                if !self.is_only_halted() {
                    return shared;
                }
                // Like a page's file, it obeys pauses and takes no notice of the pages' gaps.
                return Terms {
                    concurrency: usize::MAX,
                    ..shared.with_page(Duration::ZERO)
                };
            }
        };
        Terms {
            gap,
            longest_gap: usual.longest_gap.max(gap),
            ..usual
        }
    }
}
