//! Puts the cache between a request's verdict and its queue.

use std::pin::pin;

use futures_util::future::Either;

use super::decision_guard::DecisionGuard;
use super::identify::SiteRequest;
use super::waiter::{PagePermit, Waiter};
use super::{Answer, Context, headers};
use crate::cache::{Fetch, Lookup, Miss, Query, Served};
use crate::gate::{Allowed, Case, Screen};
use crate::http::{Fields, Response};
use crate::rules::caching::{Leeway, Saving};
use crate::rules::pace::Forecast;
use crate::rules::refusal::{Reason, Refusal};

/// How often a request waits for another's fetch, which may bring another variant or client's copy.
const MAX_FOLLOWS: u8 = 3;

/// One request's dealings with the cache, across all of its verdicts. With the cache off it is empty.
#[derive(Default)]
pub struct CacheStep(Option<Box<State>>);

struct State {
    /// What the last lookup came to.
    miss: Box<Miss>,
    /// Set from the request's turn until it is sent.
    fetch: Option<Fetch>,
    follows_left: u8,
    has_queued: bool,
    /// False once the site has confirmed a copy that could not be served.
    may_revalidate: bool,
}

impl CacheStep {
    /// An answer from a copy, if there is one that will do.
    pub async fn lookup(
        &mut self,
        cx: &Context,
        request: &SiteRequest<'_>,
        allowed: &Allowed<'_>,
        decision: &mut DecisionGuard<'_>,
    ) -> Result<Option<Answer>, Refusal> {
        let case = allowed.case();
        let settings = &case.settings.config.cache;
        if !settings.enabled {
            self.0 = None;
            return Ok(None);
        }
        // Boxed, so that a proxy without a cache is spared its memory.
        let miss = match Box::pin(cx.gate.cache.lookup(query(request, allowed, decision))).await {
            Lookup::Hit(served) => return pass_on(served, case, decision).map(Some),
            Lookup::Miss(miss) => miss,
        };
        if settings.is_offline || miss.is_final() {
            let origin = &case.target.origin;
            let cause = format!("the cache has no copy from {origin} that answers this request");
            return Err(Reason::NotCached.because(cause));
        }
        match &mut self.0 {
            Some(state) => state.miss = miss,
            None => {
                self.0 = Some(Box::new(State {
                    miss,
                    fetch: None,
                    follows_left: MAX_FOLLOWS,
                    has_queued: false,
                    may_revalidate: true,
                }));
            }
        }
        Ok(None)
    }

    /// As [`Waiter::turn`], but it gives way to another request's fetch of the same page.
    ///
    /// It is no `async fn`, which would hold the verdict twice for as long as the request waits.
    pub fn turn<'a>(
        &mut self,
        waiter: &mut Waiter<'_>,
        allowed: Allowed<'a>,
        decision: &mut DecisionGuard<'_>,
    ) -> impl Future<Output = Result<Option<PagePermit<'a>>, Refusal>> {
        match &mut self.0 {
            Some(state) => Either::Left(Box::pin(state.turn(waiter, allowed, decision))),
            None => Either::Right(waiter.turn(allowed, decision)),
        }
    }

    /// The cache's part in the exchange that is about to start, for which it may add conditions.
    pub fn start_fetch(&mut self, request: &mut Fields) -> Option<Box<Fetch>> {
        let state = self.0.as_mut()?;
        let mut fetch = state.fetch.take()?;
        if state.may_revalidate {
            fetch.add_validators(request);
        }
        Some(fetch.into())
    }

    /// Makes the next attempt ask for the whole page.
    pub fn stop_revalidating(&mut self) {
        if let Some(state) = &mut self.0 {
            state.may_revalidate = false;
        }
    }
}

impl State {
    async fn turn<'a>(
        &mut self,
        waiter: &mut Waiter<'_>,
        allowed: Allowed<'a>,
        decision: &mut DecisionGuard<'_>,
    ) -> Result<Option<PagePermit<'a>>, Refusal> {
        let settings = allowed.case().settings.clone();
        let gives_way = self.follows_left > 0;
        if gives_way && !self.has_queued && self.miss.is_being_served() {
            // It may need no turn at all, so the queue must not refuse it for the lack of one.
            waiter.leave();
        } else {
            self.has_queued = true;
            let permit = tokio::select! {
                biased;
                permit = waiter.turn(allowed, decision) => permit?,
                () = self.miss.landing() => None,
            };
            let Some(permit) = permit else {
                return Ok(None);
            };
            self.fetch = self.miss.take_off(gives_way);
            if self.fetch.is_some() {
                return Ok(Some(permit));
            }
            // The unused turn goes to the next request, and this one keeps its order.
        }
        let follow = pin!(settings.until_replaced(self.miss.follow(waiter.deadline())));
        match decision.wait(Forecast::default(), follow).await {
            Some(true) => self.follows_left -= 1,
            Some(false) => self.follows_left = 0,
            None => {}
        }
        Ok(None)
    }
}

/// Shows the site's answer to the cache. `None` if the page must be asked for again, and whole.
pub async fn receive(
    fetch: Option<Box<Fetch>>,
    mut response: Response,
) -> Option<(Response, Option<Saving>)> {
    let Some(fetch) = fetch else {
        return Some((response, None));
    };
    if fetch.may_keep() {
        headers::clean_response(&mut response.head.fields);
    }
    Box::pin(fetch.receive(response)).await
}

/// Judges a hit as the site's own answer would be, and makes it fit for the client.
fn pass_on(served: Served, case: &Case, decision: &mut DecisionGuard) -> Result<Answer, Refusal> {
    let Served {
        mut response,
        bytes,
    } = served;
    decision.stop_waiting();
    // Report mode's marks for the pace are about requests that reach the site.
    decision
        .would_refuse
        .take_if(|refusal| matches!(refusal.reason, Reason::OutsideHours | Reason::SiteRefusing));
    if let Some(screen) = Screen::of(case) {
        screen.judge(&response.head, decision)?;
    }
    decision.saving = Some(Saving::Hit(bytes));
    headers::prepare_response(&mut response.head.fields, &case.settings.config);
    Ok(Answer::Response(response))
}

fn query<'a>(
    request: &'a SiteRequest,
    allowed: &'a Allowed,
    decision: &DecisionGuard,
) -> Query<'a> {
    let case = allowed.case();
    let config = &case.settings.config;
    let mut fields = request.head.fields.clone();
    headers::set_user_agent(&mut fields, case);
    let is_never_kept = request.has_body || request.is_websocket || allowed.is_for_immediate_use();
    let fresh = config.cache_fresh_of(&case.client);
    let leeway = Leeway::of(
        case.method,
        &fields,
        case.entry(),
        fresh,
        config.cache.is_offline,
    );
    Query {
        config,
        method: case.method,
        target: case.target,
        fields,
        client: &case.client,
        agent: &case.agent,
        leeway: leeway.filter(|_| !is_never_kept),
        robots_digest: decision.robots_digest,
        progress: &request.progress,
    }
}
