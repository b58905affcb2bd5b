//! The store, with no proxy around it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use tempfile::TempDir;

use super::entry::{Entry, Key};
use super::files::{self, Draft, Reader};
use super::index::{FILE, Found, Index, NewCopy};
use super::store::Store;
use crate::http::ResponseHead;
use crate::rules::caching::Stored;

const AUDIENCE: [u8; 16] = [1; 16];
/// What a copy of a few bytes takes.
const ONE: u64 = 4096 + 256 + 48;

fn with_index(test: impl FnOnce(&mut Index)) {
    let state_dir = TempDir::new().unwrap();
    let run = |index: &mut Index| {
        test(index);
        Ok(())
    };
    Store::new(state_dir.path()).attempt(run).unwrap();
}

fn copy(index: &Index, url: u8, text: &str) -> NewCopy {
    let mut draft = Draft::new(&index.folder).unwrap();
    draft.append(text.as_bytes()).unwrap();
    let (body, draft) = draft.finish().unwrap();
    let key = Key {
        url: [url; 16],
        audience: AUDIENCE,
        variant: [0; 16],
    };
    let mut head = ResponseHead::new(StatusCode::OK);
    head.fields.append("Odd", b"a: \xff");
    let now = SystemTime::now();
    let stored = Stored {
        head,
        requested: now,
        received: now,
    };
    // So that whatever follows has a later time.
    std::thread::sleep(Duration::from_millis(2));
    NewCopy {
        entry: Entry { key, stored, body },
        host: "a.test".into(),
        is_page: true,
        draft: Some(draft),
    }
}

fn put(index: &mut Index, url: u8, max_size: u64) -> bool {
    index.put(copy(index, url, "page"), max_size).unwrap()
}

fn find(index: &Index, url: u8) -> Option<Found> {
    index.find(&[url; 16], [&AUDIENCE, &[2; 16]]).unwrap().pop()
}

fn read(index: &Index, url: u8) -> Option<String> {
    let Found { entry, queued } = find(index, url)?;
    let (text, _) = Reader::open(&index.folder, entry.body, 0..entry.body.length, queued).ok()?;
    String::from_utf8(text.into()).ok()
}

fn files_in(index: &Index) -> usize {
    let shards = fs::read_dir(index.folder.join(files::BODIES)).unwrap();
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let bodies: usize = shards.map(|shard| count(shard.unwrap().path())).sum();
    bodies + count(index.folder.join(files::INCOMING))
}

#[test]
fn an_answer_that_a_write_or_a_later_answer_overtook_is_not_kept() {
    with_index(|index| {
        let [early, late] = ["early", "late"].map(|text| copy(index, 1, text));
        assert!(index.put(late, u64::MAX).unwrap());
        assert!(!index.put(early, u64::MAX).unwrap());
        assert_eq!(read(index, 1).unwrap(), "late");

        let under_way = copy(index, 1, "before the write");
        index.note_write(&[1; 16], SystemTime::now()).unwrap();
        assert!(!index.put(under_way, u64::MAX).unwrap());
        assert_eq!(
            (index.totals().unwrap(), files_in(index)),
            Default::default()
        );
    });
}

