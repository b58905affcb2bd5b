//! What a connection can turn into: an intercepted CONNECT, an unread one, or a WebSocket.

use std::io;
use std::pin::pin;

use futures_util::future::Either;
use http::StatusCode;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::client::{Client, HEAD_TIMEOUT};
use super::decision_guard::DecisionGuard;
use super::relay;
use super::session::{Session, Stop};
use super::settings::Settings;
use crate::http::{Host, Origin, Scheme};
use crate::http1::Request;
use crate::rules::clients::Credentials;
use crate::rules::decision::Unfinished;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::refusal::Reason;
use crate::socket::Socket;
use crate::tls::{HANDSHAKE_RECORD, TRIAL_HOST};
use crate::upstream::Connection;

pub struct Tunnel {
    pub origin: Origin,
    /// A tunnel's requests belong to whoever opened it.
    pub credentials: Option<Credentials>,
    pub kind: Kind,
}

pub enum Kind {
    Intercepted,
    Unread(Socket),
    WebSocket(Box<Connection>),
}

/// Most clients hide a refused CONNECT's answer, so whatever can wait is refused inside.
pub async fn open(
    session: &Session,
    client: &mut Client,
    request: &Request,
    origin: Origin,
    journal: &mut DecisionGuard,
) -> Result<Tunnel, Stop> {
    let (settings, credentials) = (session.proxy.settings(), session.credentials(request));
    if !client.body().is_empty() || session.tunnel.is_some() {
        return Err(Reason::BadRequest
            .because("a CONNECT cannot have a body, or be inside a tunnel")
            .into());
    }

    let entry = settings.config.entry(&origin.host);
    let kind = if entry.action == Action::Tunnel {
        journal.sent_as(&Agent::default(), entry);
        let dial = settings
            .upstream
            .dial(&settings.config, &origin.host, origin.port);
        let site = session.while_wanted(client, Box::pin(dial)).await?;
        journal.sent(std::time::Instant::now());
        journal.forwarded(StatusCode::OK);
        Kind::Unread(site)
    } else {
        journal.void();
        Kind::Intercepted
    };
    Ok(Tunnel {
        origin,
        credentials,
        kind,
    })
}

impl Tunnel {
    /// The stream on which requests for this origin will come. `None` once all is over.
    pub async fn enter(self, session: &Session, client: Client) -> Option<(Client, Origin)> {
        let Self {
            origin,
            credentials,
            kind,
        } = self;
        let (relay, needs_tunnel_entry) = match kind {
            Kind::Intercepted => {
                return session
                    .stopping
                    .run_until_cancelled(timeout(HEAD_TIMEOUT, intercept(session, client, origin)))
                    .await?
                    .ok()?;
            }
            Kind::WebSocket(site) => (
                Either::Left(relay::websocket(session, client.wire, site.wire)),
                false,
            ),
            Kind::Unread(site) => (
                Either::Right(relay::unread(session, client.wire, &origin.host, site)),
                true,
            ),
        };
        let is_allowed = async |settings: &Settings| {
            let action = settings.config.entry(&origin.host).action;
            (action == Action::Tunnel || (action != Action::Block && !needs_tunnel_entry))
                && session
                    .identify(&settings.config, credentials.as_ref())
                    .is_ok()
                && settings
                    .upstream
                    .judge_address(&settings.config, &origin)
                    .await
                    .is_ok()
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
async fn intercept(
    session: &Session,
    mut client: Client,
    origin: Origin,
) -> Option<(Client, Origin)> {
    if client.peek().await? != HANDSHAKE_RECORD {
        return Some((
            client,
            Origin {
                scheme: Scheme::Http,
                ..origin
            },
        ));
    }
    let host = &origin.host;
    let server = session
        .proxy
        .authority
        .server_config(host)
        .inspect_err(|error| {
            tracing::error!(
                client = &*session.client,
                "cannot make a certificate for {host}: {error}"
            )
        });
    match TlsAcceptor::from(server.ok()?).accept(client.wire).await {
        Ok(stream) => {
            return Some((
                Client::new(stream),
                Origin {
                    scheme: Scheme::Https,
                    ..origin
                },
            ));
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
        session
            .proxy
            .observer
            .unfinished(host, Unfinished::Handshake);
        tracing::warn!(
            client = &*session.client,
            "the client's TLS handshake for {host} {what_happened}; if it reports a certificate error, make it trust {} \
             (docs/clients.md says how), or set action = \"tunnel\" for a host that it pins",
            session.proxy.authority.path().display()
        );
    }
}
