//! Opens the database. A file that is not this format is never written to.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::{RecordError, Result};
use crate::database::{Contents, Format, create_private, patiently};

/// The id reads "cgR1".
const FORMAT: Format = Format { application_id: 0x6367_5231, version: 1 };
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub fn open_for_writing(path: &Path) -> Result<Connection> {
    patiently(BUSY_TIMEOUT, RecordError::is_busy, || open_or_create(path))
}

fn open_or_create(path: &Path) -> Result<Connection> {
    create_private(path)?;
    let mut connection = connect(path)?;
    if !has_tables(&connection)? {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have been quicker.
        if !has_tables(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            FORMAT.stamp(&transaction)?;
        }
        transaction.commit()?;
    }
    // With WAL this loses nothing when the process dies, and stays consistent when the power fails.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -8192;")?;
    Ok(connection)
}

/// Where nothing was recorded yet, an empty record.
pub fn open_for_reading(path: &Path) -> Result<Connection> {
    if path.try_exists()? {
        let connection = connect(path)?;
        connection.execute_batch("PRAGMA query_only = ON")?;
        if has_tables(&connection)? {
            return Ok(connection);
        }
    }
    let empty = Connection::open_in_memory()?;
    empty.execute_batch(include_str!("schema.sql"))?;
    Ok(empty)
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// False for a new file, and an error for any that is not ours to use.
fn has_tables(connection: &Connection) -> Result<bool> {
    match FORMAT.recognise(connection)? {
        Contents::Ours => Ok(true),
        Contents::Empty => Ok(false),
        Contents::Newer => Err(RecordError::Newer),
        Contents::Foreign => Err(RecordError::NotOurs),
    }
}
