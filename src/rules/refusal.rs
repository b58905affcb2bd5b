//! Every reason for which crawlgate answers a request itself.

use std::time::Duration;

use super::robots::Citation;

/// The cure for an `upstream-timeout` that the request's `Crawlgate-Timeout` caused.
pub const RAISE_OWN_TIMEOUT: &str = "Try again later, or raise the client's own time-out";

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reason {
    AuthRequired,
    RobotsDisallow,
    RobotsAuthError,
    RobotsUnreachable,
    UsageReserved,
    OutsideHours,
    SiteRefusing,
    HostBlocked,
    AddressDenied,
    IdentityRequired,
    WaitTooLong,
    QueueFull,
    BudgetSpent,
    BadRequest,
    HostMismatch,
    UpstreamDns,
    UpstreamConnect,
    UpstreamTls,
    UpstreamProtocol,
    UpstreamTimeout,
    NotCached,
    Overloaded,
    PaceStoreDown,
    ShuttingDown,
}

impl Reason {
    pub const ALL: [Self; 24] = [
        Self::RobotsDisallow,
        Self::RobotsAuthError,
        Self::RobotsUnreachable,
        Self::UsageReserved,
        Self::OutsideHours,
        Self::SiteRefusing,
        Self::HostBlocked,
        Self::AddressDenied,
        Self::IdentityRequired,
        Self::WaitTooLong,
        Self::QueueFull,
        Self::BudgetSpent,
        Self::AuthRequired,
        Self::BadRequest,
        Self::HostMismatch,
        Self::UpstreamDns,
        Self::UpstreamConnect,
        Self::UpstreamTls,
        Self::UpstreamProtocol,
        Self::UpstreamTimeout,
        Self::NotCached,
        Self::Overloaded,
        Self::PaceStoreDown,
        Self::ShuttingDown,
    ];

    pub fn code(self) -> &'static str {
        match self {
            Self::AuthRequired => "auth-required",
            Self::RobotsDisallow => "robots-disallow",
            Self::RobotsAuthError => "robots-auth-error",
            Self::RobotsUnreachable => "robots-unreachable",
            Self::UsageReserved => "usage-reserved",
            Self::OutsideHours => "outside-hours",
            Self::SiteRefusing => "site-refusing",
            Self::HostBlocked => "host-blocked",
            Self::AddressDenied => "address-denied",
            Self::IdentityRequired => "identity-required",
            Self::WaitTooLong => "wait-too-long",
            Self::QueueFull => "queue-full",
            Self::BudgetSpent => "budget-spent",
            Self::BadRequest => "bad-request",
            Self::HostMismatch => "host-mismatch",
            Self::UpstreamDns => "upstream-dns",
            Self::UpstreamConnect => "upstream-connect",
            Self::UpstreamTls => "upstream-tls",
            Self::UpstreamProtocol => "upstream-protocol",
            Self::UpstreamTimeout => "upstream-timeout",
            Self::NotCached => "not-cached",
            Self::Overloaded => "overloaded",
            Self::PaceStoreDown => "pace-store-down",
            Self::ShuttingDown => "shutting-down",
        }
    }

    /// `None` for the code of another release's reason.
    pub fn from_code(code: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.code() == code)
    }

    /// What to do about it.
    pub fn cure(self) -> &'static str {
        match self {
            Self::AuthRequired => {
                "Put your name and secret in the proxy's URL, as http://name:secret@host:9309, or ask its owner for them"
            }
            Self::RobotsDisallow => "Skip this URL, or ask the site's operator",
            Self::UsageReserved => "Skip this URL for this purpose, or ask the site's operator",
            Self::OutsideHours => "Try again within those hours",
            Self::SiteRefusing => {
                "Ask the site's operator for access, or slow down with a longer delay"
            }
            Self::RobotsAuthError => "Skip this site, or ask its operator",
            Self::RobotsUnreachable => "Check the URL, or try again later",
            Self::HostBlocked => "Skip this host, or change its [[hosts]] entry",
            Self::AddressDenied => "Check the URL, or private, allow and deny in [network]",
            Self::IdentityRequired => {
                "Send a User-Agent like \"AcmeBot/1.0 (+https://acme.example/bot)\", or set [identity] user_agent"
            }
            Self::WaitTooLong => {
                "Try again later, send fewer requests at once, or raise [pace] max_wait"
            }
            Self::QueueFull => "Send fewer requests at once, or raise [pace] max_queue",
            Self::BudgetSpent => "Try again after midnight UTC, or raise max_per_day",
            Self::BadRequest => "Correct the request",
            Self::HostMismatch => "Open a tunnel for each host",
            Self::UpstreamDns => "Check the host's spelling and this machine's DNS",
            Self::UpstreamConnect => "Check the host and port, or try again later",
            Self::UpstreamTls => "Take the step that the cause names, or tell the site's operator",
            Self::UpstreamProtocol => "Check the URL's scheme and port, or try again later",
            Self::UpstreamTimeout => "Try again later, or raise the time-outs in [network]",
            Self::NotCached => {
                "Fetch it once with --cache=1h and without --offline, under the same name and headers"
            }
            Self::Overloaded => "Try again shortly, with fewer requests at once",
            Self::PaceStoreDown => "Try again shortly, or check the store that [pace] store names",
            Self::ShuttingDown => "Try again when crawlgate is back",
        }
    }

    /// Whether the request was allowed, and the site or the way to it failed.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::UpstreamDns
                | Self::UpstreamConnect
                | Self::UpstreamTls
                | Self::UpstreamProtocol
                | Self::UpstreamTimeout
                | Self::NotCached
        )
    }

    /// Of the gate's refusals, whether report mode forwards the request all the same. Blocks and addresses stay enforced.
    pub fn is_only_reported(self) -> bool {
        !matches!(
            self,
            Self::HostBlocked | Self::AddressDenied | Self::NotCached
        )
    }

    pub fn because(self, cause: impl Into<String>) -> Refusal {
        Refusal {
            reason: self,
            cause: cause.into(),
            cure: self.cure(),
            rule: None,
            retry_after: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: Reason,
    /// Names origins but never a request's path or query, which may hold secrets.
    pub cause: String,
    /// What to do about it: the reason's own cure, unless the cause calls for another.
    pub cure: &'static str,
    pub rule: Option<Citation>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// The refusal for a bound or a resource of this process that has run out for the moment.
    pub fn overloaded(cause: impl Into<String>) -> Self {
        Reason::Overloaded
            .because(cause)
            .retry_after(Duration::from_secs(10))
    }

    pub fn cured_by(self, cure: &'static str) -> Self {
        Self { cure, ..self }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }
}
