//! The way to the sites: resolve, judge the address, dial it, and speak HTTP/1.1.

mod connection;
mod dial;
mod parent;
mod pool;
mod resolve;

use std::sync::Arc;

use rustls::ClientConfig;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

pub use self::connection::Connection;
pub use self::dial::{keep_alive, within};
pub use self::parent::open_tunnel;
pub use self::pool::Pool;
use self::resolve::Resolver;
pub use self::resolve::judge_without_dns;

use crate::config::Config;
use crate::http::{Host, Origin, Scheme};
use crate::rules::address::Denial;
use crate::rules::proxy_url::{Protocol, ProxyUrl};
use crate::rules::refusal::{Reason, Refusal};
use crate::socket::Socket;
use crate::text::duration;
use crate::tls;

#[derive(Default)]
pub struct Upstream {
    resolver: Resolver,
    tls: OnceCell<Arc<ClientConfig>>,
}

impl Upstream {
    /// Refuses a host none of whose addresses may be dialled. One that does not resolve passes,
    /// and fails with that cause when it is dialled.
    pub async fn judge_address(&self, config: &Config, origin: &Origin) -> Result<(), Refusal> {
        if config.network.upstream_proxy.is_some() {
            return judge_without_dns(&config.network, &origin.host, origin.port);
        }
        match self
            .resolver
            .permitted(&config.network, &origin.host, origin.port)
            .await
        {
            Err(refusal) if refusal.reason == Reason::AddressDenied => Err(refusal),
            _ => Ok(()),
        }
    }

    /// A stream of bytes to the host, directly or through `upstream_proxy`.
    pub async fn dial(&self, config: &Config, host: &Host, port: u16) -> Result<Socket, Refusal> {
        let limit = config.network.connect_timeout;
        let Some(parent) = &config.network.upstream_proxy else {
            let addresses = self.resolver.permitted(&config.network, host, port).await?;
            let failed = |error| {
                Reason::UpstreamConnect.because(format!("cannot connect to {host}:{port}: {error}"))
            };
            return dial::first_to_answer(&addresses, limit)
                .await
                .map_err(failed);
        };
        let stream = self.dial_parent(config, parent, host, port).await?;
        dial::within(limit, open_tunnel(stream, parent, host, port))
            .await
            .map_err(|error| {
                Reason::UpstreamConnect.because(format!(
                    "upstream_proxy {parent} gave no way to {host}:{port}: {error}"
                ))
            })
    }

    /// The user chose the parent's address, so it is not judged. The host's is, if it is literal.
    async fn dial_parent(
        &self,
        config: &Config,
        parent: &ProxyUrl,
        host: &Host,
        port: u16,
    ) -> Result<Socket, Refusal> {
        judge_without_dns(&config.network, host, port)?;
        let failed = |cause: String| {
            Reason::UpstreamConnect.because(format!(
                "cannot connect to upstream_proxy {parent}: {cause}"
            ))
        };
        let addresses = self
            .resolver
            .addresses(&config.network, &parent.host, parent.port)
            .await?;
        if addresses
            .iter()
            .any(|&address| resolve::judge(&config.network, address) == Err(Denial::OwnPort))
        {
            return Err(failed("it is this very crawlgate".into()));
        }
        dial::first_to_answer(&addresses, config.network.connect_timeout)
            .await
            .map_err(|error| failed(error.to_string()))
    }

    pub async fn connect(
        &self,
        config: &Arc<Config>,
        origin: &Origin,
    ) -> Result<Box<Connection>, Refusal> {
        let http_parent = config
            .network
            .upstream_proxy
            .as_ref()
            .filter(|parent| parent.protocol == Protocol::Http);
        if let Some(parent) = http_parent.filter(|_| origin.scheme == Scheme::Http) {
            let stream = self
                .dial_parent(config, parent, &origin.host, origin.port)
                .await?;
            return Ok(Connection::over(stream, origin, Some(parent)));
        }
        let tcp = self.dial(config, &origin.host, origin.port).await?;
        if origin.scheme == Scheme::Http {
            return Ok(Connection::over(tcp, origin, None));
        }
        let failed = |cause: String| {
            Reason::UpstreamTls.because(format!("TLS with {origin} failed: {cause}"))
        };
        let connector = self.tls_connector(config).await.map_err(failed)?;
        let name = tls::server_name(&origin.host).map_err(|error| failed(error.to_string()))?;
        let limit = config.network.connect_timeout;
        match tokio::time::timeout(limit, connector.connect(name, tcp)).await {
            Ok(Ok(stream)) => Ok(Connection::over(stream, origin, None)),
            Ok(Err(error)) => Err(failed(error.to_string())),
            Err(_) => Err(Reason::UpstreamTimeout.because(format!(
                "{origin} did not finish the TLS handshake within {}",
                duration(limit)
            ))),
        }
    }

    /// The roots are read on first use, which keeps start-up quick.
    async fn tls_connector(&self, config: &Arc<Config>) -> Result<TlsConnector, String> {
        let load = || async {
            let config = config.clone();
            let loaded = tokio::task::spawn_blocking(move || tls::site_config(&config)).await;
            loaded
                .map_err(|error| error.to_string())?
                .map_err(|error| error.to_string())
        };
        Ok(self.tls.get_or_try_init(load).await?.clone().into())
    }
}
