//! The address of another proxy: a parent, or a team's crawlgate.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::clients::basic_authorization;
use crate::http::Host;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Protocol {
    Http,
    /// Only a team's crawlgate is reached this way.
    Https,
    Socks5,
}

/// Neither `Display` nor `Debug` shows the credentials.
#[derive(Clone, Eq, PartialEq)]
pub struct ProxyUrl {
    pub protocol: Protocol,
    pub host: Host,
    pub port: u16,
    /// The name and the secret.
    pub credentials: Option<(String, String)>,
}

impl ProxyUrl {
    /// A parent's URL. The error never repeats the text, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_as(text, [Protocol::Http, Protocol::Socks5])
    }

    /// The URL of a team's crawlgate.
    pub fn parse_team(text: &str) -> Option<Self> {
        Self::parse_as(text, [Protocol::Http, Protocol::Https]).ok()
    }

    fn parse_as(text: &str, protocols: [Protocol; 2]) -> Result<Self, String> {
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .unwrap_or(("http", text.trim()));
        let known = match &*scheme.to_ascii_lowercase() {
            "http" => Some((Protocol::Http, 80)),
            "https" => Some((Protocol::Https, 443)),
            "socks5" | "socks5h" => Some((Protocol::Socks5, 1080)),
            _ => None,
        };
        let (protocol, default_port) = known
            .filter(|(protocol, _)| protocols.contains(protocol))
            .ok_or("a proxy's URL starts with http:// or socks5://")?;
        let (userinfo, authority) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(userinfo, rest)| (Some(userinfo), rest));
        let (host, port) = Host::parse_with_port(authority.trim_end_matches('/'))
            .ok_or("this is no proxy's URL; write it like http://name:secret@proxy.example:3128")?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials =
            userinfo.map(|userinfo| userinfo.split_once(':').unwrap_or((userinfo, "")));
        let credentials = credentials.map(|(name, secret)| (decode(name), decode(secret)));
        Ok(Self {
            protocol,
            host,
            port: port.unwrap_or(default_port),
            credentials,
        })
    }

    /// How this machine reaches a listener of its own.
    pub fn local(address: SocketAddr) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        Self {
            protocol: Protocol::Http,
            host: Host::Address(ip),
            port: address.port(),
            credentials: None,
        }
    }

    /// The value of a Proxy-Authorization header.
    pub fn authorization(&self) -> Option<HeaderValue> {
        let (name, secret) = self.credentials.as_ref()?;
        basic_authorization(format!("{name}:{secret}"))
            .try_into()
            .ok()
    }

    /// For a client's environment, and never for a message.
    pub fn with_credentials(&self) -> String {
        let Some((name, secret)) = &self.credentials else {
            return self.to_string();
        };
        let [name, secret] = [name, secret].map(|text| utf8_percent_encode(text, ESCAPED));
        self.to_string()
            .replacen("://", &format!("://{name}:{secret}@"), 1)
    }
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.protocol {
            Protocol::Http => "http",
            Protocol::Https => "https",
            Protocol::Socks5 => "socks5",
        };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

impl fmt::Debug for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_raw_or_escaped_and_shown_only_on_request() {
        for text in [
            "http://ann:p%40s%2F@Proxy.test:3128/",
            "ann:p@s/@proxy.test:3128",
        ] {
            let url = ProxyUrl::parse(text).unwrap();
            assert_eq!(
                format!("{url} {url:?}"),
                "http://proxy.test:3128 http://proxy.test:3128"
            );
            assert_eq!(
                url.with_credentials(),
                "http://ann:p%40s%2F@proxy.test:3128"
            );
            assert_eq!(url.authorization().unwrap(), "Basic YW5uOnBAcy8=");
        }
        assert_eq!(
            ProxyUrl::parse("socks5h://[::1]").unwrap().to_string(),
            "socks5://[::1]:1080"
        );
    }

    #[test]
    fn an_error_does_not_repeat_the_secret() {
        for text in [
            "https://ann:hush@proxy.test",
            "http://ann:hush",
            "http://ann:hush@proxy.test/path",
        ] {
            assert!(
                !ProxyUrl::parse(text).unwrap_err().contains("hush"),
                "{text}"
            );
        }
    }
}
