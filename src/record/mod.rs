//! The record: decisions, and the robots.txt files that they were made by, in SQLite.

mod amend;
mod answers;
mod arguments;
mod changes;
mod earlier_writes;
mod entry;
mod fetches;
#[cfg(test)]
mod fixture;
mod forecasts;
mod gaps;
mod insert;
mod lookups;
mod losses;
mod lost_urls;
mod omissions;
mod once_allowed;
mod open_requests;
#[cfg(test)]
mod order_tests;
mod prune;
mod reader;
mod recorder;
mod report;
mod robots;
mod row;
mod savings;
mod schema;
mod seen;
mod shared;
#[cfg(test)]
mod tests;
mod totals;
mod unstored;
mod works;

use std::path::{Path, PathBuf};
use std::{fmt, io};

pub use self::arguments::{
    parse_decision, parse_end, parse_host, parse_host_pattern, parse_reason, parse_status,
    parse_time, whole_day_if_same,
};
pub use self::fetches::Fetch;
pub use self::lookups::SiteView;
pub use self::losses::LossCause;
pub use self::omissions::Omission;
pub use self::reader::{Cursor, Filter, Reader};
pub use self::recorder::Recorder;
pub use self::report::{
    ClientReport, Counts, Finding, HostReport, Item, MAX_RANKED, Report, findings, report_text,
};
pub use self::robots::Version;
pub use self::row::{Row, show_gap, show_time};
pub use self::seen::Seen;
pub use self::totals::Period;
pub use self::works::{MAX_SEARCHED, WorkList};
use crate::database;

/// Times are milliseconds since 1970.
pub const HOUR: i64 = 3_600_000;
pub const DAY: i64 = 24 * HOUR;

pub fn path_in(state_dir: &Path) -> PathBuf {
    state_dir.join("record.db")
}

/// The record's write-ahead log.
fn wal_of(record: &Path) -> PathBuf {
    let [wal, _] = database::side_files(record);
    wal
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[derive(Debug)]
pub enum RecordError {
    Newer,
    NotOurs,
    /// What is left of the disk is for the pace store.
    NoRoom,
    Io(io::Error),
    Sqlite(rusqlite::Error),
    /// In a reader's temporary file.
    Scratch(rusqlite::Error),
}

pub type Result<T, E = RecordError> = std::result::Result<T, E>;

impl RecordError {
    pub fn describe(&self, path: &Path) -> String {
        format!("cannot use the record {}: {self}", path.display())
    }

    fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(error) if database::is_busy(error))
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use rusqlite::ErrorCode::{DatabaseBusy, DatabaseCorrupt, DiskFull, NotADatabase};
        const MOVE_AWAY: &str =
            "it is left as it is, so move it away with its -wal and -shm files to start a new one";
        match self {
            Self::Newer => f.write_str("it was written by a newer crawlgate; upgrade this one"),
            Self::NotOurs => write!(f, "it is another program's database; {MOVE_AWAY}"),
            Self::NoRoom => {
                f.write_str("the disk is full, but for what the pace store needs; free some space")
            }
            Self::Io(error) => write!(f, "{error}; make its folder writable, or pass --state-dir"),
            Self::Scratch(error) => write!(
                f,
                "this much of it needs a temporary file ({error}); point TMPDIR at a folder with room, or ask for a shorter time"
            ),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(DatabaseCorrupt | NotADatabase) => {
                    write!(f, "it is damaged ({error}); {MOVE_AWAY}")
                }
                Some(DiskFull) => f.write_str(
                    "the disk is full; free some space, since even pruning needs a little",
                ),
                Some(DatabaseBusy) => {
                    f.write_str("another process keeps it locked; end that one's transaction")
                }
                _ => write!(
                    f,
                    "{error}; check the disk, and that this user owns the file"
                ),
            },
        }
    }
}

impl From<rusqlite::Error> for RecordError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<io::Error> for RecordError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
