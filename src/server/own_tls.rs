//! TLS on crawlgate's own ports, which a client chooses by starting with a handshake.

use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Proxy;
use crate::http1::{HEAD_TIMEOUT, ServerConnection};
use crate::pipeline::Peer;
use crate::tls::HANDSHAKE_RECORD;

impl Proxy {
    /// Whether `[tls] proxy_names` is set.
    pub fn speaks_tls(&self) -> bool {
        !self.config().tls.proxy_names.is_empty()
    }

    /// Answers a handshake under a certificate for `[tls] proxy_names`. `None` if it fails.
    pub async fn accept_own_tls<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        client: IpAddr,
    ) -> Option<TlsStream<S>> {
        let config = self.authority.own_config(&self.config().tls.proxy_names);
        let config = config.inspect_err(|error| {
            tracing::error!("cannot make a certificate for [tls] proxy_names: {error}");
        });
        let accepted = TlsAcceptor::from(config.ok()?).accept(stream).await;
        let accepted = accepted.inspect_err(|error| {
            tracing::warn!(
                client = client.to_string(),
                "a TLS handshake with crawlgate's own port failed ({error}); the client must trust {} and use a name in [tls] proxy_names",
                self.authority.path().display()
            );
        });
        accepted.ok()
    }
}

/// The connection on which requests will come, inside TLS or not. `None` if it has ended instead.
pub async fn open(
    proxy: &Proxy,
    peer: &Peer,
    mut client: ServerConnection,
) -> Option<ServerConnection> {
    let open = async {
        if client.peek().await? != HANDSHAKE_RECORD {
            return Some(client);
        }
        let stream = proxy.accept_own_tls(client.into_upgraded(), peer.address);
        stream.await.map(ServerConnection::new)
    };
    let opened = peer
        .stopping
        .run_until_cancelled(timeout(HEAD_TIMEOUT, open));
    opened.await?.ok()?
}
