//! Puts a sloppy response right, as far as curl or Python's `http.client` would read it.
//!
//! Requests get none of this. Whatever is tidied here is marked `Connection: close`, since the site
//! may have meant its message to end elsewhere.

use httparse::Error;

use super::Malformed;
use super::framing::{CODING, LENGTH, number};
use crate::http::{ResponseHead, is_any, starts_with};

/// The transfer codings that a client could undo (RFC 9112 §7).
const KNOWN_CODINGS: &[&str] = &["compress", "deflate", "gzip", "x-compress", "x-gzip"];

/// A clean copy of the head at the start of `input`, and how many bytes that took.
/// `None` if more must come.
pub fn head(input: &[u8]) -> Result<Option<(Vec<u8>, usize)>, Malformed> {
    let start = input.trim_ascii_start();
    if !starts_with(
        b"HTTP/",
        &String::from_utf8_lossy(&start[..start.len().min(5)]),
    ) {
        return Err(Error::Version.into());
    }
    let Some(size) = end_of_fields(start) else {
        return Ok(None);
    };
    let mut lines = start[..size].split(|&byte| byte == b'\n');
    let mut clean = status_line(lines.next().unwrap_or_default())?;
    for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
        clean.extend(without_controls(line));
        clean.extend(b"\r\n");
    }
    clean.extend(b"Connection: close\r\n\r\n");
    Ok(Some((clean, input.len() - start.len() + size)))
}

/// The offset behind the first line that holds nothing but carriage returns, the very first aside.
pub fn end_of_fields(text: &[u8]) -> Option<usize> {
    memchr::memchr_iter(b'\n', text).find_map(|at| {
        let returns = text[at + 1..]
            .iter()
            .take_while(|&&byte| byte == b'\r')
            .count();
        let end = at + 1 + returns;
        (text.get(end) == Some(&b'\n')).then_some(end + 1)
    })
}

/// Leaves the headers that frame the body with one plain meaning, which is curl's.
pub fn framing_fields(head: &mut ResponseHead) {
    let fields = &mut head.fields;
    let is_plain = match fields.get(CODING) {
        Some(_) => {
            let is_chunked = fields
                .only(CODING)
                .is_some_and(|only| is_any(only, &["chunked"]));
            is_chunked && fields.get(LENGTH).is_none() && !head.is_http_10
        }
        None => {
            let length = fields.only(LENGTH).and_then(|digits| number(digits, 10));
            length.is_some() || fields.get(LENGTH).is_none()
        }
    };
    if is_plain {
        return;
    }
    let mut codings: Vec<_> = fields
        .items(CODING)
        .filter(|coding| is_any(coding, KNOWN_CODINGS))
        .collect();
    if fields.lists(CODING, "chunked") {
        codings.push(b"chunked");
    }
    let codings = codings.join(&b", "[..]);
    let length = fields.all(LENGTH).filter_map(leading_number).last();
    match length.filter(|_| codings.is_empty()) {
        Some(length) => fields.set(LENGTH, length.to_string()),
        None => fields.remove(LENGTH),
    }
    if codings.is_empty() {
        fields.remove(CODING);
    } else {
        fields.set(CODING, codings);
    }
    fields.append("Connection", "close");
}

/// The number that a text starts with, behind any white space and a plus sign.
fn leading_number(text: &[u8]) -> Option<u64> {
    let text = text.trim_ascii_start();
    let text = text.strip_prefix(b"+").unwrap_or(text);
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    number(&text[..digits], 10)
}

fn status_line(line: &[u8]) -> Result<Vec<u8>, Malformed> {
    let version_ends = line
        .iter()
        .position(u8::is_ascii_whitespace)
        .ok_or(Error::Status)?;
    let (version, rest) = line.split_at(version_ends);
    let (code, phrase) = rest
        .trim_ascii_start()
        .split_at_checked(3)
        .ok_or(Error::Status)?;
    if phrase.first().is_some_and(u8::is_ascii_digit) {
        return Err(Error::Status.into());
    }
    let version: &[u8] = if version.ends_with(b"/1.0") {
        b"HTTP/1.0 "
    } else {
        b"HTTP/1.1 "
    };
    let phrase: Vec<u8> = without_controls(phrase).collect();
    Ok([version, code, b" ", phrase.trim_ascii(), b"\r\n"].concat())
}

/// A stray CR could start a line for the next reader, so it becomes a space (RFC 9112 §2.2).
fn without_controls(line: &[u8]) -> impl Iterator<Item = u8> {
    line.iter().map(|&byte| {
        if byte.is_ascii_control() && byte != b'\t' {
            b' '
        } else {
            byte
        }
    })
}
