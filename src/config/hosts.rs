//! The settings that are filed under host patterns: `[[hosts]]` and `[network.resolve]`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::Config;
use super::reader::{Result, Table, Value};
use super::values::{self, choice, count_from, duration, switch};
use crate::http::{Host, HostMap, HostPattern, split_port};
use crate::rules::host_policy::{Action, HostEntry};
use crate::rules::hours::Hours;
use crate::rules::presets::{PRESETS, Preset};
use crate::rules::queue::{Grouping, Per};

const ENTRY_KEYS: &[&str] = &[
    "match",
    "action",
    "reason",
    "delay",
    "asset_delay",
    "assets",
    "concurrency",
    "shared_pace",
    "stop_after",
    "rest",
    "max_per_day",
    "hours",
    "on_auth_error",
    "cache_fresh",
    "verify",
];
const ACTIONS: &[(&str, Action)] = &[
    ("enforce", Action::Enforce),
    ("exempt", Action::Exempt),
    ("tunnel", Action::Tunnel),
    ("block", Action::Block),
];

pub type Entries = HostMap<Arc<HostEntry>>;

impl Config {
    /// The entries that decide whether a host is tunnelled: those that tunnel, and the exceptions
    /// within their wildcards.
    pub fn tunnel_patterns(&self) -> impl Iterator<Item = (HostPattern, Action)> {
        let is_within_a_tunnel = |pattern: &HostPattern| {
            let host = match pattern {
                HostPattern::Exact(host) => host.clone(),
                HostPattern::Subdomains(parent) => Host::Name(format!("*.{parent}").into()),
                HostPattern::Any => return false,
            };
            self.hosts
                .matching(&host)
                .any(|entry| entry.action == Action::Tunnel)
        };
        self.hosts
            .iter()
            .filter(move |(pattern, _)| is_within_a_tunnel(pattern))
            .map(|(pattern, entry)| (pattern, entry.action))
    }
}

/// The entries, and the queues that follow from them.
pub fn entries(root: &Table, per: Per, warnings: &mut Vec<String>) -> Result<(Entries, Grouping)> {
    let mut map = Entries::default();
    let mut listed = Vec::new();
    for (pattern, reason) in root
        .list("presets", choice(PRESETS))?
        .into_iter()
        .flat_map(Preset::entries)
    {
        map.insert(
            pattern,
            Arc::new(HostEntry {
                action: Action::Tunnel,
                reason: Some(reason),
                is_preset: true,
                ..HostEntry::default()
            }),
        );
    }
    for item in root.value("hosts").map(Value::items).unwrap_or_default() {
        if item.raw().as_table().is_none() {
            return Err(item.error("start each entry with [[hosts]], and name its hosts in match"));
        }
        let table = item.table(ENTRY_KEYS)?;
        let patterns = table.list("match", |value| {
            Ok((value.parsed(parse_pattern)?, value.clone()))
        })?;
        if patterns.is_empty() {
            return Err(item.error("this entry names no host; add match = \"shop.example\""));
        }
        let entry = Arc::new(entry(&table)?);
        let names = patterns.iter().map(|(pattern, _)| pattern.to_string());
        let shared = names.min().filter(|_| entry.shared_pace).map(Arc::from);
        let skips_robots = entry.action.skips_robots_txt();
        if skips_robots && entry.reason.is_none() {
            return Err(item.error("this entry switches robots.txt off, so it needs a reason; add reason = \"our own site\""));
        }
        if entry.skips_verification && entry.reason.is_none() {
            return Err(item.error("this entry switches the check of certificates off, so it needs a reason; add reason = \"their certificate has expired\""));
        }
        let sets_timing = entry.sets_a_pace()
            || entry.assets.is_some()
            || entry.hours.is_some()
            || entry.stop_after.is_some()
            || entry.rest.is_some()
            || entry.max_per_day.is_some();
        if sets_timing && matches!(entry.action, Action::Tunnel | Action::Block) {
            warnings.push(item.remark(
                "tunnelled and blocked hosts are not paced or counted, so this entry's pace has no effect",
            ));
        }
        let sets_anything = sets_timing
            || entry.on_auth_error.is_some()
            || entry.cache_fresh.is_some()
            || entry.skips_verification;
        if table.value("action").is_none() && !sets_anything {
            warnings.extend(table.remark(
                "reason",
                "this entry has no action, so its hosts are enforced as usual; add one",
            ));
        }
        for (pattern, value) in patterns {
            if skips_robots {
                check_exemptible(&pattern).map_err(|fault| value.error(fault))?;
            }
            if entry.skips_verification && pattern == HostPattern::Any {
                return Err(value.error("verify = false cannot match \"*\"; name the hosts whose certificates are at fault"));
            }
            listed.push((pattern.clone(), shared.clone()));
            if map
                .insert(pattern, entry.clone())
                .is_some_and(|earlier| !earlier.is_preset)
            {
                return Err(
                    value.error(format!("{} is listed twice; keep one", value.as_written()))
                );
            }
        }
    }
    Ok((map, Grouping::new(per, listed)))
}

