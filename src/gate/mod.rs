//! From a request to a verdict: the one path that the proxy, `check` and `explain` share.

mod allowed;
mod budgets;
mod grant;
mod lookup;
mod restraints;
mod screen;

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;

pub use self::allowed::{Allowed, Case, Gate};
pub use self::budgets::Budgets;
pub use self::grant::grant_for;
pub use self::lookup::{FreshLookup, OneOff, SiteLookup, fetcher};
pub use self::restraints::Restraints;
pub use self::screen::Screen;
use crate::config::Config;
use crate::http::Target;
use crate::rules::api_call::Restraint;
use crate::rules::decision::Decision;
use crate::rules::grant::Grant;
use crate::rules::host_policy::Action;
use crate::rules::hours::{Hours, until_open};
use crate::rules::identity::Agent;
use crate::rules::pace::{LONGEST_ASKED, Terms};
use crate::rules::purpose::Purpose;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::{Citation, Robots};

/// What the gate is asked: may this agent have this URL?
pub struct Question<'a> {
    pub config: &'a Arc<Config>,
    pub method: &'a Method,
    pub target: &'a Target,
    pub agent: &'a Agent,
    pub purposes: &'a [Purpose],
    /// From [`grant_for`].
    pub grant: Option<&'a Grant>,
}

/// The gate's answer, with what the site asks of the pace.
pub struct Ruling {
    /// The Allow line that decided, if one did, or the refusal.
    pub outcome: Result<Option<Citation>, Refusal>,
    /// The site's own Crawl-delay for this agent.
    pub crawl_delay: Option<Duration>,
    /// The larger of that and its Request-rate's gap, unless a permit has its own.
    asked_gap: Option<Duration>,
    /// `None` also if it is not to be obeyed.
    pub visit_time: Option<Hours>,
    /// The robots.txt that was consulted.
    pub robots: Option<Arc<Robots>>,
}

impl Ruling {
    /// Notes the verdict in a decision, and returns the refusal if there is one.
    pub fn enter_in(&self, decision: &mut Decision) -> Option<Refusal> {
        decision.asked_gap = self.asked_gap;
        decision.robots_digest = self.robots.as_ref().map(|robots| robots.digest);
        decision.allowed_by = self.outcome.as_ref().ok().cloned().flatten();
        self.outcome.as_ref().err().cloned()
    }
}

