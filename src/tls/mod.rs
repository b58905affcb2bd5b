//! TLS on both sides: the CA and its leaves for clients, and the roots that sites are checked by.

mod authority;
mod ca_files;
mod hello;
mod leaf;
mod roots;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;

pub use self::authority::Authority;
pub use self::ca_files::CaError;
pub use self::hello::{HANDSHAKE_RECORD, Hello, HelloReader};
pub use self::roots::site_config;
use crate::rules::host::Host;

/// Marks the CAs that crawlgate makes, so that it never trusts one of them for a site.
const CA_ORGANISATION: &str = "crawlgate";

/// HTTP/2 has no status phrase, which is all of a refusal that many clients show.
const HTTP_1_1: &[u8] = b"http/1.1";

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

pub fn server_name(host: &Host) -> Result<ServerName<'static>, rustls::Error> {
    ServerName::try_from(host.bare()).map_err(|_| rustls::Error::UnsupportedNameType)
}
