//! The heads of requests and responses.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use bytes::{Buf, BytesMut};
use http::StatusCode;
use httparse::{ParserConfig, Status};

use super::{MAX_FIELDS, Malformed, tidy};
use crate::http::{Fields, RequestHead, ResponseHead};

const MAX_REQUEST_HEAD: usize = 64 * 1024;
const MAX_RESPONSE_HEAD: usize = 256 * 1024;

/// Writes a request's head, always as HTTP/1.1.
pub fn write_request_head(head: &RequestHead, out: &mut BytesMut) {
    let first_line = [head.method.as_str(), " ", &head.target, " HTTP/1.1\r\n"];
    write_head(first_line, &head.fields, out);
}

pub fn write_response_head(head: &ResponseHead, out: &mut BytesMut) {
    let version = if head.is_http_10 {
        "HTTP/1.0 "
    } else {
        "HTTP/1.1 "
    };
    let first_line = [version, head.status.as_str(), " ", &head.phrase, "\r\n"];
    write_head(first_line, &head.fields, out);
}

/// A head, with how many bytes it took. `None` if more must come.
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
    pub fn request(&mut self, input: &mut BytesMut) -> Result<Option<RequestHead>, Malformed> {
        Ok(self
            .read(input, MAX_REQUEST_HEAD, parse_request)?
            .inspect(|_| self.spent = 0))
    }

    /// Passes over interim responses, other than 101.
    pub fn response(&mut self, input: &mut BytesMut) -> Result<Option<ResponseHead>, Malformed> {
        loop {
            match self.read(input, MAX_RESPONSE_HEAD, parse_response)? {
                Some(head) if matches!(head.status.as_u16(), 100 | 102..200) => {}
                other => return Ok(other.inspect(|_| self.spent = 0)),
            }
        }
    }

    /// Takes what came before the site closed as a head that lacks only its blank line.
    ///
    /// A success must state that it has no body, or one that was cut would pass for an empty page.
    pub fn response_at_close(&mut self, input: &mut BytesMut) -> Option<ResponseHead> {
        if !input.ends_with(b"\n") {
            return None;
        }
        input.extend_from_slice(b"\r\n");
        let head = self.response(input).ok()??;
        let is_whole = match head.status.as_u16() {
            204 | 304 | 400.. => true,
            300.. => head.fields.get("Location").is_some(),
            _ => head.fields.get("Content-Length").is_some(),
        };
        is_whole.then_some(head)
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
        let may_be_whole = searched == 0 || completes_a_blank_line(head, searched);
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

/// Whether a line feed from `searched` on ends a line of nothing but carriage returns.
fn completes_a_blank_line(text: &[u8], searched: usize) -> bool {
    memchr::memchr_iter(b'\n', &text[searched..]).any(|at| {
        let mut before = text[..searched + at].iter().rev();
        before.find(|&&byte| byte != b'\r') == Some(&b'\n')
    })
}

// Not inlined, here and below, so that no other code has the large array in its stack frame.
#[inline(never)]
fn parse_request(input: &[u8]) -> Parsed<RequestHead> {
    let mut parsed = httparse::Request::new(&mut []);
    let mut room = [MaybeUninit::uninit(); MAX_FIELDS];
    let Status::Complete(size) = parsed.parse_with_uninit_headers(input, &mut room)? else {
        return Ok(None);
    };
    let method = parsed.method.unwrap_or_default();
    let target = parsed.path.unwrap_or_default();
    let target = target
        .split_once('#')
        .map_or(target, |(target, _fragment)| target);
    if target.is_empty() {
        return Err(httparse::Error::Token.into());
    }
    let head = RequestHead {
        method: method.parse().map_err(|_| httparse::Error::Token)?,
        target: target.into(),
        is_http_10: parsed.version == Some(0),
        fields: Fields::parsed(parsed.headers, size - target.len()),
    };
    Ok(Some((head, size)))
}

/// Nearly every head is read as it stands, and only the rest from a tidied copy.
fn parse_response(input: &[u8]) -> Parsed<ResponseHead> {
    let mut parsed = match parse_clean_response(input) {
        Err(Malformed::Syntax(_)) => match tidy::head(input)? {
            Some((clean, size)) => parse_clean_response(&clean)?.map(|(head, _)| (head, size)),
            None => None,
        },
        parsed => parsed?,
    };
    if let Some((head, _)) = &mut parsed {
        tidy::framing_fields(head);
    }
    Ok(parsed)
}

/// Real sites fold lines, add spaces, and send lines that are no headers.
#[inline(never)]
fn parse_clean_response(input: &[u8]) -> Parsed<ResponseHead> {
    let mut parsed = httparse::Response::new(&mut []);
    let mut room = [MaybeUninit::uninit(); MAX_FIELDS];
    let progress = ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .ignore_invalid_headers_in_responses(true)
        .parse_response_with_uninit_headers(&mut parsed, input, &mut room);
    let Status::Complete(size) = progress? else {
        return Ok(None);
    };
    let code = parsed.code.unwrap_or_default();
    let status = StatusCode::from_u16(code).map_err(|_| httparse::Error::Status)?;
    let phrase = parsed.reason.unwrap_or_default();
    let usual = status.canonical_reason().filter(|&usual| usual == phrase);
    let head = ResponseHead {
        status,
        phrase: usual.map_or_else(|| phrase.to_owned().into(), Cow::Borrowed),
        is_http_10: parsed.version == Some(0),
        fields: Fields::parsed(parsed.headers, size),
    };
    Ok(Some((head, size)))
}

fn write_head<const N: usize>(first_line: [&str; N], fields: &Fields, out: &mut BytesMut) {
    out.reserve(first_line.iter().map(|part| part.len()).sum::<usize>() + fields.size());
    first_line
        .iter()
        .for_each(|part| out.extend_from_slice(part.as_bytes()));
    fields.write_to(out);
}
