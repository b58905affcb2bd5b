//! `[[clients]]`.

use std::collections::{HashMap, HashSet};

use super::reader::{Result, Table, Value};
use super::{signing, values};
use crate::rules::clients::Client;
use crate::rules::identity::Agent;
use crate::rules::purpose::PURPOSES;

const KEYS: &[&str] = &[
    "name",
    "token_sha256",
    "from",
    "mode",
    "max_per_day",
    "api_calls",
    "user_agent",
    "robots_name",
    "signing_key",
    "signature_agent",
    "purposes",
    "cache_fresh",
];

/// `general` is the agent of `[identity]`.
pub fn entries(root: &Table, general: Option<&Agent>) -> Result<Vec<Client>> {
    let mut clients = Vec::<Client>::new();
    let mut names = HashSet::new();
    // The ranges of the clients that only their address identifies.
    let mut owners = HashMap::new();
    for item in root.value("clients").map(Value::items).unwrap_or_default() {
        if item.raw().as_table().is_none() {
            return Err(
                item.error("start each entry with [[clients]]; crawlgate token NAME prints one")
            );
        }
        let client = entry(&item, general)?;
        if client.secrets.is_empty() && client.from.is_empty() {
            return Err(item.error("nothing identifies this client; add token_sha256 (from crawlgate token NAME), from, or both"));
        }
        if !names.insert(client.name.clone()) {
            return Err(item.error(format!(
                "the name {:?} is listed twice; keep one",
                client.name
            )));
        }
        if client.secrets.is_empty() {
            for range in &client.from {
                let owner = owners
                    .entry(range.trunc())
                    .or_insert_with(|| client.name.clone());
                if *owner != client.name {
                    return Err(item.error(format!("from repeats a range of {owner:?}, so the two cannot be told apart; give one a token")));
                }
            }
        }
        clients.push(client);
    }
    Ok(clients)
}

fn entry(item: &Value, general: Option<&Agent>) -> Result<Client> {
    let table = item.table(KEYS)?;
    let name = table.get("name", |value| value.parsed(parse_client_name))?;
    Ok(Client {
        name: name
            .ok_or_else(|| item.error("this entry has no name; add name = \"nightly\""))?
            .into(),
        secrets: values::secret_hashes(&table)?,
        from: table.list("from", values::range)?,
        cache_fresh: table.get("cache_fresh", values::duration)?,
        max_per_day: table.get("max_per_day", values::count_from(1))?,
        mode: table.get("mode", values::mode)?,
        api_calls: table.get("api_calls", values::api_calls)?,
        agent: signing::client_agent(&table, general)?,
        purposes: table.get("purposes", |_| {
            table.list("purposes", values::choice(PURPOSES))
        })?,
    })
}

/// Basic credentials end the name at the first colon.
pub fn parse_client_name(text: &str) -> std::result::Result<String, String> {
    let is_valid = !text.trim().is_empty() && !text.contains(':');
    is_valid
        .then(|| text.trim().into())
        .ok_or("a client's name is any text without a colon".into())
}
