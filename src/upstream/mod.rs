//! The way to the sites: resolve, judge the address, dial it, and speak HTTP/1.1.

mod connection;
mod dial;
mod pool;
mod resolve;
mod site_io;

use std::sync::Arc;

use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

pub use self::connection::{Connection, RequestBody};
pub use self::dial::keep_alive;
pub use self::pool::Pool;
use self::resolve::Resolver;
pub use self::resolve::judge_without_dns;
use crate::config::Config;
use crate::rules::host::Host;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::target::{Origin, Scheme};
use crate::rules::text::duration;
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
        match self.resolver.permitted(&config.network, &origin.host, origin.port).await {
            Err(refusal) if refusal.reason == Reason::AddressDenied => Err(refusal),
            _ => Ok(()),
        }
    }

    pub async fn dial(
        &self,
        config: &Config,
        host: &Host,
        port: u16,
    ) -> Result<TcpStream, Refusal> {
        let addresses = self.resolver.permitted(&config.network, host, port).await?;
        dial::first_to_answer(&addresses, config.network.connect_timeout).await.map_err(|error| {
            Reason::UpstreamConnect.because(format!("cannot connect to {host}:{port}: {error}"))
        })
    }

    pub async fn connect<B: RequestBody>(
        &self,
        config: &Arc<Config>,
        origin: &Origin,
    ) -> Result<Connection<B>, Refusal> {
        let tcp = self.dial(config, &origin.host, origin.port).await?;
        if origin.scheme == Scheme::Http {
            return Connection::over(tcp, origin).await;
        }
        let failed = |cause: String| {
            Reason::UpstreamTls.because(format!("TLS with {origin} failed: {cause}"))
        };
        let connector = self.tls_connector(config).await.map_err(failed)?;
        let name = tls::server_name(&origin.host).map_err(|error| failed(error.to_string()))?;
        let limit = config.network.connect_timeout;
        match tokio::time::timeout(limit, connector.connect(name, tcp)).await {
            Ok(Ok(stream)) => Connection::over(stream, origin).await,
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
            loaded.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
        };
        Ok(self.tls.get_or_try_init(load).await?.clone().into())
    }
}
