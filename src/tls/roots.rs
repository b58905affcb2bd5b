//! The roots by which sites' certificates are verified.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::{Authority, CA_ORGANISATION, HTTP_1_1, PROVIDER};
use crate::config::Config;

/// Reads the system's store, which takes some milliseconds.
pub fn site_config(config: &Config) -> Result<Arc<ClientConfig>, rustls::Error> {
    let own = config.ca_dir().ok().and_then(|folder| {
        CertificateDer::from_pem_file(Authority::certificate_path(&folder)).ok()
    });
    // SSL_CERT_FILE, set for the clients in the same shell, may name the intercepting CA.
    let system = rustls_native_certs::load_native_certs().certs.into_iter();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        system.filter(|root| Some(root) != own.as_ref() && !is_made_by_crawlgate(root)),
    );
    if roots.is_empty() {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    roots.add_parsable_certificates(config.tls.extra_roots.iter().cloned());
    let mut client = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    client.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(Arc::new(client))
}

fn is_made_by_crawlgate(root: &CertificateDer) -> bool {
    x509_parser::parse_x509_certificate(root).is_ok_and(|(_, root)| {
        root.subject().iter_organization().any(|name| name.as_str() == Ok(CA_ORGANISATION))
    })
}
