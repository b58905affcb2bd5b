//! One port that answers for any number of hosts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustls::ServerConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{Link, header, read_head};

/// From a host and a path to the body.
pub type Page = Arc<dyn Fn(&str, &str) -> Bytes + Send + Sync>;

/// From a request's head to the reply.
type Answer = Arc<dyn Fn(&str) -> Reply + Send + Sync>;

/// A response, and how long the site takes over it.
pub struct Reply {
    pub delay: Duration,
    pub head: String,
    pub body: Bytes,
}

/// Starts a site that answers at once, and forbids caching. Returns the port.
pub fn start_site(tls: Option<Arc<ServerConfig>>, page: Page) -> u16 {
    let answer = move |request: &str| {
        let host = header(request, "host").and_then(|host| host.split(':').next());
        let body = page(host.unwrap(), request.split(' ').nth(1).unwrap());
        let head = format!(
            "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/html\r\n\
             Content-Length: {}\r\nConnection: keep-alive\r\nETag: \"1\"\r\nCache-Control: no-store\r\n\r\n",
            body.len()
        );
        let delay = Duration::ZERO;
        Reply { delay, head, body }
    };
    start_answering(tls, Arc::new(answer))
}

/// Returns the port.
pub fn start_answering(tls: Option<Arc<ServerConfig>>, answer: Answer) -> u16 {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let listener = socket.listen(4096).unwrap();
    tokio::spawn(async move {
        loop {
            let (socket, _) = listener
                .accept()
                .await
                .expect("raise the hard limit on open files");
            tokio::spawn(serve(socket, tls.clone(), answer.clone()));
        }
    });
    port
}

async fn serve(
    socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    answer: Answer,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut link = match tls {
        Some(tls) => Link::new(Box::new(TlsAcceptor::from(tls).accept(socket).await?)),
        None => Link::new(Box::new(socket)),
    };
    loop {
        let request = read_head(&mut link).await?;
        let Reply { delay, head, body } = answer(&request);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        link.write_all_buf(&mut head.as_bytes().chain(body)).await?;
        link.flush().await?;
    }
}
