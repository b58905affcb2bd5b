//! A body, taken out of one framing and put into another.

use std::fmt::Write;

use bytes::{Buf, BytesMut};
use httparse::{EMPTY_HEADER, Status};

use super::framing::number;
use super::{Framing, MAX_FIELDS, Malformed};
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
pub struct Decoder(Next);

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
    pub fn new(framing: Framing) -> Self {
        Self(match framing {
            Framing::Absent => Next::Rest(0),
            Framing::Length(length) => Next::Rest(length),
            Framing::Chunked => Next::ChunkSize,
            Framing::UntilClose => Next::AllThatComes,
        })
    }

    /// `None` means that more must come.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, Malformed> {
        loop {
            match self.0 {
                Next::Rest(0) => return Ok(Some(Frame::End(Fields::default()))),
                Next::Chunk(0) => self.0 = Next::ChunkEnd,
                _ if input.is_empty() => return Ok(None),
                Next::Rest(ref mut left) | Next::Chunk(ref mut left) => {
                    let count = (*left).min(input.len() as u64);
                    *left -= count;
                    return Ok(Some(Frame::Data(input.split_to(count as usize).freeze())));
                }
                Next::AllThatComes => return Ok(Some(Frame::Data(input.split().freeze()))),
                Next::ChunkSize => match chunk_size(input)? {
                    None => return Ok(None),
                    Some(0) => self.0 = Next::Trailers,
                    Some(size) => self.0 = Next::Chunk(size),
                },
                Next::ChunkEnd => {
                    match input[..] {
                        [b'\r'] => return Ok(None),
                        [b'\r', b'\n', ..] => input.advance(2),
                        _ => return Err(Malformed::Chunk),
                    }
                    self.0 = Next::ChunkSize;
                }
                Next::Trailers => return Ok(trailers(input)?.map(Frame::End)),
            }
        }
    }

    /// Whether the end of the input is the body's own end, and does not cut it short.
    pub fn ends_at_close(&self) -> bool {
        matches!(self.0, Next::AllThatComes)
    }
}

/// Extensions are dropped.
fn chunk_size(input: &mut BytesMut) -> Result<Option<u64>, Malformed> {
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(MAX_FRAMING)]) else {
        return if input.len() < MAX_FRAMING {
            Ok(None)
        } else {
            Err(Malformed::Chunk)
        };
    };
    let line = input[..end].strip_suffix(b"\r").ok_or(Malformed::Chunk)?;
    let digits = line.split(|&byte| byte == b';').next().unwrap_or_default();
    let size = number(digits.trim_ascii_end(), 16).ok_or(Malformed::Chunk)?;
    input.advance(end + 1);
    Ok(Some(size))
}

fn trailers(input: &mut BytesMut) -> Result<Option<Fields>, Malformed> {
    let text = &input[..input.len().min(MAX_FRAMING)];
    let mut room = vec![EMPTY_HEADER; memchr::memchr_iter(b':', text).count().min(MAX_FIELDS)];
    match httparse::parse_headers(text, &mut room) {
        Ok(Status::Complete((size, headers))) => {
            let trailers = Fields::parsed(headers, size);
            input.advance(size);
            Ok(Some(trailers))
        }
        Ok(Status::Partial) if text.len() < MAX_FRAMING => Ok(None),
        _ => Err(Malformed::Chunk),
    }
}
