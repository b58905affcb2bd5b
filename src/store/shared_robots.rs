//! Copies of robots.txt in the local store. If it fails, the file is simply fetched again.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rusqlite::{OptionalExtension, Transaction, params};
use tokio::sync::Mutex;

use super::pace_file::{PaceFile, from_nanos, to_nanos};
use super::{Moment, PATIENCE, StoreError, sweep};
use crate::rules::robots::MAX_AGE;

const UNSHARED_FOR: Duration = Duration::from_secs(35 * 24 * 60 * 60);
/// Large files could fill a disk before the next sweep is due.
const SWEEP_AFTER_BYTES: usize = 64 * 1024 * 1024;

pub struct SharedRobots {
    file: Arc<Mutex<PaceFile>>,
    saved_bytes: AtomicUsize,
}

#[derive(Default)]
pub struct SharedCopy {
    /// The last good copy, and its age.
    pub good: Option<(Vec<u8>, Duration)>,
    /// Why the site asked to be left alone, and for how much longer.
    pub failure: Option<(String, Duration)>,
}

impl SharedRobots {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            file: Arc::new(Mutex::new(PaceFile::new(path))),
            saved_bytes: AtomicUsize::new(0),
        }
    }

    pub async fn load(&self, origin: String) -> SharedCopy {
        let find = move |transaction: &Transaction, Moment { now, .. }| {
            let query = "SELECT iif(unshared_until < ?2, text, NULL), fetched_at, cause, failed_until FROM robots WHERE origin = ?1";
            let read = |row: &rusqlite::Row| {
                let time = |column| {
                    row.get(column)
                        .map(|time: Option<i64>| time.map(from_nanos))
                };
                let age = time(1)?
                    .map(|fetched| now.saturating_sub(fetched))
                    .filter(|age| *age < MAX_AGE);
                let left = time(3)?.and_then(|until| until.checked_sub(now));
                Ok(SharedCopy {
                    good: row.get::<_, Option<_>>(0)?.zip(age),
                    failure: row.get::<_, Option<_>>(2)?.zip(left),
                })
            };
            transaction
                .prepare_cached(query)?
                .query_row(params![origin, to_nanos(now)], read)
                .optional()
        };
        self.with(move |file| file.read(find))
            .await
            .flatten()
            .unwrap_or_default()
    }

    pub async fn save_rules(&self, origin: String, text: Bytes) {
        if self.saved_bytes.fetch_add(text.len(), Ordering::Relaxed) > SWEEP_AFTER_BYTES {
            self.saved_bytes.store(0, Ordering::Relaxed);
            self.with(|file| {
                sweep::start(file.path());
                Ok(())
            })
            .await;
        }
        self.write(move |transaction, moment| {
            transaction.execute(
                "INSERT INTO robots (origin, fetched_at, text) VALUES (?1, ?2, ?3)
                 ON CONFLICT DO UPDATE SET fetched_at = ?2, text = ?3, failed_until = NULL",
                params![origin, to_nanos(moment.now), &text[..]],
            )
        })
        .await;
    }

    pub async fn save_failure(&self, origin: String, cause: String, retry_after: Duration) {
        self.write(move |transaction, moment| {
            transaction.execute(
                "INSERT INTO robots (origin, failed_until, cause) VALUES (?1, ?2, ?3)
                 ON CONFLICT DO UPDATE SET failed_until = ?2, cause = ?3",
                params![origin, to_nanos(moment.now + retry_after), cause],
            )
        })
        .await;
    }

    /// For a site that has shut an agent out, which another agent's copy must not let back in.
    pub async fn stop_sharing(&self, origin: String) {
        self.write(move |transaction, moment| {
            transaction.execute(
                "INSERT INTO robots (origin, unshared_until) VALUES (?1, ?2)
                 ON CONFLICT DO UPDATE SET unshared_until = ?2",
                params![origin, to_nanos(moment.now + UNSHARED_FOR)],
            )
        })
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
        tokio::time::timeout(PATIENCE, attempt).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_copy_keeps_its_real_age_and_goes_after_24_hours() {
        let folder = tempfile::tempdir().unwrap();
        let shared_robots = SharedRobots::new(folder.path().join("pace.db"));
        let hour = Duration::from_secs(3600);
        let pass = |hours| {
            shared_robots.write(move |transaction, _| {
                transaction.execute("UPDATE clock SET now = now + ?", [to_nanos(hour * hours)])
            })
        };
        shared_robots.save_rules("a".into(), "rules".into()).await;
        pass(23).await.unwrap();
        let (text, age) = shared_robots.load("a".into()).await.good.unwrap();
        assert!(text == b"rules" && age >= hour * 23 && age < hour * 24);
        pass(1).await.unwrap();
        assert!(shared_robots.load("a".into()).await.good.is_none());
    }
}
