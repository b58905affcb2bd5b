//! From a host to the addresses that may be dialled for it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::lookups::{Answer, Failure, SYSTEM};
use crate::config::NetworkConfig;
use crate::http::Host;
use crate::rules::address::Denial;
use crate::rules::refusal::{Reason, Refusal};

const MAX_NAMES: usize = 20_000;
const KEEP_ANSWER: Duration = Duration::from_secs(30);
const KEEP_FAILURE: Duration = Duration::from_secs(2);

pub struct Resolver {
    lookups: Cache<Arc<str>, Arc<Lookup>>,
}

struct Lookup {
    answer: Answer,
    expires: Instant,
}

impl Default for Resolver {
    fn default() -> Self {
        Self {
            lookups: Cache::new(MAX_NAMES),
        }
    }
}

impl Resolver {
    /// Callers dial these very addresses: a second lookup could give others.
    pub async fn permitted(
        &self,
        network: &NetworkConfig,
        host: &Host,
        port: u16,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        permitted_among(network, host, self.addresses(network, host, port).await?)
    }

    pub async fn addresses(
        &self,
        network: &NetworkConfig,
        host: &Host,
        port: u16,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        let name = match known_address(network, host, port) {
            Ok(address) => return Ok(vec![address]),
            Err(name) => name,
        };
        match &self.lookup(name, network.connect_timeout).await.answer {
            Ok(addresses) => Ok(addresses
                .iter()
                .map(|&ip| SocketAddr::new(ip, port))
                .collect()),
            Err(Failure::Overloaded(cause)) => Err(Refusal::overloaded(format!(
                "cannot resolve {host}: {cause}"
            ))),
            Err(Failure::Lasting(cause) | Failure::Passing(cause)) => {
                Err(Reason::UpstreamDns.because(format!("cannot resolve {host}: {cause}")))
            }
        }
    }

    /// Whether the host's last lookup failed in a way that may pass. If so, the next one asks anew.
    pub fn forget_passing_failure(&self, host: &Host) -> bool {
        let Host::Name(name) = host else {
            return false;
        };
        let is_lasting = |lookup: &Arc<Lookup>| matches!(lookup.answer, Err(Failure::Lasting(_)));
        if self.lookups.peek(name).as_ref().is_some_and(is_lasting) {
            return false;
        }
        self.lookups
            .remove_if(name, |lookup| lookup.answer.is_err());
        true
    }

    async fn lookup(&self, name: &Arc<str>, limit: Duration) -> Arc<Lookup> {
        let is_stale = |lookup: &Arc<Lookup>| lookup.expires <= Instant::now();
        match self.lookups.get(name) {
            Some(lookup) if !is_stale(&lookup) => return lookup,
            _ => self.lookups.remove_if(name, is_stale),
        };
        let fresh = async { Ok::<_, Infallible>(Arc::new(ask_the_system(name, limit).await)) };
        let Ok(lookup) = Box::pin(self.lookups.get_or_insert_async(name, fresh)).await;
        lookup
    }
}

/// Judges a literal address, or one from `[network.resolve]` unless a parent resolves the names.
pub fn judge_without_dns(network: &NetworkConfig, host: &Host, port: u16) -> Result<(), Refusal> {
    let address = match host {
        _ if network.upstream_proxy.is_none() => known_address(network, host, port).ok(),
        Host::Address(ip) => Some(SocketAddr::new(*ip, port)),
        Host::Name(_) => None,
    };
    permitted_among(network, host, address).map(drop)
}

pub fn judge(network: &NetworkConfig, address: SocketAddr) -> Result<(), Denial> {
    // Only this machine's own addresses can be bound, and trying sends nothing.
    network
        .addresses
        .judge(address, |ip| std::net::UdpSocket::bind((ip, 0)).is_ok())
}

/// The address, or else the name to look up.
fn known_address<'a>(
    network: &NetworkConfig,
    host: &'a Host,
    port: u16,
) -> Result<SocketAddr, &'a Arc<str>> {
    match (network.resolve.get(host, port), host) {
        (Some(address), _) => Ok(address),
        (None, Host::Address(ip)) => Ok(SocketAddr::new(*ip, port)),
        (None, Host::Name(name)) => Err(name),
    }
}

fn permitted_among(
    network: &NetworkConfig,
    host: &Host,
    addresses: impl IntoIterator<Item = SocketAddr>,
) -> Result<Vec<SocketAddr>, Refusal> {
    let (mut permitted, mut denied) = (Vec::new(), None);
    for address in addresses {
        match judge(network, address) {
            Ok(()) => permitted.push(SocketAddr::new(address.ip().to_canonical(), address.port())),
            Err(denial) => denied = denied.or(Some((address, denial))),
        }
    }
    match denied {
        Some((address, denial)) if permitted.is_empty() => {
            Err(Reason::AddressDenied.because(format!("{host} is at {address}, which {denial}")))
        }
        _ => Ok(permitted),
    }
}

async fn ask_the_system(name: &Arc<str>, limit: Duration) -> Lookup {
    let answer = SYSTEM.look_up(name, limit).await;
    let kept_for = match answer {
        Ok(_) => KEEP_ANSWER,
        Err(Failure::Overloaded(_)) => Duration::ZERO,
        Err(_) => KEEP_FAILURE,
    };
    Lookup {
        answer,
        expires: Instant::now() + kept_for,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn only_a_failure_that_may_pass_is_forgotten_for_another_try() {
        let resolver = Resolver::default();
        let host = Host::parse("a.test").unwrap();
        for (words, may_pass) in [
            ("Name or service not known", false),
            ("Name does not resolve", false),
            ("Temporary failure in name resolution", true),
        ] {
            let lookup = Lookup {
                answer: Err(std::io::Error::other(words).into()),
                expires: Instant::now() + KEEP_FAILURE,
            };
            resolver.lookups.insert("a.test".into(), lookup.into());
            assert_eq!(resolver.forget_passing_failure(&host), may_pass, "{words}");
            assert_eq!(resolver.lookups.is_empty(), may_pass);
        }
    }

    #[test]
    fn of_a_hosts_addresses_only_the_permitted_are_dialled() {
        let network = Config::from_text("[network]\nprivate = \"deny\"")
            .unwrap()
            .network;
        let host = Host::parse("a.test").unwrap();
        let [private, public] = ["10.0.0.1:80", "203.0.113.7:80"].map(|text| text.parse().unwrap());
        assert_eq!(
            permitted_among(&network, &host, [private, public]).unwrap(),
            [public]
        );
        assert_eq!(
            permitted_among(&network, &host, [private])
                .unwrap_err()
                .reason,
            Reason::AddressDenied
        );
    }

    #[tokio::test]
    async fn a_failed_lookup_is_upstream_dns_with_its_cause() {
        let (resolver, config) = (Resolver::default(), Config::from_text("").unwrap());
        let failed = Lookup {
            answer: Err(Failure::Lasting("no such name".into())),
            expires: Instant::now() + KEEP_ANSWER,
        };
        resolver.lookups.insert("a.test".into(), Arc::new(failed));
        let refusal = resolver
            .permitted(&config.network, &Host::parse("a.test").unwrap(), 80)
            .await
            .unwrap_err();
        assert_eq!(
            (refusal.reason, &*refusal.cause),
            (Reason::UpstreamDns, "cannot resolve a.test: no such name")
        );
    }
}
