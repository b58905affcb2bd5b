//! The hashes under which copies are filed, so that the index holds no URL and no credential.

use aws_lc_rs::digest::{Context, SHA256};

/// The first half of a SHA-256.
pub type Digest = [u8; 16];

/// Equal only for the same parts with the same boundaries.
pub fn digest(parts: &[&[u8]]) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    let mut digest = Digest::default();
    digest.copy_from_slice(&context.finish().as_ref()[..size_of::<Digest>()]);
    digest
}
