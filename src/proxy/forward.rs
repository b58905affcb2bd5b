//! Sends an admitted request to its site, and starts the answer back.

use std::pin::pin;
use std::sync::Arc;
use std::time::SystemTime;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout_at};

use super::bodies::{Answer, Download, Exchange, Upload};
use super::headers;
use super::journal::Journal;
use super::pipeline::Stop;
use super::session::Session;
use super::settings::Settings;
use super::tunnel::{Kind, Tunnel};
use crate::pacing::{Progress, Slot};
use crate::rules::clients::Credentials;
use crate::rules::pace::Feedback;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::retry_after::retry_after;
use crate::rules::target::Origin;
use crate::rules::text::duration;
use crate::upstream::Connection;

pub struct Attempt<'a> {
    pub session: &'a Session,
    pub settings: Arc<Settings>,
    pub credentials: &'a Option<Credentials>,
    pub origin: &'a Origin,
    /// `None` for a host that is not paced.
    pub slot: Option<Slot>,
    pub progress: &'a Arc<Progress>,
    pub may_reuse: bool,
    pub is_websocket: bool,
}

pub enum Outcome {
    Answered(Response<Answer>),
    /// A reused connection had died and the request is safe to repeat, or its turn has lapsed.
    SendAgain(Request<Upload>),
}

impl Attempt<'_> {
    pub async fn send(
        mut self,
        request: Request<Upload>,
        journal: &mut Journal,
    ) -> Result<Outcome, Stop> {
        let pooled = if self.may_reuse { self.settings.pool.take(self.origin).await } else { None };
        let is_reused = pooled.is_some();
        let mut connection = match pooled {
            Some(connection) => connection,
            None => {
                let session = self.session;
                session.while_wanted(Box::pin(self.connect())).await?
            }
        };
        let copy = is_reused.then(|| copy_if_repeatable(&request)).flatten();
        let may_pool = !authenticates_the_connection(request.headers());

        if let Some(slot) = &mut self.slot
            && !slot.confirm().await
        {
            return Ok(Outcome::SendAgain(request));
        }
        journal.sent(self.progress.touch());
        self.slot.iter_mut().for_each(Slot::sent);
        match self.within_response_timeout(connection.send(request)).await? {
            Ok(response) => {
                if let Some(slot) = &mut self.slot {
                    slot.answered(feedback(response.status(), response.headers()));
                }
                Ok(Outcome::Answered(if response.status().is_informational() {
                    Box::pin(self.switch_to_websocket(response, connection, journal)).await?
                } else {
                    self.pass_back(response, connection, may_pool, journal)
                }))
            }
            Err(mut error) => match error.unsent.take().map(|unsent| *unsent).or(copy) {
                Some(again) if is_reused && !error.was_answered => Ok(Outcome::SendAgain(again)),
                _ if self.session.io.is_gone().await => Err(Stop::ClientLeft),
                _ => Err(error.refusal(self.origin).into()),
            },
        }
    }

    async fn connect(&mut self) -> Result<Connection<Upload>, Refusal> {
        self.session.proxy.make_room();
        let connected = self.settings.upstream.connect(&self.settings.config, self.origin).await;
        // A site that is down should not be knocked at any faster than one that is up.
        connected.inspect_err(|_| self.slot.iter_mut().for_each(Slot::sent))
    }

    /// The time counts from the upload's last progress, so that a long upload is not cut.
    async fn within_response_timeout<T>(
        &self,
        head: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        let limit = self.settings.config.network.response_timeout;
        let deadline = || Instant::from(self.progress.last_moved() + limit);
        let mut head = pin!(head);
        loop {
            match timeout_at(deadline(), head.as_mut()).await {
                Ok(answer) => return Ok(answer),
                Err(_) if Instant::now() < deadline() => {}
                Err(_) => break,
            }
        }
        let (origin, limit) = (self.origin, duration(limit));
        Err(Reason::UpstreamTimeout.because(if self.progress.is_uploading() {
            format!("the upload to {origin} stood still for {limit}")
        } else {
            format!("{origin} did not answer within {limit}")
        }))
    }

    /// A WebSocket gives up its slot here, at the head.
    async fn switch_to_websocket(
        self,
        response: Response<Incoming>,
        connection: Connection<Upload>,
        journal: &mut Journal,
    ) -> Result<Response<Answer>, Refusal> {
        let (mut head, _) = response.into_parts();
        let is_agreed = self.is_websocket && headers::upgrades_to_websocket(&head.headers);
        let site = if is_agreed { connection.into_stream().await } else { None };
        let unasked = || {
            Reason::UpstreamProtocol.because(format!("{} switched protocols unasked", self.origin))
        };
        let (stream, first_bytes) = site.ok_or_else(unasked)?;
        headers::prepare_response(&mut head, &self.settings.config, journal.so_far());
        headers::keep_websocket_upgrade(&mut head.headers);
        journal.forwarded(head.status);
        let kind = Kind::WebSocket(Box::new(stream), first_bytes);
        let tunnel =
            Tunnel { origin: self.origin.clone(), credentials: self.credentials.clone(), kind };
        self.session.sequel().tunnel = Some(tunnel);
        Ok(Response::from_parts(head, Either::Left(Default::default())))
    }

    fn pass_back(
        self,
        response: Response<Incoming>,
        mut connection: Connection<Upload>,
        may_pool: bool,
        journal: &mut Journal,
    ) -> Response<Answer> {
        let (mut head, body) = response.into_parts();
        if self.progress.is_uploading() {
            connection.run_in_background();
        }
        let is_event_stream = is_event_stream(&head.headers);
        headers::prepare_response(&mut head, &self.settings.config, journal.so_far());
        journal.forwarded(head.status);
        let exchange = Exchange {
            settings: self.settings,
            observer: self.session.proxy.observer.clone(),
            origin: self.origin.clone(),
            connection,
            may_pool,
            slot: self.slot.filter(|_| !is_event_stream),
            progress: self.progress.clone(),
        };
        Response::from_parts(head, Either::Right(Download::new(body, exchange, is_event_stream)))
    }
}

/// A body is streamed and not kept, so a request that has one is never repeated.
fn copy_if_repeatable(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        *copy.extensions_mut() = request.extensions().clone();
        copy
    })
}

/// NTLM and Negotiate log in the connection itself, which another client must not inherit.
fn authenticates_the_connection(headers: &HeaderMap) -> bool {
    headers.get_all(AUTHORIZATION).iter().any(|value| {
        ["ntlm", "negotiate"].iter().any(|scheme| starts_with(value.as_bytes(), scheme))
    })
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|value| starts_with(value.as_bytes(), "text/event-stream"))
}

fn starts_with(value: &[u8], word: &str) -> bool {
    value.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

fn feedback(status: StatusCode, headers: &HeaderMap) -> Feedback {
    match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            Feedback::SlowDown(retry_after(headers, SystemTime::now()))
        }
        _ => Feedback::Fine,
    }
}
