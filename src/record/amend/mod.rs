//! Amends stored decisions by what came later: the end of a body, or a stop.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};

use super::entry::Entry;
use super::insert::add_to_totals;
use super::row::{COLUMNS, Row};
use super::totals::Total;
use super::{HOUR, Result, lost_urls};

/// How many of a host's later decisions are searched for a fetch of the same URL.
const MAX_LATER_ROWS: i64 = 10_000;

/// Notes the rows of the entries that may still change, so that their keys find them.
pub fn await_amendments(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO amendable VALUES (?, ?)")?;
    for entry in entries.iter().filter(|entry| entry.is_amendable) {
        insert.execute([entry.key, entry.row.id])?;
    }
    Ok(())
}

/// Enters how bodies ended. `entries` are the decisions of the same batch, which are stored already.
pub fn apply_ends(db: &Connection, ends: &[Entry<&str>], entries: &[Entry<&str>]) -> Result<()> {
    // Only here can URLs that are recorded alike be told apart.
    let last_fetches: HashMap<_, _> = entries
        .iter()
        .filter(|entry| entry.mark != 0 && entry.is_fetched)
        .map(|entry| (url_key(entry), entry.row.id))
        .collect();
    for end in ends {
        // The row may have been pruned, or have gone with a record that was moved away.
        let Some(stored) = find_row(db, end)? else {
            continue;
        };
        let stored = stored.map_text(String::as_str);
        db.prepare_cached("UPDATE decisions SET bytes = ?, is_fetched = ? WHERE id = ?")?
            .execute(params![end.row.bytes, end.is_fetched, stored.id])?;
        if !end.is_amendable {
            db.prepare_cached("DELETE FROM amendable WHERE key = ?")?
                .execute([end.key])?;
        }
        let is_cut = stored.reason.is_none() && end.row.reason.is_some();
        if is_cut {
            set_reason(db, &stored, end)?;
        }
        match end.is_loss {
            Some(false) => lost_urls::regain(db, &stored, end.mark)?,
            Some(true) if is_cut => {
                let is_made_good = match end.mark {
                    0 => was_fetched_later(db, &stored)?,
                    _ => last_fetches.get(&url_key(end)) > Some(&stored.id),
                };
                if !is_made_good {
                    lost_urls::lose(db, &stored, end.mark)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// Marks the URLs of stored decisions as lost.
pub fn mark_all_lost(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    for entry in entries {
        if let Some(stored) = find_row(db, entry)? {
            lost_urls::lose(db, &stored.map_text(String::as_str), entry.mark)?;
        }
    }
    Ok(())
}

fn url_key<'a>(entry: &Entry<&'a str>) -> (&'a str, Option<&'a str>, u32) {
    (entry.row.client, entry.row.url, entry.mark)
}

fn find_row(db: &Connection, entry: &Entry<&str>) -> Result<Option<Row>> {
    let mut query = db.prepare_cached(&format!(
        "SELECT {COLUMNS} FROM amendable JOIN decisions ON id = decision_id WHERE key = ?"
    ))?;
    Ok(query.query_row([entry.key], Row::read).optional()?)
}

/// Gives the row its reason and cause, and moves it to the hourly total for that reason.
fn set_reason(db: &Connection, stored: &Row<&str>, cut: &Entry<&str>) -> Result<()> {
    db.prepare_cached("UPDATE decisions SET reason = ?, cause = ? WHERE id = ?")?
        .execute(params![cut.row.reason, cut.row.cause, stored.id])?;

    take_from_total(db, stored, cut.lacks_contact)?;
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

/// Takes a row out of its hourly total, which keeps its smallest gap and its ids. Readers only
/// combine those with the other totals of its hour.
pub fn take_from_total(db: &Connection, row: &Row<&str>, lacks_contact: bool) -> Result<()> {
    const KEY: &str = "(hour, host, client, decision, reason) = (?1, ?2, ?3, ?4, ?5)";
    let (hour, reason) = (row.at().div_euclid(HOUR), row.reason.unwrap_or(""));
    let figures = Total::of(row, lacks_contact).figures;
    db.prepare_cached(&format!(
        "UPDATE totals SET count = count - 1, answered_429 = answered_429 - ?6,
            lacks_contact = lacks_contact - ?7, short_gaps = short_gaps - ?8
         WHERE {KEY}"
    ))?
    .execute(params![
        hour,
        row.host,
        row.client,
        row.decision,
        reason,
        figures.answered_429,
        figures.lacks_contact,
        figures.short_gaps,
    ])?;
    db.prepare_cached(&format!("DELETE FROM totals WHERE {KEY} AND count = 0"))?
        .execute(params![hour, row.host, row.client, row.decision, reason])?;
    Ok(())
}

/// Whether the same job got the whole page with a later request, while this body was still coming.
fn was_fetched_later(db: &Connection, stored: &Row<&str>) -> Result<bool> {
    let mut query = db.prepare_cached(
        "SELECT 1 FROM (
            SELECT client, run, url, is_fetched FROM decisions
            WHERE host = ? AND id > ? ORDER BY id LIMIT ?)
         WHERE (client, run, url) IS (?, ?, ?) AND is_fetched",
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

#[cfg(test)]
mod tests;
