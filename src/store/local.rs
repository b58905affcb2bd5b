//! Ledgers in a SQLite file. A file that is not this format is never written to.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params,
};

use super::clock::Reading;
use super::{Backend, Edit, Moment, StoreError, shelf};
use crate::database::{Contents, Format, create_private};

/// The id reads "cgP1".
const FORMAT: Format = Format { application_id: 0x6367_5031, version: 1 };
const BUSY_TIMEOUT: Duration = Duration::from_millis(1500);
const PRUNE_EVERY: Duration = Duration::from_secs(60);
const NOT_OURS: &str = "it is damaged or not a pace store; stop every crawlgate that uses it, and delete it with its -wal and -shm files";

pub struct Local {
    path: PathBuf,
    connection: Option<Connection>,
    /// Of the file that was last opened.
    file_id: Option<u64>,
}

impl Local {
    pub fn new(path: PathBuf) -> Self {
        Self { path, connection: None, file_id: None }
    }

    /// Runs `work` with the write lock, so that the clock's readings are in the commits' order.
    pub fn with<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        // Writing on to a deleted file would hide this process from the others.
        let is_replaced = self.file_id.is_some() && self.file_id != file_id(&self.path);
        let kept = self.connection.take().filter(|_| !is_replaced);
        let connection =
            self.connection.insert(kept.map_or_else(|| open_patiently(&self.path), Ok)?);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let moment = advance_clock(&transaction, is_replaced)?;
        let result = work(&transaction, moment)?;
        transaction.commit()?;
        if is_replaced || self.file_id.is_none() {
            self.file_id = file_id(&self.path);
        }
        Ok(result)
    }
}

impl Backend for Local {
    fn transact(&mut self, hosts: &[&str], edit: &mut Edit) -> Result<(), StoreError> {
        self.with(|transaction, moment| {
            let mut read = transaction.prepare_cached("SELECT ledger FROM hosts WHERE host = ?")?;
            let mut write = transaction.prepare_cached("REPLACE INTO hosts VALUES (?, ?, ?)")?;
            for (index, host) in hosts.iter().enumerate() {
                let old: Option<String> = read.query_row([host], |row| row.get(0)).optional()?;
                let (new, keep_for) = edit(index, moment, old.as_deref());
                write.execute(params![host, new, to_nanos(moment.now + keep_for)])?;
            }
            Ok(())
        })
    }

    fn heartbeat(&self) -> Duration {
        PRUNE_EVERY
    }
}

pub fn to_nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

pub fn from_nanos(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

fn advance_clock(transaction: &Transaction, has_lost_data: bool) -> rusqlite::Result<Moment> {
    let (then, earlier, lost_at, mut pruned_at): (i64, _, Option<i64>, i64) = transaction
        .prepare_cached("SELECT now, boot, since_boot, wall, lost_at, pruned_at FROM clock")?
        .query_row([], |row| {
            let reading = Reading { boot: row.get(1)?, since_boot: row.get(2)?, wall: row.get(3)? };
            Ok((row.get(0)?, reading, row.get(4)?, row.get(5)?))
        })?;
    let reading = Reading::now();
    let now = then.saturating_add(reading.since(&earlier));
    let lost_at = if has_lost_data { Some(now) } else { lost_at };
    if now.saturating_sub(pruned_at) >= to_nanos(PRUNE_EVERY) {
        pruned_at = now;
        transaction.execute("DELETE FROM hosts WHERE expires < ?", [now])?;
        shelf::prune(transaction, now)?;
    }
    transaction
        .prepare_cached("UPDATE clock SET (now, boot, since_boot, wall, lost_at, pruned_at) = (?, ?, ?, ?, ?, ?)")?
        .execute(params![now, reading.boot, reading.since_boot, reading.wall, lost_at, pruned_at])?;
    Ok(Moment { now: from_nanos(now), lost_at: lost_at.map(from_nanos) })
}

/// SQLite does not wait for another process that is creating the file.
fn open_patiently(path: &Path) -> Result<Connection, StoreError> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match open(path) {
            Err(StoreError::Down(_)) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10 + getrandom::u64().unwrap_or(0) % 40));
            }
            opened => return opened,
        }
    }
}

fn open(path: &Path) -> Result<Connection, StoreError> {
    create_private(path).map_err(|error| StoreError::Down(error.to_string()))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // With WAL this loses nothing when the process dies.
    connection
        .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;")?;
    if !has_tables(&connection)? {
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have been quicker.
        if !has_tables(&transaction)? {
            transaction.execute_batch(include_str!("local.sql"))?;
            let Reading { boot, since_boot, wall } = Reading::now();
            transaction.execute(
                "INSERT INTO clock VALUES (?3, ?1, ?2, ?3, NULL, ?3)",
                params![boot, since_boot, wall],
            )?;
            FORMAT.stamp(&transaction)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

/// False for a new file, and an error for any that is not ours to use.
fn has_tables(connection: &Connection) -> Result<bool, StoreError> {
    match FORMAT.recognise(connection)? {
        Contents::Ours => Ok(true),
        Contents::Empty => Ok(false),
        Contents::Newer => Err(StoreError::newer()),
        Contents::Foreign => Err(StoreError::Unusable(NOT_OURS.into())),
    }
}

#[cfg(unix)]
fn file_id(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|file| std::os::unix::fs::MetadataExt::ino(&file))
}

/// Here an open file cannot be deleted.
#[cfg(not(unix))]
fn file_id(_: &Path) -> Option<u64> {
    None
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                Self::Unusable(NOT_OURS.into())
            }
            _ => Self::Down(error.to_string()),
        }
    }
}
