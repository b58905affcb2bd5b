//! Makes a new connection to a site: resolve, judge the address, dial it, and shake hands.

use tokio::time::timeout;

use super::connection::{Connection, Protocol};
use super::dial::not_connected;
use super::resolve::{self, judge_without_dns};
use super::{Settings, Upstream, open_tunnel, within};
use crate::http::{Origin, Scheme, Stream};
use crate::rules::address::Denial;
use crate::rules::host_policy::Action;
use crate::rules::proxy_url::{self, ProxyUrl};
use crate::rules::refusal::{Reason, Refusal};
use crate::text::duration;
use crate::{http2, tls};

impl Upstream {
    /// A stream of bytes that nobody reads. Only a `tunnel` host gets one, and any other `None`.
    pub async fn tunnel(
        &self,
        settings: &Settings,
        origin: &Origin,
    ) -> Result<Option<Box<dyn Stream>>, Refusal> {
        match settings.config.entry(&origin.host).action {
            Action::Tunnel => self.dial(settings, origin).await.map(Some),
            _ => Ok(None),
        }
    }

    pub(super) async fn connect(
        &self,
        settings: &Settings,
        origin: &Origin,
        offers_http2: bool,
    ) -> Result<Box<Connection>, Refusal> {
        self.make_room();
        if origin.scheme == Scheme::Https {
            let stream = self.dial(settings, origin).await?;
            let protocol = shake_hands(settings, origin, stream, offers_http2).await?;
            return Ok(Connection::new(protocol, origin, offers_http2, None));
        }
        let parent = settings.config.network.upstream_proxy.as_ref();
        let parent = parent.filter(|parent| parent.protocol == proxy_url::Protocol::Http);
        let stream = match parent {
            Some(parent) => self.dial_parent(settings, parent, origin).await?,
            None => self.dial(settings, origin).await?,
        };
        let protocol = Protocol::http1(stream, origin);
        Ok(Connection::new(protocol, origin, false, parent))
    }

    /// A stream of bytes to the host, directly or through `upstream_proxy`.
    async fn dial(&self, settings: &Settings, origin: &Origin) -> Result<Box<dyn Stream>, Refusal> {
        let Origin { host, port, .. } = origin;
        let network = &settings.config.network;
        let limit = network.connect_timeout;
        let Some(parent) = &network.upstream_proxy else {
            let addresses = settings.resolver.permitted(network, host, *port).await?;
            return self
                .network
                .dial(&addresses, limit)
                .await
                .map_err(|error| not_connected(format_args!("{host}:{port}"), &error));
        };
        let stream = self.dial_parent(settings, parent, origin).await?;
        let tunnel = within(limit, open_tunnel(stream, parent, host, *port)).await;
        tunnel.map_err(|error| {
            Reason::UpstreamConnect.because(format!(
                "upstream_proxy {parent} gave no way to {host}:{port}: {error}"
            ))
        })
    }

    /// The user chose the parent's address, so it is not judged. The host's is, if it is literal.
    async fn dial_parent(
        &self,
        settings: &Settings,
        parent: &ProxyUrl,
        origin: &Origin,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let network = &settings.config.network;
        judge_without_dns(network, &origin.host, origin.port)?;
        let addresses = settings
            .resolver
            .addresses(network, &parent.host, parent.port)
            .await?;
        let is_own = |&address| resolve::judge(network, address) == Err(Denial::OwnPort);
        if addresses.iter().any(is_own) {
            return Err(Reason::UpstreamConnect.because(format!(
                "cannot connect to upstream_proxy {parent}: it is this very crawlgate"
            )));
        }
        let stream = self.network.dial(&addresses, network.connect_timeout).await;
        stream.map_err(|error| not_connected(format_args!("upstream_proxy {parent}"), &error))
    }
}

/// Sets up TLS, and the protocol that the site chooses in it.
async fn shake_hands(
    settings: &Settings,
    origin: &Origin,
    stream: Box<dyn Stream>,
    offers_http2: bool,
) -> Result<Protocol, Refusal> {
    let failed =
        |cause: String| Reason::UpstreamTls.because(format!("TLS with {origin} failed: {cause}"));
    let connector = settings.tls_connector(&origin.host).await.map_err(failed)?;
    let name = tls::server_name(&origin.host).map_err(|_| {
        failed(format!(
            "crawlgate's TLS cannot take its name; {}",
            tls::cure::TUNNEL
        ))
    })?;
    let mut offer = vec![tls::HTTP_1_1.to_vec()];
    if offers_http2 {
        offer.insert(0, http2::ALPN.to_vec());
    }
    let handshake = async {
        let stream = connector.with_alpn(offer).connect(name, stream).await;
        let stream = stream.map_err(|error| failed(tls::cure::explain(&error)))?;
        if stream.get_ref().1.alpn_protocol() != Some(http2::ALPN) {
            return Ok(Protocol::http1(Box::new(stream), origin));
        }
        let connection = http2::ClientConnection::handshake(stream).await;
        connection.map(Protocol::Http2).map_err(|error| {
            Reason::UpstreamProtocol.because(format!("HTTP/2 with {origin} failed: {error}"))
        })
    };
    let limit = settings.config.network.connect_timeout;
    timeout(limit, handshake).await.map_err(|_| {
        Reason::UpstreamTimeout.because(format!(
            "{origin} did not finish the TLS handshake within {}",
            duration(limit)
        ))
    })?
}
