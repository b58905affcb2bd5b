//! Reads what the arguments name.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use super::list::{Entry, List};
use crate::cli::arguments::read_robots_file;
use crate::cli::say;
use crate::failure::Failure;
use crate::rules::robots::Robots;
use crate::saved::read_at_most;
use crate::text;

const MAX_LIST: u64 = 256 * 1024 * 1024;
/// How Excel's and LibreOffice's own formats start, and gzip.
const BINARY_STARTS: &[&[u8]] = &[b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"];

/// A table keeps its other columns only if it is the one input.
pub fn read_lists(inputs: &[OsString]) -> Result<List, Failure> {
    match inputs {
        [] => read_list("-".as_ref()),
        [input] => read_list(input),
        _ => {
            let mut entries = Vec::new();
            for input in inputs {
                entries.extend(read_list(input)?.entries);
            }
            Ok(List {
                entries,
                ..List::default()
            })
        }
    }
}

fn read_list(input: &OsStr) -> Result<List, Failure> {
    let name = input.to_string_lossy();
    if name.contains("://") {
        return Ok(List {
            entries: vec![Entry::alone(name.trim())],
            ..List::default()
        });
    }
    let (name, bytes) = if name == "-" {
        if io::stdin().is_terminal() {
            say("reading URLs from the terminal; end them with Ctrl-D");
        }
        ("stdin".into(), read_at_most(io::stdin(), MAX_LIST))
    } else {
        (
            name,
            File::open(input).and_then(|file| read_at_most(file, MAX_LIST)),
        )
    };
    let unreadable = |fault: String| Failure::usage(format!("cannot read {name}: {fault}"));
    let bytes = bytes.map_err(|error| {
        unreadable(format!(
            "{error}; name a file of URLs, or a URL that starts with http:// or https://"
        ))
    })?;
    if bytes.len() as u64 == MAX_LIST {
        return Err(unreadable("it is larger than 256 MiB; split it".into()));
    }
    let text = text::decode_saved(&bytes);
    if text.contains('\0') || BINARY_STARTS.iter().any(|start| bytes.starts_with(start)) {
        return Err(unreadable(
            "it is not text; unpack it, or save it as CSV".into(),
        ));
    }
    let list = List::parse(&text).map_err(unreadable)?;
    list.notes
        .iter()
        .for_each(|note| say(&format!("{name}: {note}")));
    Ok(list)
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
