//! The texts that have come up before, in bounded memory.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use rusqlite::Connection;

use super::{RecordError, Result};
use crate::database::scratch;

const MAX_HELD: usize = if cfg!(test) { 10 } else { 400_000 };
/// More than a record of the default size holds, but `log --follow` has no end.
const MAX_SEEN: usize = 20_000_000;

/// A set of texts, kept as hashes. Those past the first [`MAX_HELD`] are in a temporary file.
#[derive(Default)]
pub struct Seen {
    hasher: RandomState,
    held: HashSet<u64>,
    spilled: Option<Connection>,
    count: usize,
}

impl Seen {
    /// Returns whether the text is new.
    pub fn insert(&mut self, text: &str) -> Result<bool> {
        if self.count >= MAX_SEEN {
            *self = Self::default();
        }
        let hash = self.hasher.hash_one(text);
        let is_new = if self.held.len() < MAX_HELD {
            self.held.insert(hash)
        } else {
            !self.held.contains(&hash) && self.spill(hash).map_err(RecordError::Scratch)?
        };
        self.count += usize::from(is_new);
        Ok(is_new)
    }

    fn spill(&mut self, hash: u64) -> rusqlite::Result<bool> {
        let db = match &mut self.spilled {
            Some(db) => db,
            none => none.insert(scratch::open(
                "CREATE TABLE seen (hash INTEGER PRIMARY KEY)",
            )?),
        };
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?)")?;
        Ok(insert.execute([hash.cast_signed()])? > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_text_is_new_once_whether_it_is_held_or_spilled() {
        let mut seen = Seen::default();
        for is_new in [true, false] {
            for number in 0..3 * MAX_HELD {
                assert_eq!(seen.insert(&number.to_string()).unwrap(), is_new);
            }
        }
        assert_eq!(seen.held.len(), MAX_HELD);
    }
}
