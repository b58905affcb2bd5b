//! Conditions and ranges: those that a client puts to a copy, and those that go to its site.

use std::ops::Range;

use http::StatusCode;

use super::Stored;
use super::freshness::date_in;
use crate::http::{Fields, ResponseHead, is_any};

const CONDITIONS: &[&str] = &["If-None-Match", "If-Modified-Since"];
/// These describe the stored bytes, which a 304 does not change (RFC 9111 §3.2).
const OF_THE_BYTES: &[&str] = &[
    "Content-Digest",
    "Content-Encoding",
    "Content-Length",
    "Content-MD5",
    "Content-Range",
    "ETag",
];

/// How much of a copy a request gets.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Part {
    Whole,
    /// The client has it already.
    NotModified,
    Range(Range<u64>),
}

/// What a request's conditions and Range select of a copy whose body has this length.
///
/// Anything but one plain range gets the whole, as RFC 9110 §14.2 allows.
pub fn select_part(request: &Fields, copy: &ResponseHead, length: u64) -> Part {
    if copy.status != StatusCode::OK {
        return Part::Whole;
    }
    if client_has(request, &copy.fields) {
        return Part::NotModified;
    }
    let is_same_version = request
        .all("If-Range")
        .all(|tag| tag.starts_with(b"\"") && copy.fields.only("ETag") == Some(tag));
    let asked = request.only("Range").filter(|_| is_same_version);
    asked
        .and_then(|asked| range(asked, length))
        .map_or(Part::Whole, Part::Range)
}

/// Makes a request ask whether the copy is still good. False if it is left as it was.
///
/// A client that has another version, or wants a part, keeps its own question.
pub fn add_validators(request: &mut Fields, copy: &ResponseHead) -> bool {
    let has = |names: &[&str]| names.iter().any(|name| request.get(name).is_some());
    let validators = ["ETag", "Last-Modified"].map(|name| copy.fields.only(name));
    if copy.status != StatusCode::OK
        || validators == [None, None]
        || has(&["Range", "If-Match", "If-Unmodified-Since"])
        || (has(CONDITIONS) && !client_has(request, &copy.fields))
    {
        return false;
    }
    for (condition, validator) in CONDITIONS.iter().zip(validators) {
        match validator {
            Some(value) => request.set(condition, value),
            None => request.remove(condition),
        }
    }
    true
}

/// Whether a 304 is about this copy, and names no other version (RFC 9111 §4.3.4).
pub fn is_confirmed(copy: &Fields, not_modified: &Fields) -> bool {
    match (copy.get("ETag"), not_modified.get("ETag")) {
        (Some(ours), Some(theirs)) => opaque(ours) == opaque(theirs),
        _ => {
            let dates = [copy, not_modified].map(|fields| date_in(fields, "Last-Modified"));
            !matches!(dates, [Some(ours), Some(theirs)] if ours != theirs)
        }
    }
}

/// The copy as a 304 renews it.
pub fn renew(copy: &Stored, not_modified: &Stored) -> Stored {
    let news = || {
        let all = not_modified.head.fields.iter();
        all.filter(|(name, _)| !is_any(name, OF_THE_BYTES))
    };
    let mut head = copy.head.clone();
    head.fields.remove_where(|old| {
        is_any(old, &["Age"]) || news().any(|(name, _)| name.eq_ignore_ascii_case(old))
    });
    for (name, value) in news() {
        head.fields.append(&String::from_utf8_lossy(name), value);
    }
    Stored {
        head,
        ..*not_modified
    }
}

/// RFC 9110 §13.2.2: a tag, if the client sent one, decides alone.
fn client_has(request: &Fields, copy: &Fields) -> bool {
    if request.get("If-None-Match").is_some() {
        let ours = copy.only("ETag").map(opaque);
        return request
            .items("If-None-Match")
            .any(|tag| tag == b"*" || Some(opaque(tag)) == ours);
    }
    let since = date_in(request, "If-Modified-Since");
    since
        .is_some_and(|since| date_in(copy, "Last-Modified").is_some_and(|changed| changed <= since))
}

/// A tag as weak comparison sees it.
fn opaque(tag: &[u8]) -> &[u8] {
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

fn range(asked: &[u8], length: u64) -> Option<Range<u64>> {
    let bounds = str::from_utf8(asked).ok()?.strip_prefix("bytes=")?;
    let number = |digits: &str| digits.parse::<u64>().ok();
    let range = match bounds.split_once('-')? {
        ("", count) => length.saturating_sub(number(count)?)..length,
        (first, "") => number(first)?..length,
        (first, last) => number(first)?..length.min(number(last)?.saturating_add(1)),
    };
    (!range.is_empty()).then_some(range)
}
