//! The local store's SQLite file, and its clock.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, Transaction, TransactionBehavior, params};

use super::clock::Reading;
use super::patience::{LOCAL_PATIENCE, MAX_STEPS, Pulse, STEP};
use super::{Moment, StoreError, migrate_robots};
use crate::database::{
    self, Format, Identity, OpenError, identity, is_busy, is_damage, side_files, suspend,
};

const FORMAT: Format = Format {
    // It reads "cgP1".
    application_id: 0x6367_5031,
    busy_timeout: Duration::from_millis(1500),
    first_pragmas: "",
    migrations: &[create_tables, migrate_robots::migrate],
};
/// Within one boot, any reading gives the same time. Across a reboot, an older one only lengthens gaps.
const CLOCK_KEEPS_FOR: Duration = Duration::from_secs(1);
/// A crowd that starts together can keep one of its processes out for a while.
const TRIES_TO_OPEN: u32 = 6;
const NOT_OURS: &str = "it is damaged or not a pace store; stop every crawlgate that uses it, and delete it with its -wal and -shm files";

pub struct PaceFile {
    path: PathBuf,
    open: Option<OpenFile>,
    /// One connection of each process does. Another may not be used until long after the loss.
    reports_loss: bool,
    has_loss_to_report: bool,
    /// As of the last transaction.
    pub lost_at: Option<Duration>,
    pub pulse: Pulse,
}

/// A connection, and the files that it has open.
struct OpenFile {
    connection: Connection,
    identity: Identity,
    side_files: [Identity; 2],
}

impl PaceFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            open: None,
            reports_loss: false,
            has_loss_to_report: false,
            lost_at: None,
            pulse: Pulse::default(),
        }
    }

    /// One that tells all processes when it finds the file deleted.
    pub fn for_turns(path: PathBuf) -> Self {
        let mut file = Self::new(path);
        file.reports_loss = true;
        file
    }

    /// Runs `work` with the write lock, so that the clock's readings are in the commits' order.
    pub fn write<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.write_with(Duration::ZERO, work)
    }

    /// The same for turns, which are spared the clock's page in most commits.
    pub fn write_often<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        self.write_with(CLOCK_KEEPS_FOR, work)
    }

    fn write_with<T>(
        &mut self,
        clock_keeps_for: Duration,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let _locks = suspend::defer();
        // SQLite makes a writer wait by sleeping, for far longer than a commit takes. Its own lock
        // still decides, so nobody waits here through another's slow checkpoint.
        static WRITER: Mutex<()> = Mutex::new(());
        let _turn = WRITER.try_lock_for(Duration::from_millis(10));
        self.close_if_replaced();
        let (has_lost, pulse) = (self.has_loss_to_report, &self.pulse);
        let transaction = begin_writing(OpenFile::kept(&mut self.open, &self.path)?, pulse)?;
        let mut clock = Clock::read(&transaction)?;
        if has_lost {
            clock.lost_at = Some(clock.now);
        }
        if has_lost || clock.stored_age.is_none_or(|age| age >= clock_keeps_for) {
            clock.write(&transaction)?;
        }
        let result = work(&transaction, clock.moment())?;
        transaction.commit()?;
        self.has_loss_to_report = false;
        self.lost_at = clock.moment().lost_at;
        Ok(result)
    }

    /// Holds up no writer.
    pub fn read<T>(
        &mut self,
        work: impl FnOnce(&Transaction, Moment) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let _locks = suspend::defer();
        self.close_if_replaced();
        let transaction = OpenFile::kept(&mut self.open, &self.path)?.unchecked_transaction()?;
        let moment = Clock::read(&transaction)?.moment();
        self.lost_at = moment.lost_at;
        Ok(work(&transaction, moment)?)
    }

    /// Tells all processes if any of the files has been deleted.
    pub fn notice_loss(&mut self) -> Result<(), StoreError> {
        // Without its log the file is out of date or damaged, and a new process would start a log of its own.
        if let Some(open) = &self.open
            && open.side_files != side_files(&self.path).map(|path| identity(&path))
        {
            database::delete_if_same(&self.path, open.identity).map_err(OpenError::Io)?;
        }
        self.close_if_replaced();
        if self.has_loss_to_report {
            self.write(|_, _| Ok(()))?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writing on to a deleted file would hide this process from the others.
    fn close_if_replaced(&mut self) {
        let is_replaced = |open: &mut OpenFile| open.identity != identity(&self.path);
        if self.open.take_if(is_replaced).is_some() && self.reports_loss {
            tracing::warn!("the pace store was deleted, so every host counts as just used");
            self.has_loss_to_report = true;
        }
    }
}

impl Drop for PaceFile {
    /// The last connection to close locks the file, and empties the log into it.
    fn drop(&mut self) {
        let _locks = suspend::defer();
        self.open = None;
    }
}

impl OpenFile {
    /// The connection in `kept`, which is opened if there is none.
    fn kept<'a>(kept: &'a mut Option<Self>, path: &Path) -> Result<&'a Connection, StoreError> {
        let open = kept.take().map_or_else(|| Self::open(path), Ok)?;
        Ok(&kept.insert(open).connection)
    }

    fn open(path: &Path) -> Result<Self, OpenError> {
        let mut tries = 0;
        loop {
            tries += 1;
            database::create_private(path)?;
            // Taken first, so that a file that is deleted meanwhile counts as replaced.
            let file = identity(path);
            let connection = match FORMAT.open_for_writing(path) {
                Err(OpenError::Sqlite(error)) if is_busy(&error) && tries < TRIES_TO_OPEN => {
                    continue;
                }
                opened => opened?,
            };
            connection.busy_timeout(STEP)?;
            return Ok(Self {
                connection,
                identity: file,
                side_files: side_files(path).map(|path| identity(&path)),
            });
        }
    }
}