#[test]
fn a_write_that_met_a_locked_index_still_keeps_out_what_it_overtook() {
    let state_dir = TempDir::new().unwrap();
    let mut store = Store::new(state_dir.path());
    let start = |index: &mut Index| Ok((copy(index, 1, "before"), index.folder.join(FILE)));
    let (under_way, path) = store.attempt(start).unwrap();
    let other = rusqlite::Connection::open(path).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(store.note_write(&[1; 16]).is_none());
    drop(other);
    while store.catch_up().is_none() {
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(
        store.attempt(|index| index.put(under_way, u64::MAX)),
        Some(false)
    );
    assert_eq!(
        store.attempt(|index| Ok(put(index, 1, u64::MAX))),
        Some(true)
    );
}

#[test]
fn the_oldest_copy_goes_first_unless_it_was_used_since() {
    with_index(|index| {
        let room = 3 * ONE + 100;
        for url in 1..=3 {
            assert!(put(index, url, room));
        }
        read(index, 1).unwrap();
        assert!(put(index, 4, room));
        assert_eq!(
            [1, 2, 3, 4].map(|url| find(index, url).is_some()),
            [true, false, true, true]
        );
        assert_eq!((index.totals().unwrap().entries, files_in(index)), (3, 3));
        assert!(!put(index, 5, 100), "a copy that can never fit");
        assert_eq!(files_in(index), 3);
    });
}

#[test]
fn a_sites_rules_outlast_its_pages() {
    with_index(|index| {
        let room = 3 * ONE + 100;
        let mut rules = copy(index, 0, "rules");
        rules.is_page = false;
        index.put(rules, room).unwrap();
        for url in 1..10 {
            put(index, url, room);
        }
        assert_eq!(read(index, 0).unwrap(), "rules");
        assert_eq!(index.totals().unwrap().entries, 2);
    });
}

#[test]
fn a_url_keeps_its_latest_32_variants() {
    with_index(|index| {
        for variant in 0..40 {
            let mut copy = copy(index, 1, "page");
            copy.entry.key.variant = [variant; 16];
            index.put(copy, u64::MAX).unwrap();
        }
        let found = index.find(&[1; 16], [&AUDIENCE, &[2; 16]]).unwrap();
        assert!(
            found
                .iter()
                .map(|found| found.entry.key.variant[0])
                .eq(8..40)
        );
        assert_eq!(files_in(index), 32);
    });
}

#[test]
fn a_row_that_was_changed_or_moved_is_a_miss() {
    with_index(|index| {
        for url in 1..=2 {
            put(index, url, u64::MAX);
        }
        let head = find(index, 1).unwrap().entry.stored.head;
        assert_eq!(head.fields.get("odd").unwrap(), b"a: \xff");
        let change = "UPDATE copies SET entry = unhex(replace(hex(entry), hex('Odd'), hex('Add'))) WHERE url = ?";
        index.db.execute(change, [[1_u8; 16]]).unwrap();
        let rename = "UPDATE copies SET url = ? WHERE url = ?";
        index.db.execute(rename, [[3_u8; 16], [2; 16]]).unwrap();
        assert!(find(index, 1).is_none() && find(index, 3).is_none());
    });
}

#[test]
fn what_a_dead_process_left_goes_once_it_is_old() {
    with_index(|index| {
        put(index, 1, u64::MAX);
        let [old, new] = [(); 2].map(|()| copy(index, 2, "half").draft.unwrap().keep().unwrap());
        let long_ago = SystemTime::now() - Duration::from_secs(7200);
        let kept = files::path_of(&index.folder, find(index, 1).unwrap().entry.body.id);
        let orphan = kept.with_file_name("00000000000000ff");
        fs::write(&orphan, "no row").unwrap();
        for path in [&old, &kept, &orphan] {
            let file = File::options().write(true).open(path).unwrap();
            file.set_modified(long_ago).unwrap();
        }
        index
            .remove_strays(find(index, 1).unwrap().entry.body.id as u8)
            .unwrap();
        assert_eq!(
            [old, new, kept, orphan].map(|path| path.exists()),
            [false, true, true, false]
        );
    });
}

#[test]
fn a_body_that_is_damaged_while_it_is_served_does_not_end_as_a_whole_one() {
    with_index(|index| {
        let length = 300_000;
        index
            .put(copy(index, 1, &"a".repeat(length)), u64::MAX)
            .unwrap();
        let Found { entry, queued } = find(index, 1).unwrap();
        let (_, rest) = Reader::open(&index.folder, entry.body, 0..length as u64, queued).unwrap();
        fs::write(
            files::path_of(&index.folder, entry.body.id),
            "b".repeat(length),
        )
        .unwrap();
        assert!(rest.unwrap().next().is_err());
    });
}
