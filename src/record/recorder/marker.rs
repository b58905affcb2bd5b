//! The file through which the processes on one record agree who prunes it, and when.

use std::fs::{File, Metadata, TryLockError};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::private;

/// A holder that has made no step for this long has been stopped, and is passed over.
pub const STALE_AFTER: Duration = Duration::from_secs(30);
/// The length after a round. A new file has less, and one in mid-round this plus the round's stage.
const FINISHED: u64 = 1;

/// This process's turn at the record's upkeep, until it is dropped.
///
/// All that it says is in the file's lock, length and time, none of which needs room on the disk. They
/// only save work, so any failure to read or set them means that the work is done.
pub struct Marker(Option<File>);

impl Marker {
    /// `None` while it is another process's turn.
    pub fn take(record: &Path) -> Option<Self> {
        let path = record.with_extension("pruning");
        let (marker, is_held) = Self::open(&path);
        if !is_held {
            return Some(marker);
        }
        let is_stale = marker.state().is_none_or(|(_, age)| age >= STALE_AFTER);
        if !is_stale {
            return None;
        }
        // The holder's lock cannot be broken, so it is left with a file that no one else opens.
        if std::fs::remove_file(&path).is_err() {
            return Some(marker);
        }
        let (successor, is_held) = Self::open(&path);
        if is_held {
            return None;
        }
        let _ = successor.copy_state(&marker);
        Some(successor)
    }

    /// Opens the file and tries to lock it. Also returns whether another process has the lock.
    fn open(path: &Path) -> (Self, bool) {
        let mut options = private::file_options();
        let file = options.create(true).truncate(false).open(path).ok();
        let locked = file.as_ref().map(File::try_lock);
        let is_held = matches!(locked, Some(Err(TryLockError::WouldBlock)));
        (Self(file), is_held)
    }

    fn copy_state(&self, from: &Self) -> Option<()> {
        let (file, metadata) = (self.0.as_ref()?, from.metadata()?);
        file.set_len(metadata.len()).ok()?;
        file.set_modified(metadata.modified().ok()?).ok()
    }

    /// Whether another process has taken this turn over. Only Unix has Ctrl-Z.
    pub fn is_passed_over(&self) -> bool {
        #[cfg(unix)]
        if let Some(metadata) = self.metadata() {
            return std::os::unix::fs::MetadataExt::nlink(&metadata) == 0;
        }
        false
    }

    pub fn has_finished_within(&self, time: Duration) -> bool {
        self.state()
            .is_some_and(|(length, age)| length == FINISHED && age < time)
    }

    /// Where the last round was left. It is 0 if that was finished.
    pub fn stage(&self) -> usize {
        let state = self.state();
        state.map_or(0, |(length, _)| length.saturating_sub(FINISHED) as usize)
    }

    pub fn set_stage(&self, stage: usize) {
        if let Some(file) = &self.0 {
            let _ = file.set_len(FINISHED + stage as u64);
            let _ = file.set_modified(SystemTime::now());
        }
    }

    fn metadata(&self) -> Option<Metadata> {
        self.0.as_ref()?.metadata().ok()
    }

    /// The file's length and age.
    fn state(&self) -> Option<(u64, Duration)> {
        let metadata = self.metadata()?;
        Some((metadata.len(), metadata.modified().ok()?.elapsed().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_process_at_a_time_has_it_and_the_next_goes_on_from_there() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("record.db");
        let first = Marker::take(&record).unwrap();
        assert!(!first.has_finished_within(STALE_AFTER) && first.stage() == 0);
        first.set_stage(5);
        assert!(Marker::take(&record).is_none());
        drop(first);
        assert_eq!(Marker::take(&record).unwrap().stage(), 5);
    }

    #[cfg(unix)]
    #[test]
    fn a_holder_that_was_stopped_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let record = folder.path().join("record.db");
        let first = Marker::take(&record).unwrap();
        first.set_stage(5);
        let stopped_at = SystemTime::now() - STALE_AFTER;
        first.0.as_ref().unwrap().set_modified(stopped_at).unwrap();
        let second = Marker::take(&record).unwrap();
        assert!(!second.has_finished_within(Duration::MAX) && second.stage() == 5);
        second.set_stage(0);
        assert!(second.has_finished_within(STALE_AFTER));

        // While the first is still stopped, the others take turns as if it were gone.
        assert!(Marker::take(&record).is_none());
        drop(second);
        let third = Marker::take(&record).unwrap();
        first.set_stage(5);
        assert!(third.stage() == 0 && !third.is_passed_over());
        assert!(first.is_passed_over());
    }
}
