//! The kinds of value that keys take.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
use rustls::pki_types::{CertificateDer, ServerName};
use toml::de::DeValue;

use super::reader::{Result, Table, Value};
use crate::http::Host;
use crate::rules::address;
use crate::rules::api_call::ApiCalls;
use crate::rules::clients::{Mode, SecretHash};
use crate::rules::host_policy::OnAuthError;
use crate::rules::identity::{Agent, leading_name};
use crate::rules::visit::Assets;
use crate::saved::{certificates, read_text};

/// Ten years. Adding more to a clock could overflow it.
const MAX_SECONDS: f64 = 3650.0 * 86_400.0;
const MAX_COUNT: usize = 10_000_000;
/// Even an empty record takes more than this, so less is surely a wrong unit.
const MIN_SIZE: u64 = 100_000;

pub fn duration(value: &Value) -> Result<Duration> {
    let written = value.as_written();
    let fault = || {
        value.error(format!("{written} is not a duration; write it like \"500ms\", \"2s\", \"5m\", \"1h\" or \"30d\""))
    };
    parse_duration(value.raw().as_str().unwrap_or(&written.replace('_', ""))).ok_or_else(fault)
}

pub fn timeout(value: &Value) -> Result<Duration> {
    Some(duration(value)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| {
            value.error("a time-out of 0 would fail every request; write it like \"10s\"")
        })
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.trim() {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return None,
    };
    let seconds = number.trim().parse::<f64>().ok()? * unit;
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|_| seconds <= MAX_SECONDS)
}

pub fn count_from(least: usize) -> impl Fn(&Value) -> Result<usize> {
    move |value| {
        let count = match value.raw() {
            DeValue::Integer(number) => usize::from_str_radix(number.as_str(), number.radix()).ok(),
            other => other.as_str().and_then(|text| text.trim().parse().ok()),
        };
        let fault = || {
            value.error(format!(
                "{} is not a whole number from {least} to {MAX_COUNT}",
                value.as_written()
            ))
        };
        count
            .filter(|count| (least..=MAX_COUNT).contains(count))
            .ok_or_else(fault)
    }
}

pub fn switch(value: &Value) -> Result<bool> {
    value
        .raw()
        .as_bool()
        .ok_or_else(|| value.error("write true or false, without quotes"))
}

/// `None` for `"auto"`.
pub fn switch_or_auto(value: &Value) -> Result<Option<bool>> {
    match value.raw().as_str() {
        Some("auto") => Ok(None),
        _ => switch(value)
            .map(Some)
            .map_err(|_| value.error("write \"auto\", or true or false without quotes")),
    }
}

pub fn choice<T: Copy>(options: &'static [(&str, T)]) -> impl Fn(&Value) -> Result<T> {
    move |value| {
        let word = value.raw().as_str().unwrap_or_default().trim();
        let chosen = options
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        chosen.map(|&(_, meaning)| meaning).ok_or_else(|| {
            let names: Vec<_> = options
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect();
            value.error(format!(
                "{} is not one of {}",
                value.as_written(),
                names.join(", ")
            ))
        })
    }
}

pub fn on_auth_error(value: &Value) -> Result<OnAuthError> {
    choice(&[("deny", OnAuthError::Deny), ("allow", OnAuthError::Allow)])(value)
}

pub fn agent(value: &Value) -> Result<Agent> {
    parse_agent(value.text()?).map_err(|fault| value.error(fault))
}

pub fn parse_agent(text: &str) -> std::result::Result<Agent, &'static str> {
    Agent::parse(text).ok_or("write one line, like \"AcmeBot/1.0 (+https://acme.example/bot)\"")
}

pub fn range(value: &Value) -> Result<IpNet> {
    value.parsed(|text| {
        address::parse_range(text).ok_or(format!(
            "{text:?} is not an address range; write it like \"10.1.0.0/16\""
        ))
    })
}

pub fn parse_listen(text: &str) -> std::result::Result<SocketAddr, String> {
    let address = match text.strip_prefix("localhost:") {
        Some(port) => port
            .parse()
            .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
            .ok(),
        None => text.parse().ok(),
    };
    address.ok_or(format!(
        "{text:?} is not an address with a port; write it like \"127.0.0.1:9309\""
    ))
}

pub fn parse_admin_listen(text: &str) -> std::result::Result<Option<SocketAddr>, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(None);
    }
    parse_listen(text).map(Some).map_err(|_| {
        format!(
            "{text:?} is not an address with a port; write it like \"127.0.0.1:9310\", or \"off\""
        )
    })
}

pub fn assets(value: &Value) -> Result<Assets> {
    choice(&[("paced", Assets::Paced), ("with-page", Assets::WithPage)])(value)
}

pub fn mode(value: &Value) -> Result<Mode> {
    choice(&[("enforce", Mode::Enforce), ("report", Mode::Report)])(value)
}

/// A name or an address that a certificate can be made for.
pub fn proxy_name(value: &Value) -> Result<Host> {
    let host = Host::parse(value.text()?).filter(|host| ServerName::try_from(host.bare()).is_ok());
    host.ok_or_else(|| {
        value.error(format!(
            "{} is not a host's name or address; write it like \"gate.example\", with no scheme, port or *",
            value.as_written()
        ))
    })
}

