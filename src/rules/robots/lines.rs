//! From a file's bytes to its fields.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use memchr::{memchr, memchr2, memchr3, memrchr2};

use super::MAX_TEXT;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Field {
    UserAgent,
    Allow,
    Disallow,
    CrawlDelay,
    RequestRate,
    VisitTime,
    ContentSignal,
    ContentUsage,
}

/// As in Google's parser, a field's name need only start with one of these.
const FIELD_NAMES: &[(&str, Field)] = &[
    ("disallow", Field::Disallow),
    ("allow", Field::Allow),
    ("user-agent", Field::UserAgent),
    ("crawl-delay", Field::CrawlDelay),
    ("useragent", Field::UserAgent),
    ("user agent", Field::UserAgent),
    ("crawldelay", Field::CrawlDelay),
    ("crawl delay", Field::CrawlDelay),
    ("disalow", Field::Disallow),
    ("dissallow", Field::Disallow),
    ("dissalow", Field::Disallow),
    ("diasllow", Field::Disallow),
    ("disallaw", Field::Disallow),
    ("request-rate", Field::RequestRate),
    ("requestrate", Field::RequestRate),
    ("request rate", Field::RequestRate),
    ("visit-time", Field::VisitTime),
    ("visittime", Field::VisitTime),
    ("visit time", Field::VisitTime),
    ("content-signal", Field::ContentSignal),
    ("content-usage", Field::ContentUsage),
];

/// The whole lines within the size limit, without a byte order mark and never as UTF-16.
pub fn text_of(file: &[u8]) -> Cow<'_, [u8]> {
    match Encoding::for_bom(file) {
        Some((utf16, mark)) if utf16 != UTF_8 => {
            let (text, _) =
                utf16.decode_without_bom_handling(&file[mark..file.len().min(MAX_TEXT)]);
            let text = if file.len() > MAX_TEXT {
                whole_lines(text.as_bytes())
            } else {
                text.as_bytes()
            };
            Cow::Owned(text.to_vec())
        }
        _ => {
            // One byte past the limit shows whether the last line ends there.
            let text = file.get(..=MAX_TEXT).map_or(file, whole_lines);
            let mark = text
                .iter()
                .zip(b"\xef\xbb\xbf")
                .take_while(|(a, b)| a == b)
                .count();
            Cow::Borrowed(&text[mark..])
        }
    }
}

/// What counts of a file, for people to read, with the line numbers that rules are cited by.
pub fn plain_text(file: &[u8]) -> String {
    String::from_utf8_lossy(&text_of(file))
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

fn whole_lines(text: &[u8]) -> &[u8] {
    &text[..memrchr2(b'\n', b'\r', text).unwrap_or(0)]
}

/// The line number, field and value of each line that has a known field.
pub fn fields(text: &[u8]) -> impl Iterator<Item = (u32, Field, &[u8])> {
    (1..)
        .zip(uncommented_lines(text))
        .filter_map(|(number, line)| {
            let (field, value) = read_field(line.trim_ascii())?;
            Some((number, field, value))
        })
}

fn uncommented_lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (line, mut after) =
            rest.split_at(memchr3(b'\n', b'\r', b'#', rest).unwrap_or(rest.len()));
        if after.starts_with(b"#") {
            after = &after[memchr2(b'\n', b'\r', after).unwrap_or(after.len())..];
        }
        rest = after
            .strip_prefix(b"\r\n")
            .or(after.get(1..))
            .unwrap_or_default();
        Some(line)
    })
}

/// A line without its comment, and without spaces around it.
pub fn content_of(line: &str) -> &str {
    line.split('#').next().unwrap_or_default().trim()
}

pub fn read_line(line: &str) -> Option<(Field, &str)> {
    let (field, value) = read_field(content_of(line).as_bytes())?;
    Some((field, str::from_utf8(value).ok()?))
}

fn read_field(line: &[u8]) -> Option<(Field, &[u8])> {
    let initial = line.first()?.to_ascii_lowercase();
    let (field, rest) = FIELD_NAMES.iter().find_map(|&(name, field)| {
        let (start, rest) = line.split_at_checked(name.len())?;
        (name.as_bytes()[0] == initial && start.eq_ignore_ascii_case(name.as_bytes()))
            .then_some((field, rest))
    })?;
    let name_end = rest
        .iter()
        .position(|byte| *byte == b':' || byte.is_ascii_whitespace())?;
    let rest = rest[name_end..].trim_ascii_start();
    if let Some(value) = rest.strip_prefix(b":") {
        return Some((field, value.trim_ascii_start()));
    }
    // With the colon missing, only a single word is a value: more is prose.
    if !rest.iter().any(u8::is_ascii_whitespace)
        && (rest.starts_with(b"/") || !rest.contains(&b':'))
    {
        return Some((field, rest));
    }
    memchr(b':', rest).map(|colon| (field, rest[colon + 1..].trim_ascii_start()))
}
