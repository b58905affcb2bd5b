//! The life of a request: its client, its form, the gate, the pace, and then the site.

use std::io;

use http::header::USER_AGENT;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};

use super::admission::{Admitted, Applicant};
use super::bodies::{Answer, Upload};
use super::forward::{Attempt, Outcome};
use super::journal::Journal;
use super::session::Session;
use super::{form, headers, respond, tunnel};
use crate::pacing::{Place, Progress};
use crate::rules::host_policy::Action;
use crate::rules::refusal::Refusal;
use crate::rules::target::{Origin, Target};

/// Why a request gets no answer from its site.
pub enum Stop {
    Refused(Refusal),
    ClientLeft,
}

enum Course {
    OwnPage(Box<Response<Answer>>),
    Tunnel(Origin),
    Site(Target),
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
        (sequel.has_had_a_request, sequel.has_new_request) = (true, true);
        // A pipelined request may come before the last one's decision was reported.
        sequel.journal = None;
        sequel.may_be_sending = has_body || is_connect;
        sequel.reads_until_close = head.version == Version::HTTP_10;
    }
    let mut journal = Journal::open(session, &head.method);
    let answered = match course_of(session, &head, &mut journal) {
        Ok(Course::OwnPage(page)) => Ok(*page),
        Ok(Course::Tunnel(origin)) => {
            tunnel::open(session, &head, origin, has_body, &mut journal).await
        }
        Ok(Course::Site(target)) => pass_on(session, head, body, &target, &mut journal).await,
        Err(refusal) => Err(refusal.into()),
    };
    match answered {
        Ok(response) => {
            session.sequel().journal = Some(journal);
            Ok(response)
        }
        Err(Stop::ClientLeft) => Err(io::Error::other("the client left")),
        Err(Stop::Refused(refusal)) => {
            // What follows a refused CONNECT must not be read as a request (RFC 9931).
            let mut response = respond::refusal(&refusal, has_body || is_connect);
            headers::mark_would_refuse(response.headers_mut(), journal.so_far());
            journal.refused(response.status(), refusal);
            Ok(response)
        }
    }
}

/// Finds whose a request is and what it asks for.
fn course_of(session: &Session, head: &Parts, journal: &mut Journal) -> Result<Course, Refusal> {
    if let Some(page) = own_page(session, head) {
        journal.void();
        return Ok(Course::OwnPage(page.into()));
    }
    let is_connect = head.method == Method::CONNECT;
    let target = if is_connect {
        form::connect_target(head).map(|origin| Target::new(origin, ""))
    } else {
        form::target(head, session.tunnel.as_ref())
    };
    // Whoever takes the proxy for a site is told how to use it, credentials or not.
    if is_connect || !is_direct(session, head) {
        let config = session.proxy.config();
        if let Ok(target) = &target {
            let action =
                if is_connect { Action::Enforce } else { config.entry(&target.origin.host).action };
            journal.aimed_at(target, action);
        }
        journal.belongs_to(session.identify(&config, session.credentials(head).as_ref())?.name);
    }
    session.check_limit()?;
    session.proxy.make_room();
    target
        .map(|target| if is_connect { Course::Tunnel(target.origin) } else { Course::Site(target) })
}

fn own_page(session: &Session, head: &Parts) -> Option<Response<Answer>> {
    if !is_direct(session, head)
        || session.is_past_the_limit
        || !matches!(head.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    match head.uri.path() {
        "/healthz" => {
            let (is_healthy, text) = session.proxy.health();
            let mut page = respond::page(respond::PLAIN_TEXT, format!("{text}\n"));
            if !is_healthy {
                *page.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            }
            Some(page)
        }
        "/ca.pem" => Some(respond::page("application/x-pem-file", session.proxy.authority.pem())),
        _ => None,
    }
}

async fn pass_on(
    session: &Session,
    mut head: Parts,
    body: Incoming,
    target: &Target,
    journal: &mut Journal,
) -> Result<Response<Answer>, Stop> {
    let credentials = session.credentials(&head);
    form::check_host(&head, session.tunnel.as_ref())?;
    let (is_asset, is_websocket) =
        (form::is_asset(&head), form::is_websocket(&head) && body.is_end_stream());
    let own_user_agent = headers::prepare_request(&mut head, target)?;
    if is_websocket {
        headers::keep_websocket_upgrade(&mut head.headers);
    }

    let progress = &Progress::new(!body.is_end_stream());
    let method = head.method.clone();
    let mut applicant = Applicant {
        session,
        credentials,
        method,
        target,
        own_user_agent,
        is_asset,
        progress,
        place: None,
        deadline: None,
    };
    let mut request = Request::from_parts(head, Upload::new(body, progress));
    let mut is_first_try = true;
    loop {
        let Admitted { settings, slot, user_agent } =
            session.while_wanted(applicant.admit(journal)).await?;
        if session.sequel().is_deserted {
            return Err(Stop::ClientLeft);
        }
        if let Some(user_agent) = user_agent {
            request.headers_mut().insert(USER_AGENT, user_agent);
        }
        if is_first_try {
            headers::add_via(request.headers_mut(), &settings.config);
        }
        let attempt = Attempt {
            session,
            settings,
            origin: &target.origin,
            slot,
            progress,
            may_reuse: is_first_try,
            is_websocket,
            credentials: &applicant.credentials,
        };
        match attempt.send(request, journal).await? {
            Outcome::Answered(response) => return Ok(response),
            // The site may have seen the first try, so the second waits for a turn of its own.
            Outcome::SendAgain(again) => (request, is_first_try) = (again, false),
        }
        applicant.place.iter_mut().for_each(Place::rejoin);
    }
}

fn is_direct(session: &Session, head: &Parts) -> bool {
    session.tunnel.is_none() && head.uri.authority().is_none()
}
