//! The life of a request, from its head to its response, in no particular protocol.
//!
//! Start at [`handle`]. A client that leaves is a dropped future, at any point.

mod answer_reader;
mod api_step;
mod cache_step;
mod client_timeout;
mod connect;
mod decision_guard;
mod foresee;
mod form;
mod forward;
mod headers;
mod identify;
mod instructions;
mod peer;
mod respond;
mod see_through;
#[cfg(test)]
mod tests;
mod visit;
mod waiter;

use std::pin::pin;
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;

use self::cache_step::CacheStep;
pub use self::connect::{Tunnel, TunnelKind};
use self::decision_guard::DecisionGuard;
use self::forward::Forwarder;
use self::identify::{identify, read_request};
pub use self::peer::{Inside, Peer, RemoteRun};
pub use self::respond::{PLAIN_TEXT, page, refusal as refusal_page};
use self::waiter::Waiter;
use crate::cache::Cache;
use crate::gate::{Budgets, Gate, Restraints, fetcher};
use crate::http::{Request, Response, ResponseHead};
use crate::pacing::Pacer;
use crate::robots_cache::RobotsCache;
use crate::rules::observer::{Observer, Observers};
use crate::rules::refusal::Refusal;
use crate::store::Store;
use crate::upstream::Upstream;

/// What all requests of one proxy share.
pub struct Context {
    pub gate: Gate,
    pub pacer: Arc<Pacer>,
    pub upstream: Arc<Upstream>,
    pub observer: Arc<dyn Observer>,
    /// The id of the `run` that the proxy serves.
    pub run: Option<Arc<str>>,
}

impl Context {
    pub fn new(
        upstream: Upstream,
        store: Option<Arc<Store>>,
        observer: Arc<dyn Observer>,
        run: Option<Arc<str>>,
    ) -> Self {
        let upstream = Arc::new(upstream);
        let shared_robots = store.as_ref().and_then(|store| store.shared_robots.clone());
        let cache = Cache::new(upstream.clone(), shared_robots);
        let fetch_observers: Observers = vec![observer.clone(), cache.clone()];
        let budgets = Budgets::new(store.clone());
        let pacer = Arc::new(Pacer::new(store));
        let robots = RobotsCache::new(
            fetcher(upstream.clone(), pacer.clone()),
            Arc::new(fetch_observers),
        );
        Self {
            gate: Gate {
                restraints: Restraints::new(pacer.clone(), robots.clone()),
                robots,
                cache,
                budgets,
                wall_clock: Box::new(Timestamp::now),
            },
            pacer,
            upstream,
            observer,
            run,
        }
    }
}

/// What the client gets for a request.
pub enum Answer {
    Response(Response),
    /// A head, after which the connection carries something else.
    Tunnel(ResponseHead, Box<Tunnel>),
}

/// Answers a request, with a refusal if need be, and reports its one decision.
pub async fn answer(cx: &Context, peer: &Peer, request: Request) -> Answer {
    let mut decision = DecisionGuard::open(cx, peer, &request.head.method);
    let answer = if request.head.method == Method::CONNECT {
        Box::pin(connect::open(cx, peer, request, &mut decision)).await
    } else {
        handle(cx, peer, request, &mut decision).await
    };
    if answer.is_ok() {
        visit::begin(cx, &decision);
    }
    decision.close(answer)
}

/// Takes a request through every check in order, and then to its site. The first to refuse answers.
async fn handle(
    cx: &Context,
    peer: &Peer,
    request: Request,
    decision: &mut DecisionGuard<'_>,
) -> Result<Answer, Refusal> {
    // The client, and the request's form.
    let (request, body) = read_request(cx, peer, request, decision)?;
    let mut cache = CacheStep::default();
    let mut waiter = Waiter::new(&request);
    let mut forwarder = Forwarder::new(&request, body);
    // Each wait ends in a new verdict, by the config and the rules of that moment.
    loop {
        let mut case = identify(cx, &request, decision)?;
        if case.is_api_call() {
            Box::pin(api_step::restrain(cx, &mut case, decision)).await;
        }
        let name_cure = api_step::cure_namer(&request, decision);
        let deadline = waiter.join(&cx.pacer, &case)?;
        // The host's entry and address, the identity, robots.txt and the hours.
        let allowed = peer
            .unless_stopping(pin!(cx.gate.judge(case, deadline, decision)))
            .await
            .map_err(name_cure)?;
        if let Some(hit) = cache.lookup(cx, &request, &allowed, decision).await? {
            return Ok(hit);
        }
        cx.gate.check_budgets(allowed.case()).await?;
        // The pace.
        let Some(permit) = peer
            .unless_stopping(pin!(cache.turn(&mut waiter, allowed, decision)))
            .await
            .map_err(name_cure)?
        else {
            continue;
        };
        // Boxed, so that a request that is still waiting is spared its memory.
        if let Some(answer) = Box::pin(forwarder.send(cx, permit, &mut cache, decision)).await? {
            return Ok(answer);
        }
    }
}