/// Takes the write lock. It waits for as long as other processes are getting their commits through.
fn begin_writing<'a>(db: &'a Connection, pulse: &Pulse) -> rusqlite::Result<Transaction<'a>> {
    let (mut steps, mut locked_steps) = (0, 0);
    let mut last_version = None;
    loop {
        let error = match Transaction::new_unchecked(db, TransactionBehavior::Immediate) {
            Err(error) if is_busy(&error) => error,
            begun => return begun,
        };
        steps += 1;
        locked_steps += 1;
        let version: i64 = db.query_row("PRAGMA data_version", [], |row| row.get(0))?;
        if last_version
            .replace(version)
            .is_some_and(|it| it != version)
        {
            pulse.beat();
            locked_steps = 0;
        }
        // It ends before a request's own patience does, so that the refusal names the lock.
        if STEP * (locked_steps + 2) >= LOCAL_PATIENCE || steps == MAX_STEPS {
            return Err(error);
        }
    }
}

pub fn to_nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

pub fn from_nanos(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// The times in the `clock` table's one row, as of now.
struct Clock {
    now: i64,
    reading: Reading,
    lost_at: Option<i64>,
    /// The age of the stored row, if it is of this boot.
    stored_age: Option<Duration>,
}

impl Clock {
    fn read(transaction: &Transaction) -> rusqlite::Result<Self> {
        let mut query =
            transaction.prepare_cached("SELECT now, boot, since_boot, wall, lost_at FROM clock")?;
        let (then, boot, since_boot, wall, lost_at): (i64, _, _, _, _) =
            query.query_row([], |row| row.try_into())?;
        let reading = Reading::now();
        let stored = Reading {
            boot,
            since_boot,
            wall,
        };
        let age = reading.since(&stored);
        Ok(Self {
            now: then.saturating_add(age),
            stored_age: reading.is_of_same_boot(&stored).then(|| from_nanos(age)),
            reading,
            lost_at,
        })
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<usize> {
        let Self {
            now,
            reading:
                Reading {
                    boot,
                    since_boot,
                    wall,
                },
            lost_at,
            ..
        } = self;
        transaction
            .prepare_cached(
                "UPDATE clock SET (now, boot, since_boot, wall, lost_at) = (?, ?, ?, ?, ?)",
            )?
            .execute(params![now, boot, since_boot, wall, lost_at])
    }

    fn moment(&self) -> Moment {
        Moment {
            now: from_nanos(self.now),
            lost_at: self.lost_at.map(from_nanos),
        }
    }
}

fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("pace_file.sql"))?;
    let Reading {
        boot,
        since_boot,
        wall,
    } = Reading::now();
    connection
        .execute(
            "INSERT INTO clock VALUES (?3, ?1, ?2, ?3, NULL, ?3)",
            params![boot, since_boot, wall],
        )
        .map(drop)
}

impl From<OpenError> for StoreError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Newer => Self::newer(),
            OpenError::Foreign => Self::Unusable(NOT_OURS.into()),
            OpenError::Io(error) => Self::Down(error.to_string()),
            OpenError::Sqlite(error) => error.into(),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        if is_damage(&error) {
            Self::Unusable(NOT_OURS.into())
        } else {
            Self::Down(error.to_string())
        }
    }
}
