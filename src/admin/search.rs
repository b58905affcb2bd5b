//! Finds hosts by what people type or paste: a part of a name, a whole URL, or a name beyond ASCII.

use crate::http::Host;
use crate::record;

/// What marks a label that stands for one beyond ASCII.
const PUNYCODE: &str = "xn--";

pub struct Search {
    /// In lower case.
    typed: String,
    /// In the record's spelling, if it could be a host's name.
    ascii: Option<String>,
}

impl Search {
    pub fn new(text: &str) -> Self {
        let typed = name_in(text).to_lowercase();
        // Whoever pastes a link with www. means the site.
        let typed = typed.strip_prefix("www.").unwrap_or(&typed).to_owned();
        // A number such as 24 would read as the address 0.0.0.24.
        let ascii = match Host::parse(&typed) {
            Some(Host::Name(name)) => Some(name.to_string()),
            _ => None,
        };
        Self { typed, ascii }
    }

    pub fn finds(&self, host: &str) -> bool {
        host.contains(&self.typed)
            || self.ascii.as_ref().is_some_and(|name| host.contains(name))
            || in_unicode(host).is_some_and(|name| name.contains(&self.typed))
    }
}

/// Reads one host or `*.shop.example`, also from a URL with no scheme.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    record::parse_host_pattern(text).or_else(|_| record::parse_host_pattern(name_in(text)))
}

/// The name as people write it. `None` if that is how the record has it.
pub fn in_unicode(host: &str) -> Option<String> {
    if !host.contains(PUNYCODE) {
        return None;
    }
    let (name, checked) = idna::domain_to_unicode(host);
    checked.ok().map(|()| name)
}

/// A URL's host, without checking it. Other text stays as it is.
fn name_in(text: &str) -> &str {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    match host.rsplit_once(':') {
        Some((name, port))
            if port.parse::<u16>().is_ok() && (name.ends_with(']') || !name.contains(':')) =>
        {
            name
        }
        _ => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_found_by_what_people_type_or_paste() {
        for (typed, host, is_found) in [
            ("", "a.test", true),
            ("SHOP", "myshop.test", true),
            ("https://ann@www.shop.test:8443/a?b#c", "shop.test", true),
            ("shop.test/cart", "www.shop.test", true),
            ("shop.test.", "shop.test", true),
            ("https://other.test/shop.test", "shop.test", false),
            ("bücher", "xn--bcher-kva.test", true),
            ("BÜCH", "www.xn--bcher-kva.test", true),
            ("bu\u{308}cher", "xn--bcher-kva.test", true),
            ("https://bücher.test/x", "xn--bcher-kva.test", true),
            ("bücher", "bucher.test", false),
            ("24", "shop24.test", true),
            ("http://[::1]:8080/", "[::1]", true),
            ("::1", "[::1]", true),
        ] {
            assert_eq!(Search::new(typed).finds(host), is_found, "{typed} {host}");
        }
    }
}
