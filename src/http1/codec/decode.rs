//! A body, taken out of one framing and put into another.

use std::fmt::Write;

use bytes::{Buf, BytesMut};
use httparse::{EMPTY_HEADER, Status};

use super::framing::number;
use super::{Framing, MAX_FIELDS, Malformed, tidy};
use crate::http::{Fields, Frame};

/// For a chunk's first line, with its extensions, and for the trailers.
const MAX_FRAMING: usize = 16 * 1024;

/// Writes a frame in the chunked framing.
pub fn write_chunk(frame: &Frame, out: &mut BytesMut) {
    match frame {
        Frame::Data(data) => {
            let _ = write!(out, "{:X}\r\n", data.len());
            out.extend_from_slice(data);
            out.extend_from_slice(b"\r\n");
        }
        Frame::End(trailers) => {
            out.extend_from_slice(b"0\r\n");
            trailers.write_to(out);
        }
    }
}

/// Takes a body off the front of a growing input, and leaves what follows it.
pub struct Decoder {
    next: Next,
    /// Whether sloppy chunks are read, as they are from sites and never from clients.
    is_lenient: bool,
    was_sloppy: bool,
    /// Whether words followed the latest chunk's size, as they would in a line of the page itself.
    had_remark: bool,
}

#[derive(Clone, Copy)]
enum Next {
    Rest(u64),
    AllThatComes,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

impl Decoder {
    /// A decoder that holds to RFC 9112, for a request.
    pub fn strict(framing: Framing) -> Self {
        let next = match framing {
            Framing::Absent => Next::Rest(0),
            Framing::Length(length) => Next::Rest(length),
            Framing::Chunked => Next::ChunkSize,
            Framing::UntilClose => Next::AllThatComes,
        };
        Self {
            next,
            is_lenient: false,
            was_sloppy: false,
            had_remark: false,
        }
    }

    /// A decoder that also reads what curl or Python would, for a response.
    pub fn lenient(framing: Framing) -> Self {
        Self {
            is_lenient: true,
            ..Self::strict(framing)
        }
    }

    /// `None` means that more must come.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Malformed> {
        loop {
            match self.next {
                Next::Rest(0) => return Ok(Some(Frame::End(Fields::default()))),
                Next::Chunk(0) => self.next = Next::ChunkEnd,
                _ if input.is_empty() => return Ok(None),
                Next::Rest(ref mut left) | Next::Chunk(ref mut left) => {
                    let count = (*left).min(input.len() as u64);
                    *left -= count;
                    return Ok(Some(Frame::Data(input.split_to(count as usize).freeze())));
                }
                Next::AllThatComes => return Ok(Some(Frame::Data(input.split().freeze()))),
                Next::ChunkSize => match self.chunk_size(input)? {
                    None => return Ok(None),
                    Some(0) => self.next = Next::Trailers,
                    Some(size) => self.next = Next::Chunk(size),
                },
                Next::ChunkEnd => {
                    match input[..] {
                        [b'\r'] => return Ok(None),
                        [b'\r', b'\n', ..] => input.advance(2),
                        [b'\n', ..] => {
                            self.tolerate()?;
                            input.advance(1);
                        }
                        [b'\r', b'\r', ..] => {
                            self.tolerate()?;
                            input.advance(1);
                            continue;
                        }
                        _ => return Err(Malformed::Chunk),
                    }
                    self.next = Next::ChunkSize;
                }
                Next::Trailers => return Ok(self.trailers(input)?.map(Frame::End)),
            }
        }
    }

    /// Whether the end of the input is the body's own end, and does not cut it short.
    pub fn ends_at_close(&self) -> bool {
        match self.next {
            Next::AllThatComes => true,
            // The last chunk has come, and only the blank line is missing.
            Next::Trailers => self.is_lenient && !self.had_remark,
            _ => false,
        }
    }

    /// Whether it read past a fault, so that the body's end is in doubt.
    pub fn was_sloppy(&self) -> bool {
        self.was_sloppy
    }

    fn tolerate(&mut self) -> Result<(), Malformed> {
        self.was_sloppy = true;
        self.is_lenient.then_some(()).ok_or(Malformed::Chunk)
    }

    /// Reads a chunk's first line. Extensions are dropped.
    fn chunk_size(&mut self, input: &mut BytesMut) -> Result<Option<u64>, Malformed> {
        let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_FRAMING)]) else {
            return within_limit(input);
        };
        let line = &input[..end];
        let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
        self.had_remark = digits.trim_ascii().iter().any(u8::is_ascii_whitespace);
        let size = match number(digits.trim_ascii_end(), 16) {
            Some(size) if line.ends_with(b"\r") => size,
            _ => {
                self.tolerate()?;
                sloppy_chunk_size(digits).ok_or(Malformed::Chunk)?
            }
        };
        input.advance(end + 1);
        Ok(Some(size))
    }

    fn trailers(&mut self, input: &mut BytesMut) -> Result<Option<Fields>, Malformed> {
        let text = &input[..input.len().min(MAX_FRAMING)];
        let mut room = vec![EMPTY_HEADER; memchr::memchr_iter(b':', text).count().min(MAX_FIELDS)];
        let (size, trailers) = match httparse::parse_headers(text, &mut room) {
            Ok(Status::Complete((size, headers))) => (size, Fields::parsed(headers, size)),
            Ok(Status::Partial) => return within_limit(input),
            // The body is whole, and trailers that cannot be read are dropped.
            Err(_) => {
                self.tolerate()?;
                match tidy::end_of_fields(&[b"\n", text].concat()) {
                    Some(end) => (end - 1, Fields::default()),
                    None => return within_limit(input),
                }
            }
        };
        input.advance(size);
        Ok(Some(trailers))
    }
}

/// Asks for more, unless a chunk's framing is already too long.
fn within_limit<T>(input: &[u8]) -> Result<Option<T>, Malformed> {
    (input.len() < MAX_FRAMING)
        .then_some(None)
        .ok_or(Malformed::Chunk)
}

/// A size behind white space or `0x`, or before a remark. Other text is more likely the page's own.
fn sloppy_chunk_size(line: &[u8]) -> Option<u64> {
    let word = line.trim_ascii().split(u8::is_ascii_whitespace).next()?;
    let digits = [&b"0x"[..], b"+"]
        .iter()
        .find_map(|mark| word.strip_prefix(*mark));
    number(digits.unwrap_or(word), 16)
}
