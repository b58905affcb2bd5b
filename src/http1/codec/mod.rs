//! HTTP/1 messages, read from bytes and written to bytes, with no I/O.
//!
//! Nothing is passed on as it came. A message is parsed and then written anew, with one framing, so
//! that the next reader finds its end where crawlgate did.

mod decode;
mod framing;
mod head;
#[cfg(test)]
mod rewrite;
#[cfg(test)]
mod tests;
mod tidy;

use std::fmt;

pub use self::decode::{Decoder, write_chunk};
pub use self::framing::Framing;
pub use self::head::{HeadReader, write_request_head, write_response_head};

const MAX_FIELDS: usize = 1000;

/// The way in which a message breaks the syntax or a limit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Malformed {
    Syntax(httparse::Error),
    /// With the limit, in bytes.
    HeadTooLarge(usize),
    FirstLineTooLong(usize),
    TooManyFields,
    Length,
    Coding,
    Chunk,
}

impl From<httparse::Error> for Malformed {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooManyFields,
            other => Self::Syntax(other),
        }
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(error) => error.fmt(f),
            Self::HeadTooLarge(limit) => write!(f, "its head passes {} KiB", limit / 1024),
            Self::FirstLineTooLong(limit) => {
                write!(f, "its first line passes {} KiB", limit / 1024)
            }
            Self::TooManyFields => write!(f, "it has more than {MAX_FIELDS} headers"),
            Self::Length => f.write_str("its Content-Length is not one whole number"),
            Self::Coding => f.write_str("its Transfer-Encoding does not say where it ends"),
            Self::Chunk => f.write_str("a chunk of its body is malformed"),
        }
    }
}
