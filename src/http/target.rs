//! What a request asks for: an origin, and a path with its query exactly as it was given.

use std::fmt;

use super::host::{Host, split_port};

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Http, Self::Https]
            .into_iter()
            .find(|scheme| text.eq_ignore_ascii_case(scheme.as_str()))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// The scope of one robots.txt (RFC 9309 §2.3).
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Origin {
    pub scheme: Scheme,
    pub host: Host,
    pub port: u16,
}

impl Origin {
    /// Credentials in `authority` are dropped, so that no message or log line can show them.
    pub fn parse(scheme: &str, authority: &str) -> Result<Self, BadUrl> {
        let scheme = Scheme::parse(scheme).ok_or(BadUrl::Scheme)?;
        // Browsers end the authority at a backslash and other clients do not: the host is in doubt.
        if authority.contains('\\') {
            return Err(BadUrl::Host);
        }
        let authority = authority
            .rsplit_once('@')
            .map_or(authority, |(_, rest)| rest);
        let (host, port) = Host::parse_with_port(authority).ok_or(BadUrl::Host)?;
        Ok(Self {
            scheme,
            host,
            port: port.unwrap_or(scheme.default_port()),
        })
    }

    /// The value of a Host header.
    pub fn authority(&self) -> String {
        if self.port == self.scheme.default_port() {
            self.host.to_string()
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    /// Whether every server must take this Host header for this origin.
    pub fn is_written_as(&self, header: &str) -> bool {
        split_port(header).is_some_and(|(host, port)| {
            let is_same_host = match &self.host {
                Host::Name(name) => host.eq_ignore_ascii_case(name),
                address => host == address.to_string(),
            };
            is_same_host && port.unwrap_or(self.scheme.default_port()) == self.port
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.as_str(), self.host)?;
        if self.port == self.scheme.default_port() {
            Ok(())
        } else {
            write!(f, ":{}", self.port)
        }
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Target {
    pub origin: Origin,
    path_and_query: String,
}

impl Target {
    pub fn new(origin: Origin, path_and_query: &str) -> Self {
        let slash = if path_and_query.starts_with('/') {
            ""
        } else {
            "/"
        };
        Self {
            origin,
            path_and_query: [slash, path_and_query].concat(),
        }
    }

    /// Unlike a URL library, it leaves the path as it is.
    pub fn parse(url: &str) -> Result<Self, BadUrl> {
        if url.chars().any(char::is_control) {
            return Err(BadUrl::Control);
        }
        let url = url.split_once('#').map_or(url, |(url, _fragment)| url);
        let (scheme, authority, path_and_query) = split_url(url).ok_or(BadUrl::Scheme)?;
        Ok(Self::new(Origin::parse(scheme, authority)?, path_and_query))
    }

    /// The whole URL. It may hold secrets, so it is not for a log.
    pub fn url(&self) -> String {
        format!("{}{}", self.origin, self.path_and_query)
    }

    /// Always starts with `/`.
    pub fn path_and_query(&self) -> &str {
        &self.path_and_query
    }
}

/// The scheme, the authority, and the path with its query.
pub fn split_url(url: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = url.split_once(':')?;
    let rest = rest.strip_prefix("//")?;
    let (authority, path_and_query) =
        rest.split_at(memchr::memchr2(b'/', b'?', rest.as_bytes()).unwrap_or(rest.len()));
    Some((scheme, authority, path_and_query))
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BadUrl {
    Scheme,
    Host,
    Control,
}

impl fmt::Display for BadUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scheme => "the URL does not start with http:// or https://",
            Self::Host => "the URL's host or port is not valid",
            Self::Control => "the URL holds a tab or another control character",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_is_normalised_and_the_path_is_not() {
        for (url, origin, path) in [
            (
                "HTTP://A.test:80/x/../%7e?b#c",
                "http://a.test",
                "/x/../%7e?b",
            ),
            ("https://ann:p@ss@a.test:8443", "https://a.test:8443", "/"),
            ("https://[::1]?q=/x", "https://[::1]", "/?q=/x"),
            ("http://a.test#/private", "http://a.test", "/"),
        ] {
            let target = Target::parse(url).unwrap();
            assert_eq!(
                (&*target.origin.to_string(), target.path_and_query()),
                (origin, path)
            );
        }
    }

    #[test]
    fn a_bad_url_says_what_is_wrong() {
        for (url, fault) in [
            ("a.test/x", BadUrl::Scheme),
            ("ftp://a.test/", BadUrl::Scheme),
            ("http:///x", BadUrl::Host),
            ("http://a.test:99999/", BadUrl::Host),
            ("http://a.test\\@b.test/", BadUrl::Host),
            ("http://a.test/pri\tvate", BadUrl::Control),
        ] {
            assert_eq!(Target::parse(url), Err(fault), "{url}");
        }
    }
}
