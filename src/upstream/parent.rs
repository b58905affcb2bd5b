//! Asks another proxy for a way to a host. Names are resolved there.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;

use crate::http::{Host, Origin};
use crate::http1::{Request, Response, Stream};
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::text::shorten;

const MAX_HEAD: usize = 16 * 1024;

/// Turns a connection to the proxy into one to the host. The caller sets the time-out.
pub async fn open_tunnel<S: Stream>(
    mut stream: S,
    proxy: &ProxyUrl,
    host: &Host,
    port: u16,
) -> io::Result<S> {
    if proxy.protocol == Protocol::Http {
        return http_connect(&mut stream, proxy, &format!("{host}:{port}"))
            .await
            .map(|()| stream);
    }
    let target = match host {
        Host::Name(name) => TargetAddr::Domain((&**name).into(), port),
        Host::Address(address) => TargetAddr::Ip((*address, port).into()),
    };
    let opened = match &proxy.credentials {
        Some((name, secret)) => {
            Socks5Stream::connect_with_password_and_socket(stream, target, name, secret).await
        }
        None => Socks5Stream::connect_with_socket(stream, target).await,
    };
    opened
        .map(Socks5Stream::into_inner)
        .map_err(io::Error::other)
}

async fn http_connect(
    stream: &mut impl Stream,
    proxy: &ProxyUrl,
    authority: &str,
) -> io::Result<()> {
    let mut request = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n").into_bytes();
    if let Some(authorization) = proxy.authorization() {
        request.extend([b"Proxy-Authorization: ", authorization.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    stream.write_all(&request).await?;
    // Byte by byte, because what follows the head already belongs to the site.
    let mut head = Vec::new();
    while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
        head.push(stream.read_u8().await?);
        if head.len() > MAX_HEAD || !b"HTTP/".starts_with(&head[..head.len().min(5)]) {
            return Err(io::Error::other("it is no HTTP proxy"));
        }
    }
    let head = String::from_utf8_lossy(&head);
    match head
        .lines()
        .next()
        .and_then(|line| line.split_once(' '))
        .map_or("", |(_, status)| status)
    {
        status if status.starts_with('2') => Ok(()),
        status if status.starts_with("407") => Err(io::Error::other(WRONG_CREDENTIALS)),
        status => Err(io::Error::other(format!(
            "it answered {}",
            shorten(status, 80)
        ))),
    }
}

const WRONG_CREDENTIALS: &str = "it answered 407, so check the name and secret in its URL";

/// Plain HTTP goes to an HTTP parent as an ordinary proxy request: most refuse a CONNECT to port 80.
pub fn address_to_parent(request: &mut Request, parent: &ProxyUrl, origin: &Origin) {
    // For a proxy, no path stands for `*` (RFC 9112 §3.2.4).
    request.target = format!("{origin}{}", request.target.trim_start_matches('*'));
    if let Some(authorization) = parent.authorization() {
        request.fields.append("Proxy-Authorization", authorization);
    }
}

/// What went wrong, if this is the parent's own answer. One that does not mark them passes for the site.
pub fn own_error(response: &Response) -> Option<String> {
    let (status, fields) = (response.status.as_u16(), &response.fields);
    let is_marked = fields.get("X-Squid-Error").is_some()
        || fields
            .all("Proxy-Status")
            .any(|value| memchr::memmem::find(value, b"error=").is_some());
    match status {
        407 => Some(WRONG_CREDENTIALS.into()),
        400.. if is_marked => Some(format!("it answered {status}")),
        _ => None,
    }
}
