//! The index of the copies, in SQLite.
//!
//! A row without its file is only a miss, but a file without its row takes room that nothing counts.
//! So a file goes before its row does.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, Params, Transaction, TransactionBehavior, params};
use serde::Serialize;
use tempfile::TempPath;

use super::digest::Digest;
use super::entry::{Entry, Key, micros};
use super::files;
use super::store::Result;
use crate::database::{Format, suspend};

pub const FILE: &str = "index.db";
pub const FORMAT: Format = Format {
    // It reads "cgC1".
    application_id: 0x6367_4331,
    busy_timeout: Duration::from_secs(1),
    first_pragmas: "PRAGMA auto_vacuum = FULL;",
    migrations: &[|connection| connection.execute_batch(include_str!("schema.sql"))],
};
/// Stands for the URL of a write that is not known.
pub const ANY_URL: &[u8] = b"";
/// A lookup reads every variant of its URL.
const MAX_VARIANTS: i64 = 32;
/// How long a write is remembered, and so the longest that a fetch may take and still be kept.
const WRITES_LAST: Duration = Duration::from_secs(3600);
/// How many rows one transaction removes, so that other processes get their turn.
pub const ROWS_PER_STEP: i64 = 256;
const BLOCK: u64 = 4096;
/// What a row and its three indexes take, beside the entry.
const ROW_BYTES: u64 = 256;

/// One thread's connection to the index, and the folder of its bodies.
pub struct Index {
    pub(super) db: Connection,
    pub folder: PathBuf,
}

/// An entry as a lookup finds it.
#[derive(Clone)]
pub struct Found {
    pub entry: Entry,
    /// Its place in the order of eviction.
    pub queued: i64,
}

/// A copy on its way into the index.
pub struct NewCopy {
    pub entry: Entry,
    pub host: String,
    pub is_page: bool,
    /// `None` for a copy that is renewed, whose body is in place.
    pub draft: Option<TempPath>,
}

/// What the cache holds.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq, Serialize)]
pub struct Totals {
    pub entries: i64,
    pub bytes: i64,
}

impl Index {
    /// Every variant of a URL that these two audiences have. A damaged row is passed over.
    pub fn find(&self, url: &Digest, audiences: [&Digest; 2]) -> Result<Vec<Found>> {
        let _locks = suspend::defer();
        let mut query = self.db.prepare_cached(
            "SELECT id, audience, variant, entry, seal, queued FROM copies WHERE url = ?1 AND audience = ?2
             UNION ALL
             SELECT id, audience, variant, entry, seal, queued FROM copies WHERE url = ?1 AND audience = ?3",
        )?;
        let read = |row: &rusqlite::Row| {
            let key = Key {
                url: *url,
                audience: row.get(1).ok()?,
                variant: row.get(2).ok()?,
            };
            let encoded = row.get_ref(3).ok()?.as_blob().ok()?;
            let seal: Digest = row.get(4).ok()?;
            if seal != key.seal(encoded) || !audiences.contains(&&key.audience) {
                return None;
            }
            Some(Found {
                entry: Entry::decode(row.get(0).ok()?, key, encoded)?,
                queued: row.get(5).ok()?,
            })
        };
        let rows = query.query_map([url, audiences[0], audiences[1]], |row| Ok(read(row)))?;
        Ok(rows
            .filter_map(|row| row.transpose())
            .collect::<Result<_, _>>()?)
    }

