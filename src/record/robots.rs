//! The versions of each origin's robots.txt.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use rusqlite::{Connection, OptionalExtension, params};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::row::{Row, serialize_time};
use super::{Reader, Result, changes};
use crate::rules::robots::{MAX_NAMES, plain_text};

/// In milliseconds.
const CLOCK_SLACK: i64 = 1000;
const MAX_VERSIONS: i64 = 200;
pub const COLUMNS: &str = "id, host, origin, digest, first_seen, last_seen, change";

/// One successful fetch.
#[derive(Deserialize, Serialize)]
pub struct Sighting {
    pub host: String,
    pub origin: String,
    /// The agent's name in lower case, or empty if it has none.
    pub name: String,
    pub digest: i64,
    /// `None` after a 304, unless the text was at hand.
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub body: Option<Vec<u8>>,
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
    /// `None` for the first that an agent name was served.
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

/// Sites serve different files to different names, so a change is counted within one name.
pub fn store(db: &Connection, sighting: &Sighting) -> Result<()> {
    if is_overtaken(db, sighting)? {
        return store_overtaken(db, sighting);
    }
    let before = last_served(db, sighting)?;
    let known = match before {
        Some((id, digest)) if digest == sighting.digest => Some(id),
        _ => served_to_another(db, sighting, before.map(|(id, _)| id))?,
    };
    let version = match (known, &sighting.body) {
        (Some(id), _) => {
            db.prepare_cached(
                "UPDATE robots_versions SET last_seen = max(last_seen, ?) WHERE id = ?",
            )?
            .execute([sighting.time, id])?;
            id
        }
        (None, Some(body)) => add_version(db, sighting, body, before.map(|(_, digest)| digest))?,
        (None, None) => return Ok(()),
    };
    let Sighting {
        origin, name, time, ..
    } = sighting;
    db.prepare_cached("REPLACE INTO robots_names VALUES (?, ?, ?, ?)")?
        .execute(params![origin, name, version, time])?;
    let forget_oldest = "DELETE FROM robots_names WHERE origin = ?1 AND name IN (
        SELECT name FROM robots_names WHERE origin = ?1 ORDER BY last_seen DESC LIMIT -1 OFFSET ?2)";
    db.prepare_cached(forget_oldest)?
        .execute(params![origin, MAX_NAMES as i64])?;
    Ok(())
}

/// Whether the record knows of a later fetch by this name, as when a replica catches up.
fn is_overtaken(db: &Connection, sighting: &Sighting) -> Result<bool> {
    // A time that is still to come shows that the clock was set back.
    let mut query = db.prepare_cached(
        "SELECT 1 FROM robots_names WHERE (origin, name) = (?, ?) AND last_seen > ? AND last_seen <= ?",
    )?;
    let Sighting {
        origin, name, time, ..
    } = sighting;
    Ok(query.exists(params![origin, name, time, super::now() + CLOCK_SLACK])?)
}

/// Fills in the past, and leaves alone what the name was served last.
fn store_overtaken(db: &Connection, sighting: &Sighting) -> Result<()> {
    let Sighting {
        host,
        origin,
        digest,
        time,
        ..
    } = sighting;
    let widened = db.execute(
        "UPDATE robots_versions SET first_seen = min(first_seen, ?4), last_seen = max(last_seen, ?4)
         WHERE id = (SELECT id FROM robots_versions WHERE (host, origin, digest) = (?1, ?2, ?3)
            ORDER BY max(first_seen - ?4, ?4 - last_seen) LIMIT 1)",
        params![host, origin, digest, time],
    )?;
    if let Some(body) = sighting.body.as_ref().filter(|_| widened == 0) {
        let query =
            "SELECT digest FROM robots_versions WHERE (host, origin) = (?, ?) AND first_seen <= ?
            ORDER BY first_seen DESC LIMIT 1";
        let before = db.query_row(query, params![host, origin, time], |row| row.get(0));
        add_version(db, sighting, body, before.optional()?)?;
    }
    Ok(())
}

