//! Answers a CONNECT.

use std::pin::pin;

use http::StatusCode;

use super::decision_guard::DecisionGuard;
use super::identify::{check_client, check_limit};
use super::{Answer, Context, Peer, form};
use crate::http::{Origin, Request, ResponseHead, Stream, Target};
use crate::rules::clients::Credentials;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::refusal::{Reason, Refusal};

/// What a client's connection turns into.
pub struct Tunnel {
    pub origin: Origin,
    /// The credentials of whoever opened it.
    pub credentials: Option<Credentials>,
    pub kind: TunnelKind,
}

pub enum TunnelKind {
    /// Requests come through it, and each is handled like any other.
    Intercepted,
    /// Its bytes pass unread to this stream of a `tunnel` host.
    Unread(Box<dyn Stream>),
    /// Its frames pass unread to the site that accepted its handshake.
    WebSocket(Box<dyn Stream>),
}

/// Opens a tunnel. Most clients hide a refused CONNECT's answer, so whatever can wait is refused inside.
pub async fn open(
    cx: &Context,
    peer: &Peer,
    request: Request,
    decision: &mut DecisionGuard<'_>,
) -> Result<Answer, Refusal> {
    let settings = cx.upstream.settings();
    let config = &settings.config;
    let credentials = peer.credentials(&request.head);
    let origin = form::connect_target(&request.head);
    decision.target = origin.clone().ok().map(|origin| Target::new(origin, ""));
    check_client(config, peer, credentials.as_ref(), decision)?;
    check_limit(config, peer)?;
    let origin = origin?;
    if !request.body.size().is_empty() || peer.inside.is_some() {
        return Err(
            Reason::BadRequest.because("a CONNECT cannot have a body, or be inside a tunnel")
        );
    }

    let entry = config.entry(&origin.host);
    if entry.action == Action::Tunnel {
        decision.set_sender(&Agent::default(), entry);
        if let Some(refusal) = config.block_on(&origin.host) {
            return Err(refusal);
        }
        if config.cache.is_offline {
            let cause = format!(
                "{} is tunnelled unread, so nothing of it is kept",
                origin.host
            );
            return Err(Reason::NotCached.because(cause));
        }
    }
    let site = peer
        .unless_stopping(pin!(cx.upstream.tunnel(&settings, &origin)))
        .await?;
    if site.is_some() {
        decision.sent(None);
    }
    let tunnel = Tunnel {
        origin,
        credentials,
        kind: site.map_or(TunnelKind::Intercepted, TunnelKind::Unread),
    };
    Ok(Answer::Tunnel(
        ResponseHead::new(StatusCode::OK),
        tunnel.into(),
    ))
}
