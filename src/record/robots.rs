//! The versions of each origin's robots.txt.

use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use super::row::serialize_time;
use super::{Reader, Result, changes};
use crate::rules::robots::plain_text;

const MAX_VERSIONS: i64 = 200;
pub const COLUMNS: &str = "id, host, origin, digest, first_seen, last_seen, change";

/// One successful fetch.
pub struct Sighting {
    pub host: String,
    pub origin: String,
    pub digest: i64,
    pub body: Vec<u8>,
    pub time: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Version {
    #[serde(skip)]
    pub id: i64,
    pub host: String,
    pub origin: String,
    #[serde(skip)]
    pub digest: i64,
    #[serde(serialize_with = "serialize_time")]
    pub first_seen: i64,
    #[serde(serialize_with = "serialize_time")]
    pub last_seen: i64,
    /// `None` for an origin's first.
    pub change: Option<String>,
}

impl Version {
    pub(super) fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let (id, host, origin, digest, first_seen, last_seen, change) = row.try_into()?;
        Ok(Self {
            id,
            host,
            origin,
            digest,
            first_seen,
            last_seen,
            change,
        })
    }
}

pub fn store(
    db: &Connection,
    Sighting {
        host,
        origin,
        digest,
        body,
        time,
    }: &Sighting,
) -> Result<()> {
    let mut latest = db.prepare_cached("SELECT id, digest FROM robots_versions WHERE host = ? AND origin = ? ORDER BY id DESC LIMIT 1")?;
    let change = match latest
        .query_row([host, origin], |row| <(i64, i64)>::try_from(row))
        .optional()?
    {
        Some((id, before)) if before == *digest => {
            db.prepare_cached("UPDATE robots_versions SET last_seen = ? WHERE id = ?")?
                .execute([*time, id])?;
            return Ok(());
        }
        Some((_, before)) => Some(changes::describe(&text(db, before)?, &plain_text(body))),
        None => None,
    };
    db.prepare_cached("INSERT OR IGNORE INTO robots_texts VALUES (?, ?)")?
        .execute(params![digest, body])?;
    db.prepare_cached("INSERT INTO robots_versions VALUES (NULL, ?1, ?2, ?3, ?4, ?4, ?5)")?
        .execute(params![host, origin, digest, time, change])?;
    Ok(())
}

fn text(db: &Connection, digest: i64) -> Result<String> {
    let body: Option<Vec<u8>> = db
        .query_row(
            "SELECT body FROM robots_texts WHERE digest = ?",
            [digest],
            |row| row.get(0),
        )
        .optional()?;
    Ok(plain_text(&body.unwrap_or_default()))
}

impl Reader {
    /// Newest first. Beyond the latest few hundred, only the one with this digest.
    pub fn versions(&self, host: &str, also: Option<i64>) -> Result<Vec<Version>> {
        let query = format!(
            "SELECT * FROM (SELECT {COLUMNS} FROM robots_versions WHERE host = ?1 ORDER BY id DESC LIMIT {MAX_VERSIONS})
             UNION SELECT * FROM (SELECT {COLUMNS} FROM robots_versions WHERE host = ?1 AND digest = ?2 LIMIT 1) ORDER BY id DESC"
        );
        Ok(self
            .db
            .prepare(&query)?
            .query_map(params![host, also], Version::read)?
            .collect::<Result<_, _>>()?)
    }

    /// The text, and for each line how many requests it decided.
    pub fn robots_txt(&self, version: &Version) -> Result<(String, HashMap<u32, i64>)> {
        let mut hits = self
            .db
            .prepare("SELECT line, count FROM rule_hits WHERE host = ? AND digest = ?")?;
        let hits = hits.query_map(params![version.host, version.digest], |row| row.try_into())?;
        Ok((
            text(&self.db, version.digest)?,
            hits.collect::<Result<_, _>>()?,
        ))
    }
}
