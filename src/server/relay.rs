//! Copies bytes both ways without reading them.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Proxy;
use crate::http::{Host, Stream};
use crate::http1::{HEAD_TIMEOUT, ServerConnection};
use crate::pipeline::{Peer, Tunnel, TunnelKind};
use crate::rules::host_policy::Action;
use crate::text::shorten;
use crate::tls::{HANDSHAKE_RECORD, Hello, HelloReader, names_only_oddly};

const BUFFER: usize = 16 * 1024;
const MAX_HELLO: usize = 128 * 1024;

/// Relays an unread tunnel or a WebSocket, until it ends, or a new config or a block forbids it.
pub async fn while_allowed(proxy: &Proxy, peer: &Peer, client: ServerConnection, tunnel: Tunnel) {
    let Tunnel {
        origin,
        credentials,
        kind,
    } = tunnel;
    let (site, is_unread) = match kind {
        TunnelKind::Intercepted => return,
        TunnelKind::Unread(site) => (site, true),
        TunnelKind::WebSocket(site) => (site, false),
    };
    let hello_for = is_unread.then_some(&origin.host);
    let mut relaying = pin!(relay(proxy, peer, client.into_upgraded(), site, hello_for));
    loop {
        let settings = proxy.context.upstream.settings();
        let is_allowed = match settings.config.entry(&origin.host).action {
            Action::Tunnel => true,
            Action::Enforce | Action::Exempt => !is_unread,
            Action::Block => false,
        };
        if !is_allowed
            || settings.config.blocks.covering(&origin.host).is_some()
            || peer.client(&settings.config, credentials.as_ref()).is_err()
            || settings.judge_address(&origin).await.is_err()
        {
            return tracing::warn!(
                client = &*peer.name,
                "closed a tunnel to {} that the config no longer allows, or that is blocked",
                origin.host
            );
        }
        if settings.until_replaced(&mut relaying).await.is_some() {
            return;
        }
    }
}

/// Copies both ways. The site may speak first, so only the client's side waits for the check that
/// its TLS hello is for `hello_for`.
async fn relay(
    proxy: &Proxy,
    peer: &Peer,
    client: impl Stream,
    site: impl Stream,
    hello_for: Option<&Host>,
) {
    let (mut from_client, to_client) = tokio::io::split(client);
    let (from_site, to_site) = tokio::io::split(site);
    let has_moved = AtomicBool::new(false);
    let upstream = async {
        let mut first_bytes = Vec::new();
        if let Some(host) = hello_for {
            first_bytes = check_hello(&mut from_client, host).await.map_err(|fault| {
                tracing::warn!(
                    client = &*peer.name,
                    "closed a tunnel to {host}: {fault}; open a tunnel for each host"
                );
                io::ErrorKind::InvalidData
            })?;
        }
        copy(first_bytes, from_client, to_site, &has_moved).await
    };
    let downstream = copy(Vec::new(), from_site, to_client, &has_moved);
    let patience = proxy.config().network.response_timeout;
    both_ways(upstream, downstream, &has_moved, patience).await;
}

/// Once one direction has ended, the other may be silent only for `patience`.
async fn both_ways(
    upstream: impl Future<Output = io::Result<()>>,
    downstream: impl Future<Output = io::Result<()>>,
    has_moved: &AtomicBool,
    patience: Duration,
) {
    let (upstream, downstream) = (pin!(upstream), pin!(downstream));
    let mut other = match select(upstream, downstream).await {
        Either::Left((Ok(()), other)) => Either::Left(other),
        Either::Right((Ok(()), other)) => Either::Right(other),
        _ => return,
    };
    while timeout(patience, &mut other).await.is_err() && has_moved.swap(false, Ordering::Relaxed) {
    }
}

/// `buffer` holds what was read already.
async fn copy(
    mut buffer: Vec<u8>,
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    has_moved: &AtomicBool,
) -> io::Result<()> {
    buffer.reserve(BUFFER.saturating_sub(buffer.len()));
    while !buffer.is_empty() || from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        has_moved.store(true, Ordering::Relaxed);
        buffer.clear();
    }
    to.shutdown().await
}

/// Hosts share addresses, so a hello for another name would reach a site that is not exempt.
/// Returns all that it read.
async fn check_hello(mut client: impl AsyncRead + Unpin, host: &Host) -> Result<Vec<u8>, String> {
    let mut seen = Vec::with_capacity(BUFFER);
    // A stream that has failed ends the copying too.
    let _ = client.read_buf(&mut seen).await;
    if seen.first() != Some(&HANDSHAKE_RECORD) {
        return Ok(seen);
    }
    let (mut reader, mut count) = (HelloReader::default(), seen.len());
    let read_name = async {
        while count > 0 && seen.len() <= MAX_HELLO {
            // Every TLS version starts with 3. Another protocol may just share the first byte.
            if seen.get(1).is_some_and(|major| *major != 3) {
                return Some(None);
            }
            match reader.read(&seen[seen.len() - count..]) {
                Hello::Whole { server_name } => return Some(server_name),
                Hello::Incomplete => count = client.read_buf(&mut seen).await.ok()?,
                Hello::Malformed => return names_only_oddly(&seen, host).then_some(None),
            }
        }
        None
    };
    let name = timeout(HEAD_TIMEOUT, read_name)
        .await
        .ok()
        .flatten()
        .ok_or("its TLS hello cannot be read")?;
    match name.filter(|name| Host::parse(name).as_ref() != Some(host)) {
        Some(name) => Err(format!("its TLS hello names {}", shorten(&name, 260))),
        None => Ok(seen),
    }
}
