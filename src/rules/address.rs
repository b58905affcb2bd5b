//! Which addresses may be dialled.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

#[derive(Clone, Debug, Default)]
pub struct AddressPolicy {
    pub allow_private: bool,
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    /// Where this process listens. Dialling it would make a loop.
    pub own: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Denial {
    OwnPort,
    Listed,
    LinkLocal,
    Private,
}

impl AddressPolicy {
    /// `is_local` says whether an address is this machine's. It is asked only for a wildcard's port.
    pub fn judge(
        &self,
        address: SocketAddr,
        is_local: impl Fn(IpAddr) -> bool,
    ) -> Result<(), Denial> {
        let given = address.ip().to_canonical();
        let reached = reached_by(given);
        let is_in = |ranges: &[IpNet]| {
            ranges
                .iter()
                .any(|r| r.contains(&given) || r.contains(&reached))
        };
        let is_own = |own: IpAddr| {
            own == reached || (own.is_unspecified() && (reached.is_loopback() || is_local(reached)))
        };
        if self
            .own
            .iter()
            .any(|own| own.port() == address.port() && is_own(own.ip()))
        {
            Err(Denial::OwnPort)
        } else if is_in(&self.deny) {
            Err(Denial::Listed)
        } else if is_in(&self.allow) {
            Ok(())
        } else if is_link_local(reached) {
            Err(Denial::LinkLocal)
        } else if is_private(reached) && !self.allow_private {
            Err(Denial::Private)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OwnPort => "is crawlgate's own port",
            Self::Listed => "is in [network] deny",
            Self::LinkLocal => "is link-local",
            Self::Private => "is private",
        })
    }
}

/// Reads a range or a single address. IPv4-mapped ranges become IPv4 ones, as addresses do.
pub fn parse_range(text: &str) -> Option<IpNet> {
    let range = text
        .parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .ok()?;
    if let IpNet::V6(range) = range
        && let Some(mapped) = range.addr().to_ipv4_mapped()
        && let Some(prefix) = range.prefix_len().checked_sub(96)
    {
        return Ipv4Net::new(mapped, prefix).ok().map(IpNet::V4);
    }
    Some(range)
}

/// Where a connection ends up: unspecified is this machine, and NAT64 (RFC 6052) leads to IPv4.
fn reached_by(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        IpAddr::V6(v6) if v6.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            let [.., a, b, c, d] = v6.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        other => other,
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local(),
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let this_network_or_carrier_nat = matches!(v4.octets(), [0, ..] | [100, 64..=127, ..]);
            v4.is_loopback() || v4.is_private() || this_network_or_carrier_nat
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(policy: &AddressPolicy, address: &str) -> Result<(), Denial> {
        policy.judge(SocketAddr::new(address.parse().unwrap(), 80), |address| {
            address == Ipv4Addr::new(192, 0, 2, 1)
        })
    }

    fn ranges(texts: &[&str]) -> Vec<IpNet> {
        texts
            .iter()
            .map(|text| parse_range(text).unwrap())
            .collect()
    }

    #[test]
    fn private_addresses_are_denied_in_every_form_unless_allowed() {
        let strict = AddressPolicy::default();
        let lax = AddressPolicy {
            allow_private: true,
            ..strict.clone()
        };
        for address in [
            "127.8.0.1",
            "10.0.0.1",
            "172.31.255.255",
            "192.168.1.1",
            "100.64.0.1",
            "0.0.0.0",
            "0.1.2.3",
            "::",
            "::1",
            "fd12::1",
            "::ffff:10.0.0.1",
            "64:ff9b::10.0.0.1",
        ] {
            assert_eq!(judge(&strict, address), Err(Denial::Private), "{address}");
            assert_eq!(judge(&lax, address), Ok(()), "{address}");
        }
        for address in ["172.32.0.1", "100.128.0.1", "203.0.113.7", "2001:db8::1"] {
            assert_eq!(judge(&strict, address), Ok(()), "{address}");
        }
    }

    #[test]
    fn link_local_addresses_need_allow() {
        let mut policy = AddressPolicy {
            allow_private: true,
            ..Default::default()
        };
        for address in ["169.254.169.254", "::ffff:169.254.0.1", "fe80::1"] {
            assert_eq!(judge(&policy, address), Err(Denial::LinkLocal), "{address}");
        }
        policy.allow = ranges(&["169.254.0.1"]);
        assert_eq!(judge(&policy, "169.254.0.1"), Ok(()));
    }

    #[test]
    fn deny_beats_allow_which_beats_private() {
        let allow = ranges(&["10.0.0.0/8", "127.0.0.0/8"]);
        let deny = ranges(&["::ffff:10.1.0.0/112", "127.0.0.1"]);
        let policy = AddressPolicy {
            allow,
            deny,
            ..Default::default()
        };
        assert_eq!(judge(&policy, "10.2.0.1"), Ok(()));
        for address in ["10.1.0.1", "::ffff:10.1.0.1", "0.0.0.0"] {
            assert_eq!(judge(&policy, address), Err(Denial::Listed), "{address}");
        }
    }

    #[test]
    fn the_proxys_own_port_is_denied_whatever_allow_says() {
        let own = vec!["127.0.0.1:80".parse().unwrap()];
        let policy = AddressPolicy {
            allow: ranges(&["0.0.0.0/0"]),
            own,
            ..Default::default()
        };
        for address in ["127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0"] {
            assert_eq!(judge(&policy, address), Err(Denial::OwnPort), "{address}");
        }
        assert_eq!(
            policy.judge("127.0.0.1:81".parse().unwrap(), |_| true),
            Ok(())
        );

        let everywhere = AddressPolicy {
            own: vec!["0.0.0.0:80".parse().unwrap()],
            ..policy
        };
        let verdicts =
            ["127.0.0.9", "192.0.2.1", "192.0.2.2"].map(|address| judge(&everywhere, address));
        assert_eq!(
            verdicts,
            [Err(Denial::OwnPort), Err(Denial::OwnPort), Ok(())]
        );
    }
}
