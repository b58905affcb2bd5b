//! What the user decided about particular hosts.

use std::time::Duration;

use super::hours::Hours;
use super::visit::Assets;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Action {
    #[default]
    Enforce,
    Exempt,
    Tunnel,
    Block,
}

impl Action {
    pub fn skips_robots_txt(self) -> bool {
        matches!(self, Self::Exempt | Self::Tunnel)
    }
}

/// What a 401 or 403 for robots.txt means.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum OnAuthError {
    #[default]
    Deny,
    Allow,
}

/// One `[[hosts]]` entry. What it leaves unset comes from the general settings.
#[derive(Clone, Debug, Default)]
pub struct HostEntry {
    pub action: Action,
    pub reason: Option<String>,
    /// It gives way to the user's own.
    pub is_preset: bool,
    pub delay: Option<Duration>,
    pub asset_delay: Option<Duration>,
    pub assets: Option<Assets>,
    pub concurrency: Option<usize>,
    pub shared_pace: bool,
    pub stop_after: Option<usize>,
    pub rest: Option<Duration>,
    pub max_per_day: Option<usize>,
    pub hours: Option<Hours>,
    pub on_auth_error: Option<OnAuthError>,
    pub cache_fresh: Option<Duration>,
    /// Whether it says `verify = false`, so that the hosts' certificates are not checked.
    pub skips_verification: bool,
}

impl HostEntry {
    pub fn sets_a_pace(&self) -> bool {
        self.delay.is_some()
            || self.asset_delay.is_some()
            || self.concurrency.is_some()
            || self.shared_pace
    }

    pub fn is_paced(&self) -> bool {
        match self.action {
            Action::Enforce => true,
            Action::Exempt => self.sets_a_pace(),
            Action::Tunnel | Action::Block => false,
        }
    }
}
