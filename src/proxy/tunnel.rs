//! What a connection can turn into: an intercepted CONNECT, an unread one, or a WebSocket.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::Either;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::bodies::Answer;
use super::client_io::ClientIo;
use super::http1::HEAD_TIMEOUT;
use super::journal::Journal;
use super::pipeline::Stop;
use super::session::Session;
use super::settings::Settings;
use super::{relay, respond};
use crate::rules::clients::Credentials;
use crate::rules::decision::Unfinished;
use crate::rules::host::Host;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::refusal::Reason;
use crate::rules::target::{Origin, Scheme};
use crate::socket::Socket;
use crate::tls::{HANDSHAKE_RECORD, TRIAL_HOST};
use crate::upstream::Stream;

pub struct Tunnel {
    pub origin: Origin,
    /// A tunnel's requests belong to whoever opened it.
    pub credentials: Option<Credentials>,
    pub kind: Kind,
}

pub enum Kind {
    Intercepted,
    Unread(Socket),
    /// The site, and what it has said already.
    WebSocket(Box<dyn Stream>, Bytes),
}

/// Most clients hide a refused CONNECT's answer, so whatever can wait is refused inside.
pub async fn open(
    session: &Session,
    head: &Parts,
    origin: Origin,
    has_body: bool,
    journal: &mut Journal,
) -> Result<Response<Answer>, Stop> {
    let (settings, credentials) = (session.proxy.settings(), session.credentials(head));
    if has_body || session.tunnel.is_some() {
        return Err(Reason::BadRequest
            .because("a CONNECT cannot have a body, or be inside a tunnel")
            .into());
    }

    let entry = settings.config.entry(&origin.host);
    let kind = if entry.action == Action::Tunnel {
        journal.sent_as(&Agent::default(), entry);
        let dial = settings.upstream.dial(&settings.config, &origin.host, origin.port);
        let site = session.while_wanted(Box::pin(dial)).await?;
        journal.sent(std::time::Instant::now());
        journal.forwarded(StatusCode::OK);
        Kind::Unread(site)
    } else {
        journal.void();
        Kind::Intercepted
    };
    session.sequel().tunnel = Some(Tunnel { origin, credentials, kind });
    Ok(respond::tunnel_established())
}

impl Tunnel {
    /// The stream on which requests for this origin will come. `None` once all is over.
    pub async fn enter(self, session: &Session) -> Option<(ClientIo, Origin)> {
        let Self { origin, credentials, kind } = self;
        let (relay, needs_tunnel_entry) = match kind {
            Kind::Intercepted => {
                return session
                    .stopping
                    .run_until_cancelled(timeout(HEAD_TIMEOUT, intercept(session, origin)))
                    .await?
                    .ok()?;
            }
            Kind::WebSocket(site, first_bytes) => {
                (Either::Left(relay::websocket(session, site, first_bytes)), false)
            }
            Kind::Unread(site) => (Either::Right(relay::unread(session, &origin.host, site)), true),
        };
        let is_allowed = async |settings: &Settings| {
            let action = settings.config.entry(&origin.host).action;
            (action == Action::Tunnel || (action != Action::Block && !needs_tunnel_entry))
                && session.identify(&settings.config, credentials.as_ref()).is_ok()
                && settings.upstream.judge_address(&settings.config, &origin).await.is_ok()
        };
        let mut relay = pin!(relay);
        loop {
            let settings = session.proxy.settings();
            if !is_allowed(&settings).await {
                tracing::warn!(
                    client = &*session.client,
                    "closed a tunnel to {} that the config no longer allows",
                    origin.host
                );
                return None;
            }
            if settings.until_replaced(&mut relay).await.is_some() {
                return None;
            }
        }
    }
}

/// What is not TLS is read as plain HTTP, so that nothing is ever relayed unchecked.
async fn intercept(session: &Session, origin: Origin) -> Option<(ClientIo, Origin)> {
    if session.io.peek().await? != HANDSHAKE_RECORD {
        return Some((session.io.clone(), Origin { scheme: Scheme::Http, ..origin }));
    }
    let (client, host, authority) = (&*session.client, &origin.host, &session.proxy.authority);
    let server = authority.server_config(host).inspect_err(|error| {
        tracing::error!(client, "cannot make a certificate for {host}: {error}")
    });
    match TlsAcceptor::from(server.ok()?).accept(session.io.clone()).await {
        Ok(stream) => {
            return Some((ClientIo::new(stream), Origin { scheme: Scheme::Https, ..origin }));
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            warn_of_distrust(session, host, &format!("failed ({error})"))
        }
        Err(_) => warn_of_distrust(session, host, "was broken off"),
    }
    None
}

/// Some clients send an alert when they reject a certificate. Others just hang up.
pub fn warn_of_distrust(session: &Session, host: &Host, what_happened: &str) {
    // `run --proxy` tries a handshake for this name, and reports the result itself.
    if !matches!(host, Host::Name(name) if **name == *TRIAL_HOST) {
        session.proxy.observer.unfinished(host, Unfinished::Handshake);
        tracing::warn!(
            client = &*session.client,
            "the client's TLS handshake for {host} {what_happened}; if it reports a certificate error, make it trust {} \
             (docs/clients.md says how), or set action = \"tunnel\" for a host that it pins",
            session.proxy.authority.path().display()
        );
    }
}
