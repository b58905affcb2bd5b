//! The cache's folder: it opens the index, and starts afresh when that is damaged or gone.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use rusqlite::ErrorCode;

use super::digest::Digest;
use super::files::{BODIES, INCOMING};
use super::index::{self, ANY_URL, FORMAT, Index, Totals};
use crate::database::{self, Identity, OpenError, suspend};
use crate::private;

/// The index and its bodies share a folder, so that one rename drops them all for every process.
const CURRENT: &str = "current";
const DISCARDED: &str = "discarded-";
/// After a failure that took time, requests go without the cache for this long.
const REST: Duration = Duration::from_secs(2);
const WARN_AT_MOST_EVERY: Duration = Duration::from_secs(60);

/// Held while an index is opened or discarded, so that no thread discards the one that another has made.
static REPLACING: Mutex<()> = Mutex::new(());

pub type Result<T, E = OpenError> = std::result::Result<T, E>;

/// One thread's hold on the cache of a `state_dir`.
pub struct Store {
    root: PathBuf,
    index: Option<Index>,
    /// The identity of the file that was last opened, or tried.
    identity: Identity,
    rests_until: Option<Instant>,
    /// The time of the last write to a URL that the index could not be told of.
    missed_write: Option<SystemTime>,
}

impl Store {
    /// Nothing is opened or created until it is needed.
    pub fn new(state_dir: &Path) -> Self {
        Self {
            root: state_dir.join("cache"),
            index: None,
            identity: None,
            rests_until: None,
            missed_write: None,
        }
    }

