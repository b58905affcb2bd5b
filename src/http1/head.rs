//! The heads of requests and responses.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use bytes::{Buf, BytesMut};
use http::{Method, StatusCode};
use httparse::{ParserConfig, Status};

use super::{Fields, MAX_FIELDS, Malformed};

const MAX_REQUEST_HEAD: usize = 64 * 1024;
const MAX_RESPONSE_HEAD: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// As it was sent, without a fragment. It holds no space or ASCII control character.
    pub target: String,
    pub is_http_10: bool,
    pub fields: Fields,
}

#[derive(Debug)]
pub struct Response {
    pub status: StatusCode,
    pub phrase: Cow<'static, str>,
    pub is_http_10: bool,
    pub fields: Fields,
}

impl Request {
    /// Whether the client means to send another on this connection.
    pub fn keeps_alive(&self) -> bool {
        keeps_alive(&self.fields, self.is_http_10)
    }

    /// Always as HTTP/1.1.
    pub fn write_to(&self, out: &mut BytesMut) {
        write_head(
            [self.method.as_str(), " ", &self.target, " HTTP/1.1\r\n"],
            &self.fields,
            out,
        );
    }

    // Not inlined, here and below, so that no other code has the large array in its stack frame.
    #[inline(never)]
    fn parse(input: &[u8]) -> Parsed<Self> {
        let (mut head, mut room) = (
            httparse::Request::new(&mut []),
            [MaybeUninit::uninit(); MAX_FIELDS],
        );
        let Status::Complete(size) = head.parse_with_uninit_headers(input, &mut room)? else {
            return Ok(None);
        };
        let method = head
            .method
            .unwrap_or_default()
            .parse()
            .map_err(|_| httparse::Error::Token)?;
        let target = head.path.unwrap_or_default();
        let target = target
            .split_once('#')
            .map_or(target, |(target, _fragment)| target);
        if target.is_empty() {
            return Err(httparse::Error::Token.into());
        }
        let fields = Fields::parsed(head.headers, size - target.len());
        Ok(Some((
            Self {
                method,
                target: target.into(),
                is_http_10: head.version == Some(0),
                fields,
            },
            size,
        )))
    }
}

impl Response {
    pub fn new(status: StatusCode) -> Self {
        let phrase = status.canonical_reason().unwrap_or_default().into();
        Self {
            status,
            phrase,
            is_http_10: false,
            fields: Fields::default(),
        }
    }

    /// Whether the site will take another request on this connection.
    pub fn keeps_alive(&self) -> bool {
        keeps_alive(&self.fields, self.is_http_10)
    }

    pub fn write_to(&self, out: &mut BytesMut) {
        let version = if self.is_http_10 {
            "HTTP/1.0 "
        } else {
            "HTTP/1.1 "
        };
        write_head(
            [version, self.status.as_str(), " ", &self.phrase, "\r\n"],
            &self.fields,
            out,
        );
    }

    /// Real sites fold lines, add spaces, and send lines that are no headers.
    #[inline(never)]
    fn parse(input: &[u8]) -> Parsed<Self> {
        let (mut head, mut room) = (
            httparse::Response::new(&mut []),
            [MaybeUninit::uninit(); MAX_FIELDS],
        );
        let parsed = ParserConfig::default()
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut head, input, &mut room);
        let Status::Complete(size) = parsed? else {
            return Ok(None);
        };
        let status = StatusCode::from_u16(head.code.unwrap_or_default())
            .map_err(|_| httparse::Error::Status)?;
        let phrase = head.reason.unwrap_or_default();
        let usual = status.canonical_reason().filter(|&usual| usual == phrase);
        let phrase = usual.map_or_else(|| phrase.to_owned().into(), Cow::Borrowed);
        let fields = Fields::parsed(head.headers, size);
        Ok(Some((
            Self {
                status,
                phrase,
                is_http_10: head.version == Some(0),
                fields,
            },
            size,
        )))
    }
}

/// With how many bytes it took. `None` if more must come.
type Parsed<T> = Result<Option<(T, usize)>, Malformed>;

/// Takes a head off the front of a growing input. `None` means that more must come.
#[derive(Default)]
pub struct HeadReader {
    /// So many bytes are known to hold no blank line.
    searched: usize,
    /// Line breaks and interim responses that were passed over. They count as part of the head.
    spent: usize,
}

impl HeadReader {
    pub fn request(&mut self, input: &mut BytesMut) -> Result<Option<Request>, Malformed> {
        Ok(self
            .read(input, MAX_REQUEST_HEAD, Request::parse)?
            .inspect(|_| self.spent = 0))
    }

    /// Passes over interim responses, other than 101.
    pub fn response(&mut self, input: &mut BytesMut) -> Result<Option<Response>, Malformed> {
        loop {
            match self.read(input, MAX_RESPONSE_HEAD, Response::parse)? {
                Some(head) if matches!(head.status.as_u16(), 100 | 102..200) => {}
                other => return Ok(other.inspect(|_| self.spent = 0)),
            }
        }
    }

    fn read<T>(
        &mut self,
        input: &mut BytesMut,
        limit: usize,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<Option<T>, Malformed> {
        // Some peers end a body with a line break too many (RFC 9112 §2.2).
        let breaks = input
            .iter()
            .take_while(|byte| matches!(byte, b'\r' | b'\n'))
            .count();
        input.advance(breaks);
        self.spent += breaks;
        let room = limit.saturating_sub(self.spent);
        let head = &input[..input.len().min(room)];
        // The first bytes show what is not HTTP. After that, a head that trickles in is parsed once.
        let searched = std::mem::replace(&mut self.searched, head.len());
        let may_be_whole = searched == 0 || has_blank_line(&head[searched.saturating_sub(2)..]);
        if may_be_whole
            && !head.is_empty()
            && let Some((parsed, size)) = parse(head)?
        {
            input.advance(size);
            (self.searched, self.spent) = (0, self.spent + size);
            return Ok(Some(parsed));
        }
        match head.len() < room {
            true => Ok(None),
            false if self.spent > 0 || head.contains(&b'\n') => Err(Malformed::HeadTooLarge(limit)),
            false => Err(Malformed::FirstLineTooLong(limit)),
        }
    }
}

fn has_blank_line(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', text)
        .any(|at| matches!(text[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

fn keeps_alive(fields: &Fields, is_http_10: bool) -> bool {
    !fields.lists("Connection", "close")
        && (!is_http_10 || fields.lists("Connection", "keep-alive"))
}

fn write_head<const N: usize>(first_line: [&str; N], fields: &Fields, out: &mut BytesMut) {
    out.reserve(first_line.iter().map(|part| part.len()).sum::<usize>() + fields.size());
    first_line
        .iter()
        .for_each(|part| out.extend_from_slice(part.as_bytes()));
    fields.write_to(out);
}
