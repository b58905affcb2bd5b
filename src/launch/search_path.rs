//! Variables that list folders, such as `PYTHONPATH`.

use std::path::Path;

pub const SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };

/// The user's own folders in a list: all but those of an earlier round, which hold `marker`.
pub fn users_folders<'a>(list: &'a str, marker: &str) -> Vec<&'a str> {
    if list.is_empty() {
        return Vec::new();
    }
    let is_ours = |folder: &str| !folder.is_empty() && Path::new(folder).join(marker).exists();
    list.split(SEPARATOR)
        .filter(|folder| !is_ours(folder))
        .collect()
}