pub fn api_calls(value: &Value) -> Result<ApiCalls> {
    choice(&[("check", ApiCalls::Check), ("pass", ApiCalls::Pass)])(value)
}

/// A list that may be absent but not empty, since that could be taken for "all" or for "none".
pub fn filled_list<'a, T>(
    table: &Table<'a>,
    key: &str,
    cure: &str,
    read: impl Fn(&Value<'a>) -> Result<T>,
) -> Result<Option<Vec<T>>> {
    table.get(key, |value| {
        let items = table.list(key, &read)?;
        if items.is_empty() {
            return Err(value.error(format!("this list is empty; {cure}")));
        }
        Ok(items)
    })
}

/// A table's `token_sha256`, which is one hash or a list.
pub fn secret_hashes(table: &Table) -> Result<Vec<SecretHash>> {
    let cure = "put a hash from crawlgate token in it, or remove the key";
    Ok(filled_list(table, "token_sha256", cure, secret_hash)?.unwrap_or_default())
}

/// The error does not repeat the value, which may be the secret itself.
fn secret_hash(value: &Value) -> Result<SecretHash> {
    let hash = SecretHash::from_hex(value.text()?).filter(|hash| *hash != SecretHash::of(b""));
    hash.ok_or_else(|| value.error("write the 64 hex digits of the secret's SHA-256, not the secret; crawlgate token prints both"))
}

/// The size of a whole store.
pub fn size(value: &Value) -> Result<u64> {
    let bytes = bytes_in(value).filter(|&bytes| bytes >= MIN_SIZE);
    bytes.ok_or_else(|| {
        value.error(format!(
            "{} is not a size of 100KB or more; write it like \"500MB\" or \"1GiB\"",
            value.as_written()
        ))
    })
}

pub fn body_size(value: &Value) -> Result<u64> {
    bytes_in(value).filter(|&bytes| bytes > 0).ok_or_else(|| {
        value.error(format!(
            "{} is not a size above 0; write it like \"500KB\" or \"64MiB\"",
            value.as_written()
        ))
    })
}

fn bytes_in(value: &Value) -> Option<u64> {
    const UNITS: &[(&str, f64)] = &[
        ("", 1.0),
        ("b", 1.0),
        ("kb", 1e3),
        ("mb", 1e6),
        ("gb", 1e9),
        ("tb", 1e12),
        ("kib", 1024.0),
        ("mib", 1_048_576.0),
        ("gib", 1_073_741_824.0),
        ("tib", 1_099_511_627_776.0),
    ];
    let written = value.as_written();
    let text = value.raw().as_str().unwrap_or(&written).replace('_', "");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = UNITS
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    unit.zip(number.trim().parse::<f64>().ok())
        .map(|((_, unit), number)| (unit * number) as u64)
}

/// A relative path starts at the config file's folder.
pub fn path(value: &Value) -> Result<PathBuf> {
    let text = value.text()?;
    if text.is_empty() || text.contains(char::is_control) {
        return Err(
            value.error("this is not a path; write it with / or in single quotes, as 'C:\\temp'")
        );
    }
    let path = match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(below), Some(home)) => home.join(below),
        _ => value
            .source
            .file
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""))
            .join(text),
    };
    Ok(std::path::absolute(&path).unwrap_or(path))
}

/// The site must see the name whose rules are obeyed, so `robots_name` cannot borrow another's.
pub fn fixed_agent(table: &Table) -> Result<Option<Agent>> {
    let agent = table.get("user_agent", agent)?;
    let Some(value) = table.value("robots_name") else {
        return Ok(agent);
    };
    let name = value.text()?;
    if name.is_empty() || leading_name(name.as_bytes()).len() != name.len() {
        return Err(
            value.error("a name has only letters, digits, _ and -; write it like \"AcmeBot\"")
        );
    }
    let user_agent = table.get("user_agent", Value::text)?.unwrap_or_default();
    if !user_agent
        .to_ascii_lowercase()
        .contains(&name.to_ascii_lowercase())
    {
        return Err(value.error(format!(
            "sites must see this name; set a user_agent beside it that holds {name:?}"
        )));
    }
    Ok(agent.map(|agent| Agent {
        name: Some(name.to_owned()),
        ..agent
    }))
}

pub fn root_certificates(value: &Value) -> Result<Vec<CertificateDer<'static>>> {
    let path = path(value)?;
    let fault = |fault: String| {
        value.error(format!(
            "{}: {fault}; name a file of PEM certificates",
            path.display()
        ))
    };
    let pem = read_text(&path).map_err(|error| fault(error.to_string()))?;
    let is_usable =
        |root: &CertificateDer| rustls::RootCertStore::empty().add(root.clone()).is_ok();
    certificates(&pem)
        .filter(|roots| roots.iter().all(is_usable))
        .ok_or_else(|| fault("it holds no certificate, or a damaged one".into()))
}
