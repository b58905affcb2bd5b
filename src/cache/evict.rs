//! Keeps the cache within `max_size` and off the end of the disk, and clears up after crashes.
//!
//! Copies go in the order in which they came, but one that was used since gets a second chance at
//! the back. That comes close to evicting the least recently used, and a hit writes to no table.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use rusqlite::params;

use super::entry::micros;
use super::files::{self, INCOMING};
use super::index::{Index, ROWS_PER_STEP, remove};
use super::store::Result;

/// Bounds the work for one new copy when nearly all have been used.
const MAX_SECOND_CHANCES: usize = 2000;
/// A draft that has not grown for this long was left by a process that died.
const STRAY_AFTER: Duration = Duration::from_secs(3600);

impl Index {
    /// Evicts until `needed` more bytes fit. False if they cannot, and an error if the disk is why.
    pub fn make_room(&mut self, needed: u64, max_size: u64) -> Result<bool> {
        if needed > max_size {
            return Ok(false);
        }
        let held = self.totals()?.bytes.max(0) as u64;
        let lacking =
            files::space(&self.folder).map_or(0, |space| space.reserve.saturating_sub(space.free));
        let mut excess = lacking.max((held + needed).saturating_sub(max_size)) as i64;
        let mut chances = MAX_SECOND_CHANCES;
        while excess > 0 {
            if !self.evict_some(&mut excess, &mut chances)? {
                return match lacking {
                    0 => Ok(true),
                    _ => Err(io::Error::from(ErrorKind::StorageFull).into()),
                };
            }
        }
        Ok(true)
    }

    /// Removes the drafts of dead processes, and from one shard the bodies that have no row.
    pub fn remove_strays(&self, shard: u8) -> Result<()> {
        files::remove_strays(&self.folder.join(INCOMING), STRAY_AFTER, |_| false);
        let shard = files::shard_of(&self.folder, shard.into());
        let mut query = self
            .db
            .prepare_cached("SELECT 1 FROM copies WHERE id = ?")?;
        files::remove_strays(&shard, STRAY_AFTER, |name| {
            i64::from_str_radix(name, 16).is_ok_and(|id| query.exists([id]).unwrap_or(true))
        });
        Ok(())
    }

    /// One transaction's worth. False if the cache is empty.
    fn evict_some(&mut self, excess: &mut i64, chances: &mut usize) -> Result<bool> {
        let (db, folder) = self.begin()?;
        let mut oldest = db.prepare_cached(
            "SELECT id, bytes, queued,
                NOT is_page AND EXISTS (SELECT 1 FROM copies WHERE host = oldest.host AND is_page = 1)
             FROM copies AS oldest ORDER BY queued LIMIT 1",
        )?;
        let mut has_more = true;
        for _ in 0..ROWS_PER_STEP {
            let row = oldest
                .query_map([], |row| <(i64, i64, i64, bool)>::try_from(row))?
                .next();
            let Some((id, bytes, queued, has_pages_to_judge)) = row.transpose()? else {
                // A total that was damaged would otherwise keep every copy out for good.
                db.execute("UPDATE totals SET entries = 0, bytes = 0", [])?;
                has_more = false;
                break;
            };
            match files::marked_at(folder, id) {
                Some(marked) if *chances > 0 && (marked > queued || has_pages_to_judge) => {
                    *chances -= 1;
                    db.prepare_cached("UPDATE copies SET queued = ? WHERE id = ?")?
                        .execute(params![marked.max(micros(SystemTime::now())), id])?;
                }
                _ => {
                    remove(&db, folder, "SELECT ?", [id])?;
                    *excess = excess.saturating_sub(bytes.max(1));
                }
            }
            if *excess <= 0 {
                break;
            }
        }
        drop(oldest);
        db.commit()?;
        Ok(has_more)
    }
}
