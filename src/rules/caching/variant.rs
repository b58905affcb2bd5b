//! What tells one request for a URL from another: its credentials, and the headers in Vary.

use std::collections::BTreeSet;

use crate::http::{Fields, is_any};
use crate::rules::api_call::is_key_header;

/// Lists whose items mean the same in any letter case.
const CASELESS: &[&str] = &["Accept-Charset", "Accept-Encoding", "Accept-Language"];

pub fn is_credential(name: &[u8]) -> bool {
    is_any(name, &["Cookie", "Authorization"]) || is_key_header(name)
}

/// A request's credentials, in a form that is equal only if they are.
pub fn credentials(request: &Fields) -> Vec<u8> {
    let mut found: Vec<_> = request
        .iter()
        .filter(|(name, _)| is_credential(name))
        .map(|(name, value)| (name.to_ascii_lowercase(), value))
        .collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    let lines = found
        .iter()
        .map(|(name, value)| [name, &b":"[..], value, b"\n"]);
    lines.flatten().flatten().copied().collect()
}

/// A form that is equal for two requests only if this answer fits both (RFC 9111 §4.1).
///
/// It holds the answer's encoding too, so that a site with no Vary can have a copy in each.
pub fn variant(request: &Fields, response: &Fields) -> Vec<u8> {
    let mut form = response
        .all("Content-Encoding")
        .collect::<Vec<_>>()
        .join(&b',');
    // Each name counts once, or a site could have one long header copied thousands of times.
    let names: BTreeSet<_> = response
        .items("Vary")
        .filter(|name| !name.is_empty())
        .map(<[u8]>::to_ascii_lowercase)
        .collect();
    for name in &names {
        // No value holds a line break.
        form.push(b'\n');
        form.extend(name);
        let start = form.len();
        for line in request.all(&String::from_utf8_lossy(name)) {
            // Inside quotes, a comma and the space around it are part of the value.
            let is_list = !line.contains(&b'"');
            for item in line.split(|&byte| is_list && byte == b',') {
                form.push(b'\r');
                form.extend(item.trim_ascii());
            }
        }
        if is_any(name, CASELESS) {
            form[start..].make_ascii_lowercase();
        }
    }
    form
}

/// Whether the request names each of the answer's content codings, and not to refuse it.
pub fn names_the_encoding(request: &Fields, response: &Fields) -> bool {
    let is_named = |coding: &[u8]| {
        request.items("Accept-Encoding").any(|item| {
            let mut parts = item.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
            parts
                .next()
                .is_some_and(|name| name.eq_ignore_ascii_case(coding))
                && parts.all(|weight| weight.iter().any(|digit| (b'1'..=b'9').contains(digit)))
        })
    };
    response
        .items("Content-Encoding")
        .all(|coding| is_any(coding, &["", "identity"]) || is_named(coding))
}