/// The id and the digest of the version that this name was served before.
fn last_served(db: &Connection, sighting: &Sighting) -> Result<Option<(i64, i64)>> {
    let query = "SELECT id, digest FROM robots_names AS names
        JOIN robots_versions AS versions ON id = version AND versions.origin = names.origin
        WHERE names.origin = ?1 AND name IN (?2, '*') ORDER BY name = '*' LIMIT 1";
    let mut query = db.prepare_cached(query)?;
    let found = query.query_row([&sighting.origin, &sighting.name], |row| row.try_into());
    Ok(found.optional()?)
}

/// The version with this text, if another name met it first. One edit is one change, however many see it.
fn served_to_another(
    db: &Connection,
    sighting: &Sighting,
    before: Option<i64>,
) -> Result<Option<i64>> {
    let query = "SELECT id FROM robots_names AS names
        JOIN robots_versions AS versions ON id = version AND versions.origin = names.origin
        WHERE names.origin = ?1 AND digest = ?2 AND (?3 ISNULL OR (id > ?3 AND change NOT NULL))
        ORDER BY id DESC LIMIT 1";
    let arguments = params![sighting.origin, sighting.digest, before];
    let mut query = db.prepare_cached(query)?;
    Ok(query.query_row(arguments, |row| row.get(0)).optional()?)
}

/// Returns its id. `before` is the digest of the text that it replaces.
fn add_version(
    db: &Connection,
    sighting: &Sighting,
    body: &[u8],
    before: Option<i64>,
) -> Result<i64> {
    let Sighting {
        host,
        origin,
        digest,
        time,
        ..
    } = sighting;
    let before = before.map(|before| text(db, before)).transpose()?;
    let change = before.map(|before| changes::describe(&before, &plain_text(body)));
    db.prepare_cached("INSERT OR IGNORE INTO robots_texts VALUES (?, ?)")?
        .execute(params![digest, body])?;
    let mut insert =
        db.prepare_cached("INSERT INTO robots_versions VALUES (NULL, ?1, ?2, ?3, ?4, ?4, ?5)")?;
    Ok(insert.insert(params![host, origin, digest, time, change])?)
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

fn to_base64<S: Serializer>(body: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    let text = body.as_ref().map(|body| BASE64_STANDARD.encode(body));
    text.serialize(serializer)
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    let body = text.map(|text| BASE64_STANDARD.decode(text));
    body.transpose().map_err(D::Error::custom)
}

impl Reader {
    /// Newest first. Beyond the latest few hundred, only the one with this id or digest.
    pub fn versions(&self, host: &str, also: Option<i64>) -> Result<Vec<Version>> {
        let query = format!(
            "SELECT * FROM (SELECT {COLUMNS} FROM robots_versions WHERE host = ?1 ORDER BY id DESC LIMIT {MAX_VERSIONS})
             UNION SELECT * FROM (SELECT {COLUMNS} FROM robots_versions WHERE host = ?1 AND ?2 IN (id, digest) LIMIT 1) ORDER BY id DESC"
        );
        Ok(self
            .db
            .prepare(&query)?
            .query_map(params![host, also], Version::read)?
            .collect::<Result<_, _>>()?)
    }

    /// The version by which a request was judged: its origin's, with that text, at that time.
    pub fn version_of(&self, row: &Row) -> Result<Option<Version>> {
        // The fetch may have been recorded a little later, or by another process only much later.
        let mut query = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM robots_versions WHERE (host, origin, digest) = (?1, ?2, ?3)
             ORDER BY first_seen > ?4, abs(first_seen - ?4), id DESC LIMIT 1"
        ))?;
        let values = params![row.host, row.origin(), row.robots, row.at()];
        Ok(query.query_row(values, Version::read).optional()?)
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
