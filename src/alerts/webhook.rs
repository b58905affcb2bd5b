//! Posts one alert.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, USER_AGENT};
use http::{Request, StatusCode};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use crate::config::{Config, Webhook};
use crate::http::{Origin, Scheme, Stream};
use crate::own_request::ask;
use crate::rules::identity::OWN_USER_AGENT;
use crate::tls;
use crate::upstream::within;

/// For each of the connection and the answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A webhook, and the config that says how to reach it.
pub struct Endpoint {
    webhook: Webhook,
    config: Config,
    tls: OnceCell<Arc<rustls::ClientConfig>>,
}

/// Why an alert did not arrive. It holds nothing of the URL, nor of the answer, which may repeat that.
pub enum Undelivered {
    Unreachable(io::Error),
    Unanswered(io::Error),
    Refused(StatusCode),
}

impl Endpoint {
    /// `None` without a webhook, and in a run that must use no network.
    pub fn of(config: &Config) -> Option<Self> {
        let webhook = config.webhook.clone();
        Some(Self {
            webhook: webhook.filter(|_| !config.cache.is_offline)?,
            config: config.clone(),
            tls: OnceCell::new(),
        })
    }

    pub async fn post(&self, json: &str) -> Result<(), Undelivered> {
        let stream = within(PATIENCE, self.connect()).await;
        let stream = stream.map_err(Undelivered::Unreachable)?;
        match within(PATIENCE, self.exchange(stream, json)).await {
            Ok(status) if status.is_success() => Ok(()),
            Ok(status) => Err(Undelivered::Refused(status)),
            Err(error) => Err(Undelivered::Unanswered(error)),
        }
    }

    /// The user chose this address, so it is not judged as a site's is.
    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let Origin { scheme, host, port } = &self.webhook.origin;
        let stream = match self.config.network.resolve.get(host, *port) {
            Some(address) => TcpStream::connect(address).await?,
            None => TcpStream::connect((host.bare(), *port)).await?,
        };
        if *scheme == Scheme::Http {
            return Ok(Box::new(stream));
        }
        let load = || async { tls::site_config(&self.config) };
        let config = self.tls.get_or_try_init(load).await;
        let connector = TlsConnector::from(config.map_err(io::Error::other)?.clone());
        let name = tls::server_name(host).map_err(io::Error::other)?;
        let stream = connector.connect(name, stream).await;
        Ok(Box::new(stream.map_err(without_names)?))
    }

    async fn exchange(&self, stream: Box<dyn Stream>, json: &str) -> io::Result<StatusCode> {
        let mut request = Request::post(self.webhook.path_and_query.clone())
            .header(HOST, self.webhook.origin.authority())
            .header(USER_AGENT, OWN_USER_AGENT)
            .header(CONTENT_TYPE, "application/json")
            .header(CONNECTION, "close");
        if let Some(authorization) = &self.webhook.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(json.to_owned()).map_err(io::Error::other)?;
        Ok(ask(stream, request).await?.response.status())
    }
}

/// A certificate's error may name the host.
fn without_names(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => io::Error::other(
            "its certificate is not valid for it, or its CA is missing from [tls] extra_roots",
        ),
        _ => error,
    }
}

impl Undelivered {
    /// Whether the alert surely was not taken, and may be later. Sending any other again could double it.
    pub fn may_retry(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Unanswered(_) => false,
            Self::Refused(status) => matches!(status.as_u16(), 429 | 503),
        }
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(error) => write!(f, "cannot connect to the webhook: {error}"),
            Self::Unanswered(error) => write!(f, "the webhook did not confirm it: {error}"),
            Self::Refused(status) => write!(f, "the webhook answered {status}"),
        }?;
        f.write_str("; check [alerts] webhook")
    }
}
