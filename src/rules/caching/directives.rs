//! Reads Cache-Control (RFC 9111 §5.2).

use std::time::Duration;

use crate::http::Fields;

/// A larger number of seconds counts as this one (RFC 9111 §1.2.2).
const MAX_SECONDS: u64 = 1 << 31;

/// The directives of a request or a response. A list of headers after one is ignored, which widens it.
#[derive(Default)]
pub struct Directives {
    pub no_cache: bool,
    pub no_store: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub only_if_cached: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub min_fresh: Option<Duration>,
}

impl Directives {
    pub fn of(fields: &Fields) -> Self {
        let mut found = Self::default();
        for line in fields.all("Cache-Control") {
            // A quote that is never closed must not hide a `private` behind it.
            let heeds_quotes = line.iter().filter(|&&byte| byte == b'"').count() % 2 == 0;
            let mut is_quoted = false;
            let ends_a_directive = |&byte: &u8| {
                is_quoted ^= heeds_quotes && byte == b'"';
                // Careless sites part their directives with any of these.
                !is_quoted && matches!(byte, b',' | b';' | b' ' | b'\t')
            };
            for directive in line.split(ends_a_directive) {
                found.add(directive);
            }
        }
        found
    }

    /// As [`Self::of`], with HTTP/1.0's Pragma.
    pub fn of_request(fields: &Fields) -> Self {
        let mut found = Self::of(fields);
        found.no_cache |=
            fields.get("Cache-Control").is_none() && fields.lists("Pragma", "no-cache");
        found
    }

    fn add(&mut self, directive: &[u8]) {
        let mut halves = directive.splitn(2, |&byte| byte == b'=');
        let name = halves.next().unwrap_or_default();
        let value = halves.next().unwrap_or_default();
        // An unreadable number is 0, and of several the smallest counts (RFC 9111 §4.2.1).
        let set = |limit: &mut Option<Duration>| {
            let unquoted = value
                .strip_prefix(b"\"")
                .and_then(|rest| rest.strip_suffix(b"\""));
            let read = seconds(unquoted.unwrap_or(value)).unwrap_or_default();
            *limit = Some(limit.map_or(read, |earlier| earlier.min(read)));
        };
        match &name.to_ascii_lowercase()[..] {
            b"no-cache" => self.no_cache = true,
            b"no-store" => self.no_store = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => set(&mut self.max_age),
            b"s-maxage" => set(&mut self.s_maxage),
            b"min-fresh" => set(&mut self.min_fresh),
            _ => {}
        }
    }
}

/// A whole number of seconds, in digits alone.
pub fn seconds(digits: &[u8]) -> Option<Duration> {
    let add = |sum: u64, &digit: &u8| {
        let digit = char::from(digit).to_digit(10)?;
        Some(MAX_SECONDS.min(sum * 10 + u64::from(digit)))
    };
    let count = digits.iter().try_fold(0, add)?;
    (!digits.is_empty()).then(|| Duration::from_secs(count))
}
