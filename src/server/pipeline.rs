//! The life of a request: its client, its form, the gate, the pace, and then the site.

use std::pin::pin;

use http::{Method, StatusCode};

use super::admission::Applicant;
use super::client::Client;
use super::decision_guard::DecisionGuard;
use super::download::Download;
use super::forward::{Answered, Attempt};
use super::respond::{self, Page};
use super::session::{Session, Stop};
use super::tunnel::{Kind, Tunnel};
use super::{form, headers, tunnel};
use crate::http::{Origin, Target};
use crate::http1::{Request, Response};
use crate::pacing::QueueEntry;
use crate::progress::Progress;
use crate::rules::host_policy::Action;
use crate::rules::refusal::{Reason, Refusal};

enum Course {
    OwnPage(Box<Page>),
    Tunnel(Origin),
    Site(Target),
}

enum Answer {
    Page(Page),
    Tunnel(Response, Tunnel),
    Site(Answered),
}

/// Answers one request in full. Returns the tunnel that the connection has become, if any.
pub async fn answer(
    session: &Session,
    client: &mut Client,
    mut request: Request,
) -> Option<Tunnel> {
    let mut journal = DecisionGuard::open(session, &request.method);
    let answer = match course_of(session, &request, &mut journal) {
        Ok(Course::OwnPage(page)) => Ok(Answer::Page(*page)),
        Ok(Course::Tunnel(origin)) => tunnel::open(session, client, &request, origin, &mut journal)
            .await
            .map(|tunnel| Answer::Tunnel(Response::new(StatusCode::OK), tunnel)),
        Ok(Course::Site(target)) => {
            pass_on(session, client, &mut request, &target, &mut journal).await
        }
        Err(refusal) => Err(refusal.into()),
    };
    if session.stopping.is_cancelled() {
        client.close_after_answer();
    }
    let answer = answer.or_else(|stop| match stop {
        Stop::Refused(refusal) => {
            let mut page = respond::refusal(&refusal);
            headers::mark_would_refuse(&mut page.head.fields, journal.so_far());
            journal.refused(page.head.status, refusal);
            Ok(Answer::Page(page))
        }
        left => Err(left),
    });
    // Whoever has its answer must find it in the metrics.
    drop(journal);
    let mut tunnel = None;
    match answer {
        Ok(Answer::Site(Answered {
            head,
            body,
            exchange,
        })) => {
            Download::start(head, body, exchange, client, &*session.proxy.observer)
                .run(client)
                .await;
            return None;
        }
        Ok(Answer::Page(page)) => client.start_page(page),
        Ok(Answer::Tunnel(head, opened)) => {
            client.start_tunnel(head);
            tunnel = Some(opened);
        }
        Err(_) => client.close_after_answer(),
    }
    client.drain().await;
    tunnel.filter(|_| client.is_reusable())
}

/// Finds whose a request is and what it asks for.
fn course_of(
    session: &Session,
    request: &Request,
    journal: &mut DecisionGuard,
) -> Result<Course, Refusal> {
    if let Some(page) = own_page(session, request) {
        journal.void();
        return Ok(Course::OwnPage(page.into()));
    }
    let is_connect = request.method == Method::CONNECT;
    let target = if is_connect {
        form::connect_target(request).map(|origin| Target::new(origin, ""))
    } else {
        form::target(request, session.tunnel.as_ref())
    };
    // Whoever takes the proxy for a site is told how to use it, credentials or not.
    if is_connect || !is_direct(session, request) {
        let config = session.proxy.config();
        if let Ok(target) = &target {
            let action = if is_connect {
                Action::Enforce
            } else {
                config.entry(&target.origin.host).action
            };
            journal.aimed_at(target, action);
        }
        journal.belongs_to(
            session
                .identify(&config, session.credentials(request).as_ref())?
                .name,
        );
    }
    session.check_limit()?;
    session.proxy.make_room();
    target.map(|target| {
        if is_connect {
            Course::Tunnel(target.origin)
        } else {
            Course::Site(target)
        }
    })
}

fn own_page(session: &Session, request: &Request) -> Option<Page> {
    if !is_direct(session, request)
        || session.is_past_the_limit
        || !matches!(request.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    match request.target.split('?').next()? {
        "/healthz" => {
            let (is_healthy, text) = session.proxy.health();
            let status = if is_healthy {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            Some(respond::page(
                status,
                respond::PLAIN_TEXT,
                format!("{text}\n"),
            ))
        }
        "/ca.pem" => Some(respond::page(
            StatusCode::OK,
            "application/x-pem-file",
            session.proxy.authority.pem(),
        )),
        _ => None,
    }
}

async fn pass_on(
    session: &Session,
    client: &mut Client,
    request: &mut Request,
    target: &Target,
    journal: &mut DecisionGuard,
) -> Result<Answer, Stop> {
    let credentials = session.credentials(request);
    form::check_host(request, session.tunnel.as_ref())?;
    let has_body = !client.body().is_empty();
    let (is_asset, is_websocket) = (
        form::is_asset(request),
        form::is_websocket(request) && !has_body,
    );
    headers::prepare_request(request, client.body(), target);
    if is_websocket {
        headers::keep_websocket_upgrade(&mut request.fields);
    }

    let (request, origin, progress) = (&*request, &target.origin, &Progress::new(has_body));
    let mut applicant = Applicant {
        session,
        credentials,
        request,
        target,
        is_asset,
        progress,
        place: None,
        deadline: None,
    };
    let mut may_reuse = true;
    let mut answered = loop {
        let admitted = session
            .while_wanted(client, pin!(applicant.admit(journal)))
            .await?;
        let attempt = Attempt {
            session,
            request,
            origin,
            progress,
            may_reuse,
        };
        if let Some(answered) = attempt.send(admitted, client, journal).await? {
            break answered;
        }
        // The site may have seen the first try, so the second waits for a turn of its own.
        applicant.place.iter_mut().for_each(QueueEntry::rejoin);
        may_reuse = false;
    };

    let Answered { head, exchange, .. } = &mut answered;
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !(is_websocket && headers::upgrades_to_websocket(&head.fields)) {
        return Err(Reason::UpstreamProtocol
            .because(format!("{origin} switched protocols unasked"))
            .into());
    }
    headers::prepare_response(
        &mut head.fields,
        &exchange.settings.config,
        journal.so_far(),
    );
    journal.forwarded(head.status);
    if !switches {
        return Ok(Answer::Site(answered));
    }
    // A WebSocket gives up its slot here, at the head.
    headers::keep_websocket_upgrade(&mut head.fields);
    let kind = Kind::WebSocket(answered.exchange.site);
    Ok(Answer::Tunnel(
        answered.head,
        Tunnel {
            origin: origin.clone(),
            credentials: applicant.credentials,
            kind,
        },
    ))
}

fn is_direct(session: &Session, request: &Request) -> bool {
    session.tunnel.is_none() && form::names_no_host(request)
}
