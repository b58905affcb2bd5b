//! Ready-made lists of hosts to tunnel. They are the files in `presets/`.

use std::collections::BTreeMap;

use crate::http::{Host, HostMap, HostPattern};

#[derive(Clone, Copy, Debug)]
pub struct Preset(&'static str);

pub const APIS: Preset = Preset(include_str!("../../presets/apis.toml"));
pub const PRESETS: &[(&str, Preset)] = &[
    ("n8n", Preset(include_str!("../../presets/n8n.toml"))),
    ("apis", APIS),
];

impl Preset {
    /// Each pattern with its reason.
    pub fn entries(self) -> Vec<(HostPattern, String)> {
        let groups: BTreeMap<String, Vec<String>> =
            toml::from_str(self.0).expect("a test reads every preset");
        let entry = |host: &String, reason: &String| {
            (
                HostPattern::parse(host).expect("a test reads every preset"),
                reason.clone(),
            )
        };
        groups
            .iter()
            .flat_map(|(reason, hosts)| hosts.iter().map(|host| entry(host, reason)))
            .collect()
    }

    pub fn matcher(self) -> impl Fn(&Host) -> bool {
        let mut map = HostMap::default();
        for (pattern, _) in self.entries() {
            map.insert(pattern, ());
        }
        move |host| map.matching(host).next().is_some()
    }
}

/// A guess from the name alone, for a person to confirm.
pub fn looks_like_an_api(host: &str) -> bool {
    let mut subdomains = host.rsplit('.').skip(2);
    let is_api_word = |word: &str| {
        matches!(
            word.trim_end_matches(char::is_numeric),
            "api" | "apis" | "graphql" | "hooks" | "oauth" | "webhooks"
        )
    };
    subdomains.any(|label| label.split('-').any(is_api_word))
        || (host.ends_with(".googleapis.com") && !host.contains("storage."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_reads_and_no_host_is_listed_twice() {
        let mut all = HostMap::default();
        for (pattern, _) in PRESETS.iter().flat_map(|(_, preset)| preset.entries()) {
            assert!(
                pattern != HostPattern::Any && all.insert(pattern.clone(), ()).is_none(),
                "{pattern}"
            );
        }
    }

    #[test]
    fn apis_holds_no_host_with_pages() {
        let holds = APIS.matcher();
        for (host, expected) in [
            ("api.github.com", true),
            ("us6.api.mailchimp.com", true),
            ("github.com", false),
            ("slack.com", false),
            ("storage.googleapis.com", false),
        ] {
            assert_eq!(holds(&Host::parse(host).unwrap()), expected, "{host}");
        }
    }

    #[test]
    fn an_api_is_guessed_from_a_whole_word_in_a_subdomain() {
        for host in [
            "api.shop.example",
            "eu-api2.shop.example",
            "hooks.chat.example",
            "maps.googleapis.com",
        ] {
            assert!(looks_like_an_api(host), "{host}");
        }
        for host in [
            "api.example",
            "rapid.shop.example",
            "www.capital.example",
            "storage.googleapis.com",
        ] {
            assert!(!looks_like_an_api(host), "{host}");
        }
    }
}
