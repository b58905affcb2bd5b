//! What the SQLite files have in common: they are private, and their header says what they are.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;

#[derive(Clone, Copy)]
pub struct Format {
    pub application_id: i64,
    pub version: i64,
}

pub enum Contents {
    Ours,
    Empty,
    Newer,
    Foreign,
}

impl Format {
    pub fn recognise(self, connection: &Connection) -> rusqlite::Result<Contents> {
        let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        Ok(match connection.query_row(header, [], |row| <(i64, i64, i64)>::try_from(row))? {
            (id, version, _) if id == self.application_id && version == self.version => {
                Contents::Ours
            }
            (_, version, _) if version > self.version => Contents::Newer,
            (0, 0, 0) => Contents::Empty,
            _ => Contents::Foreign,
        })
    }

    pub fn stamp(self, connection: &Connection) -> rusqlite::Result<()> {
        let Self { application_id, version } = self;
        connection.execute_batch(&format!(
            "PRAGMA application_id = {application_id}; PRAGMA user_version = {version};"
        ))
    }
}

/// They name the sites that were visited. SQLite gives its other files the permissions of this one.
pub fn create_private(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// SQLite does not wait for another process that is creating the file.
pub fn patiently<T, E>(
    limit: Duration,
    may_pass: impl Fn(&E) -> bool,
    open: impl Fn() -> Result<T, E>,
) -> Result<T, E> {
    let deadline = Instant::now() + limit;
    loop {
        match open() {
            Err(error) if may_pass(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10 + getrandom::u64().unwrap_or(0) % 40));
            }
            opened => return opened,
        }
    }
}

/// Tells a file from one that has taken its place. `None` if there is none.
pub type Identity = Option<(u64, u64)>;

#[cfg(unix)]
pub fn identity(path: &Path) -> Identity {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody move or delete a file that is open.
#[cfg(not(unix))]
pub fn identity(_: &Path) -> Identity {
    None
}
