//! TLS on both sides: the CA and its leaves for clients, and the roots that sites are checked by.

mod authority;
mod ca_files;
pub mod cure;
mod hello;
mod leaf;
mod roots;
mod verify;

use std::sync::{Arc, LazyLock};

use rustls::CipherSuite;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};

pub use self::authority::Authority;
pub use self::ca_files::CaError;
pub use self::hello::{HANDSHAKE_RECORD, Hello, HelloReader, names_only_oddly};
pub use self::roots::{client_config, site_config, system_roots, unverified_config};
use crate::http::Host;

/// Marks the CAs that crawlgate makes, so that it never trusts one of them for a site.
const CA_ORGANISATION: &str = "crawlgate";

/// The name for which `run --proxy` tries out a CA. It is never dialled.
pub const TRIAL_HOST: &str = "crawlgate.test";

/// HTTP/2 has no status phrase, which is all of a refusal that many clients show.
pub const HTTP_1_1: &[u8] = b"http/1.1";

/// AES-128 comes first, as in browsers: it and its SHA-256 are the cheapest on current processors.
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

pub fn server_name(host: &Host) -> Result<ServerName<'static>, rustls::Error> {
    ServerName::try_from(host.bare()).map_err(|_| rustls::Error::UnsupportedNameType)
}

pub fn to_pem(certificates: &[CertificateDer]) -> String {
    let blocks: Vec<_> = certificates
        .iter()
        .map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()))
        .collect();
    pem::encode_many_config(
        &blocks,
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
}
