//! The files that hold bodies. Each is written whole under another name, and never changed.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use crc32fast::Hasher;
use tempfile::{NamedTempFile, TempPath};

use super::entry::{BodyFile, micros};
use crate::disk;

pub const BODIES: &str = "bodies";
pub const INCOMING: &str = "incoming";
/// A body is read in pieces of this size, so most pages take one read.
const PIECE: u64 = 256 * 1024;

/// A body that is still being written. Dropping it removes its file.
pub struct Draft {
    file: NamedTempFile,
    hasher: Hasher,
    length: u64,
}

/// A body that was found whole, and the part of it that is still to be read.
pub struct Reader {
    file: File,
    left: Range<u64>,
    /// While all of the body is being read: the checksum so far, and the one that it must come to.
    check: Option<(Hasher, u32)>,
}

/// What a disk has free, and how much of that the cache must leave alone.
pub struct Space {
    pub free: u64,
    pub reserve: u64,
}

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let incoming = folder.join(INCOMING);
        let file = NamedTempFile::new_in(&incoming).or_else(|_| {
            // It is mostly empty, and so is the first thing that a cleaner removes.
            let _ = fs::create_dir(&incoming);
            NamedTempFile::new_in(&incoming)
        })?;
        Ok(Self {
            file,
            hasher: Hasher::new(),
            length: 0,
        })
    }

    /// It may use half of the reserve, which eviction wins back when the copy is entered.
    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        let needed = data.len() as u64;
        if space(self.file.path()).is_some_and(|space| space.free < space.reserve / 2 + needed) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.hasher.update(data);
        self.length += needed;
        self.file.as_file_mut().write_all(data)
    }

    /// It is not synced, because the checksum shows what a power cut has done to it.
    pub fn finish(self) -> io::Result<(BodyFile, TempPath)> {
        let body = BodyFile {
            id: (getrandom::u64().map_err(|error| io::Error::other(error.to_string()))? >> 1)
                as i64,
            length: self.length,
            checksum: self.hasher.finalize(),
        };
        Ok((body, self.file.into_temp_path()))
    }
}

impl Reader {
    /// Checks all of a body before any of it is given out, and reads the first piece of `wanted`.
    ///
    /// It marks the body as used since `queued` by its file's time, which takes no lock.
    pub fn open(
        folder: &Path,
        body: BodyFile,
        wanted: Range<u64>,
        queued: i64,
    ) -> io::Result<(Bytes, Option<Self>)> {
        // Windows sets a file's time only through a handle that may write.
        let file = File::options()
            .read(true)
            .write(cfg!(windows))
            .open(path_of(folder, body.id))?;
        let metadata = file.metadata()?;
        if metadata.len() != body.length {
            return Err(ErrorKind::InvalidData.into());
        }
        if micros(metadata.modified()?) <= queued {
            let _ = file.set_modified(SystemTime::now());
        }
        if wanted.is_empty() {
            return Ok((Bytes::new(), None));
        }
        let whole = || Some((Hasher::new(), body.checksum));
        let mut reader = Self {
            file,
            left: 0..body.length,
            check: whole(),
        };
        let mut piece = Bytes::new();
        while !reader.left.is_empty() {
            piece = reader.read()?;
        }
        if piece.len() as u64 == body.length {
            return Ok((
                piece.slice(wanted.start as usize..wanted.end as usize),
                None,
            ));
        }
        reader.file.seek(SeekFrom::Start(wanted.start))?;
        // A slow client may take hours, and a file that is damaged meanwhile must not end as a whole one.
        reader.check = whole().filter(|_| wanted == (0..body.length));
        reader.left = wanted;
        reader.next()
    }

    /// The next piece, and the reader unless that was the last.
    pub fn next(mut self) -> io::Result<(Bytes, Option<Self>)> {
        let piece = self.read()?;
        Ok((piece, (!self.left.is_empty()).then_some(self)))
    }

    fn read(&mut self) -> io::Result<Bytes> {
        let size = PIECE.min(self.left.end - self.left.start);
        let mut piece = vec![0; size as usize];
        self.file.read_exact(&mut piece)?;
        self.left.start += size;
        if let Some((hasher, checksum)) = &mut self.check {
            hasher.update(&piece);
            if self.left.is_empty() && hasher.clone().finalize() != *checksum {
                return Err(ErrorKind::InvalidData.into());
            }
        }
        Ok(piece.into())
    }
}

/// The folder that holds a 256th of the bodies.
pub fn shard_of(folder: &Path, id: i64) -> PathBuf {
    folder.join(format!("{BODIES}/{:02x}", id as u8))
}

pub fn path_of(folder: &Path, id: i64) -> PathBuf {
    shard_of(folder, id).join(format!("{id:016x}"))
}

/// Gives a finished draft its name.
pub fn put_in_place(folder: &Path, id: i64, draft: TempPath) -> io::Result<()> {
    let path = path_of(folder, id);
    draft.persist(&path).or_else(|failed| {
        // Not the folders above, which `cache clear` may just have taken away.
        let _ = fs::create_dir(folder.join(BODIES));
        let _ = fs::create_dir(shard_of(folder, id));
        failed.path.persist(&path).map_err(|failed| failed.error)
    })
}

pub fn remove(folder: &Path, id: i64) {
    let _ = fs::remove_file(path_of(folder, id));
}

/// When the body was last marked as used. `None` if its file is gone.
pub fn marked_at(folder: &Path, id: i64) -> Option<i64> {
    let metadata = path_of(folder, id).metadata().ok()?;
    metadata.modified().ok().map(micros)
}

/// Removes the files of a folder that have not changed for `age`, and that nothing refers to.
pub fn remove_strays(folder: &Path, age: Duration, mut is_known: impl FnMut(&str) -> bool) {
    let is_old = |file: &fs::DirEntry| {
        let changed = file.metadata().and_then(|metadata| metadata.modified());
        changed.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
    };
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !is_known(&file.file_name().to_string_lossy()) && is_old(&file) {
            let _ = fs::remove_file(file.path());
        }
    }
}

/// `None` if the system does not say.
pub fn space(path: &Path) -> Option<Space> {
    disk::Space::at(path).map(|disk| Space {
        // Each copy is a file, and a disk that has no inodes left is just as full.
        free: if disk.lacks_inodes { 0 } else { disk.free },
        reserve: disk.cache_reserve(),
    })
}
