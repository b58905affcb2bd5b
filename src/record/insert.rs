//! Stores one batch in one transaction, with everything that is derived from it.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use rusqlite::types::ValueRef::{self, Integer, Null};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::entry::{Entries, Entry};
use super::robots::{self, Sighting};
use super::row::{COLUMNS, Row};
use super::savings::Savings;
use super::totals::Total;
use super::{HOUR, Result, amend, answers, savings};

/// Decisions come when their answers do, so a few may have overtaken a request that was sent first.
const SENDS_REMEMBERED: usize = 8;

#[derive(Default)]
pub struct Batch {
    pub entries: Entries,
    /// Amendments to decisions of this batch or an earlier one.
    pub cuts: Entries,
    /// Refusals of this batch or an earlier one that have since led to a stop.
    pub led_to_stop: Entries,
    pub sightings: Vec<Sighting>,
    /// The id and the client of a run that has started.
    pub run: Option<(String, String)>,
    /// How many decisions were lost before they got here.
    pub dropped: u64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
            && self.cuts.is_empty()
            && self.led_to_stop.is_empty()
            && self.sightings.is_empty()
            && self.run.is_none()
            && self.dropped == 0
    }
}

pub fn store(connection: &mut Connection, batch: &Batch, now: i64) -> Result<()> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if let Some((id, client)) = &batch.run {
        db.execute(
            "INSERT OR IGNORE INTO runs VALUES (?1, ?2, ?3, ?3)",
            params![id, client, now],
        )?;
    }
    if batch.dropped > 0 {
        db.execute(
            "INSERT INTO drops VALUES (?, ?)",
            [now, batch.dropped as i64],
        )?;
    }
    batch
        .sightings
        .iter()
        .try_for_each(|sighting| robots::store(&db, sighting))?;
    let mut entries = batch.entries.unpack();
    number(&db, &mut entries)?;
    measure_gaps(&db, &mut entries)?;
    insert_decisions(&db, &entries)?;
    add_to_totals(&db, &entries)?;
    answers::add(&db, &entries)?;
    savings::add(&db, &entries)?;
    count_rule_hits(&db, &entries)?;
    track_losses(&db, &entries)?;
    amend::apply(&db, &batch.cuts.unpack(), &entries)?;
    amend::mark_all_lost(&db, &batch.led_to_stop.unpack())?;
    // A process has one run at most. Its row may have been pruned while it was quiet.
    if let Some(Entry {
        row: Row {
            run: Some(run),
            client,
            ..
        },
        ..
    }) = entries.first()
    {
        let times = || entries.iter().map(|entry| entry.row.time);
        let upsert = "INSERT INTO runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET started = min(started, ?3), last_seen = max(last_seen, ?4)";
        db.prepare_cached(upsert)?
            .execute(params![run, client, times().min(), times().max()])?;
    }
    Ok(db.commit()?)
}

fn number(db: &Connection, entries: &mut [Entry<&str>]) -> Result<()> {
    let count = entries.len() as i64;
    let next: i64 = db
        .prepare_cached("UPDATE next_id SET id = id + ? RETURNING id")?
        .query_row([count], |row| row.get(0))?;
    (next - count..)
        .zip(entries)
        .for_each(|(id, entry)| entry.row.id = id);
    Ok(())
}

/// Measured here and not in the queue, so that it covers every process and report mode too.
fn measure_gaps(db: &Connection, entries: &mut [Entry<&str>]) -> Result<()> {
    let mut by_host = HashMap::<&str, Vec<(i64, &mut Option<i64>)>>::new();
    for Entry {
        row: Row { host, gap_ms, .. },
        sent_micros,
        ..
    } in entries
    {
        if let Some(sent) = *sent_micros {
            by_host.entry(host).or_default().push((sent, gap_ms));
        }
    }
    let mut recall = db.prepare_cached("SELECT micros FROM last_sends WHERE host = ?")?;
    let mut remember = db.prepare_cached("INSERT OR REPLACE INTO last_sends VALUES (?, ?, ?)")?;
    for (host, mut sends) in by_host {
        let stored: Vec<u8> = recall
            .query_row([host], |row| row.get(0))
            .optional()?
            .unwrap_or_default();
        let mut known: Vec<i64> = stored
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| i64::from_be_bytes(bytes))
            .collect();
        sends.sort_unstable_by_key(|&(sent, _)| sent);
        for (sent, gap_ms) in sends {
            let at = known.partition_point(|&other| other <= sent);
            let neighbours = &known[at.saturating_sub(1)..known.len().min(at + 1)];
            *gap_ms = neighbours
                .iter()
                .map(|other| (sent - other).abs() / 1000)
                .min();
            known.insert(at, sent);
        }
        let latest = &known[known.len().saturating_sub(SENDS_REMEMBERED)..];
        let micros: Vec<u8> = latest.iter().flat_map(|sent| sent.to_be_bytes()).collect();
        remember.execute(params![host, latest.last().map(|sent| sent / 1000), micros])?;
    }
    Ok(())
}

