//! How full a disk is, and how much of it the record and the cache leave free.
//!
//! Without the pace store no paced request can leave, so both give way to it: the cache first.

use std::path::Path;

const MIB: u64 = 1024 * 1024;

/// A disk's bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub size: u64,
    /// To a process with no privilege.
    pub free: u64,
    /// Whether it is about to have no room for more files, however small.
    pub lacks_inodes: bool,
}

impl Space {
    /// Of the disk that holds `path`. `None` if the system does not say.
    #[cfg(unix)]
    #[allow(
        clippy::useless_conversion,
        reason = "the types differ between systems"
    )]
    pub fn at(path: &Path) -> Option<Self> {
        let disk = nix::sys::statvfs::statvfs(path).ok()?;
        let bytes = |blocks| u64::from(blocks).saturating_mul(u64::from(disk.fragment_size()));
        (disk.blocks() > 0).then(|| Self {
            size: bytes(disk.blocks()),
            free: bytes(disk.blocks_available()),
            lacks_inodes: disk.files_available() < disk.files() / 50,
        })
    }

    #[cfg(not(unix))]
    pub fn at(_: &Path) -> Option<Self> {
        None
    }

    /// What the record leaves free.
    pub fn record_reserve(self) -> u64 {
        (self.size / 4).min(32 * MIB)
    }

    /// What the cache leaves free. Bodies that are being written may use half of it.
    pub fn cache_reserve(self) -> u64 {
        (self.size / 10).clamp(2 * self.record_reserve(), 512 * MIB)
    }
}