impl Question<'_> {
    pub async fn judge(&self, lookup: &impl SiteLookup) -> Ruling {
        self.rule_by(self.rules_to_obey(lookup).await)
    }

    /// The ruling by these rules, by none, or by a refusal that came before any rules.
    fn rule_by(&self, rules: Result<Option<Arc<Robots>>, Refusal>) -> Ruling {
        let granted_gap = match self.grant {
            Some(Grant::Permit(permit)) => permit.delay,
            Some(Grant::ApiCall(Restraint::Gap(gap))) => Some(*gap),
            _ => None,
        };
        let is_permitted = self.permit().is_some();
        let robots = match rules {
            Ok(Some(robots)) => robots,
            without_rules => {
                return Ruling {
                    outcome: without_rules.map(|_| None),
                    crawl_delay: None,
                    asked_gap: granted_gap,
                    visit_time: None,
                    robots: None,
                };
            }
        };
        let name = self.agent.name.as_deref();
        Ruling {
            outcome: if is_permitted || self.is_for_robots_txt() {
                Ok(None)
            } else {
                self.apply(&robots)
            },
            crawl_delay: robots.crawl_delay(name),
            asked_gap: granted_gap.or_else(|| robots.asked_gap(name)),
            visit_time: (self.config.robots.visit_time && !is_permitted)
                .then(|| robots.visit_time(name))
                .flatten(),
            robots: Some(robots),
        }
    }

    /// The pace that an allowed request is held to. Only a permit shortens the site's own delay.
    pub fn terms(&self, verdict: &Ruling, is_asset: bool) -> Terms {
        let entry = self.config.entry(&self.target.origin.host);
        let general = if self.action() == Action::Enforce {
            self.config.pace.delay
        } else {
            Duration::ZERO
        };
        let delay = entry.delay.unwrap_or(general);
        let asset_delay = entry.asset_delay.unwrap_or(self.config.pace.asset_delay);
        let own = if is_asset {
            delay.min(asset_delay)
        } else {
            delay
        };
        let longest_delay = verdict
            .robots
            .as_ref()
            .and_then(|robots| robots.longest_delay());
        self.granted(Terms {
            gap: own.max(verdict.asked_gap.unwrap_or_default()),
            longest_gap: delay.max(longest_delay.unwrap_or_default()),
            concurrency: entry.concurrency.unwrap_or(self.config.pace.concurrency),
            is_with_page: false,
        })
    }

    pub fn own_hours(&self) -> Option<&Hours> {
        let entry = self.config.entry(&self.target.origin.host);
        match self.action() {
            Action::Enforce => entry.hours.as_ref().or(self.config.pace.hours.as_ref()),
            Action::Exempt => entry.hours.as_ref(),
            Action::Tunnel | Action::Block => None,
        }
    }

    /// How long until our hours and the site's are both open, if that is within `patience`.
    pub fn wait_for_hours(
        &self,
        visit_time: Option<&Hours>,
        now: Timestamp,
        patience: Duration,
    ) -> Result<Duration, Refusal> {
        let named = [
            (self.own_hours(), "the configured hours"),
            (visit_time, "its Visit-time"),
        ];
        let all: Vec<_> = named.iter().filter_map(|(hours, _)| *hours).collect();
        if all.is_empty() {
            return Ok(Duration::ZERO);
        }
        let wait = until_open(&all, now);
        wait.filter(|wait| *wait <= patience).ok_or_else(|| {
            let listed: Vec<_> = named
                .iter()
                .filter_map(|(hours, name)| Some(format!("{name} ({})", (*hours)?)))
                .collect();
            let never = if wait.is_none() {
                ", which do not overlap"
            } else {
                ""
            };
            let cause = format!(
                "{} is fetched only within {}{never}",
                self.target.origin.host,
                listed.join(" and ")
            );
            Reason::OutsideHours
                .because(cause)
                .retry_after(wait.unwrap_or(LONGEST_ASKED))
        })
    }

    /// A block, the host's address, the identity, and then robots.txt: the first to refuse answers.
    async fn rules_to_obey(
        &self,
        lookup: &impl SiteLookup,
    ) -> Result<Option<Arc<Robots>>, Refusal> {
        let origin = &self.target.origin;
        if let Some(refusal) = self.config.block_on(&origin.host) {
            return Err(refusal);
        }
        lookup.judge_address(self.config, origin).await?;
        if self.action() != Action::Enforce {
            return Ok(None);
        }
        if self.config.identity.require_contact && !self.agent.has_contact {
            return Err(Reason::IdentityRequired
                .because("the User-Agent holds neither a URL nor an e-mail address"));
        }
        if self.is_for_robots_txt() {
            return Ok(lookup.held(self));
        }
        match lookup.standing(self).await {
            // The last rules that were held still say how fast the site wants to be asked.
            Err(refusal) if self.is_spared(&refusal) => Ok(lookup.held(self)),
            standing => standing.map(Some),
        }
    }

    /// Whether a permit overrides this refusal, which came in place of the site's rules.
    fn is_spared(&self, refusal: &Refusal) -> bool {
        self.permit().is_some()
            && matches!(
                refusal.reason,
                Reason::RobotsAuthError | Reason::RobotsUnreachable | Reason::NotCached
            )
    }

    /// robots.txt itself is always allowed (RFC 9309 §2.2.2).
    pub fn is_for_robots_txt(&self) -> bool {
        matches!(*self.method, Method::GET | Method::HEAD)
            && self.target.path_and_query() == "/robots.txt"
    }

    fn check_purposes(&self, robots: &Robots) -> Result<(), Refusal> {
        let (name, origin) = (self.agent.name.as_deref(), &self.target.origin);
        for &purpose in self.purposes {
            let found = robots.preference(name, self.target.path_and_query(), purpose);
            if let Some(rule) = found
                .filter(|found| found.declines)
                .map(|found| found.citation)
            {
                let purpose = purpose.name();
                let cause = match &rule {
                    Some(Citation { rule, line }) => {
                        format!("line {line} of {origin}/robots.txt declines {purpose}: \"{rule}\"")
                    }
                    None => format!(
                        "matching this URL against the signals in {origin}/robots.txt would take too long, so {purpose} counts as declined"
                    ),
                };
                return Err(Refusal {
                    rule,
                    ..Reason::UsageReserved.because(cause)
                });
            }
        }
        Ok(())
    }

    fn apply(&self, robots: &Robots) -> Result<Option<Citation>, Refusal> {
        let verdict = robots.check_target(self.agent.name.as_deref(), self.target);
        let rule = verdict.citation();
        if verdict.is_allowed() {
            return self.check_purposes(robots).map(|()| rule);
        }
        let origin = &self.target.origin;
        let cause = match &rule {
            Some(Citation { rule, line }) => {
                format!("line {line} of {origin}/robots.txt says \"{rule}\"")
            }
            None => format!(
                "matching this URL against {origin}/robots.txt would take too long, so it counts as disallowed"
            ),
        };
        Err(Refusal {
            rule,
            ..Reason::RobotsDisallow.because(cause)
        })
    }
}