fn insert_decisions(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut insert = db.prepare_cached(&format!(
        "INSERT INTO decisions ({COLUMNS}, lacks_contact, site_status, is_challenge, {}) VALUES ({}?)",
        savings::COLUMNS,
        "?, ".repeat(23)
    ))?;
    insert.clear_bindings();
    let mut bound = [Null; 24];
    for Entry {
        row,
        lacks_contact,
        site_status,
        is_challenge,
        saving,
        ..
    } in entries
    {
        let text = |text: Option<_>| text.map_or(Null, <ValueRef as From<&str>>::from);
        let number = |number: Option<i64>| number.map_or(Null, Integer);
        let saved = saving.map(Savings::of);
        let values = [
            Integer(row.id),
            Integer(row.time),
            row.client.into(),
            text(row.run),
            row.method.into(),
            text(row.url),
            text(row.agent),
            row.decision.into(),
            text(row.reason),
            text(row.rule),
            number(row.line.map(i64::from)),
            number(row.status.map(i64::from)),
            Integer(row.wait_ms),
            row.host.into(),
            text(row.cause),
            number(row.gap_ms),
            number(row.crawl_delay_ms),
            number(row.robots),
            text(row.job),
            Integer((*lacks_contact).into()),
            number(site_status.map(i64::from)),
            Integer((*is_challenge).into()),
            number(saved.map(|saved| saved.hits)),
            number(saved.map(|saved| saved.bytes_spared)),
        ];
        // A statement keeps its values, and most are the same as in the row before.
        for (index, value) in values
            .into_iter()
            .enumerate()
            .filter(|&(index, value)| value != bound[index])
        {
            insert.raw_bind_parameter(index + 1, value)?;
        }
        bound = values;
        insert.raw_execute()?;
    }
    Ok(())
}

pub(super) fn add_to_totals(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut sums = BTreeMap::new();
    for Entry {
        row, lacks_contact, ..
    } in entries
    {
        let one = Total::of(row, *lacks_contact);
        // With `None` and not "", since some processors' memcmp stalls on an empty string's address.
        let key = (
            row.time.div_euclid(HOUR),
            one.host,
            one.client,
            one.decision,
            row.reason,
        );
        let add = |(total, _, last_id): &mut (Total, i64, i64)| {
            total.figures.add(&one.figures);
            *last_id = row.id;
        };
        sums.entry(key)
            .and_modify(add)
            .or_insert((one, row.id, row.id));
    }
    let mut upsert = db.prepare_cached(
        "INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            count = count + excluded.count,
            answered_429 = answered_429 + excluded.answered_429,
            lacks_contact = lacks_contact + excluded.lacks_contact,
            short_gaps = short_gaps + excluded.short_gaps,
            min_gap_ms = iif(min_gap_ms IS NULL OR excluded.min_gap_ms < min_gap_ms, excluded.min_gap_ms, min_gap_ms),
            crawl_delay_ms = iif(min_gap_ms IS NULL OR excluded.min_gap_ms < min_gap_ms, excluded.crawl_delay_ms, crawl_delay_ms),
            exemption = excluded.exemption,
            first_id = min(first_id, excluded.first_id),
            last_id = max(last_id, excluded.last_id)",
    )?;
    for (
        (hour, host, client, decision, _),
        (
            Total {
                figures,
                reason,
                exemption,
                ..
            },
            first_id,
            last_id,
        ),
    ) in sums
    {
        upsert.execute(params![
            hour,
            host,
            client,
            decision,
            reason,
            figures.requests,
            figures.answered_429,
            figures.lacks_contact,
            figures.short_gaps,
            figures.min_gap_ms,
            figures.crawl_delay_ms,
            exemption,
            first_id,
            last_id,
        ])?;
    }
    Ok(())
}

fn count_rule_hits(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut hits = HashMap::<_, i64>::new();
    for key in entries
        .iter()
        .filter_map(|Entry { row, .. }| Some((&row.host, row.robots?, row.line?)))
    {
        *hits.entry(key).or_default() += 1;
    }
    let mut upsert = db.prepare_cached("INSERT INTO rule_hits VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count")?;
    for ((host, digest, line), count) in hits {
        upsert.execute(params![host, digest, line, count])?;
    }
    Ok(())
}

fn track_losses(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut any =
        db.prepare_cached("SELECT 1 FROM losses WHERE client = ? AND run = ? AND host = ?")?;
    let mut lose =
        db.prepare_cached("INSERT OR REPLACE INTO losses VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let mut regain = db.prepare_cached(
        "DELETE FROM losses WHERE client = ? AND run = ? AND host = ? AND url = ? AND mark = ?",
    )?;
    // Most jobs have lost nothing at most hosts, and then their pages need no look-up each.
    let mut has_losses = HashMap::new();
    for Entry {
        row, is_loss, mark, ..
    } in entries
    {
        let scope = (row.client, row.run, row.host);
        let (client, run, host) = (row.client, row.run.unwrap_or(""), row.host);
        match is_loss {
            Some(true) => {
                lose.execute(params![client, run, host, row.url, mark, row.time, row.id])?;
                has_losses.insert(scope, true);
            }
            Some(false) => {
                let has_any = has_losses
                    .get(&scope)
                    .map_or_else(|| any.exists([client, run, host]), |&known| Ok(known))?;
                has_losses.insert(scope, has_any);
                if has_any {
                    regain.execute(params![client, run, host, row.url, mark])?;
                }
            }
            None => {}
        }
    }
    Ok(())
}
