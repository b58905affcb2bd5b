//! Undoes gzip, which is recognised by a body's first bytes because sites mislabel it.

use std::io::{self, Read};

use flate2::bufread::{GzDecoder, MultiGzDecoder};

use super::MAX_TEXT;

/// How much of a body is worth reading: the text limit, and room for gzip's framing.
pub const MAX_BODY: usize = MAX_TEXT + 64 * 1024;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// A `.gz` file that the server compresses again has two.
const MAX_LAYERS: usize = 2;

pub fn unpack(mut body: Vec<u8>) -> io::Result<Vec<u8>> {
    for _ in 0..MAX_LAYERS {
        if body.starts_with(GZIP_MAGIC) {
            body = gunzip(&body)?;
        }
    }
    if body.starts_with(GZIP_MAGIC) {
        return Err(io::Error::other("it is compressed again and again"));
    }
    Ok(body)
}

/// Whether [`unpack`] could yield more than this, which it takes no more memory to find out.
pub fn may_exceed(body: &[u8], limit: usize) -> bool {
    let mut start = Vec::new();
    if body.starts_with(GZIP_MAGIC) {
        // An error ends the unpacking too.
        let _ = MultiGzDecoder::new(body)
            .take(limit as u64 + 1)
            .read_to_end(&mut start);
    }
    body.len().max(start.len()) > limit || start.starts_with(GZIP_MAGIC)
}

fn gunzip(mut packed: &[u8]) -> io::Result<Vec<u8>> {
    let was_cut = packed.len() >= MAX_BODY;
    let mut text = Vec::new();
    // A file may hold several members, and sites append stray newlines to the last.
    while packed.starts_with(GZIP_MAGIC) && text.len() < MAX_BODY {
        let room = (MAX_BODY - text.len()) as u64;
        let read = GzDecoder::new(&mut packed)
            .take(room)
            .read_to_end(&mut text);
        if text.len() > MAX_TEXT {
            return Ok(text);
        }
        read?;
    }
    if was_cut {
        return Err(io::Error::other("it goes on without yielding text"));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn gzip_is_undone_however_it_is_layered() {
        let members = [gzip(b"ru"), gzip(b"les"), b"\n".to_vec()].concat();
        for body in [
            b"rules".to_vec(),
            gzip(b"rules"),
            gzip(&gzip(b"rules")),
            members,
        ] {
            assert_eq!(unpack(body).unwrap(), b"rules");
        }
    }

    #[test]
    fn a_bomb_yields_no_more_than_the_limit() {
        assert_eq!(
            unpack(gzip(&vec![b'#'; 2 * MAX_BODY])).unwrap().len(),
            MAX_BODY
        );
    }

    #[test]
    fn what_unpacks_to_much_is_known_beforehand() {
        let (small, large) = (gzip(&[b'#'; 1000]), gzip(&[b'#'; 1001]));
        assert!(!may_exceed(&small, 1000) && !may_exceed(&[b'#'; 1000], 1000));
        for body in [vec![b'#'; 1001], small.repeat(2), gzip(&large), large] {
            assert!(may_exceed(&body, 1000));
        }
    }

    #[test]
    fn damaged_or_endless_gzip_is_an_error_and_never_an_empty_file() {
        let whole = gzip(b"User-agent: *\nDisallow: /");
        // A header, and then stored blocks that hold nothing.
        let endless = [&whole[..10], &b"\0\0\0\xff\xff".repeat(MAX_BODY / 5)].concat();
        for body in [
            whole[..whole.len() - 9].to_vec(),
            gzip(&gzip(&whole)),
            endless,
        ] {
            assert!(unpack(body).is_err());
        }
    }
}
