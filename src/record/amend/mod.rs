//! Amends stored decisions by what came later: a body that the site cut short, or a stop.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};

use super::entry::Entry;
use super::insert::add_to_totals;
use super::row::{COLUMNS, Row};
use super::totals::Total;
use super::{HOUR, Result};

/// How many of a host's later decisions are searched for a fetch of the same URL.
const MAX_LATER_ROWS: i64 = 10_000;

/// Applies `cuts`, each of which has the time of its decision's row. `entries` are the decisions
/// of the same batch, which are stored already.
pub fn apply(db: &Connection, cuts: &[Entry<&str>], entries: &[Entry<&str>]) -> Result<()> {
    if cuts.is_empty() {
        return Ok(());
    }
    let last_attempts: HashMap<_, _> = entries
        .iter()
        .map(|entry| (url_key(entry), entry.decision_id))
        .collect();
    for cut in cuts {
        // The row may have been pruned, or have gone with a record that was moved away.
        let Some(stored) = find_row(db, &cut.row)? else {
            continue;
        };
        let stored = stored.map_text(String::as_str);
        set_reason(db, &stored, cut)?;
        let last_attempt = last_attempts.get(&url_key(cut));
        let is_last_attempt = last_attempt.is_none_or(|&id| id == cut.decision_id);
        if cut.is_loss == Some(true) && is_last_attempt && !was_fetched_later(db, &stored, cut)? {
            mark_lost(db, &stored, cut.mark)?;
        }
    }
    Ok(())
}

/// Marks the URLs of stored decisions as lost. Each entry has the time of its row.
pub fn mark_all_lost(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    for entry in entries {
        if let Some(stored) = find_row(db, &entry.row)? {
            mark_lost(db, &stored.map_text(String::as_str), entry.mark)?;
        }
    }
    Ok(())
}

fn url_key<'a>(entry: &Entry<&'a str>) -> (&'a str, Option<&'a str>, u32) {
    (entry.row.client, entry.row.url, entry.mark)
}

/// Finds a row by what it says, so that no id has to be remembered while a body is in progress.
fn find_row(db: &Connection, like: &Row<&str>) -> Result<Option<Row>> {
    let total = "FROM totals WHERE (hour, host, client, decision, reason) = (?1, ?2, ?3, ?4, '')";
    let mut query = db.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM decisions
         WHERE host = ?2 AND id BETWEEN (SELECT first_id {total}) AND (SELECT last_id {total})
            AND (client, decision, time, run, method, url, status) IS (?3, ?4, ?5, ?6, ?7, ?8, ?9)
            AND reason IS NULL
         ORDER BY id DESC LIMIT 1"
    ))?;
    let values = params![
        like.time.div_euclid(HOUR),
        like.host,
        like.client,
        like.decision,
        like.time,
        like.run,
        like.method,
        like.url,
        like.status,
    ];
    Ok(query.query_row(values, Row::read).optional()?)
}

/// Gives the row its reason and cause, and moves it to the hourly total for that reason.
fn set_reason(db: &Connection, stored: &Row<&str>, cut: &Entry<&str>) -> Result<()> {
    db.prepare_cached("UPDATE decisions SET reason = ?, cause = ? WHERE id = ?")?
        .execute(params![cut.row.reason, cut.row.cause, stored.id])?;

    // The old total keeps its smallest gap and its ids. Readers only combine those over reasons.
    const KEY: &str = "(hour, host, client, decision, reason) = (?1, ?2, ?3, ?4, '')";
    let hour = stored.time.div_euclid(HOUR);
    let figures = Total::of(stored, cut.lacks_contact).figures;
    db.prepare_cached(&format!(
        "UPDATE totals SET count = count - 1, answered_429 = answered_429 - ?5,
            lacks_contact = lacks_contact - ?6, short_gaps = short_gaps - ?7
         WHERE {KEY}"
    ))?
    .execute(params![
        hour,
        stored.host,
        stored.client,
        stored.decision,
        figures.answered_429,
        figures.lacks_contact,
        figures.short_gaps,
    ])?;
    db.prepare_cached(&format!("DELETE FROM totals WHERE {KEY} AND count = 0"))?
        .execute(params![hour, stored.host, stored.client, stored.decision])?;

    let amended = Entry {
        row: Row {
            reason: cut.row.reason,
            cause: cut.row.cause,
            ..stored.clone()
        },
        ..cut.clone()
    };
    add_to_totals(db, &[amended])
}

/// Whether the same job got the URL with a later request, while this body was still coming.
fn was_fetched_later(db: &Connection, stored: &Row<&str>, cut: &Entry<&str>) -> Result<bool> {
    // Rows cannot tell apart URLs that are recorded alike. In doubt, the URL is lost.
    if cut.mark != 0 {
        return Ok(false);
    }
    let mut query = db.prepare_cached(
        "SELECT 1 FROM (
            SELECT id, client, run, url, status, reason FROM decisions
            WHERE host = ? AND id > ? ORDER BY id LIMIT ?)
         WHERE (client, run, url) IS (?, ?, ?) AND status NOT NULL AND reason IS NULL
            AND id NOT IN (SELECT decision_id FROM losses)",
    )?;
    Ok(query.exists(params![
        stored.host,
        stored.id,
        MAX_LATER_ROWS,
        stored.client,
        stored.run,
        stored.url,
    ])?)
}

/// A later loss of the same URL stays, since the last decision says why it is lost.
fn mark_lost(db: &Connection, stored: &Row<&str>, mark: u32) -> Result<()> {
    db.prepare_cached(
        "INSERT INTO losses VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT DO UPDATE SET time = ?6, decision_id = ?7 WHERE decision_id < ?7",
    )?
    .execute(params![
        stored.client,
        stored.run.unwrap_or(""),
        stored.host,
        stored.url,
        mark,
        stored.time,
        stored.id,
    ])?;
    Ok(())
}

#[cfg(test)]
mod tests;
