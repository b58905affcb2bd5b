//! The way by which a config reaches an origin.

use std::fmt::Write;

use super::Config;
use crate::http::Origin;

impl Config {
    /// The origin with all that decides who answers for it: `resolve`, `upstream_proxy` and `verify`.
    ///
    /// It is the key of what processes share, since what a stand-in, a parent proxy or an unverified
    /// peer says must not pass for the site's word. It holds no secret, and is part of stored formats.
    pub fn route_to(&self, origin: &Origin) -> String {
        let mut route = origin.to_string();
        if let Some(address) = self.network.resolve.get(&origin.host, origin.port) {
            let _ = write!(route, " at {address}");
        }
        if let Some(parent) = &self.network.upstream_proxy {
            let _ = write!(route, " via {}:{}", parent.host, parent.port);
        }
        if self.entry(&origin.host).skips_verification {
            route.push_str(" unverified");
        }
        route
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_names_each_setting_that_decides_who_answers() {
        let origin = Origin::parse("https", "a.test").unwrap();
        for (config, way) in [
            ("network.resolve.'b.test' = '127.0.0.1'", ""),
            (
                "network.resolve.'*.test' = '127.0.0.1'",
                " at 127.0.0.1:443",
            ),
            (
                "network.upstream_proxy = 'http://u:secret@p.test:3128'",
                " via p.test:3128",
            ),
            (
                "[[hosts]]\nmatch = 'a.test'\nverify = false\nreason = 'expired'",
                " unverified",
            ),
        ] {
            let route = Config::from_text(config).unwrap().route_to(&origin);
            assert_eq!(route, format!("https://a.test{way}"));
        }
    }
}
