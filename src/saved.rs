//! Reads the files that people save and name, with a bound on each.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::text::decode_saved;

const MAX_TEXT: u64 = 16 * 1024 * 1024;

pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In whichever encoding it was saved.
pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    let bytes = read_at_most(File::open(path)?, MAX_TEXT)?;
    if bytes.len() as u64 == MAX_TEXT {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(decode_saved(&bytes))
}

/// The certificates in a PEM text. `None` if there are none, or one is damaged.
pub fn certificates(pem: &str) -> Option<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .collect::<Result<_, _>>()
        .ok()?;
    (!found.is_empty()).then_some(found)
}
