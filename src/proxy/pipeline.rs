//! The life of a request: its form, the gate, the pace, and then the site.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Request, Response, Version};
use hyper::body::{Body, Incoming};

use super::bodies::{Answer, Upload};
use super::forward::{Attempt, Outcome};
use super::journal::Journal;
use super::session::Session;
use super::{form, headers, respond, tunnel};
use crate::gate::Question;
use crate::pacing::{Place, Progress, Slot, Turn};
use crate::rules::refusal::{Reason, Refusal};

/// Why a request gets no answer from its site.
pub enum Stop {
    Refused(Refusal),
    ClientLeft,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// An error closes the connection without an answer.
pub async fn answer(session: &Session, request: Request<Incoming>) -> io::Result<Response<Answer>> {
    let (head, body) = request.into_parts();
    let (is_connect, has_body) = (head.method == Method::CONNECT, !body.is_end_stream());
    {
        let mut sequel = session.sequel();
        sequel.has_had_a_request = true;
        sequel.may_be_sending = has_body || is_connect;
        sequel.reads_until_close = head.version == Version::HTTP_10;
    }
    if let Some(page) = own_page(session, &head) {
        return Ok(page);
    }
    let mut journal = Journal::open(session, &head.method);
    let answered = if session.is_past_the_limit {
        let cause = format!(
            "all {} connections that [network] max_connections allows are in use",
            session.proxy.config.network.max_connections
        );
        Err(Reason::Overloaded.because(cause).retry_after(Duration::from_secs(1)).into())
    } else if is_connect {
        tunnel::open(session, &head, has_body, &mut journal).await
    } else {
        pass_on(session, head, body, &mut journal).await
    };
    match answered {
        Ok(response) => Ok(response),
        Err(Stop::ClientLeft) => Err(io::Error::other("the client left")),
        Err(Stop::Refused(refusal)) => {
            // What follows a refused CONNECT must not be read as a request (RFC 9931).
            let response = respond::refusal(&refusal, has_body || is_connect);
            journal.refused(response.status(), refusal);
            Ok(response)
        }
    }
}

fn own_page(session: &Session, head: &Parts) -> Option<Response<Answer>> {
    let is_direct = session.tunnel.is_none() && head.uri.authority().is_none();
    if !is_direct || session.is_past_the_limit || !matches!(head.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    match head.uri.path() {
        "/healthz" => Some(respond::page(respond::PLAIN_TEXT, "ok\n".into())),
        "/ca.pem" => Some(respond::page("application/x-pem-file", session.proxy.authority.pem())),
        _ => None,
    }
}

async fn pass_on(
    session: &Session,
    mut head: Parts,
    body: Incoming,
    journal: &mut Journal,
) -> Result<Response<Answer>, Stop> {
    let proxy = &session.proxy;
    let config = &proxy.config;

    let target = form::target(&head, session.tunnel.as_ref())?;
    let entry = config.entry(&target.origin.host);
    journal.aimed_at(&target, entry.action);
    form::check_host(&head, session.tunnel.as_ref())?;
    let (is_asset, is_websocket) =
        (form::is_asset(&head), form::is_websocket(&head) && body.is_end_stream());
    let agent = headers::prepare_request(&mut head, config, entry, &target)?;
    journal.sent_as(&agent);
    if is_websocket {
        headers::keep_websocket_upgrade(&mut head.headers);
    }

    let method = head.method.clone();
    let question = Question { config, method: &method, target: &target, agent: &agent };
    let progress = Progress::new(!body.is_end_stream());
    let mut place = entry
        .is_paced()
        .then(|| proxy.pacer.arrive(&config.pace, &target.origin, &session.client))
        .transpose()?;
    let mut request = Request::from_parts(head, Upload::new(body, &progress));
    let mut may_reuse = true;
    loop {
        let slot = session
            .while_wanted(admit(session, &question, is_asset, place.as_mut(), &progress, journal))
            .await?;
        let attempt = Attempt {
            session,
            config,
            origin: &target.origin,
            slot,
            progress: &progress,
            may_reuse,
            is_websocket,
        };
        match attempt.send(request, journal).await? {
            Outcome::Answered(response) => return Ok(response),
            // The site may have seen the first try, so the second waits for a turn of its own.
            Outcome::SendAgain(again) => (request, may_reuse) = (again, false),
        }
        place.iter_mut().for_each(Place::rejoin);
    }
}

/// Judges the request, and again after every wait, until it is allowed and its turn has come.
async fn admit(
    session: &Session,
    question: &Question<'_>,
    is_asset: bool,
    mut place: Option<&mut Place>,
    progress: &Arc<Progress>,
    journal: &mut Journal,
) -> Result<Option<Slot>, Refusal> {
    loop {
        let verdict = question.judge(&session.proxy.facts).await;
        let terms = question.terms(&verdict, is_asset);
        journal.allowed_by(verdict.outcome?);
        let Some(place) = &mut place else { return Ok(None) };
        match place.try_go(terms, progress).await? {
            Turn::Now(slot) => {
                journal.stop_waiting();
                return Ok(Some(slot));
            }
            Turn::Later(forecast) => journal.wait(forecast, place.wait(terms)).await?,
        }
    }
}