    /// Does some work for a request. A failure is logged, and costs that request a fetch.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Index) -> Result<T>) -> Option<T> {
        if self.rests_until.is_some_and(|end| Instant::now() < end) {
            return None;
        }
        let _locks = suspend::defer();
        let error = match self.index().and_then(work) {
            Ok(done) => return Some(done),
            Err(error) => error,
        };
        self.warn(&error);
        if is_damage(&error) {
            if self.discard_if_current().is_ok() {
                // A lookup is followed by a fetch, which only an index that is older will keep.
                let _ = self.index();
            }
        } else if self.index.is_none() || code_of(&error) == Some(ErrorCode::DatabaseBusy) {
            self.rests_until = Some(Instant::now() + REST);
        }
        None
    }

    /// Tells the index of a write to a URL, or else leaves that to [`Self::catch_up`].
    pub fn note_write(&mut self, url: &Digest) -> Option<()> {
        let now = SystemTime::now();
        let noted = self.attempt(|index| index.note_write(url, now));
        if noted.is_none() {
            self.missed_write = Some(now);
        }
        noted
    }

    /// Tells the index of a write that it has missed. Until that succeeds, no page may be entered.
    pub fn catch_up(&mut self) -> Option<()> {
        if let Some(time) = self.missed_write {
            self.attempt(|index| index.note_write(ANY_URL, time))?;
            self.missed_write = None;
        }
        Some(())
    }

    /// The index if it is open, without a check that it is still the current one.
    ///
    /// That will do for a hit, since an index that was replaced has lost its bodies.
    pub fn open_index(&self) -> Option<&Index> {
        self.index.as_ref()
    }

    /// What the cache holds. It creates nothing.
    pub fn totals(&mut self) -> Result<Totals> {
        let _locks = suspend::defer();
        if !self.index_path().try_exists()? {
            return Ok(Totals::default());
        }
        self.index()?.totals()
    }

    /// Drops one host's copies or all, and says what they were. `None` if it dropped all, uncounted.
    pub fn clear(&mut self, host: Option<&str>) -> Result<Option<Totals>> {
        if let Some(host) = host
            && self.index_path().try_exists()?
        {
            match self.clear_host(host) {
                Err(error) if is_damage(&error) => {}
                cleared => return cleared.map(Some),
            }
        }
        // It needs no index, which on a full disk cannot even be opened.
        let held = match self.totals() {
            Err(OpenError::Newer) => return Err(OpenError::Newer),
            held => held.ok(),
        };
        self.discard()?;
        self.remove_discarded();
        Ok(held)
    }

    /// Deletes what was discarded, which may be a million files.
    pub fn remove_discarded(&self) {
        for found in fs::read_dir(&self.root).into_iter().flatten().flatten() {
            if found.file_name().to_string_lossy().starts_with(DISCARDED) {
                let _ = fs::remove_dir_all(found.path());
            }
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The cause of a failure, and its cure.
    pub fn describe(&self, error: &OpenError) -> String {
        const FULL: &str = "the disk is nearly full; free some space";
        let why = match error {
            OpenError::Newer => "it was written by a newer crawlgate; upgrade this one".into(),
            _ if is_damage(error) => {
                "its index is damaged; a proxy empties it by itself, and so does crawlgate cache clear".into()
            }
            OpenError::Io(error) if error.kind() == io::ErrorKind::StorageFull => FULL.into(),
            OpenError::Io(error) => format!("{error}; check the disk, and that this user owns the folder"),
            OpenError::Sqlite(inner) => match code_of(error) {
                Some(ErrorCode::DiskFull) => FULL.into(),
                Some(ErrorCode::DatabaseBusy) => "another process keeps it locked; resume or end that one".into(),
                _ => format!("{inner}; check the disk, or run crawlgate cache clear"),
            },
            OpenError::Foreign => unreachable!("that is damage"),
        };
        format!("cannot use the cache in {}: {why}", self.root.display())
    }

    fn clear_host(&mut self, host: &str) -> Result<Totals> {
        let index = self.index()?;
        let held = index.totals_of(host)?;
        index.clear_host(host).map(|()| held)
    }

    fn index(&mut self) -> Result<&mut Index> {
        let index = match self.index.take() {
            Some(index) if self.is_current() => index,
            _ => self.open()?,
        };
        Ok(self.index.insert(index))
    }

    fn open(&mut self) -> Result<Index> {
        let _locks = suspend::defer();
        let _alone = REPLACING.lock();
        let folder = self.root.join(CURRENT);
        let path = self.index_path();
        // An index comes before its first body, so these bodies have lost theirs.
        if folder.join(BODIES).exists() && !path.metadata().is_ok_and(|file| file.len() > 0) {
            self.discard()?;
        }
        self.root.parent().map_or(Ok(()), fs::create_dir_all)?;
        private::create_folder(&folder.join(INCOMING))?;
        let before = database::identity(&path);
        let opened = FORMAT.open_for_writing(&path);
        self.identity = before.or_else(|| database::identity(&path));
        let db = opened?;
        db.execute_batch("PRAGMA cache_size = -1024")?;
        Ok(Index { db, folder })
    }

    /// Whether the index that was last opened is still the one in the folder.
    pub fn is_current(&self) -> bool {
        database::identity(&self.index_path()) == self.identity
    }

    /// Another thread or process may have started afresh already.
    fn discard_if_current(&mut self) -> io::Result<()> {
        let _alone = REPLACING.lock();
        if self.is_current() {
            self.discard()?;
        }
        Ok(())
    }

    fn discard(&mut self) -> io::Result<()> {
        self.index = None;
        let name = format!("{DISCARDED}{:x}", getrandom::u64().unwrap_or(0));
        match fs::rename(self.root.join(CURRENT), self.root.join(name)) {
            Err(error) if cfg!(windows) && error.kind() == io::ErrorKind::PermissionDenied => {
                let cause =
                    "Windows keeps it while another crawlgate has it open, so stop that first";
                Err(io::Error::new(error.kind(), cause))
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn index_path(&self) -> PathBuf {
        self.root.join(CURRENT).join(index::FILE)
    }

    fn warn(&self, error: &OpenError) {
        static LAST: Mutex<Option<Instant>> = Mutex::new(None);
        // That is how `cache clear` looks from here.
        if matches!(error, OpenError::Io(error) if error.kind() == io::ErrorKind::NotFound) {
            return;
        }
        let mut last = LAST.lock();
        if last.is_none_or(|last| last.elapsed() >= WARN_AT_MOST_EVERY) {
            *last = Some(Instant::now());
            tracing::warn!("{}", self.describe(error));
        }
    }
}

/// The statements are fixed, so one that does not fit the tables or their values shows damage too.
fn is_damage(error: &OpenError) -> bool {
    use ErrorCode::{ConstraintViolation, TypeMismatch, Unknown};
    match error {
        OpenError::Foreign => true,
        OpenError::Sqlite(error) => {
            let code = error.sqlite_error_code();
            database::is_damage(error)
                || matches!(
                    code,
                    None | Some(Unknown | ConstraintViolation | TypeMismatch)
                )
        }
        OpenError::Newer | OpenError::Io(_) => false,
    }
}

fn code_of(error: &OpenError) -> Option<ErrorCode> {
    match error {
        OpenError::Sqlite(error) => error.sqlite_error_code(),
        _ => None,
    }
}
