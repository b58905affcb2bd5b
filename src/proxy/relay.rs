//! Copies bytes both ways without reading them.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::client_io::ClientIo;
use super::http1::HEAD_TIMEOUT;
use super::session::Session;
use crate::rules::host::Host;
use crate::rules::text::shorten;
use crate::socket::Socket;
use crate::tls::{HANDSHAKE_RECORD, Hello, HelloReader};
use crate::upstream::Stream;

const BUFFER: usize = 16 * 1024;
const MAX_HELLO: usize = 128 * 1024;

/// The site may speak first, so only the client's side waits for the check of its TLS hello.
pub async fn unread(session: &Session, host: &Host, mut site: Socket) {
    let (from_site, to_site) = site.stream.split();
    let has_moved = AtomicBool::new(false);
    let upstream = async {
        if let Err(fault) = check_hello(session.io.clone(), host).await {
            tracing::warn!(
                client = &*session.client,
                "closed a tunnel to {host}: {fault}; open a tunnel for each host"
            );
            return Err(io::ErrorKind::InvalidData.into());
        }
        copy(session.io.clone(), to_site, &has_moved).await
    };
    let downstream = copy(from_site, session.io.clone(), &has_moved);
    both_ways(upstream, downstream, &has_moved, session.proxy.config().network.response_timeout)
        .await;
}

pub async fn websocket(session: &Session, site: impl Stream, first_bytes: Bytes) {
    let (from_site, to_site) = tokio::io::split(site);
    let has_moved = AtomicBool::new(false);
    let upstream = copy(session.io.clone(), to_site, &has_moved);
    let downstream = copy(first_bytes.as_ref().chain(from_site), session.io.clone(), &has_moved);
    both_ways(upstream, downstream, &has_moved, session.proxy.config().network.response_timeout)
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

async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    has_moved: &AtomicBool,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        has_moved.store(true, Ordering::Relaxed);
        buffer.clear();
    }
    to.shutdown().await
}

/// Hosts share addresses, so a hello for another name would reach a site that is not exempt.
async fn check_hello(mut client: ClientIo, host: &Host) -> Result<(), String> {
    if client.peek().await != Some(HANDSHAKE_RECORD) {
        return Ok(());
    }
    let (mut reader, mut seen) = (HelloReader::default(), Vec::with_capacity(BUFFER));
    let read_name = async {
        while let Ok(count @ 1..) = client.read_buf(&mut seen).await
            && seen.len() <= MAX_HELLO
        {
            // Every TLS version starts with 3. Another protocol may just share the first byte.
            if seen.get(1).is_some_and(|major| *major != 3) {
                return Some(None);
            }
            match reader.read(&seen[seen.len() - count..]) {
                Hello::Whole { server_name } => return Some(server_name),
                Hello::Incomplete => {}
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
    if let Some(name) = name.filter(|name| Host::parse(name).as_ref() != Some(host)) {
        return Err(format!("its TLS hello names {}", shorten(&name, 260)));
    }
    client.unread(&seen);
    Ok(())
}
