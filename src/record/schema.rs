//! The record's format, and how it is opened.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::ffi::SQLITE_IOERR_SHMSIZE;

use super::{RecordError, Result};
use crate::database::{Format, OpenError};

const FORMAT: Format = Format {
    // It reads "cgR1".
    application_id: 0x6367_5231,
    busy_timeout: Duration::from_secs(1),
    first_pragmas: "PRAGMA auto_vacuum = INCREMENTAL;",
    migrations: &[
        |connection| connection.execute_batch(include_str!("schema.sql")),
        |connection| connection.execute_batch(include_str!("schema_2.sql")),
    ],
};

pub fn open_for_writing(path: &Path) -> Result<Connection> {
    let connection = FORMAT.open_for_writing(path)?;
    connection.execute_batch("PRAGMA cache_size = -8192")?;
    Ok(connection)
}

/// An older format is migrated first. Where nothing was recorded yet, the record is empty.
pub fn open_for_reading(path: &Path) -> Result<Connection> {
    if path.try_exists()? {
        let (connection, version) = match connect_to_read(path, "NORMAL") {
            // A full disk has no room for the index that processes share. This mode keeps it in memory.
            Err(OpenError::Sqlite(error))
                if error.sqlite_extended_error_code() == Some(SQLITE_IOERR_SHMSIZE) =>
            {
                connect_to_read(path, "EXCLUSIVE")?
            }
            opened => opened?,
        };
        if version > 0 {
            if version < FORMAT.latest() {
                FORMAT.open_for_writing(path)?;
            }
            return Ok(connection);
        }
    }
    let empty = Connection::open_in_memory()?;
    FORMAT.migrate(&empty, 0)?;
    Ok(empty)
}

/// A connection in this locking mode, and the file's format.
fn connect_to_read(path: &Path, mode: &str) -> Result<(Connection, usize), OpenError> {
    let connection = FORMAT.connect(path)?;
    connection.execute_batch(&format!(
        "PRAGMA locking_mode = {mode}; PRAGMA query_only = ON"
    ))?;
    let version = FORMAT.version(&connection)?;
    Ok((connection, version))
}

impl From<OpenError> for RecordError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Newer => Self::Newer,
            OpenError::Foreign => Self::NotOurs,
            OpenError::Io(error) => Self::Io(error),
            OpenError::Sqlite(error) => Self::Sqlite(error),
        }
    }
}
