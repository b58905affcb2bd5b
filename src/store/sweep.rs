//! Removes what the local store no longer needs, on a thread of its own.
//!
//! Finding it takes a scan of the whole file. So that is done without the write lock, which every
//! turn needs, and it is then deleted a little at a time.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{Params, Transaction, params};

use super::StoreError;
use super::pace_file::{PaceFile, to_nanos};
use crate::rules::robots::MAX_AGE;

pub const EVERY: Duration = Duration::from_secs(60);
const MAX_BYTES: i64 = 256 * 1024 * 1024;
/// Counted for each row, so that the bytes bound the rows too.
const ROW_BYTES: i64 = 200;
const ROWS_PER_STEP: usize = 100;
const BETWEEN_STEPS: Duration = Duration::from_millis(4);

/// True for only one of the processes that share the file.
pub fn claim_if_due(transaction: &Transaction) -> rusqlite::Result<bool> {
    let claim = "UPDATE clock SET pruned_at = now WHERE now - pruned_at >= ?";
    Ok(transaction
        .prepare_cached(claim)?
        .execute([to_nanos(EVERY)])?
        > 0)
}

pub fn start(path: &Path) {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    if !IS_RUNNING.swap(true, Ordering::AcqRel) {
        let mut file = PaceFile::new(path.into());
        // A failure shows in the store's other uses, and the next sweep starts afresh.
        let work = move || {
            let _ = sweep(&mut file, MAX_BYTES);
            IS_RUNNING.store(false, Ordering::Release);
        };
        if thread::Builder::new()
            .name("pace sweep".into())
            .spawn(work)
            .is_err()
        {
            IS_RUNNING.store(false, Ordering::Release);
        }
    }
}

/// Copies of robots.txt go when they are too old to stand in, and then the oldest until the rest fit.
fn sweep(file: &mut PaceFile, max_bytes: i64) -> Result<(), StoreError> {
    let now = file.read(|_, moment| Ok(to_nanos(moment.now)))?;
    // A text counts once, for its newest copy. A row's other bytes are mostly in its route and the index on that.
    let find = format!(
        "SELECT id, updated_at FROM (
            SELECT id, updated_at, sum(bytes) OVER (ORDER BY updated_at DESC, id) AS total
            FROM (
                SELECT copies.rowid AS id, updated_at,
                    {ROW_BYTES} + 2 * length(route) + ifnull(length(validators), 0) + ifnull(length(setback), 0)
                    + iif(row_number() OVER (PARTITION BY digest ORDER BY updated_at DESC, copies.rowid) = 1,
                        ifnull((SELECT length(text) FROM robots_texts WHERE digest = copies.digest), 0), 0) AS bytes
                FROM robots_copies AS copies))
        WHERE updated_at < ? OR total > ?"
    );
    let delete = "DELETE FROM robots_copies WHERE rowid = ? AND updated_at = ?";
    remove(file, &find, [now - to_nanos(MAX_AGE), max_bytes], delete)?;
    let find = "SELECT host, expires FROM hosts WHERE expires < ? LIMIT 200000";
    remove(
        file,
        find,
        [now],
        "DELETE FROM hosts WHERE host = ? AND expires = ?",
    )
}

/// `find` gives keys with their times, so that `delete` can spare a row that was renewed meanwhile.
fn remove(
    file: &mut PaceFile,
    find: &str,
    arguments: impl Params,
    delete: &str,
) -> Result<(), StoreError> {
    let rows: Vec<(Value, i64)> = file.read(|transaction, _| {
        transaction
            .prepare(find)?
            .query_map(arguments, |row| row.try_into())?
            .collect()
    })?;
    for step in rows.chunks(ROWS_PER_STEP) {
        file.write(|transaction, _| {
            let mut delete = transaction.prepare_cached(delete)?;
            step.iter()
                .try_for_each(|(key, time)| delete.execute(params![key, time]).map(drop))
        })?;
        thread::sleep(BETWEEN_STEPS);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_process_claims_each_sweep() {
        let folder = tempfile::tempdir().unwrap();
        let [mut first, mut second] =
            [(); 2].map(|()| PaceFile::new(folder.path().join("pace.db")));
        let claims = |file: &mut PaceFile| file.write(|transaction, _| claim_if_due(transaction));
        assert!(!claims(&mut first).unwrap());
        let pass = "UPDATE clock SET now = now + ?";
        first
            .write(|transaction, _| transaction.execute(pass, [to_nanos(EVERY)]))
            .unwrap();
        assert!(claims(&mut second).unwrap() && !claims(&mut first).unwrap());
    }

    #[test]
    fn what_has_expired_goes_and_then_the_oldest_copies_until_the_rest_fit() {
        let folder = tempfile::tempdir().unwrap();
        let file = &mut PaceFile::new(folder.path().join("pace.db"));
        let (hour, day) = (to_nanos(MAX_AGE / 24), to_nanos(MAX_AGE));
        let fill = |transaction: &Transaction, now: i64| {
            transaction.execute_batch(&format!(
                "INSERT INTO hosts VALUES ('expired', '', {now} - 1), ('paused', '', {now} + {hour});
                 INSERT INTO robots_texts VALUES (1, zeroblob(5000)), (2, zeroblob(5000));
                 INSERT INTO robots_copies (route, name, fetched_at, digest) VALUES
                    ('expired', '', {now} - {day} - 1, 1), ('old', '', {now} - {hour}, 2), ('new', '', {now}, 1), ('same', '', {now} - 1, 1);"
            ))
        };
        file.write(|transaction, moment| fill(transaction, to_nanos(moment.now)))
            .unwrap();
        for (max_bytes, expected) in [
            (MAX_BYTES, "1 2 new old paused same"),
            (10_000, "1 new paused same"),
        ] {
            sweep(file, max_bytes).unwrap();
            let left = "SELECT group_concat(key, ' ' ORDER BY key) FROM (SELECT host AS key FROM hosts UNION ALL SELECT route FROM robots_copies UNION ALL SELECT digest FROM robots_texts)";
            let left: String = file
                .read(|transaction, _| transaction.query_row(left, [], |row| row.get(0)))
                .unwrap();
            assert_eq!(left, expected);
        }
    }
}
