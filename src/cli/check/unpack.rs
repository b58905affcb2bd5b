//! Turns a file as it was saved, gzipped or not, into plain UTF-8, a block at a time.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::text::{DOS_END, decode_lines, utf16_encoding};

const BLOCK: u64 = 256 * 1024;
const GZIP_START: &[u8] = b"\x1f\x8b";
/// How Excel's and LibreOffice's own formats start, and gzip within gzip.
const BINARY_STARTS: &[&[u8]] = &[b"PK\x03\x04", b"\xd0\xcf\x11\xe0", GZIP_START];

/// A file's text, with every line ending as `\n`.
pub struct Blocks<'a> {
    source: Box<dyn Read + 'a>,
    /// What was read past the end of the last block.
    rest: Vec<u8>,
}

impl<'a> Blocks<'a> {
    pub fn open(source: impl Read + 'a) -> io::Result<Self> {
        let (mut start, mut source) = peek(source)?;
        if start.starts_with(GZIP_START) {
            (start, source) = peek(MultiGzDecoder::new(source))?;
        }
        if BINARY_STARTS.iter().any(|mark| start.starts_with(mark)) {
            return Err(not_text());
        }
        let source = DecodeReaderBytesBuilder::new()
            .encoding(utf16_encoding(&start))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        Ok(Self {
            source: Box::new(source),
            rest: Vec::new(),
        })
    }

    pub fn next_block(&mut self) -> io::Result<Option<String>> {
        let mut block = std::mem::take(&mut self.rest);
        let added = self.source.by_ref().take(BLOCK).read_to_end(&mut block)?;
        if block.contains(&0) {
            return Err(not_text());
        }
        if (added as u64) < BLOCK {
            let text = decode_lines(&block);
            let text = text.trim_end_matches(DOS_END);
            return Ok((!text.is_empty()).then(|| text.into()));
        }
        self.rest = block.split_off(end_of_block(&block));
        Ok(Some(decode_lines(&block)))
    }
}

/// The end of the last whole line, or else a place that divides no character and no `\r\n`.
fn end_of_block(block: &[u8]) -> usize {
    let starts_a_character = |&byte: &u8| byte & 0b1100_0000 != 0b1000_0000;
    let line_end = block.iter().rposition(|&byte| byte == b'\n');
    let end = line_end.map(|at| at + 1).or_else(|| {
        let at = block.iter().rposition(starts_a_character);
        at.filter(|at| block.len() - at <= 4)
    });
    end.unwrap_or(block.len())
}

/// The first bytes, and a reader that still has them.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

fn not_text() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is not text")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn unpack(bytes: &[u8]) -> io::Result<String> {
        let mut blocks = Blocks::open(bytes)?;
        std::iter::from_fn(|| blocks.next_block().transpose()).collect()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_usual_way_of_saving_reads_alike() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(unit).collect()
        };
        for bytes in [
            "\u{feff}café\rb\u{1a}".into(),
            b"\xef\xbb\xbfcaf\xe9\r\nb".to_vec(),
            utf16("\u{feff}café\r\nb", u16::to_le_bytes),
            utf16("café\nb", u16::to_be_bytes),
        ] {
            let (first, second) = bytes.split_at(3);
            let joined = [gzip(first), gzip(second)].concat();
            for saved in [gzip(&bytes), joined, bytes] {
                assert_eq!(unpack(&saved).unwrap(), "café\nb", "{saved:x?}");
            }
        }
    }

    #[test]
    fn a_blocks_end_divides_neither_a_character_nor_a_line_ending() {
        for top in ["", "top\n"] {
            for shift in 0..8 {
                let long = "x".repeat(BLOCK as usize - top.len() - shift);
                let text = unpack(format!("{top}{long}😀\r\né").as_bytes()).unwrap();
                assert!(text == format!("{top}{long}😀\né"), "{shift}");
            }
        }
    }

    #[test]
    fn what_is_cut_short_or_no_text_is_an_error() {
        let whole = gzip(b"http://a.test/\n");
        for bytes in [&whole[..whole.len() - 3], &gzip(&whole), b"ab\0c"] {
            unpack(bytes).unwrap_err();
        }
    }
}
