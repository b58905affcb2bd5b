//! Reads what the arguments name.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

use super::list::{self, Entry};
use super::rows::Fault;
use super::spool::{self, Spool};
use super::unpack::Blocks;
use crate::cli::arguments::read_robots_file;
use crate::cli::say;
use crate::failure::Failure;
use crate::rules::robots::Robots;

/// Keeps an endless pipe, or a small gzip file of huge content, from filling the disk.
const MAX_LIST: u64 = 8 * 1024 * 1024 * 1024;
/// A shorter list needs no temporary file.
const MAX_IN_MEMORY: usize = 4 * 1024 * 1024;

/// Adds every input's entries to the spool. Returns a table's columns, if it is the one input.
pub fn read_lists(inputs: &[OsString], spool: &mut Spool) -> Result<Option<Vec<String>>, Failure> {
    match inputs {
        [] => read_list("-".as_ref(), spool),
        [input] => read_list(input, spool),
        _ => {
            for input in inputs {
                let urls_before = spool.urls;
                read_list(input, spool)?;
                if spool.urls == urls_before && Path::new(input).is_file() {
                    say(&format!("{}: it holds no URL", input.display()));
                }
            }
            Ok(None)
        }
    }
}

fn read_list(input: &OsStr, spool: &mut Spool) -> Result<Option<Vec<String>>, Failure> {
    let mut name = input.to_string_lossy();
    if name.contains("://") {
        let entry = Entry::alone(name.trim());
        spool.add(&entry).map_err(spool::failure)?;
        return Ok(None);
    }
    let text = if name == "-" {
        if io::stdin().is_terminal() {
            say("reading URLs from the terminal; end them with Ctrl-D");
        }
        name = "stdin".into();
        copy_text(io::stdin())
    } else {
        File::open(input).map_err(unreadable).and_then(copy_text)
    };
    let mut add = |entry| spool.add(&entry).map_err(io::Error::other);
    let layout = text.and_then(|text| list::read(&mut BufReader::new(text), &mut add));
    let layout = layout.map_err(|fault| match fault {
        Fault::Content(fault) => Failure::usage(format!("cannot read {name}: {fault}")),
        Fault::Spool(error) => spool::failure(error),
    })?;
    for note in layout.notes {
        say(&format!("{name}: {note}"));
    }
    Ok(layout.columns)
}

/// Finding a list's shape takes more than one reading, which a pipe does not allow.
fn copy_text(source: impl Read) -> Result<SpooledTempFile, Fault> {
    let mut blocks = Blocks::open(source).map_err(unreadable)?;
    let mut text = SpooledTempFile::new(MAX_IN_MEMORY);
    let mut size = 0;
    while let Some(block) = blocks.next_block().map_err(unreadable)? {
        size += block.len() as u64;
        if size > MAX_LIST {
            return Err(Fault::Content("it is larger than 8 GiB; split it".into()));
        }
        text.write_all(block.as_bytes())?;
    }
    Ok(text)
}

fn unreadable(error: io::Error) -> Fault {
    let cure = match error.kind() {
        ErrorKind::InvalidData => "unpack it, or save it as CSV",
        ErrorKind::InvalidInput | ErrorKind::UnexpectedEof => {
            "it is damaged or cut short, so fetch it again"
        }
        _ => "name a file of URLs, or a URL that starts with http:// or https://",
    };
    Fault::Content(format!("{error}; {cure}"))
}

pub fn read_robots(path: &Path) -> Result<Robots, Failure> {
    let robots = Robots::parse(&read_robots_file(path)?);
    if robots.names_nobody() {
        say(&format!(
            "{} has no User-agent line, so it allows everything",
            path.display()
        ));
    }
    Ok(robots)
}
