//! Takes the secrets out of a query, before it is logged or recorded.

use std::borrow::Cow;

/// A query value is a secret if its name ends in one of these.
const SECRET_ENDINGS: &[&str] = &[
    "key",
    "token",
    "secret",
    "password",
    "auth",
    "sig",
    "signature",
    "credential",
    "session",
    "sessionid",
];

/// Appends a path and its query, with `REDACTED` for each value that may be a secret.
pub fn push_redacted(url: &mut String, path_and_query: &str) {
    let query_start = path_and_query
        .find('?')
        .map_or(path_and_query.len(), |mark| mark + 1);
    let (path, query) = path_and_query.split_at(query_start);
    url.push_str(path);
    for pair in query.split_inclusive('&') {
        // Any `=` counts: a secret may follow a `;`, or sit in a URL that is itself a value.
        match pair
            .match_indices('=')
            .find(|&(equals, _)| is_secret(&pair[..equals]))
        {
            Some((equals, _)) => {
                url.push_str(&pair[..=equals]);
                url.push_str(if pair.ends_with('&') {
                    "REDACTED&"
                } else {
                    "REDACTED"
                });
            }
            None => url.push_str(pair),
        }
    }
}

fn is_secret(name: &str) -> bool {
    // Only the end matters, and decoding all of each name would be quadratic.
    let end = &name.as_bytes()[name.len().saturating_sub(40)..];
    let decoded = Cow::from(percent_encoding::percent_decode(end));
    let name = decoded.strip_suffix(b"[]").unwrap_or(&decoded);
    SECRET_ENDINGS.iter().any(|ending| {
        name[name.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes())
    })
}
