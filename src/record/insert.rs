//! Stores one batch in one transaction, with everything that is derived from it.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use rusqlite::types::ValueRef::{Integer, Null};
use rusqlite::{Connection, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::earlier_writes::{self, EarlierWrite};
use super::entry::{Entries, Entry};
use super::fetches::{self, Fetch};
use super::omissions::{Omission, Omissions};
use super::open_requests::OpenRequests;
use super::robots::{self, Sighting};
use super::row::{self, COLUMN_COUNT, COLUMNS};
use super::savings::Savings;
use super::shared::{self, Label};
use super::totals::Total;
use super::{HOUR, Result, amend, answers, forecasts, gaps, lost_urls, savings};
use crate::http::Host;

/// The columns of a decision that are no part of its [`row::Row`].
const INNER_COLUMNS: [&str; 9] = [
    "lacks_contact",
    "site_status",
    "is_challenge",
    "is_hit",
    "bytes_spared",
    "counts_for_gaps",
    "is_fetched",
    "is_with_page",
    "permit",
];

/// What is stored in one transaction. Replicas exchange it as it serializes.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Batch {
    /// Set if it also goes to the other replicas.
    #[serde(skip)]
    pub label: Option<Label>,
    pub entries: Entries,
    /// Decisions of this batch or an earlier one, as they are now that their bodies have ended.
    pub ends: Entries,
    /// Refusals of this batch or an earlier one that have since led to a stop.
    pub led_to_stop: Entries,
    /// Requests that were sent but get no row. The next one's gap still counts from them.
    #[serde(skip)]
    pub unrecorded: Vec<(Host, i64)>,
    pub earlier_writes: Vec<EarlierWrite>,
    pub open_requests: OpenRequests,
    pub omissions: Omissions,
    pub sightings: Vec<Sighting>,
    pub fetches: Vec<Fetch>,
    /// The id and the client of each run that has started.
    pub runs: Vec<(String, String)>,
    /// How many decisions were lost before they got here.
    pub dropped: u64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.has_nothing_to_share() && self.unrecorded.is_empty()
    }

    pub fn has_nothing_to_share(&self) -> bool {
        self.entries.is_empty()
            && self.ends.is_empty()
            && self.led_to_stop.is_empty()
            && self.earlier_writes.is_empty()
            && self.open_requests.is_empty()
            && self.omissions.is_empty()
            && self.sightings.is_empty()
            && self.fetches.is_empty()
            && self.runs.is_empty()
            && self.dropped == 0
    }

    /// Moves it from one machine's clock to another's.
    pub fn shift_times(&mut self, by: i64) {
        for entries in [&mut self.entries, &mut self.ends, &mut self.led_to_stop] {
            entries.shift_times(by);
        }
        let sightings = self.sightings.iter_mut().map(|sighting| &mut sighting.time);
        let times = sightings
            .chain(self.fetches.iter_mut().map(|fetch| &mut fetch.sent))
            .chain(self.earlier_writes.iter_mut().map(|write| &mut write.sent))
            .chain(
                self.open_requests
                    .rows()
                    .filter_map(|row| row.sent.as_mut()),
            )
            .chain(self.omissions.times());
        for time in times {
            *time = time.saturating_add(by);
        }
    }

    pub fn keep_only_refusals(&mut self) {
        let entries = self.entries.unpack();
        for sent in entries.iter().filter_map(|entry| entry.row.sent) {
            self.omissions.add(Omission::Unrecorded, sent);
        }
        for sent in self.open_requests.rows().filter_map(|row| row.sent) {
            self.omissions.add(Omission::Unrecorded, sent);
        }
        self.open_requests.opened.clear();
        self.earlier_writes.clear();
        for entries in [&mut self.entries, &mut self.ends, &mut self.led_to_stop] {
            entries.keep_only_refusals();
        }
    }
}

pub fn store(connection: &mut Connection, batch: &Batch, now: i64) -> Result<()> {
    let db = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // If it had to wait, another process on this record may have brought it from the stream.
    let is_first_copy = |label| shared::is_first_copy(&db, label, now);
    if batch.label.map_or(Ok(true), is_first_copy)? {
        store_batch(&db, batch, now)?;
    }
    Ok(db.commit()?)
}

