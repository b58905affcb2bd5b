//! What a connection can turn into: an intercepted CONNECT, an unread one, or a WebSocket.

use std::io;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, StatusCode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::bodies::Answer;
use super::client_io::ClientIo;
use super::journal::Journal;
use super::pipeline::Stop;
use super::session::{HEAD_TIMEOUT, Session};
use super::{form, relay, respond};
use crate::rules::host::Host;
use crate::rules::host_policy::Action;
use crate::rules::refusal::Reason;
use crate::rules::target::{Origin, Scheme, Target};
use crate::tls::{HANDSHAKE_RECORD, TRIAL_HOST};
use crate::upstream::Stream;

pub enum Tunnel {
    Intercepted(Origin),
    Unread(Origin, TcpStream),
    /// The site, and what it has said already.
    WebSocket(Box<dyn Stream>, Bytes),
}

/// Most clients hide a refused CONNECT's answer, so whatever can wait is refused inside.
pub async fn open(
    session: &Session,
    head: &Parts,
    has_body: bool,
    journal: &mut Journal,
) -> Result<Response<Answer>, Stop> {
    if has_body || session.tunnel.is_some() {
        return Err(Reason::BadRequest
            .because("a CONNECT cannot have a body, or be inside a tunnel")
            .into());
    }
    let (proxy, origin) = (&session.proxy, form::connect_target(head)?);
    let tunnel = if proxy.config.entry(&origin.host).action == Action::Tunnel {
        journal.aimed_at(&Target::new(origin.clone(), ""), Action::Tunnel);
        let site = session
            .while_wanted(Box::pin(proxy.facts.upstream.dial(
                &proxy.config,
                &origin.host,
                origin.port,
            )))
            .await?;
        journal.sent();
        journal.forwarded(StatusCode::OK);
        Tunnel::Unread(origin, site)
    } else {
        journal.void();
        Tunnel::Intercepted(origin)
    };
    session.sequel().tunnel = Some(tunnel);
    Ok(respond::tunnel_established())
}

impl Tunnel {
    /// The stream on which requests for this origin will come. `None` once all is over.
    pub async fn enter(self, session: &Session) -> Option<(ClientIo, Origin)> {
        match self {
            Self::Intercepted(origin) => session
                .stopping
                .run_until_cancelled(timeout(HEAD_TIMEOUT, intercept(session, origin)))
                .await?
                .ok()?,
            Self::WebSocket(site, first_bytes) => {
                relay::websocket(session, site, &first_bytes).await;
                None
            }
            Self::Unread(origin, site) => {
                relay::unread(session, &origin.host, site).await;
                None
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
        tracing::warn!(
            client = &*session.client,
            "the client's TLS handshake for {host} {what_happened}; if it reports a certificate error, make it trust {} \
             (docs/clients.md says how), or set action = \"tunnel\" for a host that it pins",
            session.proxy.authority.path().display()
        );
    }
}