    /// Enters a copy in place of any with its key. False if it is outdated already, or has no room.
    pub fn put(&mut self, copy: NewCopy, max_size: u64) -> Result<bool> {
        let Entry { key, stored, body } = &copy.entry;
        let encoded = copy.entry.encode();
        let bytes = body.length.next_multiple_of(BLOCK) + encoded.len() as u64 + ROW_BYTES;
        let needed = if copy.draft.is_some() { bytes } else { 0 };
        if !self.make_room(needed, max_size)? {
            return Ok(false);
        }
        let (db, folder) = self.begin()?;
        if is_outdated(&db, &copy)? {
            return Ok(false);
        }
        let forget = "DELETE FROM copies WHERE id = ?";
        if copy.draft.is_none() && db.prepare_cached(forget)?.execute([body.id])? == 0 {
            return Ok(false);
        }
        let replaced = "SELECT id FROM copies WHERE url = ? AND audience = ? AND variant = ?";
        remove(&db, folder, replaced, [key.url, key.audience, key.variant])?;
        let surplus = "SELECT id FROM copies WHERE url = ? AND audience = ? ORDER BY queued DESC LIMIT -1 OFFSET ?";
        remove(
            &db,
            folder,
            surplus,
            params![key.url, key.audience, MAX_VARIANTS - 1],
        )?;
        db.prepare_cached("INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![
                body.id,
                key.url,
                key.audience,
                key.variant,
                &encoded[..],
                key.seal(&encoded),
                copy.host,
                copy.is_page,
                bytes as i64,
                micros(stored.requested),
                micros(SystemTime::now()),
            ])?;
        if let Some(draft) = copy.draft {
            files::put_in_place(folder, body.id, draft)?;
        }
        db.commit()
            .inspect_err(|_| files::remove(folder, body.id))?;
        Ok(true)
    }

    pub fn remove(&mut self, id: i64) -> Result<()> {
        let (db, folder) = self.begin()?;
        remove(&db, folder, "SELECT ?", [id])?;
        Ok(db.commit()?)
    }

    /// Makes every copy of a URL a miss. It needs no lock and no room, so it works on a full disk.
    pub fn remove_bodies_of(&self, url: &Digest) -> Result<()> {
        for id in ids(&self.db, "SELECT id FROM copies WHERE url = ?", [url])? {
            files::remove(&self.folder, id);
        }
        Ok(())
    }

    /// Drops every copy of a URL, and keeps out those that are still on their way.
    ///
    /// [`ANY_URL`] drops none, and keeps out all that were asked for before `time`.
    pub fn note_write(&mut self, url: &[u8], time: SystemTime) -> Result<()> {
        let (db, folder) = self.begin()?;
        remove(&db, folder, "SELECT id FROM copies WHERE url = ?", [url])?;
        db.prepare_cached("DELETE FROM writes WHERE time < ?")?
            .execute([micros(time - WRITES_LAST)])?;
        db.prepare_cached("INSERT OR REPLACE INTO writes VALUES (?, ?)")?
            .execute(params![url, micros(time)])?;
        Ok(db.commit()?)
    }

    pub fn clear_host(&mut self, host: &str) -> Result<()> {
        loop {
            let _locks = suspend::defer();
            let (db, folder) = self.begin()?;
            let some = "SELECT id FROM copies WHERE host = ? LIMIT ?";
            if remove(&db, folder, some, params![host, ROWS_PER_STEP])? == 0 {
                return Ok(());
            }
            db.commit()?;
        }
    }

    pub fn totals(&self) -> Result<Totals> {
        let mut query = self
            .db
            .prepare_cached("SELECT entries, bytes FROM totals")?;
        let (entries, bytes) = query.query_row([], |row| row.try_into())?;
        Ok(Totals { entries, bytes })
    }

    pub fn totals_of(&self, host: &str) -> Result<Totals> {
        let query =
            "SELECT ifnull(sum(is_page), 0), ifnull(sum(bytes), 0) FROM copies WHERE host = ?";
        let (entries, bytes) = self.db.query_row(query, [host], |row| row.try_into())?;
        Ok(Totals { entries, bytes })
    }

    pub(super) fn begin(&mut self) -> Result<(Transaction<'_>, &Path)> {
        let transaction = self
            .db
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        Ok((transaction, &self.folder))
    }
}

/// Whether its URL was written to, or a later answer was kept, since it was asked for.
fn is_outdated(db: &Connection, copy: &NewCopy) -> Result<bool> {
    let Entry { key, stored, .. } = &copy.entry;
    // No write concerns kept rules, which may well be what the index was created for.
    let all_urls = copy.is_page.then_some(ANY_URL);
    let now = SystemTime::now();
    // What lies in the future was noted before the clock was set back.
    let mut query = db.prepare_cached(
        "SELECT 1 FROM writes WHERE url IN (?1, ?6) AND time BETWEEN ?4 AND ?5
         UNION ALL
         SELECT 1 FROM copies WHERE url = ?1 AND audience = ?2 AND variant = ?3 AND requested > ?4 AND requested <= ?5",
    )?;
    let (since, until) = (micros(stored.requested), micros(now));
    Ok(stored.requested < now - WRITES_LAST
        || query.exists(params![
            key.url,
            key.audience,
            key.variant,
            since,
            until,
            all_urls
        ])?)
}

/// Removes the copies whose ids a query gives, and counts them.
pub(super) fn remove(
    db: &Connection,
    folder: &Path,
    query: &str,
    arguments: impl Params,
) -> Result<usize> {
    let mut count = 0;
    for id in ids(db, query, arguments)? {
        files::remove(folder, id);
        count += db
            .prepare_cached("DELETE FROM copies WHERE id = ?")?
            .execute([id])?;
    }
    Ok(count)
}

fn ids(db: &Connection, query: &str, arguments: impl Params) -> rusqlite::Result<Vec<i64>> {
    db.prepare_cached(query)?
        .query_map(arguments, |row| row.get(0))?
        .collect()
}
