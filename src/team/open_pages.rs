//! A running proxy's CA, and the pages that it serves to anyone.

use std::io;
use std::path::Path;
use std::time::Duration;

use http::header::{CONNECTION, HOST};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;

use crate::failure::Failure;
use crate::own_request::ask;
use crate::rules::proxy_url::ProxyUrl;
use crate::saved::{certificates, read_text};
use crate::text::shorten;
use crate::upstream::within;

const PATIENCE: Duration = Duration::from_secs(10);
const MAX_PAGE: usize = 256 * 1024;

pub fn read_ca(path: &Path, proxy: &ProxyUrl) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let pem = read_text(path).map_err(|error| error.to_string());
    let ca = pem.and_then(|pem| certificates(&pem).ok_or("it holds no PEM certificate".into()));
    ca.map_err(|fault| wrong_ca(path, &fault, proxy))
}

/// Only from this machine: across a network, anyone on the way could swap the certificate.
pub async fn fetch_ca(proxy: &ProxyUrl) -> Option<Vec<CertificateDer<'static>>> {
    if proxy.host.is_loopback() {
        certificates(&own_page(proxy, "/ca.pem").await.ok()?)
    } else {
        None
    }
}

/// The text of a page that the proxy serves itself.
pub async fn own_page(proxy: &ProxyUrl, path: &str) -> io::Result<String> {
    let (status, text) = within(PATIENCE, get(proxy, path)).await?;
    let said = match status {
        StatusCode::OK => return Ok(text),
        StatusCode::SERVICE_UNAVAILABLE if path == "/healthz" => text.trim().to_owned(),
        _ => status.to_string(),
    };
    let said = shorten(&said, 80);
    Err(io::Error::other(format!("it answered {said:?}")))
}

async fn get(proxy: &ProxyUrl, path: &str) -> io::Result<(StatusCode, String)> {
    let request = Request::get(path)
        .header(HOST, format!("{}:{}", proxy.host, proxy.port))
        .header(CONNECTION, "close")
        .body(String::new())
        .map_err(io::Error::other)?;
    let stream = TcpStream::connect((proxy.host.bare(), proxy.port)).await?;
    let asked = ask(Box::new(stream), request).await?;
    let (head, body) = asked.response.into_parts();
    let body = Limited::new(body, MAX_PAGE).collect().await;
    let body = body.map_err(io::Error::other)?.to_bytes();
    Ok((head.status, String::from_utf8_lossy(&body).into_owned()))
}

pub fn wrong_ca(path: &Path, fault: &str, proxy: &ProxyUrl) -> Failure {
    Failure::usage(format!(
        "cannot use --ca {}: {fault}; ask the proxy's owner for its ca.pem, or get it from {proxy}/ca.pem",
        path.display()
    ))
}
