//! Talks to a team's proxy, with TLS if its URL says `https://`.

mod follower;
mod open_pages;
mod record;
mod relay;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::BodyExt;
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::io::StreamReader;

pub use self::follower::Follower;
use self::open_pages::wrong_ca;
pub use self::open_pages::{fetch_ca, own_page, read_ca};
pub use self::relay::Relay;
use crate::failure::Failure;
use crate::http::{Host, Stream};
use crate::own_request::{Asked, ask};
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::server::own::OFFER;
use crate::text::shorten;
use crate::tls::{self, TRIAL_HOST};
use crate::upstream::{open_tunnel, within};

const PATIENCE: Duration = Duration::from_secs(10);
/// The longest line of a run's feed, or of a refusal.
const MAX_LINE: u64 = 64 * 1024;

/// A team's proxy, and the CA by which it is trusted.
pub struct TeamProxy {
    pub url: ProxyUrl,
    trust: Option<Trusted>,
}

struct Trusted {
    path: PathBuf,
    ca: Vec<CertificateDer<'static>>,
    config: Arc<ClientConfig>,
}

impl TeamProxy {
    pub fn new(url: ProxyUrl, ca_path: Option<&Path>) -> Result<Self, Failure> {
        if url.protocol == Protocol::Https && ca_path.is_none() {
            return Err(Failure::usage(format!(
                "{url} can be trusted only by its CA; pass --ca FILE, with the ca.pem of the proxy's owner"
            )));
        }
        let trust = |path: &Path| {
            let ca = read_ca(path, &url)?;
            let config = tls::client_config(ca.iter().cloned());
            Ok::<_, Failure>(Trusted {
                config: config.map_err(|error| wrong_ca(path, &error.to_string(), &url))?,
                path: path.into(),
                ca,
            })
        };
        let trust = ca_path.map(trust).transpose()?;
        Ok(Self { url, trust })
    }

    /// Empty without `--ca`.
    pub fn ca(&self) -> &[CertificateDer<'static>] {
        self.trust.as_ref().map_or(&[], |trust| &trust.ca)
    }

    /// Tries what the command will do, so that a fault shows once and with its cure. No site is contacted.
    pub async fn try_out(&self) -> Result<(), Failure> {
        let host = Host::Name(TRIAL_HOST.into());
        let tunnel = async { open_tunnel(self.connect().await?, &self.url, &host, 443).await };
        let tunnel = within(PATIENCE, tunnel).await;
        let tunnel = tunnel.map_err(|error| self.unusable(&error))?;
        let handshake = within(PATIENCE, self.start_tls(&host, tunnel)).await;
        match (handshake, &self.trust) {
            (Ok(_), _) => Ok(()),
            (Err(error), Some(trust)) if error.kind() == io::ErrorKind::InvalidData => {
                let fault = format!("it is not the proxy's CA ({error})");
                Err(wrong_ca(&trust.path, &fault, &self.url))
            }
            (Err(error), _) => Err(self.unusable(&error)),
        }
    }

    /// Whether it is new enough to show a client its own decisions.
    pub async fn has_own_pages(&self) -> Result<bool, Failure> {
        let asked = within(PATIENCE, self.ask("/healthz")).await;
        let asked = asked.map_err(|error| self.unusable(&error))?;
        Ok(asked.response.headers().contains_key(OFFER))
    }

    fn unusable(&self, error: &io::Error) -> Failure {
        let is_of_tls = self.url.protocol == Protocol::Https
            && matches!(
                error.kind(),
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof
            );
        let cure = if is_of_tls {
            format!(
                "check that --ca is its CA, and that its [tls] proxy_names holds {}",
                self.url.host
            )
        } else {
            "check --proxy or CRAWLGATE_PROXY, and that crawlgate serve runs there".into()
        };
        Failure::other(format!(
            "cannot use the proxy {}: {error}; {cure}",
            self.url
        ))
    }

    /// Nothing is written to an `https://` proxy before it has proved its name.
    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((self.url.host.bare(), self.url.port)).await?;
        stream.set_nodelay(true)?;
        match self.url.protocol {
            Protocol::Https => self.start_tls(&self.url.host, stream).await,
            _ => Ok(Box::new(stream)),
        }
    }

    async fn start_tls(&self, host: &Host, stream: impl Stream) -> io::Result<Box<dyn Stream>> {
        let trust = self.trust.as_ref();
        let trust = trust.ok_or_else(|| io::Error::other("there is no --ca to trust it by"))?;
        let name = tls::server_name(host).map_err(io::Error::other)?;
        let connector = TlsConnector::from(trust.config.clone());
        Ok(Box::new(connector.connect(name, stream).await?))
    }

    /// Asks for one of the proxy's own pages, on a new connection.
    async fn ask(&self, target: &str) -> io::Result<Asked> {
        let authority = format!("{}:{}", self.url.host, self.url.port);
        let mut request = Request::get(target).header(HOST, authority);
        if let Some(authorization) = self.url.authorization() {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(String::new()).map_err(io::Error::other)?;
        ask(self.connect().await?, request).await
    }
}

impl Asked {
    /// The connection, free for other requests. The response must have had no body.
    async fn into_stream(self) -> io::Result<Box<dyn Stream>> {
        drop(self.response);
        let parts = self.connection.await?.map_err(io::Error::other)?;
        Ok(parts.io.into_inner())
    }

    /// The status of a refusal, and what it says.
    async fn into_error(self) -> io::Error {
        let status = self.response.status();
        let mut text = String::new();
        let mut body = self.into_reader().take(MAX_LINE);
        let _ = within(PATIENCE, body.read_line(&mut text)).await;
        let said = text.trim().trim_start_matches("crawlgate: ");
        let said = shorten(said.trim_end_matches('.'), 300);
        io::Error::other(format!("it answered {} ({said})", status.as_u16()))
    }

    /// The body, as it arrives.
    fn into_reader(self) -> impl AsyncBufRead + Unpin + Send {
        let Self {
            response,
            connection,
        } = self;
        let frames = response.into_body().into_data_stream();
        StreamReader::new(frames.map_err(move |error| {
            let _runs_until_the_end = &connection;
            io::Error::other(error)
        }))
    }
}

/// The next JSON line that is not empty. `None` at the end.
async fn next_value<T: DeserializeOwned>(
    lines: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if lines.take(MAX_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Ok(None);
        }
    }
    Ok(Some(serde_json::from_slice(&line)?))
}
