//! What is known of one origin's robots.txt, and what follows from it as time passes.

use std::sync::Arc;
use std::time::Instant;

use super::fetch::Fetched;
use crate::config::Config;
use crate::http::Origin;
use crate::rules::host_policy::OnAuthError;
use crate::rules::identity::Agent;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::{MAX_AGE, Robots};

const MAX_SHUT_OUT_AGENTS: usize = 32;
/// The key and the cache's own bookkeeping, roughly.
const OVERHEAD: usize = 200;

/// The rules to obey, or why nothing may be fetched.
pub type Standing = Result<Arc<Robots>, Refusal>;

#[derive(Clone, Default)]
pub struct Entry {
    good: Option<(Instant, Arc<Robots>)>,
    failure: Option<Box<Failure>>,
    /// Oldest first.
    shut_out: Vec<ShutOut>,
}

#[derive(Clone)]
struct Failure {
    cause: String,
    until: Instant,
}

/// An agent that got a 401 or 403. It stays listed until a fetch of its own gets rules.
#[derive(Clone)]
struct ShutOut {
    name: String,
    status: u16,
    at: Instant,
}

impl Entry {
    /// `None` if it is time to fetch.
    pub fn standing(
        &self,
        now: Instant,
        config: &Config,
        origin: &Origin,
        agent: &Agent,
    ) -> Option<Standing> {
        let shut_out = self
            .shut_out
            .iter()
            .find(|shut_out| agent.is_named(Some(&shut_out.name)));
        if let Some(shut_out) = shut_out {
            let standing = shut_out.standing(config, origin);
            let kept_for = if standing.is_ok() {
                config.robots.ttl
            } else {
                config.robots.error_ttl
            };
            if now < shut_out.at + kept_for {
                return Some(standing);
            }
        }
        if let Some(failure) = self.failure.as_ref().filter(|failure| now < failure.until) {
            return Some(self.despite(failure, now, agent));
        }
        let (fetched, robots) = self.good.as_ref()?;
        (shut_out.is_none() && now < *fetched + config.robots.ttl).then(|| Ok(robots.clone()))
    }

    /// Takes in a fetch, and returns what it means for the agent that made it.
    pub fn update(
        &mut self,
        now: Instant,
        config: &Config,
        origin: &Origin,
        agent: &Agent,
        fetched: Fetched,
    ) -> Standing {
        if !matches!(fetched, Fetched::Failed { .. }) {
            self.shut_out
                .retain(|shut_out| !agent.is_named(Some(&shut_out.name)));
            self.failure = None;
        }
        match fetched {
            Fetched::Rules(robots, _) => Ok(self.good.insert((now, robots)).1.clone()),
            Fetched::AuthError(status) => {
                if self.shut_out.len() == MAX_SHUT_OUT_AGENTS {
                    self.shut_out.remove(0);
                }
                let shut_out = ShutOut {
                    name: agent.name.clone().unwrap_or_default(),
                    status,
                    at: now,
                };
                let standing = shut_out.standing(config, origin);
                self.shut_out.push(shut_out);
                standing
            }
            Fetched::Failed { cause, retry_after } => {
                let until = now + config.robots.error_ttl.max(retry_after.unwrap_or_default());
                let failure = Failure::new(origin, &cause, until);
                let standing = self.despite(&failure, now, agent);
                self.failure = Some(failure.into());
                standing
            }
        }
    }

    /// Takes another process's copy, if it is the newer one.
    pub fn adopt_rules(&mut self, fetched_at: Instant, robots: Robots) {
        if self.good.as_ref().is_none_or(|(own, _)| *own < fetched_at) {
            self.good = Some((fetched_at, Arc::new(robots)));
        }
    }

    pub fn adopt_failure(&mut self, origin: &Origin, cause: &str, until: Instant) {
        self.failure = Some(Failure::new(origin, cause, until).into());
    }

    pub fn last_good(&self) -> Option<Arc<Robots>> {
        self.good.as_ref().map(|(_, robots)| robots.clone())
    }

    pub fn has_shut_out(&self, name: Option<&str>) -> bool {
        self.shut_out
            .iter()
            .any(|shut_out| shut_out.name.eq_ignore_ascii_case(name.unwrap_or("")))
    }

    pub fn bytes_held(&self) -> usize {
        let rules = self
            .good
            .as_ref()
            .map_or(0, |(_, robots)| robots.bytes_held());
        let names: usize = self
            .shut_out
            .iter()
            .map(|shut_out| size_of::<ShutOut>() + shut_out.name.len())
            .sum();
        OVERHEAD
            + size_of::<Self>()
            + rules
            + names
            + self
                .failure
                .as_ref()
                .map_or(0, |failure| failure.cause.len())
    }

    /// With no recent copy the rules are unknown, so nothing may be fetched (RFC 9309 §2.3.1.4).
    /// Another agent's copy does not stand in for one that the site last shut out.
    fn despite(&self, failure: &Failure, now: Instant, agent: &Agent) -> Standing {
        match self
            .good
            .as_ref()
            .filter(|_| !self.has_shut_out(agent.name.as_deref()))
        {
            Some((fetched, robots)) if now < *fetched + MAX_AGE => Ok(robots.clone()),
            _ => Err(Reason::RobotsUnreachable
                .because(&failure.cause)
                .retry_after(failure.until - now)),
        }
    }
}

impl Failure {
    fn new(origin: &Origin, cause: &str, until: Instant) -> Self {
        Self {
            cause: format!("the rules in {origin}/robots.txt are unknown: {cause}"),
            until,
        }
    }
}

impl ShutOut {
    fn standing(&self, config: &Config, origin: &Origin) -> Standing {
        match config.on_auth_error(&origin.host) {
            OnAuthError::Allow => Ok(Arc::default()),
            OnAuthError::Deny => Err(Reason::RobotsAuthError.because(format!(
                "{origin}/robots.txt answered {}, so this agent is taken to be unwelcome",
                self.status
            ))),
        }
    }
}
