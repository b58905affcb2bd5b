//! Using a proxy that runs elsewhere.

use std::io;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::failure::Failure;
use crate::http::Host;
use crate::rules::proxy_url::ProxyUrl;
use crate::saved::{certificates, read_text};
use crate::text::shorten;
use crate::tls::{self, TRIAL_HOST};
use crate::upstream::{open_tunnel, within};

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAGE: u64 = 256 * 1024;

pub fn read_ca(path: &Path, proxy: &ProxyUrl) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let pem = read_text(path).map_err(|error| error.to_string());
    let ca = pem.and_then(|pem| certificates(&pem).ok_or("it holds no PEM certificate".into()));
    ca.map_err(|fault| wrong_ca(path, &fault, proxy))
}

/// Tries what the command will do, so that a fault shows once and with its cure. No site is contacted.
pub async fn check_team_proxy(
    proxy: &ProxyUrl,
    ca: &[CertificateDer<'static>],
    ca_path: &Path,
) -> Result<(), Failure> {
    let host = Host::Name(TRIAL_HOST.into());
    let unusable = |error: io::Error| {
        Failure::other(format!(
            "cannot use the proxy {proxy}: {error}; check --proxy, and that crawlgate serve runs there"
        ))
    };
    let tunnel = within(PATIENCE, async {
        open_tunnel(connect(proxy).await?, proxy, &host, 443).await
    })
    .await
    .map_err(unusable)?;
    let setup = tls::client_config(ca.iter().cloned())
        .and_then(|config| Ok((config, tls::server_name(&host)?)));
    let (config, name) = setup.map_err(|error| Failure::other(error.to_string()))?;
    match within(PATIENCE, TlsConnector::from(config).connect(name, tunnel)).await {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => Err(wrong_ca(
            ca_path,
            &format!("it is not the proxy's CA ({error})"),
            proxy,
        )),
        Err(error) => Err(unusable(error)),
    }
}

/// Only from this machine: across a network, anyone on the way could swap the certificate.
pub async fn fetch_ca(proxy: &ProxyUrl) -> Option<Vec<CertificateDer<'static>>> {
    if proxy.host.is_loopback() {
        certificates(&own_page(proxy, "/ca.pem").await.ok()?)
    } else {
        None
    }
}

/// The whole response to a page that the proxy serves itself.
pub async fn own_page(proxy: &ProxyUrl, path: &str) -> io::Result<String> {
    let fetch = async {
        let (mut stream, mut response) = (connect(proxy).await?, String::new());
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await?;
        stream
            .take(MAX_PAGE)
            .read_to_string(&mut response)
            .await
            .map(|_| response)
    };
    let response = within(PATIENCE, fetch).await?;
    match response.lines().next().unwrap_or_default() {
        status if status.split(' ').nth(1) == Some("200") => Ok(response),
        status => {
            let said = response
                .split_once("\r\n\r\n")
                .filter(|_| path == "/healthz" && status.contains(" 503 "))
                .map_or(status, |(_, body)| body.trim());
            Err(io::Error::other(format!(
                "it answered {:?}",
                shorten(said, 80)
            )))
        }
    }
}

async fn connect(proxy: &ProxyUrl) -> io::Result<TcpStream> {
    TcpStream::connect((proxy.host.bare(), proxy.port)).await
}

fn wrong_ca(path: &Path, fault: &str, proxy: &ProxyUrl) -> Failure {
    Failure::usage(format!(
        "cannot use --ca {}: {fault}; ask the proxy's owner for its ca.pem, or get it from {proxy}/ca.pem",
        path.display()
    ))
}
