//! How much of its disk the record may take, so that the pace store can always be written.

use std::path::Path;

use rusqlite::Connection;

use crate::disk::Space;
use crate::record::prune::{self, MAX_ROWS_PER_STEP};
use crate::record::{Result, wal_of};

/// A batch is written to the write-ahead log and then to the file, each time with its indexes and sums.
const DISK_PER_BATCH_BYTE: u64 = 4;
/// The disk does not push the record below this.
const MIN_SIZE: u64 = 1024 * 1024;
/// Deleting a row or giving back a page writes a few pages to the write-ahead log first.
const DISK_PER_PRUNED_ROW: u64 = 8 * 4096;

/// The disk as the record sees it, in bytes.
#[derive(Clone, Copy)]
pub struct Room {
    free: u64,
    /// What the record's files take.
    taken: u64,
    reserve: u64,
    /// What the batch in hand may take.
    needed: u64,
}

impl Room {
    /// Measures the room for a batch of so many bytes. If that is short, it empties the write-ahead log first.
    pub fn make(db: &Connection, record: &Path, batch: usize) -> Result<Self> {
        let room = Self::measure(record, batch);
        if room.free >= room.reserve + room.needed || wal_size(record) == 0 {
            return Ok(room);
        }
        checkpoint(db, "TRUNCATE")?;
        Ok(Self::measure(record, batch))
    }

    /// The batch may use half of the reserve, which pruning wins back.
    pub fn fits_batch(self) -> bool {
        self.free >= self.reserve / 2 + self.needed
    }

    /// The size at which the record leaves the reserve free, and room for the batch if any size does.
    pub fn max_size(self) -> u64 {
        let size = self
            .free
            .saturating_add(self.taken)
            .saturating_sub(self.reserve);
        let with_batch = size.saturating_sub(self.needed);
        if with_batch >= MIN_SIZE {
            with_batch
        } else {
            size.max(MIN_SIZE)
        }
    }

    pub fn rows_per_step(self) -> u64 {
        (self.free / DISK_PER_PRUNED_ROW).clamp(4, MAX_ROWS_PER_STEP)
    }

    fn measure(record: &Path, batch: usize) -> Self {
        let space = Space::at(record);
        Self {
            free: space.map_or(u64::MAX, |space| space.free),
            taken: size_of(record) + wal_size(record),
            reserve: space.map_or(0, Space::record_reserve),
            needed: batch as u64 * DISK_PER_BATCH_BYTE,
        }
    }
}

/// Gives the disk what pruning has freed, since the file shrinks only at a checkpoint.
pub fn settle(db: &Connection, record: &Path) -> Result<()> {
    // Emptying the log waits for every reader, which is worth it only beside a small record.
    let is_large = wal_size(record) > prune::used_bytes(db)? / 10;
    checkpoint(db, if is_large { "TRUNCATE" } else { "PASSIVE" })
}

fn checkpoint(db: &Connection, mode: &str) -> Result<()> {
    Ok(db.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |_| Ok(()))?)
}

fn wal_size(record: &Path) -> u64 {
    size_of(&wal_of(record))
}

fn size_of(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_shrinks_for_the_reserve_and_for_a_batch_that_can_fit() {
        for (free, taken, needed, max_size, fits, why) in [
            (100, 50, 0, 118, true, "it may grow up to the reserve"),
            (20, 50, 0, 38, true, "it wins back the reserve"),
            (32, 50, 20, 30, false, "it makes room for the batch"),
            (32, 50, 90, 50, false, "it keeps what would not help"),
            (0, 10, 0, 1, false, "it keeps a little"),
        ] {
            let room = Room {
                free: free << 20,
                taken: taken << 20,
                reserve: 32 << 20,
                needed: needed << 20,
            };
            let found = (room.max_size() >> 20, room.fits_batch());
            assert_eq!(found, (max_size, fits), "{why}");
        }
    }
}
