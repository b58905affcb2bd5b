//! `[[permits]]`.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::clients::parse_client_name;
use super::hosts::{Entries, check_exemptible, parse_pattern};
use super::reader::{Result, Table, Value};
use super::values::{duration, filled_list};
use crate::http::HostPattern;
use crate::rules::clients::Client;
use crate::rules::host_policy::Action;
use crate::rules::permits::{PermitEntry, Permits, Until};
use crate::rules::robots::Paths;

const KEYS: &[&str] = &["match", "paths", "clients", "until", "delay", "reason"];

pub fn entries(
    root: &Table,
    clients: &[Client],
    hosts: &Entries,
    warnings: &mut Vec<String>,
) -> Result<Permits> {
    let mut permits = Permits::default();
    let names = clients.iter().map(|client| &*client.name).collect();
    for item in root.value("permits").map(Value::items).unwrap_or_default() {
        if item.raw().as_table().is_none() {
            return Err(
                item.error("start each entry with [[permits]], and name its hosts in match")
            );
        }
        let permit = entry(&item, &names)?;
        warnings.extend(why_idle(&permit, hosts).map(|why| item.remark(why)));
        permits.add(permit);
    }
    Ok(permits)
}

fn entry(item: &Value, clients: &BTreeSet<&str>) -> Result<PermitEntry> {
    let table = item.table(KEYS)?;
    let patterns = filled_list(&table, "match", "name a host", host)?
        .ok_or_else(|| item.error("this permit names no host; add match = \"partner.example\""))?;
    let reason = table
        .get("reason", Value::text)?
        .filter(|reason| !reason.is_empty())
        .ok_or_else(|| {
            item.error("a permit overrides robots.txt, so it needs a reason; add reason = \"their mail of 3 March\"")
        })?;
    let cure = "list some, or leave the key out to mean all";
    let paths = filled_list(&table, "paths", cure, path)?;
    Ok(PermitEntry {
        patterns,
        paths: Paths::new(paths.unwrap_or(vec!["/"])),
        clients: filled_list(&table, "clients", cure, |value| client(value, clients))?,
        until: table.get("until", until)?,
        delay: table.get("delay", duration)?,
        reason: reason.into(),
    })
}

fn host(value: &Value) -> Result<HostPattern> {
    let pattern = value.parsed(parse_pattern)?;
    check_exemptible(&pattern).map_err(|fault| value.error(fault))?;
    Ok(pattern)
}

fn path<'a>(value: &Value<'a>) -> Result<&'a str> {
    let pattern = value.text()?;
    if pattern.starts_with(['/', '*']) {
        return Ok(pattern);
    }
    Err(value.error(format!(
        "{} is not a robots.txt pattern; write the path alone, like \"/catalogue/\"",
        value.as_written()
    )))
}

/// Without `[[clients]]`, a name is that of a `run`, which the config cannot know.
fn client(value: &Value, known: &BTreeSet<&str>) -> Result<String> {
    let name = value.parsed(parse_client_name)?;
    if known.is_empty() || known.contains(&*name) {
        return Ok(name);
    }
    Err(value.error(format!(
        "there is no client {name:?}; add a [[clients]] entry for it, or use one of {}",
        Vec::from_iter(known.iter().copied()).join(", ")
    )))
}

fn until(value: &Value) -> Result<Until> {
    // TOML has dates of its own, which need no quotes.
    let text = match value.raw().as_datetime() {
        Some(date) => date.to_string(),
        None => value.raw().as_str().unwrap_or_default().trim().into(),
    };
    Until::parse(&text).ok_or_else(|| {
        value.error(format!(
            "{} is not a date; write it like \"2027-03-31\", or \"2027-03-31T18:00:00Z\"",
            value.as_written()
        ))
    })
}

/// Why a valid permit does nothing.
fn why_idle(permit: &PermitEntry, hosts: &Entries) -> Option<String> {
    let until = permit.until.as_ref();
    if let Some(until) = until.filter(|_| permit.has_ended(Timestamp::now())) {
        return Some(format!(
            "the permit for {} ended with {} and does nothing; renew it or remove it",
            permit.hosts(),
            until.as_written
        ));
    }
    permit.patterns.iter().find_map(|pattern| {
        let HostPattern::Exact(host) = pattern else {
            return None;
        };
        (hosts.matching(host).next()?.action != Action::Enforce).then(|| {
            format!("{host} is exempt, tunnelled or blocked, so this permit does nothing there; remove one of the two")
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn read(keys: &str) -> Result<Config, String> {
        let text = format!("[[permits]]\n{keys}\n[[clients]]\nname = 'ann'\nfrom = '10.0.0.0/8'");
        Config::from_text(&text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_fault_names_its_line_and_its_cure() {
        for (keys, place, cure) in [
            ("match = 'a.test'", "1: permits", "add reason"),
            ("match = 'a.test'\nreason = ' '", "1: permits", "add reason"),
            ("reason = 'x'", "1: permits", "add match"),
            ("reason = 'x'\nmatch = []", "3: permits.match", "empty"),
            ("reason = 'x'\nmatch = '*'", "3: permits.match", "name the"),
        ] {
            let error = read(keys).unwrap_err();
            assert!(error.contains(place) && error.contains(cure), "{error}");
        }
        for (key, value, cure) in [
            ("paths", "[]", "leave the key out"),
            ("paths", "['']", "like \"/catalogue/\""),
            ("paths", "'https://a.test/x'", "the path alone"),
            ("clients", "[]", "leave the key out"),
            ("clients", "['Ann']", "one of ann"),
            ("until", "'31.03.2027'", "like \"2027-03-31\""),
            ("until", "2027-03-31T10:00:00", "like \"2027-03-31\""),
            ("until", "2027", "like \"2027-03-31\""),
        ] {
            let error = read(&format!("match = 'a.test'\nreason = 'x'\n{key} = {value}"));
            let error = error.unwrap_err();
            let place = format!("/etc/config.toml:4: permits.{key}: ");
            assert!(error.starts_with(&place) && error.contains(cure), "{error}");
        }
    }

    #[test]
    fn a_permit_that_does_nothing_is_valid_with_a_warning() {
        for (keys, warning) in [
            ("until = 2999-03-31", None),
            ("until = '2020-03-31'", Some("ended with 2020-03-31")),
            (
                "[[hosts]]\nmatch = '*.test'\naction = 'block'",
                Some("does nothing there"),
            ),
        ] {
            let config = read(&format!("match = 'a.test'\nreason = 'x'\n{keys}")).unwrap();
            assert_eq!(config.warnings.len(), usize::from(warning.is_some()));
            assert!(warning.is_none_or(|words| config.warnings[0].contains(words)));
        }
    }
}
