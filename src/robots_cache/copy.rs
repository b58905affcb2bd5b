//! What one agent name knows of an origin's robots.txt, and what follows from it as time passes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::validators::Validators;
use crate::config::Config;
use crate::http::Origin;
use crate::rules::host_policy::OnAuthError;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::{MAX_AGE, Robots};
use crate::rules::robots_fetch::Setback;

/// The rules to obey, or why nothing may be fetched.
pub type Standing = Result<Arc<Robots>, Refusal>;

/// One agent name's copy of an origin's robots.txt.
#[derive(Clone, Default)]
pub struct AgentCopy {
    /// The last good file, and when it was fetched or renewed.
    pub good: Option<(Instant, Arc<File>)>,
    /// Set if the last fetch ended so.
    pub setback: Option<Box<(Instant, Setback)>>,
}

/// A robots.txt as it was served. The names that were served the same one share it.
pub struct File {
    pub robots: Arc<Robots>,
    pub validators: Validators,
}

/// What the config makes of a setback.
enum Effect<'a> {
    NoRules,
    ShutOut(u16),
    Unknown {
        cause: &'a str,
        retry_after: Option<Duration>,
        /// A failure must not let an agent that was shut out back in on the rules from before.
        may_stand_in: bool,
    },
}

impl AgentCopy {
    /// `None` if it is time to fetch.
    pub fn standing(&self, now: Instant, config: &Config, origin: &Origin) -> Option<Standing> {
        if now >= self.fresh_until(config, origin)? {
            return None;
        }
        self.last_standing(now, config, origin)
    }

    /// When it is time to fetch. `None` if there has been no fetch.
    pub fn fresh_until(&self, config: &Config, origin: &Origin) -> Option<Instant> {
        let lasts = match self.setback.as_deref() {
            Some((_, setback)) => Effect::of(setback, config, origin).lasts(config),
            None => config.robots.ttl,
        };
        Some(self.updated()? + lasts)
    }

    /// What the last fetch means, however long ago it was. `None` if there has been none.
    pub fn last_standing(
        &self,
        now: Instant,
        config: &Config,
        origin: &Origin,
    ) -> Option<Standing> {
        let Some((at, setback)) = self.setback.as_deref() else {
            return Some(Ok(self.file()?.robots.clone()));
        };
        let effect = Effect::of(setback, config, origin);
        let left = (*at + effect.lasts(config)).saturating_duration_since(now);
        Some(self.under(effect, now, left, origin))
    }

    /// Takes in a file that was fetched or renewed, and returns its rules.
    pub fn succeed(&mut self, now: Instant, file: Arc<File>) -> Standing {
        let robots = file.robots.clone();
        self.good = Some((now, file));
        self.setback = None;
        Ok(robots)
    }

    /// Takes in a setback, and returns what it means at that moment.
    pub fn suffer(
        &mut self,
        now: Instant,
        config: &Config,
        origin: &Origin,
        mut setback: Setback,
    ) -> Standing {
        if let Setback::Failed {
            follows_auth_error, ..
        } = &mut setback
            && let Some((_, previous)) = self.setback.as_deref()
        {
            *follows_auth_error |= previous.is_after_auth_error();
        }
        let effect = Effect::of(&setback, config, origin);
        let left = effect.lasts(config);
        let standing = self.under(effect, now, left, origin);
        self.setback = Some(Box::new((now, setback)));
        standing
    }

    /// Takes in another process's newer copy.
    pub fn adopt(&mut self, newer: Self, config: &Config, origin: &Origin) {
        let fetched = |copy: &Self| copy.good.as_ref().map(|(fetched, _)| *fetched);
        if fetched(&newer) > fetched(self) {
            self.good = newer.good;
        }
        let renewed = fetched(self);
        self.setback
            .take_if(|own| newer.setback.is_none() || renewed > Some(own.0));
        if let Some((at, setback)) = newer.setback.map(|setback| *setback) {
            let _ = self.suffer(at, config, origin, setback);
        }
    }

    /// The last good rules, while they are young enough to stand in (RFC 9309 §2.4).
    pub fn stand_in(&self, now: Instant) -> Option<Arc<Robots>> {
        let (fetched, file) = self.good.as_ref()?;
        (now < *fetched + MAX_AGE).then(|| file.robots.clone())
    }

    pub fn file(&self) -> Option<&Arc<File>> {
        self.good.as_ref().map(|(_, file)| file)
    }

    /// When its last fetch ended.
    pub fn updated(&self) -> Option<Instant> {
        let setback = self.setback.as_ref().map(|setback| setback.0);
        setback.or(self.good.as_ref().map(|(fetched, _)| *fetched))
    }

    fn under(&self, effect: Effect, now: Instant, left: Duration, origin: &Origin) -> Standing {
        match effect {
            Effect::NoRules => Ok(self.stand_in(now).unwrap_or_default()),
            Effect::ShutOut(status) => Err(Reason::RobotsAuthError.because(format!(
                "{origin}/robots.txt answered {status}, so this agent is taken to be unwelcome"
            ))),
            // With no recent copy nothing may be fetched (RFC 9309 §2.3.1.4).
            Effect::Unknown {
                cause,
                may_stand_in,
                ..
            } => self.stand_in(now).filter(|_| may_stand_in).ok_or_else(|| {
                Reason::RobotsUnreachable
                    .because(format!(
                        "the rules in {origin}/robots.txt are unknown: {cause}"
                    ))
                    .retry_after(left)
            }),
        }
    }
}

impl<'a> Effect<'a> {
    fn of(setback: &'a Setback, config: &Config, origin: &Origin) -> Self {
        match *setback {
            Setback::Unavailable { .. } => Self::NoRules,
            Setback::AuthError {
                status,
                is_challenge,
            } => match config.on_auth_error(&origin.host) {
                OnAuthError::Deny => Self::ShutOut(status),
                OnAuthError::Allow if is_challenge => Self::Unknown {
                    cause: "the site answered with a challenge",
                    retry_after: None,
                    may_stand_in: true,
                },
                OnAuthError::Allow => Self::NoRules,
            },
            Setback::Failed {
                ref cause,
                retry_after,
                follows_auth_error,
                ..
            } => Self::Unknown {
                cause,
                retry_after,
                may_stand_in: !follows_auth_error
                    || matches!(config.on_auth_error(&origin.host), OnAuthError::Allow),
            },
        }
    }

    fn lasts(&self, config: &Config) -> Duration {
        match self {
            Self::NoRules => config.robots.ttl,
            Self::ShutOut(_) => config.robots.error_ttl,
            Self::Unknown { retry_after, .. } => {
                config.robots.error_ttl.max(retry_after.unwrap_or_default())
            }
        }
    }
}
