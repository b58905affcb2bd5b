//! A list of robots.txt patterns that stands alone, as in a permit.

use super::normalise;
use super::wildcard::{self, Budget};

/// Patterns in normal form, of which any may match.
#[derive(Clone, Debug)]
pub struct Paths(Vec<Vec<u8>>);

/// What some servers take for the end of a segment, in normal form.
const SEPARATORS: [&[u8]; 4] = [b"%2F", b"%5C", b"\\", b";"];

impl Paths {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let normal = |pattern: &str| {
            let mut normal = Vec::new();
            normalise::push_pattern(&mut normal, pattern.as_bytes());
            normal
        };
        Self(patterns.into_iter().map(normal).collect())
    }

    /// Whether the path stays within the patterns, however a server may read it.
    pub fn cover(&self, path_and_query: &str) -> bool {
        let path = normalise::path(path_and_query.as_bytes());
        !may_step_up(&path)
            && self.matches(&path)
            && normalise::tidied(&path).is_none_or(|tidied| self.matches(&tidied))
    }

    /// A match that would take too long counts as none.
    fn matches(&self, path: &[u8]) -> bool {
        let mut budget = Budget::new();
        self.0.iter().any(|pattern| {
            let wild = memchr::memchr2(b'*', b'$', pattern).unwrap_or(pattern.len());
            let (prefix, rest) = pattern.split_at(wild);
            path.strip_prefix(prefix)
                .is_some_and(|path| wildcard::matches(rest, path, &mut budget).unwrap_or(false))
        })
    }
}

/// Whether a `..` touches something that only some servers split a path at.
fn may_step_up(normal: &[u8]) -> bool {
    let path = &normal[..memchr::memchr(b'?', normal).unwrap_or(normal.len())];
    let is_touched = |at: usize| {
        let (before, after) = (&path[..at], &path[at + 2..]);
        SEPARATORS
            .iter()
            .any(|separator| before.ends_with(separator) || after.starts_with(separator))
    };
    let mut pairs = path.windows(2).enumerate();
    pairs.any(|(at, pair)| pair == b".." && is_touched(at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_covered_only_if_every_reading_of_it_is() {
        let paths = Paths::new(["/feed/", "/*.xml$", "/café", "/exact$"]);
        for (path, is_covered, why) in [
            ("/feed/1?page=2", true, "a prefix"),
            ("/%66eed/1", true, "an unreserved character, encoded"),
            ("/caf%c3%a9/1", true, "the pattern is normalised too"),
            ("/a/map.xml", true, "a wildcard"),
            ("/a/map.xml?1", false, "the query comes before the end"),
            ("/exact", true, "an anchor"),
            ("/exactly", false, "an anchor"),
            ("/Feed/1", false, "another letter case"),
            ("/feed/a/../b", true, "it stays inside"),
            ("/feed/../admin", false, "it leaves once tidied"),
            ("/feed/%2e%2E/admin", false, "encoded dots"),
            ("/admin/../feed/1", false, "it is outside as sent"),
            ("/feed/..%2fadmin", false, "dots before an encoded slash"),
            ("/feed/a%5c../admin", false, "dots after a backslash"),
            ("/feed/...\\admin", false, "the last two of three dots"),
            ("/feed/..;/admin", false, "dots before a parameter"),
            ("/feed/a%2Fb;1..9", true, "they do not touch"),
            ("/feed/?to=..%2Fadmin", true, "a query is no path"),
        ] {
            assert_eq!(paths.cover(path), is_covered, "{path}: {why}");
        }
    }
}
