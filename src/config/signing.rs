//! `signing_key` and `signature_agent`, in `[identity]` and in a client's entry.

use std::path::Path;
use std::sync::Arc;

use super::reader::{Result, Table, Value};
use super::{ConfigError, values};
use crate::rules::identity::Agent;
use crate::saved::read_text;
use crate::signing::{SignatureAgent, Signer, SigningKey};

/// How the base64 of every Ed25519 key in PKCS#8 version 1 starts.
const START_OF_A_KEY: &str = "MC4CAQAw";

/// The agent of `[identity]`, which signs if that has a key. A flag's agent replaces the file's.
pub fn general_agent(identity: &Table, from_flag: Option<Agent>) -> Result<Option<Agent>> {
    let Some(signer) = signer(identity, None)? else {
        return Ok(from_flag.or(values::fixed_agent(identity)?));
    };
    let configured = values::fixed_agent(identity)?;
    match from_flag {
        Some(agent) => agent
            .signed_by(Some(signer))
            .map_err(|fault| ConfigError(format!("--user-agent: {fault}"))),
        None => with_signer(identity, configured, signer),
    }
    .map(Some)
}

/// The agent of a client, if its entry changes any part of the general one.
pub fn client_agent(entry: &Table, general: Option<&Agent>) -> Result<Option<Agent>> {
    let own = values::fixed_agent(entry)?;
    let inherited = general.and_then(|agent| agent.signer.as_deref());
    match signer(entry, inherited)? {
        Some(signer) => with_signer(entry, own.or_else(|| general.cloned()), signer).map(Some),
        None => Ok(own),
    }
}

/// Reads a key's file. An error names the file, the fault and the cure.
pub fn read_signing_key(path: &Path) -> std::result::Result<Arc<SigningKey>, String> {
    let text = read_text(path).map_err(|error| error.to_string());
    let key = text.and_then(|text| SigningKey::from_pem(&text).map_err(|fault| fault.to_string()));
    key.map(Arc::new).map_err(|fault| {
        format!(
            "{}: {fault}; name a readable file with one Ed25519 private key in PEM, as crawlgate key new FILE makes it",
            path.display()
        )
    })
}

/// Each of the two settings that a table lacks is the inherited one.
fn signer(table: &Table, inherited: Option<&Signer>) -> Result<Option<Arc<Signer>>> {
    let key = table.get("signing_key", key)?;
    let key = key.or_else(|| inherited.map(|signer| signer.key.clone()));
    let agent = table.get("signature_agent", |value| {
        value.parsed(SignatureAgent::parse)
    })?;
    let agent = agent.or_else(|| inherited.map(|signer| signer.agent.clone()));
    match (key, agent) {
        (None, None) => Ok(None),
        (Some(key), Some(agent)) => Ok(Some(Arc::new(Signer { key, agent }))),
        (Some(_), None) => Err(blame(
            table,
            &["signing_key"],
            "sites must be told where the public key is published; add signature_agent = \"https://acme.example\" beside it",
        )),
        (None, Some(_)) => Err(blame(
            table,
            &["signature_agent"],
            "nothing would be signed; add a signing_key beside it, which crawlgate key new FILE makes",
        )),
    }
}

fn key(value: &Value) -> Result<Arc<SigningKey>> {
    let text = value.text()?;
    // Any other error would repeat the key, as a path.
    if text.contains("PRIVATE KEY") || text.starts_with(START_OF_A_KEY) {
        return Err(
            value.error("this is a key itself; save it in a file, and write that file's path")
        );
    }
    read_signing_key(&values::path(value)?).map_err(|fault| value.error(fault))
}

fn with_signer(table: &Table, agent: Option<Agent>, signer: Arc<Signer>) -> Result<Agent> {
    let signed = agent.unwrap_or_default().signed_by(Some(signer));
    signed.map_err(|fault| blame(table, &["user_agent", "signing_key"], fault))
}

/// An error at the first of these keys that the table has.
fn blame(table: &Table, keys: &[&str], fault: &str) -> ConfigError {
    let remark = keys.iter().find_map(|key| table.remark(key, fault));
    ConfigError(remark.unwrap_or_else(|| fault.into()))
}
