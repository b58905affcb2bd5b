//! Lists the pauses, floors and stops in the store, whichever process met them.
//!
//! That takes a scan of every key. So it has a connection of its own, and holds up no turn.

use std::collections::HashMap;
use std::time::Duration;

use super::ledger::Ledger;
use super::pace_file::{PaceFile, to_nanos};
use super::queue_state::HISTORY_PREFIX;
use super::valkey::Valkey;
use super::{StoreError, local_file, state_dir};
use crate::config::{Config, StoreChoice};
use crate::rules::history::History;
use crate::rules::stop::Stopped;

/// How many hosts and queues are listed.
const MAX_LISTED: usize = 20_000;
/// What the ledger of a host that was ever paused holds. Few do, so the others are not parsed.
const WAS_PAUSED: &str = "\"paused_until\":{";

/// What a site's answers have put in force.
#[derive(Clone, Debug, Default)]
pub struct Restraint {
    pub pause: Duration,
    pub floor: Duration,
    pub stops: Vec<Stopped>,
}

/// Every [`Restraint`] that is in force, by the name of its host or its queue.
pub type Restraints = HashMap<String, Restraint>;

/// Reads the store that `config` names, and blocks until that is done. `None` for `memory`.
pub fn restraints(config: &Config) -> Result<Option<Restraints>, StoreError> {
    let mut found = Restraints::new();
    let mut visit = |now, key: &str, text: &str| add(&mut found, now, key, text);
    match &config.pace.store {
        StoreChoice::Memory => return Ok(None),
        StoreChoice::Local => {
            each_local_document(PaceFile::new(local_file(config)?), &mut visit)?;
        }
        StoreChoice::Valkey(url) => {
            Valkey::new(url, &config.tls.extra_roots, state_dir(config)?)?
                .each_document(&mut visit)?;
        }
    }
    Ok(Some(found))
}

/// Visits those that may hold a restraint, each with the store's time and its key.
fn each_local_document(
    mut file: PaceFile,
    visit: &mut dyn FnMut(Duration, &str, &str),
) -> Result<(), StoreError> {
    file.read(|transaction, moment| {
        let mut query = transaction.prepare(
            "SELECT host, ledger FROM hosts WHERE expires >= ? AND (host GLOB ? || '*' OR instr(ledger, ?))",
        )?;
        let mut rows = query.query((to_nanos(moment.now), HISTORY_PREFIX, WAS_PAUSED))?;
        while let Some(row) = rows.next()? {
            let (key, text): (String, String) = row.try_into()?;
            visit(moment.now, &key, &text);
        }
        Ok(())
    })
}

fn add(found: &mut Restraints, now: Duration, key: &str, text: &str) {
    if found.len() >= MAX_LISTED {
        return;
    }
    if let Some(queue) = key.strip_prefix(HISTORY_PREFIX) {
        let mut history: History = serde_json::from_str(text).unwrap_or_default();
        history.expire(now);
        let floor = history.limit.floor(now);
        let stops = history.stops.list(now);
        if !floor.is_zero() || !stops.is_empty() {
            let restraint = found.entry(queue.into()).or_default();
            restraint.floor = floor;
            restraint.stops = stops;
        }
    } else if text.contains(WAS_PAUSED)
        && let Ok(ledger) = serde_json::from_str::<Ledger>(text)
        && let Some(end) = ledger.pace().paused_until().filter(|&end| end > now)
    {
        found.entry(key.into()).or_default().pause = end - now;
    }
}
