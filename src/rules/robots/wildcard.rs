//! Matches `*` and `$` without backtracking, within a budget.
//!
//! The budget counts steps and not time, so a verdict is the same on every machine.

use memchr::memchr;

/// A step takes a few nanoseconds. `cargo bench` times the patterns that use them all.
const STEPS: usize = 600_000;
/// How many bytes one step scans or compares.
const BYTES_PER_STEP: usize = 64;

pub struct Budget(usize);

#[derive(Clone, Copy, Debug)]
pub struct TooCostly;

impl Budget {
    pub fn new() -> Self {
        Self(STEPS)
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), TooCostly> {
        self.0 = self.0.checked_sub(steps).ok_or(TooCostly)?;
        Ok(())
    }

    /// Pays for the binary search in a group of this many rules.
    pub fn spend_on_group(&mut self, rules: usize) -> Result<(), TooCostly> {
        self.spend(1 + (rules + 1).ilog2() as usize)
    }

    fn spend_on_bytes(&mut self, bytes: usize) -> Result<(), TooCostly> {
        self.spend(1 + bytes / BYTES_PER_STEP)
    }
}

/// Matches what follows a pattern's prefix, which is empty or starts with `*` or `$`.
pub fn matches(pattern: &[u8], mut path: &[u8], budget: &mut Budget) -> Result<bool, TooCostly> {
    budget.spend_on_bytes(pattern.len())?;
    let mut floating = pattern;
    if let Some(anchored) = pattern.strip_suffix(b"$") {
        let Some(star) = memchr::memrchr(b'*', anchored) else {
            return Ok(path.is_empty());
        };
        let Some(before_end) = path.strip_suffix(&anchored[star + 1..]) else {
            return Ok(false);
        };
        (floating, path) = (&anchored[..star], before_end);
    }
    // The leftmost place for each piece leaves the most room for the rest.
    while let Some(rest) = floating.strip_prefix(b"*") {
        budget.spend(1)?;
        let (piece, rest) = rest.split_at(memchr(b'*', rest).unwrap_or(rest.len()));
        match after_first(piece, path, budget)? {
            Some(after) => (floating, path) = (rest, after),
            None => return Ok(false),
        }
    }
    Ok(true)
}

/// What follows the first `piece` in `path`. A library's search would hide what it costs.
fn after_first<'a>(
    piece: &[u8],
    mut path: &'a [u8],
    budget: &mut Budget,
) -> Result<Option<&'a [u8]>, TooCostly> {
    let (Some(&first), Some(last)) = (piece.first(), piece.last()) else {
        return Ok(Some(path));
    };
    loop {
        let found = memchr(first, path);
        budget.spend_on_bytes(found.unwrap_or(path.len()))?;
        let Some(at) = found else { return Ok(None) };
        let Some((candidate, after)) = path[at..].split_at_checked(piece.len()) else {
            return Ok(None);
        };
        if candidate.last() == Some(last) {
            budget.spend_on_bytes(piece.len())?;
            if candidate == piece {
                return Ok(Some(after));
            }
        }
        path = &path[at + 1..];
    }
}
