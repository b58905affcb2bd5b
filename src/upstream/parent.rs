//! Asks another proxy for a way to a host. Names are resolved there.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::StatusCode;
use hyper::ext::ReasonPhrase;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};
use tokio_socks::TargetAddr;
use tokio_socks::tcp::Socks5Stream;

use crate::http::{Host, Origin, RequestHead, ResponseHead, Stream};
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
    if proxy.protocol != Protocol::Socks5 {
        // Boxed, or hyper's state would enlarge every request that might dial.
        Box::pin(http_connect(&mut stream, proxy, &format!("{host}:{port}"))).await?;
        return Ok(stream);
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

/// Sends CONNECT, and leaves in the stream all that follows the head of the proxy's answer.
async fn http_connect(
    stream: &mut impl Stream,
    proxy: &ProxyUrl,
    authority: &str,
) -> io::Result<()> {
    let mut request = hyper::Request::connect(authority).header(HOST, authority);
    if let Some(authorization) = proxy.authorization() {
        request = request.header(PROXY_AUTHORIZATION, authorization);
    }
    let request = request.body(String::new()).map_err(io::Error::other)?;
    let (reader, writer) = tokio::io::split(stream);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .ignore_invalid_headers_in_responses(true)
        .max_buf_size(MAX_HEAD)
        .handshake(TokioIo::new(tokio::io::join(ByteByByte(reader), writer)))
        .await
        .map_err(describe_error)?;
    // Dropping `sender` ends the connection's future even where hyper sees no upgrade.
    let answer = async move {
        let response = sender.send_request(request).await.map_err(describe_error)?;
        match response.status() {
            status if status.is_success() => Ok(()),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => Err(io::Error::other(WRONG_CREDENTIALS)),
            status => {
                let phrase = response.extensions().get::<ReasonPhrase>();
                let phrase = phrase.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()));
                let phrase = phrase.as_deref().or(status.canonical_reason());
                let said = format!("{} {}", status.as_str(), phrase.unwrap_or_default());
                let said = shorten(said.trim_end(), 80);
                Err(io::Error::other(format!("it answered {said}")))
            }
        }
    };
    let connection = async { connection.without_shutdown().await.map_err(describe_error) };
    tokio::try_join!(answer, connection).map(drop)
}

fn describe_error(error: hyper::Error) -> io::Error {
    match error.source() {
        _ if error.is_parse() => io::Error::other("it is no HTTP proxy"),
        Some(cause) => io::Error::other(cause.to_string()),
        None => io::Error::other(error),
    }
}

/// A reader that yields one byte at a time, so that hyper buffers none of what the site sends.
struct ByteByByte<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for ByteByByte<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut space = [0];
        let mut byte = ReadBuf::new(&mut space[..buf.remaining().min(1)]);
        ready!(Pin::new(&mut self.0).poll_read(cx, &mut byte))?;
        buf.put_slice(byte.filled());
        Poll::Ready(Ok(()))
    }
}

const WRONG_CREDENTIALS: &str = "it answered 407, so check the name and secret in its URL";

/// Plain HTTP goes to an HTTP parent as an ordinary proxy request: most refuse a CONNECT to port 80.
pub fn address_to_parent(request: &mut RequestHead, parent: &ProxyUrl, origin: &Origin) {
    // For a proxy, no path stands for `*` (RFC 9112 §3.2.4).
    request.target = format!("{origin}{}", request.target.trim_start_matches('*'));
    if let Some(authorization) = parent.authorization() {
        request.fields.append("Proxy-Authorization", authorization);
    }
}

/// What went wrong, if this is the parent's own answer. One that does not mark them passes for the site.
pub fn own_error(response: &ResponseHead) -> Option<String> {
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The CONNECT that a parent got, and what the tunnel yields after it has sent `answer`.
    async fn connect(host: &str, answer: &str) -> (String, Result<String, String>) {
        let (near, mut far) = tokio::io::duplex(64 * 1024);
        let parent = async move {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(far.read_u8().await.unwrap());
            }
            far.write_all(answer.as_bytes()).await.unwrap();
            String::from_utf8(request).unwrap()
        };
        let client = async {
            let proxy = ProxyUrl::parse("http://ann:hush@parent.test").unwrap();
            let opened = open_tunnel(near, &proxy, &Host::parse(host).unwrap(), 25).await;
            let mut tunnel = opened.map_err(|error| error.to_string())?;
            let mut received = String::new();
            tunnel.read_to_string(&mut received).await.unwrap();
            Ok(received)
        };
        tokio::join!(parent, client)
    }

    #[tokio::test]
    async fn a_site_that_speaks_first_loses_no_byte() {
        for head in [
            "HTTP/1.1 200 OK\r\n\r\n",
            "HTTP/1.0 200 Established\nProxy-Agent: old\n\n",
            "HTTP/1.1 200\r\nConnection: keep-alive\r\nContent-Length: 4\r\n\r\n",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nno field\r\n\r\n",
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
        ] {
            let (_, received) = connect("a.test", &format!("{head}\r\n220 ready")).await;
            assert_eq!(received.as_deref(), Ok("\r\n220 ready"), "{head}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn any_2xx_opens_the_tunnel_to_a_site_that_waits() {
        for status in [200, 204] {
            let (near, mut far) = tokio::io::duplex(1024);
            let parent = async {
                far.read_u8().await?;
                let head = format!("HTTP/1.1 {status} OK\r\n\r\n");
                far.write_all(head.as_bytes()).await
            };
            let proxy = ProxyUrl::parse("http://parent.test").unwrap();
            let host = Host::parse("a.test").unwrap();
            let tunnel = open_tunnel(near, &proxy, &host, 443);
            let tunnel = crate::upstream::within(std::time::Duration::from_secs(1), tunnel);
            tokio::try_join!(parent, tunnel).unwrap();
        }
    }

    #[tokio::test]
    async fn connect_names_the_host_and_carries_the_credentials() {
        for host in ["a_b.test", "[2001:db8::1]"] {
            let (request, _) = connect(host, "HTTP/1.1 200 OK\r\n\r\n").await;
            let credentials = "Proxy-Authorization: Basic YW5uOmh1c2g=";
            assert_eq!(
                request,
                format!("CONNECT {host}:25 HTTP/1.1\r\nHost: {host}:25\r\n{credentials}\r\n\r\n")
            );
        }
    }

    #[tokio::test]
    async fn any_other_answer_is_an_error_that_names_it() {
        let endless = format!("HTTP/1.1 200 OK\r\nX: {}", "x".repeat(2 * MAX_HEAD));
        for (answer, error) in [
            (
                "HTTP/1.1 403 Not there\r\nContent-Length: 9\r\n\r\nhalf",
                "it answered 403 Not there",
            ),
            (
                "HTTP/1.1 502 Bad Gateway\r\n\r\n",
                "it answered 502 Bad Gateway",
            ),
            ("HTTP/1.1 407 No\r\n\r\n", WRONG_CREDENTIALS),
            ("SSH-2.0-OpenSSH\r\n\r\n", "it is no HTTP proxy"),
            (&endless, "it is no HTTP proxy"),
            ("HTTP/1.1 2", "connection closed before message completed"),
        ] {
            assert_eq!(connect("a.test", answer).await.1, Err(error.into()));
        }
    }
}
