//! Tells from an address alone whether `no_proxy` lets a connection go around the proxy.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use dns_lookup::{lookup_addr, lookup_host};
use ipnet::IpNet;

use crate::http::Host;

const MAX_REMEMBERED: usize = 10_000;

/// The hosts that a command may connect to directly.
pub struct NoProxy {
    entries: Vec<Entry>,
    /// The addresses that were found to belong to an entry. A name's addresses change.
    remembered: HashSet<SocketAddr>,
}

enum Entry {
    All,
    Range(IpNet),
    /// A name stands for its subdomains too.
    Host(Host, Option<u16>),
}

impl NoProxy {
    /// Reads a `no_proxy` list. What is no host in it names nothing.
    pub fn parse(list: &str) -> Self {
        Self {
            entries: list.split([',', ' ']).filter_map(Entry::parse).collect(),
            remembered: HashSet::new(),
        }
    }

    /// Adds the proxy itself, which a team may have on port 80.
    pub fn and(mut self, host: Host, port: u16) -> Self {
        self.entries.push(Entry::Host(host, Some(port)));
        self
    }

    /// Whether an entry names this address. It may wait for DNS.
    pub fn names(&mut self, address: SocketAddr) -> bool {
        let is_named = self.remembered.contains(&address)
            || self.entries.iter().any(|entry| entry.names(address));
        if is_named && self.remembered.len() < MAX_REMEMBERED {
            self.remembered.insert(address);
        }
        is_named
    }
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        if let Ok(range) = text.parse().or(text.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Range(range));
        }
        let (host, port) = Host::parse_with_port(text.trim_start_matches(['*', '.']))?;
        Some(Self::Host(host, port))
    }

    fn names(&self, address: SocketAddr) -> bool {
        let ip = address.ip();
        match self {
            Self::All => true,
            Self::Range(range) => range.contains(&ip),
            Self::Host(_, Some(port)) if *port != address.port() => false,
            Self::Host(Host::Address(own), _) => *own == ip,
            // It is in every list, and is worth no lookup.
            Self::Host(Host::Name(name), _) if &**name == "localhost" => false,
            Self::Host(Host::Name(name), _) => {
                lookup_host(name).is_ok_and(|mut found| found.any(|own| own == ip))
                    || lookup_addr(&ip).is_ok_and(|found| is_within(&found, name))
            }
        }
    }
}

fn is_within(name: &str, domain: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_ranges_and_ports_are_matched() {
        for (list, address, is_named) in [
            ("localhost,127.0.0.1,::1", "127.0.0.2:80", false),
            ("localhost, 10.0.0.7", "10.0.0.7:443", true),
            ("10.0.0.0/8", "10.9.9.9:80", true),
            ("10.0.0.7:80", "10.0.0.7:443", false),
            ("[2001:db8::1]:443", "[2001:db8::1]:443", true),
            ("2001:db8::1", "[2001:db8::1]:80", true),
            ("*", "10.0.0.7:80", true),
            ("", "10.0.0.7:80", false),
        ] {
            let found = NoProxy::parse(list).names(address.parse().unwrap());
            assert_eq!(found, is_named, "{list} {address}");
        }
    }

    #[test]
    fn a_domain_covers_whole_labels() {
        let found = ["a.test", "DB.a.test", "ba.test"].map(|name| is_within(name, "a.test"));
        assert_eq!(found, [true, true, false]);
    }
}
