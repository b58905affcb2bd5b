//! The file through which the processes on one record agree who prunes it, and when.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// A holder that has made no step for this long has been stopped, and is passed over.
const STALE_AFTER: Duration = Duration::from_secs(30);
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
        let mut options = File::options();
        options.write(true).create(true).truncate(false);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let marker = Self(options.open(record.with_extension("pruning")).ok());
        let locked = marker.0.as_ref().map(File::try_lock);
        let is_held = matches!(locked, Some(Err(TryLockError::WouldBlock)));
        let is_stale = marker.state().is_none_or(|(_, age)| age >= STALE_AFTER);
        (!is_held || is_stale).then_some(marker)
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

    /// The file's length and age.
    fn state(&self) -> Option<(u64, Duration)> {
        let metadata = self.0.as_ref()?.metadata().ok()?;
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

        let stopped_at = SystemTime::now() - STALE_AFTER;
        first.0.as_ref().unwrap().set_modified(stopped_at).unwrap();
        let second = Marker::take(&record).unwrap();
        assert!(!second.has_finished_within(Duration::MAX) && second.stage() == 5);
        second.set_stage(0);
        assert!(second.has_finished_within(STALE_AFTER));
    }
}
