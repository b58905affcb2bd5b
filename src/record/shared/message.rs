//! A batch as it travels: its JSON, deflated. It has every field that the types serialize.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use crate::record::insert::Batch;

/// Several times what the recorder gathers in one batch.
const MAX_JSON: u64 = 128 * 1024 * 1024;

pub fn encode(batch: &Batch) -> Vec<u8> {
    let json = serde_json::to_vec(batch).expect("a batch has no map with odd keys");
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(4));
    let written = encoder.write_all(&json).and_then(|()| encoder.finish());
    written.expect("writing to memory cannot fail")
}

/// `None` if it is damaged, or of a form that this build does not know.
pub fn decode(body: &[u8]) -> Option<Batch> {
    let mut json = Vec::new();
    let mut decoder = ZlibDecoder::new(body).take(MAX_JSON);
    decoder.read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
