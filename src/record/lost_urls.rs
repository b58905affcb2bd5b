//! Keeps the list of URLs that a client did not get, until it does.
//!
//! A HEAD brings no page, so it neither clears nor replaces the loss of one.

use foldhash::HashMap;
use rusqlite::{Connection, params};

use super::Result;
use super::entry::Entry;
use super::row::{COLUMNS, Row};

/// How many of a host's latest rows are searched for fetches that overtook another replica's news.
const MAX_SEARCHED: i64 = 2000;

/// Whether the request with the method `?8` has a say in a loss.
const HAS_A_SAY: &str =
    "(?8 != 'HEAD' OR (SELECT method FROM decisions WHERE id = losses.decision_id) = 'HEAD')";

/// Enters what stored decisions say of their URLs.
pub fn track(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut any =
        db.prepare_cached("SELECT 1 FROM losses WHERE client = ? AND run = ? AND host = ?")?;
    // Most jobs have lost nothing at most hosts, and then their pages need no look-up each.
    let mut has_losses = HashMap::default();
    for entry in entries {
        let row = &entry.row;
        let scope = (row.client, row.run, row.host);
        match entry.is_loss {
            Some(true) => {
                lose(db, row, entry.mark)?;
                has_losses.insert(scope, true);
            }
            Some(false) => {
                let has_any = match has_losses.get(&scope) {
                    Some(&known) => known,
                    None => any.exists([row.client, row.run.unwrap_or(""), row.host])?,
                };
                has_losses.insert(scope, has_any);
                if has_any {
                    regain(db, row, entry.mark)?;
                }
            }
            None => {}
        }
    }
    Ok(())
}

/// Marks a stored decision's URL as lost. A later loss stays, since the last decision says why.
pub fn lose(db: &Connection, row: &Row<&str>, mark: u32) -> Result<()> {
    let upsert = format!(
        "INSERT INTO losses VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT DO UPDATE SET time = ?6, decision_id = ?7 WHERE decision_id < ?7 AND {HAS_A_SAY}"
    );
    execute(db, &upsert, row, mark, row.at())
}

/// Clears a loss from before this decision, which has fetched its URL or been refused by a rule.
pub fn regain(db: &Connection, row: &Row<&str>, mark: u32) -> Result<()> {
    let delete = format!(
        "DELETE FROM losses WHERE (client, run, host, url, mark) = (?1, ?2, ?3, ?4, ?5)
            AND time <= ?6 AND decision_id != ?7 AND {HAS_A_SAY}"
    );
    execute(db, &delete, row, mark, row.time)
}

/// Clears those of another replica's losses whose URLs rows before `first_id` had fetched since.
pub fn regain_fetched_meanwhile(
    db: &Connection,
    entries: &[Entry<&str>],
    first_id: i64,
) -> Result<()> {
    let mut earliest = HashMap::<&str, i64>::default();
    for Entry { row, .. } in entries.iter().filter(|entry| entry.is_loss == Some(true)) {
        let time = earliest.entry(row.host).or_insert(row.at());
        *time = row.at().min(*time);
    }
    for (host, time) in earliest {
        let mut query = db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM decisions WHERE is_fetched AND time >= ? AND id IN (
                SELECT id FROM decisions WHERE host = ? AND id < ? ORDER BY id DESC LIMIT ?)"
        ))?;
        for row in query.query_map(params![time, host, first_id, MAX_SEARCHED], Row::read)? {
            // A row does not keep its mark, so in doubt a redacted URL stays lost.
            regain(db, &row?.map_text(String::as_str), 0)?;
        }
    }
    Ok(())
}

fn execute(db: &Connection, sql: &str, row: &Row<&str>, mark: u32, time: i64) -> Result<()> {
    db.prepare_cached(sql)?.execute(params![
        row.client,
        row.run.unwrap_or(""),
        row.host,
        row.url,
        mark,
        time,
        row.id,
        row.method,
    ])?;
    Ok(())
}
