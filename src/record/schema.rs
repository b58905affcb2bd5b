//! Opens the database. A file that is not this format is never written to.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::{RecordError, Result};

const FORMAT: i64 = 1;
/// "cgR1" in the file's header.
const APPLICATION_ID: i64 = 0x6367_5231;
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

pub fn open_for_writing(path: &Path) -> Result<Connection> {
    create_private(path)?;
    let mut connection = connect(path)?;
    if !has_tables(&connection)? {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have been quicker.
        if !has_tables(&transaction)? {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.execute_batch(&format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
            ))?;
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

/// SQLite gives its other files the permissions of this one.
fn create_private(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// False for a new file, and an error for any that is not ours to use.
pub fn has_tables(connection: &Connection) -> Result<bool> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(header, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (APPLICATION_ID, FORMAT, _) => Ok(true),
        (_, format, _) if format > FORMAT => Err(RecordError::Newer),
        (0, 0, 0) => Ok(false),
        _ => Err(RecordError::NotOurs),
    }
}
