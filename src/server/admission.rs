//! Holds a request until it is allowed and its turn has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;

use super::decision_guard::DecisionGuard;
use super::session::Session;
use super::settings::Settings;
use crate::gate::{CachedLookup, Question};
use crate::http::Target;
use crate::http1::Request;
use crate::pacing::{QueueEntry, Slot, Turn};
use crate::progress::Progress;
use crate::rules::clients::{Credentials, Mode};
use crate::rules::host_policy::Action;
use crate::rules::pace::Forecast;
use crate::rules::refusal::{Reason, Refusal};

pub struct Applicant<'a> {
    pub session: &'a Session,
    pub credentials: Option<Credentials>,
    pub request: &'a Request,
    pub target: &'a Target,

    pub is_asset: bool,
    pub progress: &'a Arc<Progress>,
    pub place: Option<QueueEntry>,
    /// The end of `max_wait`, for hours and the queue together.
    pub deadline: Option<Instant>,
}

pub struct Admitted {
    /// Those under which it was admitted.
    pub settings: Arc<Settings>,
    /// `None` for a request that is not paced.
    pub slot: Option<Slot>,
    /// Replaces the request's own.
    pub user_agent: Option<HeaderValue>,
}

impl Applicant<'_> {
    /// Judges again after every wait and every reload, by the rules and the config of that moment.
    pub async fn admit(&mut self, journal: &mut DecisionGuard) -> Result<Admitted, Refusal> {
        let (proxy, origin) = (&self.session.proxy, &self.target.origin);
        let mut user_agents = self.request.fields.all("User-Agent");
        let own_user_agent = user_agents.next();
        let is_ambiguous = user_agents.any(|other| Some(other) != own_user_agent);
        loop {
            let settings = proxy.settings();
            let config = &settings.config;
            let caller = self.session.identify(config, self.credentials.as_ref())?;
            let entry = config.entry(&origin.host);
            let fixed = caller.agent.filter(|_| entry.action != Action::Tunnel);
            let own;
            let agent = match fixed {
                Some(fixed) => fixed,
                None => {
                    own = self.session.agent_of(own_user_agent);
                    &*own
                }
            };
            journal.belongs_to(caller.name);
            journal.sent_as(agent, entry);
            let is_enforcing = caller.mode == Mode::Enforce;
            if is_ambiguous && fixed.is_none() && is_enforcing && entry.action == Action::Enforce {
                return Err(Reason::BadRequest.because("the request has two different User-Agent headers, so it is unclear whose rules apply"));
            }
            let deadline = *self
                .deadline
                .get_or_insert_with(|| Instant::now() + config.pace.max_wait);
            if !entry.is_paced() {
                self.place = None;
            } else if is_enforcing && self.place.is_none() {
                // A place that it has stays, so a reload into report mode drains a queue at its pace.
                self.place = Some(proxy.pacer.arrive(
                    &config.pace,
                    origin,
                    caller.name,
                    deadline,
                )?);
            }

            let question = Question {
                config,
                method: &self.request.method,
                target: self.target,
                agent,
                purposes: caller.purposes,
            };
            let mut verdict = question
                .judge(&CachedLookup {
                    upstream: &settings.upstream,
                    robots: &proxy.robots,
                })
                .await;
            let terms = question.terms(&verdict, self.is_asset);
            let (mut closed_for, visit_time) = (Duration::ZERO, verdict.visit_time.take());
            if verdict.outcome.is_ok() {
                match question.wait_for_hours(visit_time.as_ref(), || deadline - Instant::now()) {
                    Ok(wait) => closed_for = wait,
                    Err(refusal) => verdict.outcome = Err(refusal),
                }
            }
            journal.judged(verdict, caller.mode)?;
            if is_enforcing && !closed_for.is_zero() {
                // Visit-time binds one agent, whose place must not hold up the others.
                let _counted = self
                    .place
                    .as_mut()
                    .map(|place| place.wait_for_hours(closed_for, visit_time.is_some()))
                    .transpose()?;
                let forecast = Forecast {
                    next_turn: closed_for,
                    is_outside_hours: true,
                    ..Forecast::default()
                };
                journal
                    .wait(
                        forecast,
                        settings.until_replaced(tokio::time::sleep(closed_for)),
                    )
                    .await;
                continue;
            }
            if settings.is_replaced() {
                continue;
            }
            let slot = match &mut self.place {
                None => None,
                Some(place) => match place.try_go(terms, self.progress).await? {
                    // The hours may have closed while the store was asked.
                    Turn::Now(_)
                        if is_enforcing
                            && question
                                .wait_for_hours(visit_time.as_ref(), || Duration::ZERO)
                                .is_err() =>
                    {
                        continue;
                    }
                    Turn::Now(slot) => Some(slot),
                    Turn::Later(forecast) => {
                        journal
                            .wait(forecast, settings.until_replaced(place.wait(terms)))
                            .await
                            .transpose()?;
                        continue;
                    }
                },
            };
            journal.stop_waiting();
            let user_agent = fixed.and_then(|agent| agent.user_agent.clone());
            return Ok(Admitted {
                settings,
                slot,
                user_agent,
            });
        }
    }
}
