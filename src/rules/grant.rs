//! The two ways in which a single request to a checked host is freed from its robots.txt.

use std::sync::Arc;

use super::api_call::Restraint;
use super::permits::PermitEntry;

/// Why robots.txt may not refuse a request.
#[derive(Clone, Debug)]
pub enum Grant {
    /// `api_calls = "pass"` lets it go as to an exempt host.
    ApiCall(Restraint),
    Permit(Arc<PermitEntry>),
}

impl Grant {
    pub fn permit(&self) -> Option<&PermitEntry> {
        match self {
            Self::ApiCall(_) => None,
            Self::Permit(permit) => Some(permit),
        }
    }
}