/// Stores a batch within the caller's transaction.
pub fn store_batch(db: &Connection, batch: &Batch, now: i64) -> Result<()> {
    for (id, client) in &batch.runs {
        db.execute(
            "INSERT OR IGNORE INTO runs VALUES (?1, ?2, ?3, ?3)",
            params![id, client, now],
        )?;
    }
    count_drops(db, now, batch.dropped as i64)?;
    for sighting in &batch.sightings {
        robots::store(db, sighting)?;
    }
    fetches::add(db, &batch.fetches)?;
    batch.open_requests.store(db, now)?;
    let mut entries = batch.entries.unpack();
    number(db, &mut entries)?;
    let mut writes = batch.earlier_writes.clone();
    gaps::measure(db, &mut entries, &mut writes, &batch.unrecorded)?;
    earlier_writes::add(db, &writes)?;
    batch.omissions.store(db)?;
    insert_decisions(db, &entries)?;
    add_to_totals(db, &entries)?;
    answers::add(db, &entries)?;
    savings::add(db, &entries)?;
    forecasts::add(db, &entries)?;
    count_rule_hits(db, &entries)?;
    lost_urls::track(db, &entries)?;
    amend::await_amendments(db, &entries)?;
    amend::apply_ends(db, &batch.ends.unpack(), &entries)?;
    amend::mark_all_lost(db, &batch.led_to_stop.unpack())?;
    extend_runs(db, &entries)
}

/// Notes that so many decisions never reached the record.
pub fn count_drops(db: &Connection, now: i64, count: i64) -> Result<()> {
    if count > 0 {
        db.execute("INSERT INTO drops VALUES (?, ?)", [now, count])?;
    }
    Ok(())
}

/// The id that the next decision will get.
pub fn next_id(db: &Connection) -> Result<i64> {
    let mut query = db.prepare_cached("SELECT id FROM next_id")?;
    Ok(query.query_row([], |row| row.get(0))?)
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

fn insert_decisions(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    const COUNT: usize = COLUMN_COUNT + INNER_COLUMNS.len();
    let mut insert = db.prepare_cached(&format!(
        "INSERT INTO decisions ({COLUMNS}, {}) VALUES ({})",
        INNER_COLUMNS.join(", "),
        ["?"; COUNT].join(", ")
    ))?;
    insert.clear_bindings();
    let mut bound = [Null; COUNT];
    for entry in entries {
        let saved = entry.saving.map(Savings::of);
        let inner: [_; INNER_COLUMNS.len()] = [
            Integer(entry.lacks_contact.into()),
            row::number(entry.site_status),
            Integer(entry.is_challenge.into()),
            row::number(saved.map(|saved| saved.hits)),
            row::number(saved.map(|saved| saved.bytes_spared)),
            Integer(entry.counts_for_gaps.into()),
            Integer(entry.is_fetched.into()),
            Integer(entry.is_with_page.into()),
            entry.permit.map_or(Null, Into::into),
        ];
        for (index, value) in entry.row.values().into_iter().chain(inner).enumerate() {
            // A statement keeps its values, and most are the same as in the row before.
            if value != bound[index] {
                insert.raw_bind_parameter(index + 1, value)?;
                bound[index] = value;
            }
        }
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
            row.at().div_euclid(HOUR),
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

/// A run's row may have been pruned while it was quiet.
fn extend_runs(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut spans = BTreeMap::new();
    for Entry { row, .. } in entries {
        if let Some(run) = row.run {
            let span = spans.entry((run, row.client));
            let (first, last) = span.or_insert((row.at(), row.time));
            *first = row.at().min(*first);
            *last = row.at().max(row.time).max(*last);
        }
    }
    for ((run, client), (first, last)) in spans {
        db.prepare_cached(
            "INSERT INTO runs VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET started = min(started, ?3), last_seen = max(last_seen, ?4)",
        )?
        .execute(params![run, client, first, last])?;
    }
    Ok(())
}