fn entry(table: &Table) -> Result<HostEntry> {
    Ok(HostEntry {
        action: table.get("action", choice(ACTIONS))?.unwrap_or_default(),
        reason: table
            .get("reason", Value::text)?
            .filter(|reason| !reason.is_empty())
            .map(str::to_owned),
        is_preset: false,
        delay: table.get("delay", duration)?,
        asset_delay: table.get("asset_delay", duration)?,
        assets: table.get("assets", values::assets)?,
        concurrency: table.get("concurrency", count_from(1))?,
        shared_pace: table.get("shared_pace", switch)?.unwrap_or(false),
        stop_after: table.get("stop_after", count_from(0))?,
        rest: table.get("rest", duration)?,
        max_per_day: table.get("max_per_day", count_from(1))?,
        hours: table.get("hours", |value| value.parsed(Hours::parse))?,
        cache_fresh: table.get("cache_fresh", duration)?,
        on_auth_error: table.get("on_auth_error", values::on_auth_error)?,
        skips_verification: table.get("verify", switch)? == Some(false),
    })
}

pub fn parse_pattern(text: &str) -> std::result::Result<HostPattern, String> {
    HostPattern::parse(text).ok_or_else(|| {
        format!("{text:?} is not a host pattern; write \"shop.example\" or \"*.shop.example\", with no scheme, port or path")
    })
}

pub fn check_exemptible(pattern: &HostPattern) -> std::result::Result<(), &'static str> {
    if *pattern == HostPattern::Any {
        Err("\"*\" would switch robots.txt off everywhere; name the hosts")
    } else {
        Ok(())
    }
}

/// Addresses that stand in for DNS.
#[derive(Clone, Debug, Default)]
pub struct ResolveTable(HostMap<Vec<Mapping>>);

#[derive(Clone, Debug)]
struct Mapping {
    for_port: Option<u16>,
    address: IpAddr,
    to_port: Option<u16>,
}

impl ResolveTable {
    /// The most specific host wins, and for one host a key with a port beats one without.
    pub fn get(&self, host: &Host, port: u16) -> Option<SocketAddr> {
        let mapping = self.0.matching(host).find_map(|mappings| {
            [Some(port), None]
                .iter()
                .find_map(|port| mappings.iter().find(|mapping| mapping.for_port == *port))
        })?;
        Some(SocketAddr::new(
            mapping.address,
            mapping.to_port.unwrap_or(port),
        ))
    }
}

pub fn resolve_table(table: &Value) -> Result<ResolveTable> {
    let mut map = HostMap::<Vec<Mapping>>::default();
    for (key, value) in table.entries()? {
        if value.raw().as_table().is_some() {
            return Err(value.error("put the host in quotes, as \"shop.example\" = \"127.0.0.1\""));
        }
        let (host, for_port) = split_port(key).unwrap_or((key, None));
        let pattern = parse_pattern(host).map_err(|fault| value.error(fault))?;
        let (address, to_port) = value.parsed(|text| {
            let with_port = text
                .parse::<SocketAddr>()
                .map(|address| (address.ip(), Some(address.port())));
            let parsed = with_port.or_else(|_| text.parse().map(|address| (address, None)));
            parsed.map_err(|_| {
                format!(
                    "{text:?} is not an address; write it like \"127.0.0.1\" or \"127.0.0.1:8443\""
                )
            })
        })?;
        let mut mappings = map.insert(pattern.clone(), Vec::new()).unwrap_or_default();
        if mappings.iter().any(|mapping| mapping.for_port == for_port) {
            return Err(value.error("this host is listed twice; keep one"));
        }
        mappings.push(Mapping {
            for_port,
            address,
            to_port,
        });
        map.insert(pattern, mappings);
    }
    Ok(ResolveTable(map))
}
