//! What the SQLite files have in common: they are private, and their header says what they are.

pub mod scratch;
pub mod suspend;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::private;

pub struct Format {
    pub application_id: i64,
    /// How long to wait for another process's lock.
    pub busy_timeout: Duration,
    /// Those that a new file needs before it has tables.
    pub first_pragmas: &'static str,
    /// The first makes format 1 of an empty file, the second makes format 2 of that, and so on.
    pub migrations: &'static [Migration],
}

pub type Migration = fn(&Connection) -> rusqlite::Result<()>;

#[derive(Debug)]
pub enum OpenError {
    Newer,
    Foreign,
    Io(io::Error),
    Sqlite(rusqlite::Error),
}

impl Format {
    /// Creates or migrates the file if need be. One that is newer or foreign is never written to.
    pub fn open_for_writing(&self, path: &Path) -> Result<Connection, OpenError> {
        let _locks = suspend::defer();
        // SQLite does not wait for another process that is creating the file.
        let deadline = Instant::now() + self.busy_timeout;
        loop {
            match self.open_or_create(path) {
                Err(OpenError::Sqlite(error))
                    if !is_damage(&error) && Instant::now() < deadline =>
                {
                    std::thread::sleep(Duration::from_millis(
                        10 + getrandom::u64().unwrap_or(0) % 40,
                    ));
                }
                opened => return opened,
            }
        }
    }

    pub fn connect(&self, path: &Path) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(self.busy_timeout)?;
        connection.set_prepared_statement_cache_capacity(32);
        Ok(connection)
    }

    /// The format that this build writes.
    pub fn latest(&self) -> usize {
        self.migrations.len()
    }

    /// The file's format: 0 for a new file, and an error for any that is not ours to use.
    pub fn version(&self, connection: &Connection) -> Result<usize, OpenError> {
        let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        match connection.query_row(header, [], |row| <(i64, i64, i64)>::try_from(row))? {
            (_, version, _) if version > self.latest() as i64 => Err(OpenError::Newer),
            (id, version @ 1.., _) if id == self.application_id => Ok(version as usize),
            (0, 0, 0) => Ok(0),
            _ => Err(OpenError::Foreign),
        }
    }

    /// Brings a file from the format `from` to the latest.
    pub fn migrate(&self, connection: &Connection, from: usize) -> rusqlite::Result<()> {
        for migration in &self.migrations[from..] {
            migration(connection)?;
        }
        connection.execute_batch(&format!(
            "PRAGMA application_id = {}; PRAGMA user_version = {};",
            self.application_id,
            self.latest()
        ))
    }

    fn open_or_create(&self, path: &Path) -> Result<Connection, OpenError> {
        create_private(path)?;
        let mut connection = self.connect(path)?;
        let version = self.version(&connection)?;
        // With WAL this loses nothing when the process dies, and stays consistent when the power fails.
        connection
            .execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608;")?;
        if version == 0 {
            connection.execute_batch(self.first_pragmas)?;
            connection.execute_batch("PRAGMA journal_mode = WAL")?;
        }
        if version < self.latest() {
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another process may have been quicker.
            let version = self.version(&transaction)?;
            if version < self.latest() {
                self.migrate(&transaction, version)?;
            }
            transaction.commit()?;
        }
        Ok(connection)
    }
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

/// Whether another process held a lock for too long.
pub fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
    )
}

/// Creates an empty file if there is none.
///
/// They name the sites that were visited. SQLite gives its other files the permissions of this one.
pub fn create_private(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _alone = lock_folder_of(path);
    if path.exists() {
        return Ok(());
    }
    // Those of a deleted file may still be in use, and would damage the new one.
    for stale in side_files(path) {
        let _ = fs::remove_file(stale);
    }
    match private::file_options().create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Deletes a file, unless another has taken its place.
pub fn delete_if_same(path: &Path, known: Identity) -> io::Result<()> {
    let _alone = lock_folder_of(path);
    if identity(path) == known {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// The write-ahead log and its index, which last while any process has the file open.
pub fn side_files(path: &Path) -> [PathBuf; 2] {
    ["-wal", "-shm"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

/// Keeps other processes from creating or deleting the file, where a folder can be locked.
fn lock_folder_of(path: &Path) -> Option<File> {
    let folder = File::open(path.parent()?).ok()?;
    folder.lock().is_ok().then_some(folder)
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
