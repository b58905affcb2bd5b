//! Where a message's body ends (RFC 9112 §6.3).

use http::Method;

use super::Malformed;
use crate::http::{Fields, RequestHead, ResponseHead, Size, is_any};

pub(super) const LENGTH: &str = "Content-Length";
pub(super) const CODING: &str = "Transfer-Encoding";

/// The way in which a body's end is marked.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Framing {
    /// There is no body, and a length in the head is that of another message.
    Absent,
    Length(u64),
    Chunked,
    UntilClose,
}

impl Framing {
    /// A request's framing, read strictly.
    pub fn of_request(head: &RequestHead) -> Result<Self, Malformed> {
        let fields = &head.fields;
        if fields.get(CODING).is_some() {
            let is_valid = ends_in_chunked(fields) && !head.is_http_10;
            return is_valid.then_some(Self::Chunked).ok_or(Malformed::Coding);
        }
        let mut lengths = fields.items(LENGTH).map(|digits| number(digits, 10));
        match lengths.next() {
            None => Ok(Self::Absent),
            Some(Some(first)) if lengths.all(|other| other == Some(first)) => {
                Ok(Self::Length(first))
            }
            Some(_) => Err(Malformed::Length),
        }
    }

    /// A response's framing, once [`HeadReader`](super::HeadReader) has tidied its head.
    pub fn of_response(head: &ResponseHead, method: &Method) -> Self {
        if head.is_bodiless(method) {
            return Self::Absent;
        }
        if ends_in_chunked(&head.fields) {
            return Self::Chunked;
        }
        let length = head
            .fields
            .get(LENGTH)
            .and_then(|digits| number(digits, 10));
        length.map_or(Self::UntilClose, Self::Length)
    }

    /// The framing in which a body of this size is written to a peer that knows chunks.
    pub fn for_size(size: Size) -> Self {
        match size {
            Size::Absent => Self::Absent,
            Size::Known(length) => Self::Length(length),
            Size::Unknown => Self::Chunked,
        }
    }

    pub fn size(self) -> Size {
        match self {
            Self::Absent => Size::Absent,
            Self::Length(length) => Size::Known(length),
            Self::Chunked | Self::UntilClose => Size::Unknown,
        }
    }

    pub fn is_empty(self) -> bool {
        self.size().is_empty()
    }

    /// Makes the headers state this framing, once, and no other.
    pub fn state_in(self, fields: &mut Fields) {
        match self {
            Self::Absent => fields.remove(CODING),
            Self::Length(length) => {
                if fields.only(LENGTH).and_then(|digits| number(digits, 10)) != Some(length) {
                    fields.set(LENGTH, length.to_string());
                }
            }
            Self::Chunked => {
                // A coding beneath the chunks is still the reader's to undo.
                let beneath = fields
                    .items(CODING)
                    .filter(|coding| !is_any(coding, &["", "chunked", "identity"]));
                let codings = beneath
                    .chain([&b"chunked"[..]])
                    .collect::<Vec<_>>()
                    .join(&b", "[..]);
                fields.set(CODING, codings);
                fields.remove(LENGTH);
            }
            Self::UntilClose => {
                fields.remove_where(|name| is_any(name, &[CODING, LENGTH, "Trailer"]))
            }
        }
    }

    /// Whether the head states two framings, so that its sender may have meant the other.
    pub fn is_in_doubt(self, fields: &Fields) -> bool {
        self == Self::Chunked && fields.get(LENGTH).is_some()
    }
}

fn ends_in_chunked(fields: &Fields) -> bool {
    let outermost = fields
        .items(CODING)
        .filter(|coding| !coding.is_empty())
        .last();
    outermost.is_some_and(|coding| is_any(coding, &["chunked"]))
}

/// Digits alone, with no sign.
pub(super) fn number(digits: &[u8], radix: u32) -> Option<u64> {
    let add = |sum: u64, &digit: &u8| {
        sum.checked_mul(radix.into())?
            .checked_add(char::from(digit).to_digit(radix)?.into())
    };
    digits
        .iter()
        .try_fold(0, add)
        .filter(|_| !digits.is_empty())
}
