//! Undoes gzip and zlib, which are recognised by a body's first bytes because sites mislabel them.

use std::io::{self, Read};

use encoding_rs::Encoding;
use flate2::bufread::{GzDecoder, MultiGzDecoder, ZlibDecoder};

use super::MAX_TEXT;
use super::lines::fields;
use crate::http::Fields;

/// How much of a body is worth reading: the text limit, and room for gzip's framing.
pub const MAX_BODY: usize = MAX_TEXT + 64 * 1024;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// A `.gz` file that the server compresses again has two.
const MAX_LAYERS: usize = 2;
const KNOWN_CODINGS: [&str; 3] = ["gzip", "x-gzip", "deflate"];
const FOREIGN_CODINGS: [&str; 6] = ["br", "zstd", "compress", "x-compress", "dcb", "dcz"];

/// The text of a response's body.
///
/// Read as text, what is still compressed would look like a file with no rules.
pub fn decode(head: &Fields, body: Vec<u8>) -> io::Result<Vec<u8>> {
    let undone: &[_] = if is_packed(&body) {
        &[]
    } else {
        &KNOWN_CODINGS
    };
    let mut codings = FOREIGN_CODINGS.iter().chain(undone);
    let label = codings.find(|coding| {
        head.lists("Content-Encoding", coding) || head.lists("Transfer-Encoding", coding)
    });
    let text = unpack(body)?;
    match label {
        Some(coding) if !is_text(&text) => Err(io::Error::other(format!(
            "it is labelled {coding}, and is neither gzip, zlib nor text"
        ))),
        _ => Ok(text),
    }
}

pub fn unpack(mut body: Vec<u8>) -> io::Result<Vec<u8>> {
    for _ in 0..MAX_LAYERS {
        if body.starts_with(GZIP_MAGIC) {
            body = gunzip(&body)?;
        } else if is_zlib(&body) {
            body = inflate(&body)?;
        }
    }
    if is_packed(&body) {
        return Err(io::Error::other("it is compressed again and again"));
    }
    Ok(body)
}

/// Whether [`unpack`] could yield more than this, which it takes no more memory to find out.
pub fn may_exceed(body: &[u8], limit: usize) -> bool {
    let mut start = Vec::new();
    let room = limit as u64 + 1;
    // An error ends the unpacking too.
    if body.starts_with(GZIP_MAGIC) {
        let _ = MultiGzDecoder::new(body).take(room).read_to_end(&mut start);
    } else if is_zlib(body) {
        let _ = ZlibDecoder::new(body).take(room).read_to_end(&mut start);
    }
    body.len().max(start.len()) > limit || is_packed(&start)
}

fn is_packed(body: &[u8]) -> bool {
    body.starts_with(GZIP_MAGIC) || is_zlib(body)
}

/// Some words start with a valid header (RFC 1950 §2.2), such as "HK" and "hC".
fn is_zlib(body: &[u8]) -> bool {
    let &[method, flags, ..] = body else {
        return false;
    };
    let has_header = method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0;
    has_header && !is_text(body)
}

/// Whether a person could have written it, in any character set.
fn is_text(body: &[u8]) -> bool {
    if Encoding::for_bom(body).is_some() {
        return true;
    }
    // Some editors and scripts end a file with these.
    let is_padding = |byte: &&u8| matches!(byte, 0 | 0x1a) || byte.is_ascii_whitespace();
    let body = &body[..body.len() - body.iter().rev().take_while(is_padding).count()];
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    !body.iter().any(is_binary) && (str::from_utf8(body).is_ok() || fields(body).next().is_some())
}

fn inflate(packed: &[u8]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = ZlibDecoder::new(packed)
        .take(MAX_BODY as u64)
        .read_to_end(&mut text);
    if text.len() <= MAX_TEXT {
        read?;
    }
    Ok(text)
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

    fn zlib(text: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_label_fails_only_a_body_that_is_neither_decodable_nor_text() {
        let noise = b"\x1b\x9c\x00\xf8".repeat(9);
        for (label, body, is_read, why) in [
            ("gzip", &noise[..], false, "noise"),
            ("identity, BR", &noise, false, "any coding in the list"),
            ("br", &gzip(&noise), false, "a layer is left"),
            ("zstd", b"\x01\x02", false, "valid UTF-8 that is no text"),
            (
                "br",
                b"\x8b\x80\xfe",
                false,
                "no control byte, and no field",
            ),
            (
                "br",
                b"\x0b\x0c\x80User-agent: *\nDisallow: /\x03",
                false,
                "stored in brotli",
            ),
            ("gzip", &gzip(&noise), true, "decodable"),
            ("UTF-8", &noise, true, "no compression is claimed"),
            ("gzip", b"", true, "empty"),
            ("gzip", b"Disallow: /caf\xe9\r\n\0", true, "Latin-1"),
            ("br", b"\xff\xfeU\0", true, "UTF-16"),
            (
                "deflate",
                b"HK only\nDisallow: /",
                true,
                "a zlib header by chance",
            ),
        ] {
            let mut head = Fields::default();
            head.append("Content-Encoding", label);
            assert_eq!(decode(&head, body.into()).is_ok(), is_read, "{why}");
        }
    }

    #[test]
    fn compression_is_undone_however_it_is_layered() {
        let members = [gzip(b"ru"), gzip(b"les"), b"\n".to_vec()].concat();
        for body in [
            b"rules".to_vec(),
            gzip(b"rules"),
            gzip(&gzip(b"rules")),
            zlib(b"rules"),
            gzip(&zlib(b"rules")),
            members,
        ] {
            assert_eq!(unpack(body).unwrap(), b"rules");
        }
    }

    #[test]
    fn a_bomb_yields_no_more_than_the_limit() {
        for pack in [gzip, zlib] {
            let bomb = pack(&vec![b'#'; 2 * MAX_BODY]);
            assert!(may_exceed(&bomb, MAX_TEXT));
            assert_eq!(unpack(bomb).unwrap().len(), MAX_BODY);
        }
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
    fn damaged_or_endless_compression_is_an_error_and_never_an_empty_file() {
        let whole = gzip(b"User-agent: *\nDisallow: /");
        // A header, and then stored blocks that hold nothing.
        let endless = [&whole[..10], &b"\0\0\0\xff\xff".repeat(MAX_BODY / 5)].concat();
        for body in [
            whole[..whole.len() - 9].to_vec(),
            gzip(&gzip(&whole)),
            endless,
            zlib(&whole)[..20].to_vec(),
        ] {
            assert!(unpack(body).is_err());
        }
    }
}
