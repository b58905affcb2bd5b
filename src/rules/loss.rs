//! The answers by which a site costs a job its URL, each with the cure that fits.

use super::answer::SiteAnswer;
use super::refusal::Reason;

/// A site's answer that costs the job its URL.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum SiteLoss {
    Challenge,
    /// A 402 or 403 that led to a stop, or came during one.
    Denial,
    TooFast,
    ServerError,
}

impl SiteLoss {
    /// `None` for a 402 or 403, since only its streak can tell.
    pub fn of(answer: &SiteAnswer) -> Option<Self> {
        match answer.status? {
            _ if answer.challenge.is_some() => Some(Self::Challenge),
            429 => Some(Self::TooFast),
            500.. => Some(Self::ServerError),
            _ => None,
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Challenge => "the site answered with a challenge",
            Self::Denial => "the site answered 402 or 403, page after page",
            Self::TooFast => "the site answered 429",
            Self::ServerError => "the site answered with a server error",
        }
    }

    pub fn cure(self) -> &'static str {
        match self {
            Self::Challenge | Self::Denial => Reason::SiteRefusing.cure(),
            Self::TooFast => {
                "Give it a [[hosts]] entry with a longer delay, and try those URLs again"
            }
            Self::ServerError => "Try again later, and slow down if it goes on",
        }
    }
}
