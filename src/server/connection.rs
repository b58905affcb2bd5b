//! One client connection from start to end: its requests, and those inside the tunnel that it may become.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::intercept::{intercept, warn_of_distrust};
use super::{Proxy, own, own_pages, own_tls, relay};
use crate::http::{Body, Request, Response, ResponseHead, Scheme, Size};
use crate::http1::{Malformed, ReadError, ServerConnection};
use crate::pipeline::{self, Answer, Peer, Tunnel, TunnelKind};

/// A client that rejects a certificate hangs up at once. A browser's spare connection lasts longer.
const HANG_UP_WITHIN: Duration = Duration::from_millis(250);

/// Serves a connection. The larger steps are boxed, so that an idle one does not hold their memory.
pub async fn serve(proxy: Arc<Proxy>, mut peer: Peer, mut client: ServerConnection) {
    if proxy.speaks_tls() {
        match Box::pin(own_tls::open(&proxy, &peer, client)).await {
            Some(opened) => client = opened,
            None => return,
        }
    }
    while let Some(tunnel) = serve_requests(&proxy, &mut peer, &mut client).await {
        if !matches!(tunnel.kind, TunnelKind::Intercepted) {
            return Box::pin(relay::while_allowed(&proxy, &peer, client, *tunnel)).await;
        }
        match Box::pin(intercept(&proxy, &mut peer, client, *tunnel)).await {
            Some(inner) => client = inner,
            None => return,
        }
    }
    Box::pin(client.close()).await;
}

/// Serves until the connection is to be closed, or has become a tunnel.
async fn serve_requests(
    proxy: &Proxy,
    peer: &mut Peer,
    client: &mut ServerConnection,
) -> Option<Box<Tunnel>> {
    let stopping = peer.stopping.clone();
    let mut stopped = pin!(stopping.cancelled());
    let mut unused_since = Some(Instant::now());
    let error = loop {
        let request = tokio::select! {
            biased;
            request = client.next_request() => request,
            () = &mut stopped => return None,
        };
        let serving = match request {
            Ok(request) => Box::pin(serve_request(proxy, peer, client, request)),
            Err(error) => break error,
        };
        unused_since = None;
        let tunnel = serving.await;
        if tunnel.is_some() || !client.is_reusable() || stopping.is_cancelled() {
            return tunnel;
        }
    };
    if let ReadError::Malformed(fault) = error {
        log_malformed(peer, fault);
        Box::pin(client.respond(bare_refusal(fault))).await;
    } else if let Some(origin) = peer.tunnel_origin()
        && origin.scheme == Scheme::Https
        && unused_since.is_some_and(|since| since.elapsed() <= HANG_UP_WITHIN)
        && !proxy.browsers.includes(peer)
    {
        warn_of_distrust(proxy, peer, &origin.host, "was followed by no request");
    } else if let ReadError::Failed(error) = error {
        tracing::debug!(client = &*peer.name, "the connection ended: {error}");
    }
    None
}

/// Answers one request in full. Returns the tunnel that the connection has become, if any.
async fn serve_request(
    proxy: &Proxy,
    peer: &mut Peer,
    client: &mut ServerConnection,
    mut request: Request,
) -> Option<Box<Tunnel>> {
    own::find_run(proxy, peer, &mut request.head);
    let answer = if let Some(page) = own_pages::find(proxy, peer, &request.head) {
        Answer::Response(page)
    } else {
        proxy.browsers.note(peer, &request.head);
        proxy.context.upstream.make_room();
        peer.has_hung_up = client.has_hung_up().await;
        let answering = Box::pin(pipeline::answer(&proxy.context, peer, request));
        client.while_connected(answering).await?
    };
    if peer.stopping.is_cancelled() {
        client.close_after_answer();
    }
    match answer {
        Answer::Response(response) => {
            peer.unused_since = None;
            client.respond(response).await;
            None
        }
        Answer::Tunnel(head, tunnel) => client.switch_protocols(head).await.then_some(tunnel),
    }
}

/// The answer to what could not be read as a request, and so has no decision and no code.
fn bare_refusal(fault: Malformed) -> Response {
    let status = match fault {
        Malformed::HeadTooLarge(_) | Malformed::TooManyFields => {
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
        }
        Malformed::FirstLineTooLong(_) => StatusCode::URI_TOO_LONG,
        _ => StatusCode::BAD_REQUEST,
    };
    Response::new(ResponseHead::new(status), Body::empty(Size::Known(0)))
}

fn log_malformed(peer: &Peer, fault: Malformed) {
    let client = &*peer.name;
    match fault {
        Malformed::Syntax(error) => tracing::warn!(
            client,
            "turned away what is not valid HTTP/1 ({error}); percent-encode any space or byte that is not UTF-8 in a URL, \
             give the proxy's address as http:// or set [tls] proxy_names, and set action = \"tunnel\" for hosts with other protocols"
        ),
        Malformed::HeadTooLarge(_) | Malformed::FirstLineTooLong(_) | Malformed::TooManyFields => {
            tracing::warn!(client, "turned away a request: {fault}; send a smaller one")
        }
        _ => tracing::warn!(
            client,
            "turned away a request: {fault}; give its body's length, or send it in chunks"
        ),
    }
}
