//! Who may use the proxy, and under which name.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use ipnet::IpNet;

use super::api_call::ApiCalls;
use super::identity::Agent;
use super::purpose::Purpose;
use super::refusal::{Reason, Refusal};
use crate::text::hex;

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Mode {
    #[default]
    Enforce,
    /// Marks what would be refused, forwards it, and paces nothing.
    Report,
}

/// All that is ever kept of a secret. It compares in constant time.
#[derive(Clone, Debug, Default)]
pub struct SecretHash([u8; 32]);

impl SecretHash {
    pub fn of(secret: &[u8]) -> Self {
        let mut hash = Self::default();
        hash.0.copy_from_slice(digest(&SHA256, secret).as_ref());
        hash
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let digits: Vec<u32> = text
            .chars()
            .map(|digit| digit.to_digit(16))
            .collect::<Option<_>>()?;
        let bytes: Vec<u8> = digits
            .chunks_exact(2)
            .map(|pair| (pair[0] * 16 + pair[1]) as u8)
            .collect();
        bytes
            .try_into()
            .ok()
            .filter(|_| digits.len() == 64)
            .map(Self)
    }
}

impl PartialEq for SecretHash {
    fn eq(&self, other: &Self) -> bool {
        verify_slices_are_equal(&self.0, &other.0).is_ok()
    }
}

impl fmt::Display for SecretHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex(&self.0))
    }
}

/// What an Authorization or Proxy-Authorization header offers. Unreadable ones match nothing.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Empty for a Bearer token.
    name: String,
    secret: Option<SecretHash>,
}

impl Credentials {
    /// Whether the secret is one of these, whatever the name.
    pub fn has_one_of(&self, secrets: &[SecretHash]) -> bool {
        let offered = self.secret.as_ref();
        offered.is_some_and(|offered| secrets.contains(offered))
    }

    pub fn read(header: &[u8]) -> Self {
        let read = || {
            let (scheme, value) = str::from_utf8(header).ok()?.trim().split_once(' ')?;
            if scheme.eq_ignore_ascii_case("bearer") {
                return Some(Self {
                    name: String::new(),
                    secret: Some(SecretHash::of(value.trim().as_bytes())),
                });
            }
            let pair = BASE64_STANDARD
                .decode(value.trim())
                .ok()
                .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
            let colon = pair.iter().position(|&byte| byte == b':')?;
            Some(Self {
                name: String::from_utf8_lossy(&pair[..colon]).into(),
                secret: Some(SecretHash::of(&pair[colon + 1..])),
            })
        };
        read().unwrap_or_default()
    }
}

/// The header's value that offers a `name:secret` pair (RFC 7617).
pub fn basic_authorization(pair: impl AsRef<[u8]>) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(pair))
}

/// One `[[clients]]` entry. It has a secret, or address ranges, or both.
#[derive(Clone, Debug, Default)]
pub struct Client {
    pub name: Arc<str>,
    /// Any of them admits the client, so that one can be replaced with no gap.
    pub secrets: Vec<SecretHash>,
    pub from: Vec<IpNet>,
    pub mode: Option<Mode>,
    /// Its own budget at each queue.
    pub max_per_day: Option<usize>,
    pub api_calls: Option<ApiCalls>,
    pub agent: Option<Agent>,
    /// Replaces the general ones, even if empty.
    pub purposes: Option<Vec<Purpose>>,
    pub cache_fresh: Option<Duration>,
}

impl Client {
    /// The prefix length of the narrowest range that holds the address.
    fn closeness(&self, address: IpAddr) -> Option<u8> {
        self.from
            .iter()
            .filter(|range| range.contains(&address))
            .map(IpNet::prefix_len)
            .max()
    }
}

/// `None` if there are no entries, and anyone who can connect is a client.
pub fn identify<'a>(
    clients: &'a [Client],
    address: IpAddr,
    credentials: Option<&Credentials>,
) -> Result<Option<&'a Client>, Refusal> {
    if clients.is_empty() {
        return Ok(None);
    }
    let found = match credentials {
        Some(offered) => clients.iter().find(|client| {
            let is_theirs = offered.has_one_of(&client.secrets) && *client.name == offered.name;
            is_theirs && (client.from.is_empty() || client.closeness(address).is_some())
        }),
        None => {
            let by_address = clients
                .iter()
                .filter(|client| client.secrets.is_empty() && client.closeness(address).is_some());
            by_address.max_by_key(|client| client.closeness(address))
        }
    };
    // The name is not repeated: people put their secret there by mistake.
    let cause = || match credentials {
        Some(_) => format!("these proxy credentials are not those of a client at {address}"),
        None => format!(
            "the request has no proxy credentials, and no client is known by the address {address}"
        ),
    };
    found
        .map(Some)
        .ok_or_else(|| Reason::AuthRequired.because(cause()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_belongs_to_a_client_by_its_secret_its_address_or_both() {
        let client = |name: &str, secret: Option<&str>, from: Option<&str>| Client {
            name: name.into(),
            secrets: Vec::from_iter(secret.map(|secret| SecretHash::of(secret.as_bytes()))),
            from: from.iter().map(|range| range.parse().unwrap()).collect(),
            ..Client::default()
        };
        let clients = [
            client("ann", Some("a:pple"), None),
            client("bob", Some("banana"), Some("10.9.0.0/16")),
            client("rack", None, Some("10.1.2.0/24")),
            client("lab", None, Some("10.1.0.0/16")),
        ];
        for (address, offered, expected) in [
            ("192.0.2.1", Some("ann:a:pple"), Some("ann")),
            ("192.0.2.1", Some("ann:banana"), None),
            ("192.0.2.1", None, None),
            ("10.9.0.1", Some("bob:banana"), Some("bob")),
            ("10.8.0.1", Some("bob:banana"), None),
            ("10.9.0.1", None, None),
            ("10.1.2.3", None, Some("rack")),
            ("10.1.9.3", None, Some("lab")),
            ("10.1.9.3", Some("lab:"), None),
            ("10.1.9.3", Some("no colon"), None),
        ] {
            let header =
                offered.map(|pair| format!("basic {}", BASE64_STANDARD.encode(pair)).into_bytes());
            let found = identify(
                &clients,
                address.parse().unwrap(),
                header.as_deref().map(Credentials::read).as_ref(),
            );
            assert_eq!(
                found.ok().flatten().map(|client| &*client.name),
                expected,
                "{offered:?} from {address}"
            );
        }
    }

    #[test]
    fn a_hash_is_64_hex_digits() {
        let hash = SecretHash::of(b"abc").to_string();
        assert!(
            hash.starts_with("ba7816bf")
                && SecretHash::from_hex(&hash.to_uppercase()) == Some(SecretHash::of(b"abc"))
        );
        assert!(
            [&hash[1..], &format!("{hash}0"), &hash.replace('a', "g")]
                .iter()
                .all(|text| SecretHash::from_hex(text).is_none())
        );
    }
}
