//! Writes the files that a command's environment names.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aws_lc_rs::digest::{Context, SHA256};

use crate::text::hex;

/// A file's path within its folder, and its text.
pub type TextFile<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, PartialEq)]
pub enum Readers {
    Owner,
    All,
}

/// A name that only this content has, so that no file ever changes under a running job.
pub fn name_for<'a>(stem: &str, content: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in content {
        hash.update(part);
    }
    format!("{stem}-{}", hex(&hash.finish().as_ref()[..6]))
}

/// Writes the files to a folder in `parent` that is named by their content, and returns its path.
pub fn keep_folder(parent: &Path, stem: &str, files: &[TextFile]) -> io::Result<String> {
    let content = files.iter().map(|(_, text)| text.as_bytes());
    let folder = parent.join(name_for(stem, content));
    write_folder(&folder, files)?;
    as_text(folder)
}

pub fn write_folder(folder: &Path, files: &[TextFile]) -> io::Result<()> {
    for (name, text) in files {
        write(&folder.join(name), text.as_bytes(), Readers::All)?;
    }
    Ok(())
}

/// Leaves a file that is right already alone. No reader ever sees a part of the content.
pub fn write(path: &Path, content: &[u8], readers: Readers) -> io::Result<()> {
    let is_right = || fs::read(path).is_ok_and(|old| old == content);
    if is_right() {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    if readers == Readers::All {
        #[cfg(unix)]
        file.as_file()
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    }
    match file.persist(path) {
        // Windows replaces no file that is in use, as by a run that has just written the same.
        Err(failed) if !is_right() => Err(failed.error),
        _ => Ok(()),
    }
}

pub fn as_text(path: PathBuf) -> io::Result<String> {
    path.into_os_string()
        .into_string()
        .map_err(|_| io::Error::other("its path is not UTF-8"))
}
