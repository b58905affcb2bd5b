//! Copies of robots.txt in the local store. If it fails, the file is simply fetched again.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rusqlite::{OptionalExtension, Row, Transaction, params};
use tokio::sync::Mutex;

use super::pace_file::{PaceFile, from_nanos, to_nanos};
use super::patience::{PATIENCE, Pulse};
use super::{Moment, StoreError, sweep};
use crate::rules::robots::{MAX_AGE, MAX_NAMES};
use crate::rules::robots_fetch::Setback;

/// Stands for every name that has no copy of its own. No agent is called so.
pub const ANY_NAME: &str = "*";
/// Large files could fill a disk before the next sweep is due.
const SWEEP_AFTER_BYTES: usize = 64 * 1024 * 1024;

pub struct SharedRobots {
    file: Arc<Mutex<PaceFile>>,
    pulse: Pulse,
    saved_bytes: AtomicUsize,
}

/// One agent name's copy of an origin's robots.txt. Times are ages, since processes share no clock.
#[derive(Default)]
pub struct SharedCopy {
    pub good: Option<SharedFile>,
    /// How the last fetch ended if it brought no file, and how long ago.
    pub setback: Option<(Duration, Setback)>,
    /// Whether it comes from format 1, which does not say what name fetched it.
    pub is_inherited: bool,
    /// Whether any answer from the origin has named nginx as its server.
    pub is_nginx: bool,
}

/// A last good file, without its text.
pub struct SharedFile {
    pub digest: i64,
    pub age: Duration,
    pub validators: String,
}

impl SharedRobots {
    pub(super) fn new(path: PathBuf) -> Self {
        let file = PaceFile::new(path);
        Self {
            pulse: file.pulse.clone(),
            file: Arc::new(Mutex::new(file)),
            saved_bytes: AtomicUsize::new(0),
        }
    }

    pub async fn load(&self, route: String, name: String) -> Option<SharedCopy> {
        let find = move |transaction: &Transaction, Moment { now, .. }| {
            let query = "SELECT robots_texts.digest, fetched_at, validators, setback, setback_at, name = ?3,
                    (SELECT max(is_nginx) FROM robots_copies WHERE route = ?1)
                FROM robots_copies LEFT JOIN robots_texts USING (digest)
                WHERE route = ?1 AND name IN (?2, ?3) ORDER BY name = ?3 LIMIT 1";
            transaction
                .prepare_cached(query)?
                .query_row([&route, &name, ANY_NAME], |row| read_copy(row, now))
                .optional()
        };
        self.with(move |file| file.read(find)).await?
    }

    pub async fn text(&self, digest: i64) -> Option<Vec<u8>> {
        let find = move |transaction: &Transaction, _| {
            transaction
                .prepare_cached("SELECT text FROM robots_texts WHERE digest = ?")?
                .query_row([digest], |row| row.get(0))
        };
        self.with(move |file| file.read(find)).await
    }

    /// `text` is that of the good file, if it has just been fetched.
    pub async fn save(&self, route: String, name: String, copy: SharedCopy, text: Option<Bytes>) {
        let size = text.as_ref().map_or(0, Bytes::len);
        if self.saved_bytes.fetch_add(size, Ordering::Relaxed) > SWEEP_AFTER_BYTES {
            self.saved_bytes.store(0, Ordering::Relaxed);
            self.with(|file| {
                sweep::start(file.path());
                Ok(())
            })
            .await;
        }
        self.write(move |transaction, moment| {
            if let Some((file, text)) = copy.good.as_ref().zip(text) {
                transaction
                    .prepare_cached("INSERT OR IGNORE INTO robots_texts VALUES (?, ?)")?
                    .execute(params![file.digest, &text[..]])?;
            }
            write_copy(transaction, moment.now, &route, &name, &copy)?;
            let forget_oldest = "DELETE FROM robots_copies WHERE rowid IN (
                SELECT rowid FROM robots_copies WHERE route = ?1 AND name != ?2
                ORDER BY updated_at DESC LIMIT -1 OFFSET ?3)";
            transaction.prepare_cached(forget_oldest)?.execute(params![
                route,
                ANY_NAME,
                MAX_NAMES as i64
            ])
        })
        .await;
    }

    pub async fn note_nginx(&self, route: String) {
        let note = "UPDATE robots_copies SET is_nginx = 1 WHERE route = ?";
        self.write(move |transaction, _| transaction.execute(note, [route]))
            .await;
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T> + Send + 'static,
    ) -> Option<T> {
        self.with(move |file| file.write(work)).await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut PaceFile) -> Result<T, StoreError> + Send + 'static,
    ) -> Option<T> {
        let attempt = async {
            let mut file = self.file.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || work(&mut file).ok())
                .await
                .ok()?
        };
        self.pulse.wait_for(attempt, PATIENCE, || false).await?
    }
}

