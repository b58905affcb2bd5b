//! The verdict that lets a request go, and the check that it still stands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;

use super::lookup::CachedLookup;
use super::{Budgets, Question, Restraints, Ruling};
use crate::cache::Cache;
use crate::http::Target;
use crate::progress::now;
use crate::robots_cache::{OriginSummary, RobotsCache};
use crate::rules::clients::Mode;
use crate::rules::decision::Decision;
use crate::rules::grant::Grant;
use crate::rules::host_policy::{Action, HostEntry};
use crate::rules::hours::Hours;
use crate::rules::identity::Agent;
use crate::rules::pace::Terms;
use crate::rules::purpose::Purpose;
use crate::rules::refusal::Refusal;
use crate::rules::robots::Robots;
use crate::upstream::Settings;

/// The gate of a running proxy, and the only maker of an [`Allowed`].
pub struct Gate {
    pub robots: Arc<RobotsCache>,
    /// The page cache, which also keeps the rules for an offline run.
    pub cache: Arc<Cache>,
    pub restraints: Restraints,
    pub budgets: Arc<Budgets>,
    /// The time of day, which a test ties to its paused clock.
    pub wall_clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
}

/// A request and its sender, as one config sees them.
pub struct Case<'a> {
    pub settings: Arc<Settings>,
    pub method: &'a Method,
    pub target: &'a Target,
    pub client: Arc<str>,
    pub mode: Mode,
    /// The agent that the site will see.
    pub agent: Arc<Agent>,
    /// Whether that agent is the config's, and replaces the request's own.
    pub replaces_agent: bool,
    pub purposes: Vec<Purpose>,
    pub is_asset: bool,
    pub grant: Option<Grant>,
}

/// Proof that no rule forbade a request when it was judged.
pub struct Allowed<'a> {
    gate: &'a Gate,
    case: Case<'a>,
    terms: Terms,
    /// The rules by which it was judged.
    robots: Option<Arc<Robots>>,
    visit_time: Option<Hours>,
    /// An error if its hours open too late. That is for the queue to say, since a hit ignores hours.
    closed_for: Result<Duration, Box<Refusal>>,
    goes_to_nginx: bool,
}

impl Gate {
    /// Applies the host's entry, its address, the identity, robots.txt and the hours, and notes the
    /// ruling in the decision. Hours that do not open by `deadline` bar a request only from the site.
    pub async fn judge<'a>(
        &'a self,
        case: Case<'a>,
        deadline: Instant,
        decision: &mut Decision,
    ) -> Result<Allowed<'a>, Refusal> {
        let question = case.question();
        let lookup = CachedLookup {
            gate: self,
            settings: &case.settings,
            mode: case.mode,
        };
        let mut ruling = question.judge(&lookup).await;
        let mut closed_for = Ok(Duration::ZERO);
        if ruling.outcome.is_ok() {
            let visit_time = ruling.visit_time.as_ref();
            match question.wait_for_hours(visit_time, (self.wall_clock)(), deadline - now()) {
                wait if case.mode == Mode::Enforce => closed_for = wait.map_err(Box::new),
                Ok(_) => {}
                Err(refusal) => ruling.outcome = Err(refusal),
            }
        }
        decision.would_refuse = ruling.enter_in(decision);
        let is_enforced = |refusal: &mut Refusal| {
            case.mode == Mode::Enforce || !refusal.reason.is_only_reported()
        };
        if let Some(refusal) = decision.would_refuse.take_if(is_enforced) {
            return Err(refusal);
        }
        let OriginSummary {
            longest_delay,
            is_nginx,
        } = self.robots.copies.summary(&case.target.origin);
        let mut terms = question.terms(&ruling, case.is_asset);
        if ruling.robots.is_some() {
            // The next request may be that of a name whose own file asks for more.
            terms.longest_gap = terms.longest_gap.max(longest_delay.unwrap_or_default());
        }
        Ok(Allowed {
            gate: self,
            terms,
            goes_to_nginx: is_nginx,
            case,
            robots: ruling.robots,
            visit_time: ruling.visit_time,
            closed_for,
        })
    }
}

