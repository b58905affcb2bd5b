//! CONNECT: intercepted so that each request inside is checked, or relayed for `tunnel` hosts.

use std::io;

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
use crate::rules::host_policy::Action;
use crate::rules::refusal::Reason;
use crate::rules::target::{Origin, Scheme, Target};
use crate::tls::HANDSHAKE_RECORD;

pub enum Tunnel {
    Intercepted(Origin),
    Unread(Origin, TcpStream),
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
        // Browsers drop connections that they opened in advance.
        Err(error) if error.kind() != io::ErrorKind::InvalidData => {
            tracing::debug!(client, "the client left during the TLS handshake for {host}: {error}");
        }
        Err(error) => tracing::warn!(
            client,
            "the client's TLS handshake for {host} failed ({error}); make it trust {} (SSL_CERT_FILE, REQUESTS_CA_BUNDLE, \
             NODE_EXTRA_CA_CERTS or curl --cacert), or set action = \"tunnel\" for a host that pins certificates or needs HTTP/2",
            authority.path().display()
        ),
    }
    None
}
