//! Host names and addresses in the one form in which they are compared, and patterns over them.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

const MAX_NAME: usize = 253;

/// A name in lower-case IDNA ASCII without a trailing dot, or an address by value.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Host {
    Name(Arc<str>),
    Address(IpAddr),
}

impl Host {
    /// Reads a host as a URL spells it, so `0x7f.1` and `[::ffff:127.0.0.1]` are both `127.0.0.1`.
    pub fn parse(text: &str) -> Option<Self> {
        if is_plain_name(text) {
            return Self::name(text);
        }
        match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => Self::name(name.strip_suffix('.').unwrap_or(&name)),
        }
    }

    fn name(name: &str) -> Option<Self> {
        let is_label = |label: &[u8]| !label.is_empty() && label.iter().copied().all(is_name_byte);
        (name.len() <= MAX_NAME && name.as_bytes().split(|&byte| byte == b'.').all(is_label))
            .then(|| Self::Name(name.into()))
    }

    /// Reads `host` or `host:port`.
    pub fn parse_with_port(text: &str) -> Option<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Some((Self::parse(host)?, port))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => &**name == "localhost",
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// The name or address as certificates hold it, with no brackets.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.to_string(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Whether IDNA would change nothing, and it cannot be an address. Nearly every host is so.
fn is_plain_name(text: &str) -> bool {
    let bytes = text.as_bytes();
    let last_label = bytes
        .rsplit(|&byte| byte == b'.')
        .next()
        .unwrap_or_default();
    last_label.first().is_some_and(u8::is_ascii_lowercase)
        && bytes
            .iter()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
        && !bytes.windows(2).any(|pair| pair == b"--")
}

/// The bytes of a host name's label, which are also those of an agent's name.
pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_')
}

/// Splits off a port. `None` if there is one that is not from 1 to 65535.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, "")) => Some((host, None)),
        Some((host, port)) if !text.ends_with(']') => {
            let digits = port.bytes().all(|byte| byte.is_ascii_digit());
            let port = port.parse().ok().filter(|&port| digits && port != 0)?;
            Some((host, Some(port)))
        }
        _ => Some((text, None)),
    }
}

/// `shop.example`, `*.shop.example` or `*`.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum HostPattern {
    Exact(Host),
    Subdomains(Arc<str>),
    Any,
}

impl HostPattern {
    pub fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Any);
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Exact(Host::Address(address.to_canonical())));
        }
        match text.strip_prefix("*.").map(Host::parse) {
            Some(Some(Host::Name(parent))) => Some(Self::Subdomains(parent)),
            Some(_) => None,
            None => Host::parse(text).map(Self::Exact),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(host) => host.fmt(f),
            Self::Subdomains(parent) => write!(f, "*.{parent}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// Values filed under host patterns.
#[derive(Clone, Debug)]
pub struct HostMap<T> {
    exact: HashMap<Host, T>,
    subdomains: HashMap<Arc<str>, T>,
    any: Option<T>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self {
            exact: HashMap::new(),
            subdomains: HashMap::new(),
            any: None,
        }
    }
}

impl<T> HostMap<T> {
    /// Returns the value that the pattern had before.
    pub fn insert(&mut self, pattern: HostPattern, value: T) -> Option<T> {
        match pattern {
            HostPattern::Exact(host) => self.exact.insert(host, value),
            HostPattern::Subdomains(parent) => self.subdomains.insert(parent, value),
            HostPattern::Any => self.any.replace(value),
        }
    }

    /// Every pattern with its value, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (HostPattern, &T)> {
        let exact = self
            .exact
            .iter()
            .map(|(host, value)| (HostPattern::Exact(host.clone()), value));
        let subdomains = self
            .subdomains
            .iter()
            .map(|(parent, value)| (HostPattern::Subdomains(parent.clone()), value));
        let any = self.any.iter().map(|value| (HostPattern::Any, value));
        exact.chain(subdomains).chain(any)
    }

    /// The values of all patterns that match, the most specific first.
    pub fn matching<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a T> {
        let name = match host {
            Host::Name(name) => name,
            Host::Address(_) => "",
        };
        let parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        let wildcards = parents.filter_map(|parent| self.subdomains.get(parent));
        self.exact
            .get(host)
            .into_iter()
            .chain(wildcards)
            .chain(&self.any)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_the_same_host() {
        for (spelling, canonical) in [
            ("Shop.EXAMPLE.", "shop.example"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("_dmarc.a.test", "_dmarc.a.test"),
            ("0x7f.1", "127.0.0.1"),
            ("2130706433", "127.0.0.1"),
            ("127.0.0.1.", "127.0.0.1"),
            ("[::ffff:127.0.0.1]", "127.0.0.1"),
            ("[0:0::1]", "[::1]"),
        ] {
            assert_eq!(Host::parse(spelling).unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn what_is_no_host_is_rejected() {
        for text in [
            "",
            ".",
            "a..test",
            "a.test..",
            "a b",
            "*.a.test",
            "a\"b",
            "[::1",
            &"a".repeat(254),
        ] {
            assert_eq!(Host::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_port_out_of_range_is_not_mistaken_for_no_port() {
        for text in ["a.test:99999", "a.test:0", "a.test:+80", "a.test:x"] {
            assert_eq!(split_port(text), None, "{text}");
        }
        assert_eq!(split_port("[::1]:80"), Some(("[::1]", Some(80))));
        assert_eq!(split_port("[::1]"), Some(("[::1]", None)));
    }

    #[test]
    fn the_most_specific_pattern_comes_first_and_a_wildcard_matches_only_subdomains() {
        let mut map = HostMap::default();
        for pattern in ["*", "*.a.test", "*.b.a.test", "x.b.a.test", "::1"] {
            map.insert(HostPattern::parse(pattern).unwrap(), pattern);
        }
        for (host, expected) in [
            (
                "x.b.a.test",
                &["x.b.a.test", "*.b.a.test", "*.a.test", "*"][..],
            ),
            ("b.a.test", &["*.a.test", "*"]),
            ("a.test", &["*"]),
            ("nota.test", &["*"]),
            ("[::1]", &["::1", "*"]),
        ] {
            let found: Vec<_> = map.matching(&Host::parse(host).unwrap()).copied().collect();
            assert_eq!(found, expected, "{host}");
        }
    }
}
