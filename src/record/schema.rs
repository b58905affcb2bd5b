//! The record's format, and how it is opened.

use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::{RecordError, Result};
use crate::database::{Format, OpenError};

const FORMAT: Format = Format {
    // It reads "cgR1".
    application_id: 0x6367_5231,
    version: 1,
    busy_timeout: Duration::from_secs(1),
    first_pragmas: "PRAGMA auto_vacuum = INCREMENTAL;",
    create_tables: |connection| connection.execute_batch(include_str!("schema.sql")),
};

pub fn open_for_writing(path: &Path) -> Result<Connection> {
    let connection = FORMAT.open_for_writing(path)?;
    connection.execute_batch("PRAGMA cache_size = -8192")?;
    Ok(connection)
}

/// Where nothing was recorded yet, an empty record.
pub fn open_for_reading(path: &Path) -> Result<Connection> {
    if path.try_exists()? {
        let connection = FORMAT.connect(path)?;
        connection.execute_batch("PRAGMA query_only = ON")?;
        if FORMAT.has_tables(&connection)? {
            return Ok(connection);
        }
    }
    let empty = Connection::open_in_memory()?;
    (FORMAT.create_tables)(&empty)?;
    Ok(empty)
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