fn read_copy(row: &Row, now: Duration) -> rusqlite::Result<SharedCopy> {
    let age = |column: &str| -> rusqlite::Result<_> {
        let time: Option<i64> = row.get(column)?;
        let age = time.map(|time| now.saturating_sub(from_nanos(time)));
        Ok(age.filter(|age| *age < MAX_AGE))
    };
    let good = match (row.get("digest")?, age("fetched_at")?) {
        (Some(digest), Some(age)) => Some(SharedFile {
            digest,
            age,
            validators: row.get("validators")?,
        }),
        _ => None,
    };
    let setback: Option<String> = row.get("setback")?;
    let setback = setback.and_then(|json| serde_json::from_str(&json).ok());
    Ok(SharedCopy {
        good,
        setback: age("setback_at")?.zip(setback),
        is_inherited: row.get(5)?,
        is_nginx: row.get(6)?,
    })
}

fn write_copy(
    transaction: &Transaction,
    now: Duration,
    route: &str,
    name: &str,
    copy: &SharedCopy,
) -> rusqlite::Result<usize> {
    let time = |age| to_nanos(now.saturating_sub(age));
    let good = copy.good.as_ref();
    let setback = copy.setback.as_ref();
    let upsert = "INSERT INTO robots_copies VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE
        SET (digest, fetched_at, validators, setback, setback_at, is_nginx) = (?3, ?4, ?5, ?6, ?7, is_nginx OR ?8)";
    transaction.prepare_cached(upsert)?.execute(params![
        route,
        name,
        good.map(|file| file.digest),
        good.map(|file| time(file.age)),
        good.map(|file| &file.validators),
        setback.map(|(_, setback)| to_json(setback)),
        setback.map(|(age, _)| time(*age)),
        copy.is_nginx,
    ])
}

pub fn to_json(setback: &Setback) -> String {
    serde_json::to_string(setback).expect("it holds only numbers and text")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn save(shared: &SharedRobots, name: &str, digest: i64) {
        let copy = SharedCopy {
            good: Some(SharedFile {
                digest,
                age: Duration::ZERO,
                validators: String::new(),
            }),
            ..SharedCopy::default()
        };
        let text = Bytes::from(digest.to_string());
        shared.save("a".into(), name.into(), copy, Some(text)).await;
    }

    async fn good(shared: &SharedRobots, name: &str) -> Option<SharedFile> {
        shared.load("a".into(), name.into()).await?.good
    }

    #[tokio::test]
    async fn a_copy_keeps_its_real_age_and_goes_after_24_hours() {
        let folder = tempfile::tempdir().unwrap();
        let shared = SharedRobots::new(folder.path().join("pace.db"));
        let pass = |hours| {
            shared.write(move |transaction, _| {
                transaction.execute("UPDATE clock SET now = now + ?", [to_nanos(HOUR * hours)])
            })
        };
        save(&shared, "bot", 1).await;
        pass(23).await.unwrap();
        let age = good(&shared, "bot").await.unwrap().age;
        assert!(age >= HOUR * 23 && age < HOUR * 24);
        pass(1).await.unwrap();
        assert!(good(&shared, "bot").await.is_none());
    }

    #[tokio::test]
    async fn the_latest_32_names_are_kept_and_a_text_goes_with_its_last_copy() {
        let folder = tempfile::tempdir().unwrap();
        let shared = SharedRobots::new(folder.path().join("pace.db"));
        for (name, digest) in [("first", 1), ("second", 2), ("third", 2), ("second", 3)] {
            save(&shared, name, digest).await;
        }
        assert_eq!(shared.text(2).await.unwrap(), b"2");
        save(&shared, "third", 3).await;
        assert_eq!(shared.text(2).await, None);
        for number in 0..MAX_NAMES - 2 {
            save(&shared, &number.to_string(), 3).await;
        }
        assert!(good(&shared, "first").await.is_none() && shared.text(1).await.is_none());
        assert_eq!(good(&shared, "second").await.unwrap().digest, 3);
    }
}
