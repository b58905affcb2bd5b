//! Copies bytes both ways without reading them.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::client::HEAD_TIMEOUT;
use super::session::Session;
use crate::http::Host;
use crate::http1::Stream;
use crate::socket::Socket;
use crate::text::shorten;
use crate::tls::{HANDSHAKE_RECORD, Hello, HelloReader};

const BUFFER: usize = 16 * 1024;
const MAX_HELLO: usize = 128 * 1024;

/// The site may speak first, so only the client's side waits for the check of its TLS hello.
pub async fn unread(session: &Session, client: impl Stream, host: &Host, mut site: Socket) {
    let ((mut from_client, to_client), (from_site, to_site)) =
        (tokio::io::split(client), site.stream.split());
    let has_moved = AtomicBool::new(false);
    let upstream = async {
        let first_bytes = check_hello(&mut from_client, host).await.map_err(|fault| {
            tracing::warn!(
                client = &*session.client,
                "closed a tunnel to {host}: {fault}; open a tunnel for each host"
            );
            io::ErrorKind::InvalidData
        })?;
        copy(first_bytes, from_client, to_site, &has_moved).await
    };
    let downstream = copy(Vec::new(), from_site, to_client, &has_moved);
    both_ways(
        upstream,
        downstream,
        &has_moved,
        session.proxy.config().network.response_timeout,
    )
    .await;
}

pub async fn websocket(session: &Session, client: impl Stream, site: impl Stream) {
    let ((from_client, to_client), (from_site, to_site)) =
        (tokio::io::split(client), tokio::io::split(site));
    let has_moved = AtomicBool::new(false);
    let upstream = copy(Vec::new(), from_client, to_site, &has_moved);
    let downstream = copy(Vec::new(), from_site, to_client, &has_moved);
    both_ways(
        upstream,
        downstream,
        &has_moved,
        session.proxy.config().network.response_timeout,
    )
    .await;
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
                Hello::Malformed => break,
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
