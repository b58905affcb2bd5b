//! A keep-alive client that checks every answer.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, sink};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Link, header, read_head};
use crate::harness::client_with;

const USER_AGENT: &str = "BenchBot/1.0 (+https://bench.test/about)";

/// A way to a site's port.
#[derive(Clone)]
pub struct Route {
    site: u16,
    proxy: Option<u16>,
    tls: Option<Arc<ClientConfig>>,
}

pub struct Client {
    pub user_agent: &'static str,
    link: Link,
    authority: String,
    is_tls: bool,
    port: u16,
}

impl Route {
    /// With a `root`, it speaks TLS and trusts only that, so a proxy that just tunnels fails.
    pub fn new(site: u16, proxy: Option<u16>, root: Option<&str>) -> Self {
        let config = |root| {
            // Offered more, OpenSSL may pick P-384, which would swamp a peer's other costs.
            let provider = CryptoProvider {
                kx_groups: vec![kx_group::X25519],
                ..default_provider()
            };
            let mut config = Arc::unwrap_or_clone(client_with(provider, root));
            config.resumption = Resumption::disabled();
            Arc::new(config)
        };
        Self {
            site,
            proxy,
            tls: root.map(config),
        }
    }

    pub async fn connect(&self, host: &str) -> Client {
        let socket = TcpStream::connect(("127.0.0.1", self.proxy.unwrap_or(self.site))).await;
        let socket = socket
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .unwrap();
        let authority = format!("{host}:{}", self.site);
        let mut client = Client {
            user_agent: USER_AGENT,
            link: Link::new(Box::new(socket)),
            is_tls: self.tls.is_some(),
            port: self.site,
            authority,
        };
        let Some(tls) = self.tls.clone() else {
            return client;
        };
        if self.proxy.is_some() {
            let head = client
                .send("CONNECT", &client.authority.clone())
                .await
                .unwrap();
            assert_eq!(&head[9..12], "200", "{head}");
        }
        let name = host.to_owned().try_into().unwrap();
        let stream = TlsConnector::from(tls)
            .connect(name, client.link.into_inner())
            .await
            .unwrap();
        Client {
            link: BufReader::new(Box::new(stream)),
            ..client
        }
    }
}

impl Client {
    /// Without TLS, one connection to a proxy serves any host.
    pub fn turn_to(&mut self, host: &str) {
        self.authority = format!("{host}:{}", self.port);
    }

    /// Returns the body's length.
    pub async fn get(&mut self, path: &str) -> u64 {
        self.expect("200", path).await
    }

    pub async fn expect(&mut self, status: &str, path: &str) -> u64 {
        let target = if self.is_tls {
            path.into()
        } else {
            format!("http://{}{path}", self.authority)
        };
        let head = self.send("GET", &target).await.unwrap();
        assert_eq!(&head[9..12], status, "{head}");
        let length = header(&head, "content-length").unwrap().parse().unwrap();
        let read = copy_buf(&mut (&mut self.link).take(length), &mut sink())
            .await
            .unwrap();
        assert_eq!(read, length, "a body was cut short");
        length
    }

    async fn send(&mut self, method: &str, target: &str) -> io::Result<String> {
        let host = &self.authority;
        let user_agent = self.user_agent;
        let head = format!(
            "{method} {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {user_agent}\r\nAccept: */*\r\n\r\n"
        );
        self.link.write_all(head.as_bytes()).await?;
        self.link.flush().await?;
        read_head(&mut self.link).await
    }
}
