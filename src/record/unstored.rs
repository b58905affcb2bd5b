//! Notes beside the record of decisions that could not be stored, nor counted in the record itself.
//!
//! A note is an empty file named `record.unstored.TIME.COUNT.ID`, since a full disk still takes those.
//! A process that ends turns its note into a line of `record.unstored` if it can.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 1024 * 1024;
const MAX_FILES: usize = 10_000;

/// One process's note. The process also says what it has dropped, so a failure here is not the only word of it.
#[derive(Default)]
pub struct Note {
    path: Option<PathBuf>,
    count: u64,
}

impl Note {
    pub fn is_written(&self) -> bool {
        self.path.is_some()
    }

    /// Makes it say this count. A count of 0 removes it.
    pub fn set(&mut self, record: &Path, time: i64, count: u64) {
        if count == self.count {
            return;
        }
        let id = getrandom::u32().unwrap_or(0);
        let path = record.with_extension(format!("unstored.{time}.{count}.{id:x}"));
        let is_written = match self.path.take() {
            Some(old) if count == 0 => {
                let _ = fs::remove_file(old);
                false
            }
            Some(old) if fs::rename(&old, &path).is_ok() => true,
            _ => files(record).count() < MAX_FILES && File::create_new(&path).is_ok(),
        };
        self.count = if is_written { count } else { 0 };
        self.path = is_written.then_some(path);
    }

    /// Leaves the process's last count.
    pub fn leave(mut self, record: &Path, time: i64, count: u64) {
        let is_in_list = count > 0 && add_line(record, &format!("{time} {count}\n"));
        self.set(record, time, if is_in_list { 0 } else { count });
    }
}

/// How many decisions the notes since this time tell of.
pub fn count_since(record: &Path, since: i64) -> i64 {
    let notes = lines(record)
        .into_iter()
        .chain(files(record).map(|(_, note)| note));
    let recent = notes.filter(|&(time, _)| time >= since);
    recent.map(|(_, count)| i64::from(count)).sum()
}

pub fn forget_before(record: &Path, cutoff: i64) {
    if lines(record).iter().all(|&(time, _)| time < cutoff) {
        let _ = fs::remove_file(list_beside(record));
    }
    for (path, _) in files(record).filter(|&(_, (time, _))| time < cutoff) {
        let _ = fs::remove_file(path);
    }
}

fn list_beside(record: &Path) -> PathBuf {
    record.with_extension("unstored")
}

fn add_line(record: &Path, line: &str) -> bool {
    let opened = File::options()
        .create(true)
        .append(true)
        .open(list_beside(record));
    opened.is_ok_and(|mut file| {
        let has_room = file.metadata().is_ok_and(|file| file.len() < MAX_BYTES);
        has_room && file.write_all(line.as_bytes()).is_ok()
    })
}

/// The time and the count of each line.
fn lines(record: &Path) -> Vec<(i64, u32)> {
    let list = fs::read_to_string(list_beside(record)).unwrap_or_default();
    list.lines().filter_map(|line| read(line, ' ')).collect()
}

/// Each note that is a file, with its time and count.
fn files(record: &Path) -> impl Iterator<Item = (PathBuf, (i64, u32))> {
    let folder = record.parent().and_then(|folder| fs::read_dir(folder).ok());
    folder.into_iter().flatten().flatten().filter_map(|file| {
        let name = file.file_name();
        let note = read(name.to_str()?.strip_prefix("record.unstored.")?, '.')?;
        Some((file.path(), note))
    })
}

fn read(note: &str, separator: char) -> Option<(i64, u32)> {
    let mut words = note.split(separator);
    Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_process_is_counted_once_whether_it_runs_or_has_ended() {
        let folder = tempfile::tempdir().unwrap();
        let record = crate::record::path_in(folder.path());
        let [mut running, mut ended, mut recovered] = <[Note; 3]>::default();
        for note in [&mut running, &mut ended, &mut recovered] {
            note.set(&record, 10, 1);
        }
        running.set(&record, 20, 5);
        ended.leave(&record, 30, 70);
        recovered.set(&record, 40, 0);
        assert_eq!(
            [0, 21, 31].map(|since| count_since(&record, since)),
            [75, 70, 0]
        );
        forget_before(&record, 21);
        assert_eq!(count_since(&record, 0), 70);
        forget_before(&record, 31);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
