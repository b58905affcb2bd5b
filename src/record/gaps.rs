//! Measures the time from each request to the one that its host was sent before.
//!
//! Decisions come when their answers do, from any number of processes, so one may be stored after
//! a request that was sent later. That row's gap is then corrected.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, params};

use super::earlier_writes::EarlierWrite;
use super::entry::Entry;
use super::row::{COLUMNS, Row};
use super::{HOUR, Result};
use crate::http::Host;

/// How many of a host's latest rows are searched for the neighbours of a request that comes late.
const MAX_SEARCHED: i64 = 5000;
/// How much later than its `time` a row is expected to be stored, in milliseconds.
const STORED_WITHIN: i64 = 2000;

/// One request in the order in which its host saw them.
struct Send {
    time: i64,
    request: Request,
}

enum Request {
    Stored {
        id: i64,
        gap_ms: Option<i64>,
    },
    /// Its place among the batch's entries.
    New(usize),
    StoredEarlierWrite {
        rowid: i64,
        gap_ms: Option<i64>,
    },
    /// Its place among the batch's earlier writes.
    NewEarlierWrite(usize),
    WithoutRow,
}

/// Sets the gaps of the entries and the earlier writes. One that has a gap already, from the store, keeps the smaller.
pub fn measure(
    db: &Connection,
    entries: &mut [Entry<&str>],
    writes: &mut [EarlierWrite],
    unrecorded: &[(Host, i64)],
) -> Result<()> {
    let unrecorded: Vec<_> = unrecorded
        .iter()
        .map(|(host, time)| (host.to_string(), *time))
        .collect();
    let hosts_of_writes: Vec<_> = writes.iter().map(|write| write.host.clone()).collect();
    let mut by_host = HashMap::<&str, Vec<Send>>::default();
    for (index, write) in writes.iter().enumerate() {
        if !write.is_with_page {
            by_host
                .entry(&hosts_of_writes[index])
                .or_default()
                .push(Send {
                    time: write.sent,
                    request: Request::NewEarlierWrite(index),
                });
        }
    }
    for (index, entry) in entries.iter().enumerate() {
        if let Some(time) = entry.row.sent.filter(|_| entry.counts_for_gaps) {
            let request = Request::New(index);
            let sends = by_host.entry(entry.row.host).or_default();
            sends.push(Send { time, request });
        }
    }
    for &(ref host, time) in &unrecorded {
        let request = Request::WithoutRow;
        by_host
            .entry(host)
            .or_default()
            .push(Send { time, request });
    }
    for (host, new) in by_host {
        let earliest = new.iter().map(|send| send.time).min().unwrap_or_default();
        let mut sends = known_sends(db, host, earliest)?;
        sends.extend(new);
        sends.sort_by_key(|send| send.time);
        for [before, send] in sends.array_windows() {
            let gap = send.time - before.time;
            let is_smaller = |known: Option<i64>| known.is_none_or(|known| gap < known);
            match send.request {
                Request::New(index) if is_smaller(entries[index].row.gap_ms) => {
                    entries[index].row.gap_ms = Some(gap);
                }
                Request::Stored { id, gap_ms } if is_smaller(gap_ms) => shorten(db, id, gap)?,
                Request::NewEarlierWrite(index) if is_smaller(writes[index].gap_ms) => {
                    writes[index].gap_ms = Some(gap);
                }
                Request::StoredEarlierWrite { rowid, gap_ms } if is_smaller(gap_ms) => {
                    db.prepare_cached("UPDATE earlier_writes SET gap_ms = ? WHERE rowid = ?")?
                        .execute([gap, rowid])?;
                }
                _ => {}
            }
        }
        if let Some(Send { time, .. }) = sends.last() {
            // Release 0.1.0 reads the microseconds.
            db.prepare_cached("INSERT OR REPLACE INTO last_sends VALUES (?, ?, ?)")?
                .execute(params![host, time, (time * 1000).to_be_bytes()])?;
        }
    }
    Ok(())
}

/// The host's requests from the last one before `earliest` on, in the order of their rows.
fn known_sends(db: &Connection, host: &str, earliest: i64) -> Result<Vec<Send>> {
    let latest: Option<i64> = db
        .prepare_cached("SELECT time FROM last_sends WHERE host = ?")?
        .query_row([host], |row| row.get(0))
        .optional()?;
    let Some(latest) = latest else {
        return Ok(Vec::new());
    };
    let mut sends = Vec::new();
    if earliest < latest {
        sends = stored_sends(db, host, earliest)?;
    }
    if sends.iter().all(|send| send.time != latest) {
        sends.push(Send {
            time: latest,
            request: Request::WithoutRow,
        });
    }
    Ok(sends)
}

fn stored_sends(db: &Connection, host: &str, earliest: i64) -> Result<Vec<Send>> {
    let mut query = db.prepare_cached(
        "SELECT id, time, iif(counts_for_gaps, sent, NULL), gap_ms FROM decisions
         WHERE host = ? ORDER BY id DESC LIMIT ?",
    )?;
    let mut sends = Vec::new();
    let mut previous = None;
    for row in query.query_map(params![host, MAX_SEARCHED], |row| row.try_into())? {
        let (id, answered, sent, gap_ms): (i64, i64, Option<i64>, _) = row?;
        if Some(answered + STORED_WITHIN) < previous {
            break;
        }
        if let Some(time) = sent {
            previous = previous.max(sent.filter(|&sent| sent <= earliest));
            let request = Request::Stored { id, gap_ms };
            sends.push(Send { time, request });
        }
    }
    let mut query = db.prepare_cached(
        "SELECT rowid, sent, gap_ms FROM earlier_writes
         WHERE host = ? AND sent >= ? AND NOT is_with_page ORDER BY sent DESC LIMIT ?",
    )?;
    let values = params![host, previous.unwrap_or(i64::MIN), MAX_SEARCHED];
    for row in query.query_map(values, |row| row.try_into())? {
        let (rowid, time, gap_ms): (i64, i64, _) = row?;
        let request = Request::StoredEarlierWrite { rowid, gap_ms };
        sends.push(Send { time, request });
        if time <= earliest {
            previous = Some(time);
            break;
        }
    }
    sends.retain(|send| Some(send.time) >= previous);
    sends.reverse();
    Ok(sends)
}

/// Gives a stored row a smaller gap, in its hourly total too.
fn shorten(db: &Connection, id: i64, gap: i64) -> Result<()> {
    let mut row = db
        .prepare_cached(&format!("SELECT {COLUMNS} FROM decisions WHERE id = ?"))?
        .query_row([id], Row::read)?;
    let was_short = row.has_short_gap();
    row.gap_ms = Some(gap);
    db.prepare_cached("UPDATE decisions SET gap_ms = ? WHERE id = ?")?
        .execute([gap, id])?;
    db.prepare_cached(
        "UPDATE totals SET short_gaps = short_gaps + ?6,
            min_gap_ms = iif(min_gap_ms <= ?7, min_gap_ms, ?7),
            crawl_delay_ms = iif(min_gap_ms <= ?7, crawl_delay_ms, ?8)
         WHERE (hour, host, client, decision, reason) = (?1, ?2, ?3, ?4, coalesce(?5, ''))",
    )?
    .execute(params![
        row.at().div_euclid(HOUR),
        row.host,
        row.client,
        row.decision,
        row.reason,
        row.has_short_gap() && !was_short,
        gap,
        row.crawl_delay_ms,
    ])?;
    Ok(())
}
