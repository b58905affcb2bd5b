//! A copy without its body, and the bytes in which the index holds it.

use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, BytesMut};
use http::StatusCode;

use super::digest::{Digest, digest};
use crate::http::ResponseHead;
use crate::rules::caching::Stored;

/// What a copy is filed under. A new copy replaces one with the same key.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub url: Digest,
    /// Who may have it.
    pub audience: Digest,
    pub variant: Digest,
}

/// A body's file, and how to know that it is whole.
#[derive(Clone, Copy, Debug)]
pub struct BodyFile {
    pub id: i64,
    pub length: u64,
    pub checksum: u32,
}

/// One row of the index.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Key,
    pub stored: Stored,
    pub body: BodyFile,
}

impl Key {
    /// Ties an encoded entry to its key.
    pub fn seal(&self, encoded: &[u8]) -> Digest {
        digest(&[&self.url, &self.audience, &self.variant, encoded])
    }
}

impl Entry {
    pub fn encode(&self) -> BytesMut {
        let head = &self.stored.head;
        let mut out = BytesMut::new();
        out.put_i64(micros(self.stored.requested));
        out.put_i64(micros(self.stored.received));
        out.put_u64(self.body.length);
        out.put_u32(self.body.checksum);
        out.put_u16(head.status.as_u16());
        out.put_slice(head.phrase.as_bytes());
        out.put_slice(b"\r\n");
        head.fields.write_to(&mut out);
        out
    }

    pub fn decode(id: i64, key: Key, mut encoded: &[u8]) -> Option<Self> {
        let mut time = || {
            let micros = encoded.try_get_u64().ok()?;
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros))
        };
        let requested = time()?;
        let received = time()?;
        let body = BodyFile {
            id,
            length: encoded.try_get_u64().ok()?,
            checksum: encoded.try_get_u32().ok()?,
        };
        let mut head = ResponseHead::new(StatusCode::from_u16(encoded.try_get_u16().ok()?).ok()?);
        let mut lines = encoded
            .split(|&byte| byte == b'\n')
            .map_while(|line| line.strip_suffix(b"\r"));
        head.phrase = String::from_utf8_lossy(lines.next()?).into_owned().into();
        for line in lines.take_while(|line| !line.is_empty()) {
            let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
            head.fields
                .append(str::from_utf8(name).ok()?, rest.get(2..)?);
        }
        let stored = Stored {
            head,
            requested,
            received,
        };
        Some(Self { key, stored, body })
    }
}

/// A time as the index holds it.
pub fn micros(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_micros() as i64
}
