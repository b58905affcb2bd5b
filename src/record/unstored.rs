//! A note beside the record, from a process that ended before it could store its decisions.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 1024 * 1024;

fn path_beside(record: &Path) -> PathBuf {
    record.with_extension("unstored")
}

/// The process also says so itself, so a failure here is not the only word of it.
pub fn leave_note(record: &Path, time: i64, count: u64) {
    if let Ok(mut file) = File::options()
        .create(true)
        .append(true)
        .open(path_beside(record))
        && file.metadata().is_ok_and(|file| file.len() < MAX_BYTES)
    {
        let _ = file.write_all(format!("{time} {count}\n").as_bytes());
    }
}

/// How many decisions the notes since this time tell of.
pub fn count_since(record: &Path, since: i64) -> i64 {
    let notes = fs::read_to_string(path_beside(record)).unwrap_or_default();
    let count = |line: &str| {
        let (time, count) = line.split_once(' ')?;
        count
            .parse::<u32>()
            .ok()
            .filter(|_| time.parse().is_ok_and(|time: i64| time >= since))
    };
    notes.lines().filter_map(count).map(i64::from).sum()
}

pub fn forget_before(record: &Path, cutoff: i64) {
    if count_since(record, cutoff) == 0 {
        let _ = fs::remove_file(path_beside(record));
    }
}
