//! What the SQLite files have in common: they are private, and their header says what they are.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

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