impl Case<'_> {
    /// The `[[hosts]]` entry that applies.
    pub fn entry(&self) -> &HostEntry {
        self.settings.config.entry(&self.target.origin.host)
    }

    /// The entry's action, or `Exempt` for an API call that passes.
    pub fn action(&self) -> Action {
        self.question().action()
    }

    /// Whether it is an API call that passes.
    pub fn is_api_call(&self) -> bool {
        matches!(self.grant, Some(Grant::ApiCall(_)))
    }

    /// Whether the request waits in its host's queue.
    pub fn is_paced(&self) -> bool {
        self.question().is_paced()
    }

    pub fn question(&self) -> Question<'_> {
        Question {
            config: &self.settings.config,
            method: self.method,
            target: self.target,
            agent: &self.agent,
            purposes: &self.purposes,
            grant: self.grant.as_ref(),
        }
    }
}

impl<'a> Allowed<'a> {
    pub fn case(&self) -> &Case<'a> {
        &self.case
    }

    /// The pace that the request is held to.
    pub fn terms(&self) -> Terms {
        self.terms
    }

    /// How long the request must still wait for its hours to open.
    pub fn closed_for(&self) -> Result<Duration, Refusal> {
        self.closed_for.clone().map_err(|refusal| *refusal)
    }

    /// Whether the site's robots.txt wants no copies kept.
    pub fn is_for_immediate_use(&self) -> bool {
        self.robots
            .as_ref()
            .is_some_and(|robots| robots.is_for_immediate_use())
    }

    /// Whether its origin has named nginx as its server.
    pub fn goes_to_nginx(&self) -> bool {
        self.goes_to_nginx
    }

    /// Whether the site's Visit-time binds its agent.
    pub fn has_visit_time(&self) -> bool {
        self.visit_time.is_some()
    }

    /// Whether the rules and hours of this moment allow it too, at no slower pace. It never waits.
    pub fn still_stands(&self) -> bool {
        if self.case.mode == Mode::Report {
            return true;
        }
        if !self.grant_still_stands() {
            return false;
        }
        let question = self.case.question();
        let is_open = |visit_time: &Option<Hours>| {
            let now = (self.gate.wall_clock)();
            question
                .wait_for_hours(visit_time.as_ref(), now, Duration::ZERO)
                .is_ok()
        };
        let Some(newer) = self.newer_ruling(&question) else {
            return is_open(&self.visit_time);
        };
        newer.outcome.is_ok()
            && question.terms(&newer, self.case.is_asset).gap <= self.terms.gap
            && is_open(&newer.visit_time)
    }

    fn grant_still_stands(&self) -> bool {
        match &self.case.grant {
            None => true,
            Some(Grant::Permit(permit)) => !permit.has_ended((self.gate.wall_clock)()),
            Some(Grant::ApiCall(kept)) => self.gate.restraints.known_on(&self.case) <= *kept,
        }
    }

    /// The ruling by a fetch of robots.txt that has ended since the verdict.
    fn newer_ruling(&self, question: &Question) -> Option<Ruling> {
        if question.action() != Action::Enforce {
            return None;
        }
        let Question {
            config,
            target,
            agent,
            ..
        } = question;
        let is_known = |robots| {
            self.robots
                .as_ref()
                .is_some_and(|known| Arc::ptr_eq(known, robots))
        };
        match self
            .gate
            .robots
            .copies
            .latest(config, &target.origin, agent)?
        {
            Ok(robots) if is_known(&robots) => None,
            Err(refusal) if question.is_for_robots_txt() || question.is_spared(&refusal) => None,
            standing => Some(question.rule_by(standing.map(Some))),
        }
    }
}
