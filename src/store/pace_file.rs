//! The local store's SQLite file, and its clock.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::clock::Reading;
use super::{Moment, StoreError, migrate_robots};
use crate::database::{Format, Identity, OpenError, identity, is_damage};

const FORMAT: Format = Format {
    // It reads "cgP1".
    application_id: 0x6367_5031,
    busy_timeout: Duration::from_millis(1500),
    first_pragmas: "",
    migrations: &[create_tables, migrate_robots::migrate],
};
/// Within one boot, any reading gives the same time. Across a reboot, an older one only lengthens gaps.
const CLOCK_KEEPS_FOR: Duration = Duration::from_secs(1);
const NOT_OURS: &str = "it is damaged or not a pace store; stop every crawlgate that uses it, and delete it with its -wal and -shm files";

pub struct PaceFile {
    path: PathBuf,
    connection: Option<Connection>,
    /// Of the file that was last opened.
    file_id: Identity,
}

impl PaceFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            connection: None,
            file_id: None,
        }
    }

    /// Runs `work` with the write lock, so that the clock's readings are in the commits' order.
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.write_with(Duration::ZERO, work)
    }

    /// The same for turns, which are spared the clock's page in most commits.
    pub fn write_often<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.write_with(CLOCK_KEEPS_FOR, work)
    }

    fn write_with<T>(
        &mut self,
        clock_keeps_for: Duration,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        // SQLite makes a writer wait by sleeping, for far longer than a commit takes. Its own lock
        // still decides, so nobody waits here through another's slow checkpoint.
        static WRITER: Mutex<()> = Mutex::new(());
        let _turn = WRITER.try_lock_for(Duration::from_millis(10));
        let is_replaced = self.is_replaced();
        let transaction = self
            .connection(is_replaced)?
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut clock = Clock::read(&transaction)?;
        if is_replaced {
            clock.lost_at = Some(clock.now);
        }
        if is_replaced || clock.stored_age.is_none_or(|age| age >= clock_keeps_for) {
            clock.write(&transaction)?;
        }
        let result = work(&transaction, clock.moment())?;
        transaction.commit()?;
        if is_replaced || self.file_id.is_none() {
            self.file_id = identity(&self.path);
        }
        Ok(result)
    }

    /// Holds up no writer.
    pub fn read<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        // A file that is new to this process is first made known, or found to have lost data.
        if self.file_id.is_none() || self.is_replaced() {
            self.write(|_, _| Ok(()))?;
        }
        let transaction = self.connection(false)?.transaction()?;
        Ok(work(&transaction, Clock::read(&transaction)?.moment())?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writing on to a deleted file would hide this process from the others.
    fn is_replaced(&self) -> bool {
        self.file_id.is_some() && self.file_id != identity(&self.path)
    }

    fn connection(&mut self, is_replaced: bool) -> Result<&mut Connection, StoreError> {
        let kept = self.connection.take().filter(|_| !is_replaced);
        let open = || FORMAT.open_for_writing(&self.path);
        Ok(self.connection.insert(kept.map_or_else(open, Ok)?))
    }
}

pub fn to_nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

pub fn from_nanos(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// The times in the `clock` table's one row, as of now.
struct Clock {
    now: i64,
    reading: Reading,
    lost_at: Option<i64>,
    /// The age of the stored row, if it is of this boot.
    stored_age: Option<Duration>,
}

impl Clock {
    fn read(transaction: &Transaction) -> rusqlite::Result<Self> {
        let mut query =
            transaction.prepare_cached("SELECT now, boot, since_boot, wall, lost_at FROM clock")?;
        let (then, boot, since_boot, wall, lost_at): (i64, _, _, _, _) =
            query.query_row([], |row| row.try_into())?;
        let reading = Reading::now();
        let stored = Reading {
            boot,
            since_boot,
            wall,
        };
        let age = reading.since(&stored);
        Ok(Self {
            now: then.saturating_add(age),
            stored_age: reading.is_of_same_boot(&stored).then(|| from_nanos(age)),
            reading,
            lost_at,
        })
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<usize> {
        let Self {
            now,
            reading:
                Reading {
                    boot,
                    since_boot,
                    wall,
                },
            lost_at,
            ..
        } = self;
        transaction
            .prepare_cached(
                "UPDATE clock SET (now, boot, since_boot, wall, lost_at) = (?, ?, ?, ?, ?)",
            )?
            .execute(params![now, boot, since_boot, wall, lost_at])
    }

    fn moment(&self) -> Moment {
        Moment {
            now: from_nanos(self.now),
            lost_at: self.lost_at.map(from_nanos),
        }
    }
}

fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("pace_file.sql"))?;
    let Reading {
        boot,
        since_boot,
        wall,
    } = Reading::now();
    connection
        .execute(
            "INSERT INTO clock VALUES (?3, ?1, ?2, ?3, NULL, ?3)",
            params![boot, since_boot, wall],
        )
        .map(drop)
}

impl From<OpenError> for StoreError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Newer => Self::newer(),
            OpenError::Foreign => Self::Unusable(NOT_OURS.into()),
            OpenError::Io(error) => Self::Down(error.to_string()),
            OpenError::Sqlite(error) => error.into(),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        if is_damage(&error) {
            Self::Unusable(NOT_OURS.into())
        } else {
            Self::Down(error.to_string())
        }
    }
}
