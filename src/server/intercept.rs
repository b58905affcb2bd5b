//! Opens an intercepted CONNECT, so that the requests inside it can be read.

use std::io;

use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::Proxy;
use crate::http::{Host, Origin, Scheme};
use crate::http1::{HEAD_TIMEOUT, ServerConnection, Transport, Upgraded};
use crate::http2;
use crate::pipeline::{Inside, Peer, Tunnel};
use crate::rules::observer::Unfinished;
use crate::tls::{self, HANDSHAKE_RECORD, TRIAL_HOST};

/// The connection on which the tunnel's requests will come. `None` if it has ended instead.
pub async fn intercept(
    proxy: &Proxy,
    peer: &mut Peer,
    mut client: ServerConnection,
    tunnel: Tunnel,
) -> Option<ServerConnection> {
    let open = async {
        // What is not TLS is read as plain HTTP, so that nothing is ever relayed unchecked.
        if client.peek().await? != HANDSHAKE_RECORD {
            return Some((client, Scheme::Http, false));
        }
        let host = &tunnel.origin.host;
        let (stream, offers_http2) = accept_tls(proxy, peer, host, client.into_upgraded()).await?;
        Some((ServerConnection::new(stream), Scheme::Https, offers_http2))
    };
    let opened = peer
        .stopping
        .run_until_cancelled(timeout(HEAD_TIMEOUT, open))
        .await?;
    let (client, scheme, offers_http2) = opened.ok()??;
    peer.inside = Some(Inside {
        origin: Origin {
            scheme,
            ..tunnel.origin
        },
        credentials: tunnel.credentials,
        offers_http2,
    });
    Some(client)
}

/// Answers the handshake as `host`, and also returns whether the client offered HTTP/2.
async fn accept_tls(
    proxy: &Proxy,
    peer: &Peer,
    host: &Host,
    stream: Upgraded,
) -> Option<(TlsStream<Upgraded>, bool)> {
    if tls::server_name(host).is_err() {
        tracing::warn!(
            client = &*peer.name,
            "crawlgate's TLS cannot take the name {host}, so it cannot check its requests; to let them pass unchecked, {}",
            tls::cure::TUNNEL
        );
        return None;
    }
    let config = proxy.authority.server_config(host).inspect_err(|error| {
        tracing::error!(
            client = &*peer.name,
            "cannot make a certificate for {host}: {error}"
        )
    });
    let config = config.ok()?;
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let offer = start.client_hello().alpn();
        let offers_http2 = offer.is_some_and(|mut names| names.any(|name| name == http2::ALPN));
        io::Result::Ok((start.into_stream(config).await?, offers_http2))
    };
    match handshake.await {
        Ok(accepted) => return Some(accepted),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            warn_of_distrust(proxy, peer, host, &format!("failed ({error})"));
        }
        Err(_) if proxy.browsers.includes(peer) => {}
        Err(_) => warn_of_distrust(proxy, peer, host, "was broken off"),
    }
    None
}

/// Logs a handshake that led nowhere. Some clients send an alert when they reject a certificate,
/// and others just hang up.
pub fn warn_of_distrust(proxy: &Proxy, peer: &Peer, host: &Host, what_happened: &str) {
    // `run --proxy` tries a handshake for this name, and reports the result itself.
    if !matches!(host, Host::Name(name) if **name == *TRIAL_HOST) {
        peer.observer(&proxy.context)
            .unfinished(host, Unfinished::Handshake);
        tracing::warn!(
            client = &*peer.name,
            "the client's TLS handshake for {host} {what_happened}; if it reports a certificate error, make it trust {} \
             (docs/clients.md says how), or set action = \"tunnel\" for a host that it pins",
            proxy.authority.path().display()
        );
    }
}

impl Transport for TlsStream<Upgraded> {
    fn reset_on_close(&self, resets: bool) {
        self.get_ref().0.reset_on_close(resets);
    }
}
