//! Fills a cache far faster than a proxy could, by cloning its one page under other URLs.
//!
//! It knows the store's format. If that changes, the clones are misses and the benchmark fails.

#[path = "../../src/cache/digest.rs"]
mod digest;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use rusqlite::{Connection, params};

use self::digest::{Digest, digest};

/// Adds the pages from `/1` on, each with a file of its own, until there are `copies`.
pub fn seed(folder: &Path, origin: &str, copies: u64) {
    let db = Connection::open(folder.join("index.db")).unwrap();
    let first = "SELECT id, audience, variant, entry FROM copies WHERE is_page";
    let (id, audience, variant, entry): (i64, Digest, Digest, Vec<u8>) =
        db.query_row(first, [], |row| row.try_into()).unwrap();
    let body = fs::read(path_of(folder, id)).unwrap();
    let mut ids: Vec<i64> = (1..copies).map(|_| fastrand::i64(0..)).collect();

    // Folder by folder, which is the fastest order for the file system.
    ids.sort_by_key(|&id| id as u8);
    for shard in 0..=u8::MAX {
        fs::create_dir_all(path_of(folder, shard.into()).parent().unwrap()).unwrap();
    }
    thread::scope(|scope| {
        for half in ids.chunks(ids.len().div_ceil(2)) {
            scope.spawn(|| {
                half.iter()
                    .for_each(|&id| fs::write(path_of(folder, id), &body).unwrap())
            });
        }
    });

    // In no order, so that the index is as loosely packed as a proxy would leave it.
    fastrand::shuffle(&mut ids);
    db.execute_batch("PRAGMA cache_size = -1000000; BEGIN")
        .unwrap();
    let now = jiff::Timestamp::now().as_microsecond();
    let clone = "INSERT INTO copies SELECT ?, ?, audience, variant, entry, ?, host, is_page, bytes, requested, ? FROM copies WHERE id = ?";
    let mut clone = db.prepare(clone).unwrap();
    for (number, new_id) in (1..).zip(ids) {
        let url = digest(&[origin.as_bytes(), format!("/{number}").as_bytes()]);
        let seal = digest(&[&url, &audience, &variant, &entry]);
        clone.execute(params![new_id, url, seal, now, id]).unwrap();
    }
    db.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    // Otherwise the kernel would still be writing during the measurement.
    nix::unistd::syncfs(File::open(folder).unwrap()).unwrap();
}

fn path_of(folder: &Path, id: i64) -> PathBuf {
    folder.join(format!("bodies/{:02x}/{id:016x}", id as u8))
}
