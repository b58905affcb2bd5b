//! One client connection from start to end: its requests, and those inside the tunnel that it may become.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

use super::client::Client;
use super::session::Session;
use super::tunnel::{Tunnel, warn_of_distrust};
use super::{pipeline, respond};
use crate::http::Scheme;
use crate::http1::{Broken, Malformed};

/// A client that rejects a certificate hangs up at once. A browser's spare connection lasts longer.
const HANG_UP_WITHIN: Duration = Duration::from_millis(250);

/// The larger steps are boxed, so that an idle connection does not hold their memory.
pub async fn serve(mut session: Session, mut client: Client) {
    while let Some(tunnel) = serve_requests(&session, &mut client).await {
        session.tunnel_credentials.clone_from(&tunnel.credentials);
        let Some((inner, origin)) = Box::pin(tunnel.enter(&session, client)).await else {
            return;
        };
        (client, session.tunnel) = (inner, Some(origin));
    }
    Box::pin(client.close()).await;
}

/// Serves until the connection is to be closed, or has become a tunnel.
async fn serve_requests(session: &Session, client: &mut Client) -> Option<Tunnel> {
    let (mut stopping, mut unused_since) =
        (pin!(session.stopping.cancelled()), Some(Instant::now()));
    let broken = loop {
        let request = tokio::select! {
            biased;
            request = client.next_request() => request,
            () = &mut stopping => return None,
        };
        let answering = match request {
            Ok(request) => Box::pin(pipeline::answer(session, client, request)),
            Err(broken) => break broken,
        };
        unused_since = None;
        let tunnel = answering.await;
        if tunnel.is_some() || !client.is_reusable() || session.stopping.is_cancelled() {
            return tunnel;
        }
    };
    if let Broken::Malformed(fault) = broken {
        log_malformed(session, fault);
        client.start_page(respond::malformed(fault));
        client.drain().await;
    } else if let Some(origin) = session
        .tunnel
        .as_ref()
        .filter(|origin| origin.scheme == Scheme::Https)
        && unused_since.is_some_and(|since| since.elapsed() <= HANG_UP_WITHIN)
    {
        warn_of_distrust(session, &origin.host, "was followed by no request");
    } else if let Broken::Failed(error) = broken {
        tracing::debug!(client = &*session.client, "the connection ended: {error}");
    }
    None
}

fn log_malformed(session: &Session, fault: Malformed) {
    let client = &*session.client;
    match fault {
        Malformed::Syntax(error) => tracing::warn!(
            client,
            "turned away what is not valid HTTP/1 ({error}); percent-encode any space or byte that is not UTF-8 in a URL, \
             give the proxy's address as http://, and set action = \"tunnel\" for hosts with other protocols"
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
