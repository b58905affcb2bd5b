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

/// No-break and zero-width spaces, which come with text that was pasted from a web page.
const INVISIBLE: [&str; 6] = [
    "\u{a0}", "\u{2007}", "\u{202f}", "\u{200b}", "\u{2060}", "\u{feff}",
];
const BOM: &[u8] = b"\xef\xbb\xbf";
const LATIN_1_NO_BREAK_SPACE: u8 = 0xa0;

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
            let mark = text.iter().zip(BOM).take_while(|(a, b)| a == b).count();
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
            let (field, value) = read_field(trim_line(line))?;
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
    let content = line.split('#').next().unwrap_or_default();
    // Valid UTF-8 is trimmed by whole characters.
    str::from_utf8(trim_line(content.as_bytes())).unwrap_or(content)
}

/// A byte order mark counts only at the file's start, so a later line that starts with one is no field.
fn trim_line(line: &[u8]) -> &[u8] {
    if line.starts_with(BOM) {
        return line.trim_ascii();
    }
    trim(line)
}

/// The text without the white space around it, visible or not.
fn trim(text: &[u8]) -> &[u8] {
    let mut text = text.trim_ascii();
    while let Some(rest) = strip_invisible(text) {
        text = rest.trim_ascii();
    }
    text
}

fn strip_invisible(text: &[u8]) -> Option<&[u8]> {
    match text {
        [] => None,
        [first, .., last] if first.is_ascii() && last.is_ascii() => None,
        [LATIN_1_NO_BREAK_SPACE, rest @ ..] => Some(rest),
        // After any other byte it may be the end of a character, as in "à".
        [.., before, LATIN_1_NO_BREAK_SPACE] if before.is_ascii() => Some(&text[..text.len() - 1]),
        _ => INVISIBLE.iter().find_map(|space| {
            let space = space.as_bytes();
            text.strip_prefix(space).or(text.strip_suffix(space))
        }),
    }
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
    let rest = trim(&rest[name_end..]);
    if let Some(value) = rest.strip_prefix(b":") {
        return Some((field, trim(value)));
    }
    // With the colon missing, only a single word is a value: more is prose.
    if !rest.iter().any(u8::is_ascii_whitespace)
        && (rest.starts_with(b"/") || !rest.contains(&b':'))
    {
        return Some((field, rest));
    }
    memchr(b':', rest).map(|colon| (field, trim(&rest[colon + 1..])))
}
