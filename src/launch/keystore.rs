//! Writes a Java trust store in the JKS format, which every Java reads, without `keytool`.

use aws_lc_rs::digest::{self, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::CertificateDer;

/// Java's customary one. It guards nothing here, since the store holds no key.
pub const PASSWORD: &str = "changeit";

const MAGIC: u32 = 0xfeed_feed;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;
const DIGEST_SALT: &[u8] = b"Mighty Aphrodite";

pub fn trust_store(certificates: &[CertificateDer]) -> Vec<u8> {
    let mut store = [MAGIC, VERSION, certificates.len() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        push_text(&mut store, &format!("root-{number}"));
        // The entry's date, left at zero so that equal stores are equal files.
        store.extend(0_u64.to_be_bytes());
        push_text(&mut store, "X.509");
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.as_ref());
    }
    let password: Vec<u8> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = digest::digest(
        &SHA1_FOR_LEGACY_USE_ONLY,
        &[&password, DIGEST_SALT, &store].concat(),
    );
    store.extend(digest.as_ref());
    store
}

fn push_text(store: &mut Vec<u8>, text: &str) {
    store.extend((text.len() as u16).to_be_bytes());
    store.extend(text.as_bytes());
}
