//! A temporary database, for what a command cannot hold in memory.

use rusqlite::Connection;

/// Opens one with these tables. SQLite keeps 2 MiB of it in memory, and the rest in a private file
/// in `TMPDIR` that has no name, so not even a crash leaves it behind.
pub fn open(tables: &str) -> rusqlite::Result<Connection> {
    let db = Connection::open("")?;
    db.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    db.execute_batch(tables)?;
    Ok(db)
}
