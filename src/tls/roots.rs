//! The roots by which sites' certificates are verified.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use super::verify::Verifier;
use super::{Authority, CA_ORGANISATION, HTTP_1_1, PROVIDER};
use crate::config::Config;
use crate::saved::{certificates, read_text};

/// The config for sites, which trusts the system's roots and `extra_roots`, but never crawlgate's CA.
pub fn site_config(config: &Config) -> Result<Arc<ClientConfig>, rustls::Error> {
    let own = config.ca_dir().ok().and_then(|folder| {
        certificates(&read_text(Authority::certificate_path(&folder)).ok()?)?
            .into_iter()
            .next()
    });
    let system = system_roots()
        .into_iter()
        .filter(|root| Some(root) != own.as_ref());
    let extra_roots = config.tls.extra_roots.clone();
    let chains = chain_verifier(system.chain(extra_roots.clone()))?;
    config_with(Arc::new(Verifier::Roots {
        chains,
        extra_roots,
    }))
}

/// The config for hosts with `verify = false`. It shares no TLS session with the other.
pub fn unverified_config() -> Result<Arc<ClientConfig>, rustls::Error> {
    config_with(Arc::new(Verifier::Off))
}

/// Mozilla's where the system has none. Reading them takes some milliseconds.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    let mut roots = rustls_native_certs::load_native_certs().certs;
    // SSL_CERT_FILE, set for the clients in the same shell, may name the intercepting CA.
    roots.retain(|root| !is_made_by_crawlgate(root));
    if roots.is_empty() {
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec()
    } else {
        roots
    }
}

/// A config that trusts these certificates alone.
pub fn client_config(
    trusted: impl IntoIterator<Item = CertificateDer<'static>>,
) -> Result<Arc<ClientConfig>, rustls::Error> {
    config_with(chain_verifier(trusted)?)
}

fn chain_verifier(
    trusted: impl IntoIterator<Item = CertificateDer<'static>>,
) -> Result<Arc<WebPkiServerVerifier>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    WebPkiServerVerifier::builder_with_provider(roots.into(), PROVIDER.clone())
        .build()
        .map_err(|error| rustls::Error::General(error.to_string()))
}

fn config_with(verifier: Arc<dyn ServerCertVerifier>) -> Result<Arc<ClientConfig>, rustls::Error> {
    let mut client = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    client.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(Arc::new(client))
}

fn is_made_by_crawlgate(root: &CertificateDer) -> bool {
    // The search spares nearly every root from being parsed.
    memchr::memmem::find(root, CA_ORGANISATION.as_bytes()).is_some()
        && x509_parser::parse_x509_certificate(root).is_ok_and(|(_, root)| {
            root.subject()
                .iter_organization()
                .any(|name| name.as_str() == Ok(CA_ORGANISATION))
        })
}
