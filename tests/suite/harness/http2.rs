//! A site's side of HTTP/2, on the `h2` crate.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use super::{Message, SITE_ROOT};

/// A site's TLS config that speaks HTTP/2 to whoever offers it, and otherwise HTTP/1.1.
pub fn tls_with_http2(host: &str) -> Arc<ServerConfig> {
    let mut config = Arc::unwrap_or_clone(SITE_ROOT.server(host));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Arc::new(config)
}

/// Serves a connection on this thread until it ends. `answer` gets each request with its whole body.
pub fn serve_http2<F: Future<Output = ()> + Send + 'static>(
    socket: TcpStream,
    tls: Arc<ServerConfig>,
    answer: impl Fn(Message, SendResponse<Bytes>) -> F + Clone + Send + 'static,
) {
    socket.set_nonblocking(true).unwrap();
    socket.set_nodelay(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        let socket = tokio::net::TcpStream::from_std(socket).ok()?;
        let stream = TlsAcceptor::from(tls).accept(socket).await.ok()?;
        let mut connection = h2::server::handshake(stream).await.ok()?;
        while let Some(Ok((request, response))) = connection.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                if let Some(request) = read_whole(request).await {
                    answer(request, response).await;
                }
            });
        }
        Some(())
    });
}

async fn read_whole(request: http::Request<RecvStream>) -> Option<Message> {
    let at = Instant::now();
    let (parts, mut stream) = request.into_parts();
    let target = parts.uri.path_and_query()?;
    let authority = parts.uri.authority()?;
    let mut head = format!("{} {target} HTTP/2\r\nhost: {authority}\r\n", parts.method);
    for (name, value) in &parts.headers {
        head += &format!("{name}: {}\r\n", value.to_str().ok()?);
    }
    let mut body = Vec::new();
    while let Some(data) = stream.data().await {
        let data = data.ok()?;
        stream.flow_control().release_capacity(data.len()).ok()?;
        body.extend(data);
    }
    let trailers = stream.trailers().await.ok()?.unwrap_or_default();
    let trailers = trailers
        .iter()
        .map(|(name, value)| format!("{name}: {value:?}\r\n"));
    Some(Message {
        head,
        body,
        trailers: trailers.collect(),
        at,
    })
}
