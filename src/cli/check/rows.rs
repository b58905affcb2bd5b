//! Reads a text as lines, or as a table's rows.
//!
//! The csv crate takes a quote after a space for text, and lets an unclosed quote swallow the rest
//! of the file without a word. Hand-edited lists have both.

use std::fmt;
use std::io::{self, BufRead, Read, Seek, SeekFrom};

/// The most bytes in a line, in a row, or in one piece of XML.
pub const MAX_ROW: u64 = 4 * 1024 * 1024;

/// Why a list cannot be read.
#[derive(Debug)]
pub enum Fault {
    /// What is wrong with it, and the cure.
    Content(String),
    /// The temporary file failed.
    Spool(io::Error),
}

impl Fault {
    pub fn in_line(number: u64, fault: impl fmt::Display) -> Self {
        Self::Content(format!("line {number} {fault}"))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Spool(error)
    }
}

/// A text that can be read more than once.
pub trait Text: BufRead + Seek {}

impl<T: BufRead + Seek> Text for T {}

pub struct Lines<'a> {
    text: &'a mut dyn Text,
    mark: Mark,
}

/// The start of a line. The default is the first.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    offset: u64,
    lines_above: u64,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a mut dyn Text) -> io::Result<Self> {
        text.rewind()?;
        Ok(Self {
            text,
            mark: Mark::default(),
        })
    }

    /// Where the next line starts.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn go_to(&mut self, mark: Mark) -> io::Result<()> {
        self.mark = mark;
        self.text.seek(SeekFrom::Start(mark.offset)).map(drop)
    }

    pub fn next_line(&mut self) -> Result<Option<String>, Fault> {
        let mut line = String::new();
        let mut text = (&mut *self.text).take(MAX_ROW);
        let read = text.read_line(&mut line);
        if text.limit() == 0 {
            let fault = "is longer than 4 MiB; put each URL on its own line";
            return Err(Fault::in_line(self.mark.lines_above + 1, fault));
        }
        if read? == 0 {
            return Ok(None);
        }
        self.mark.offset += line.len() as u64;
        self.mark.lines_above += 1;
        line.truncate(line.trim_end_matches('\n').len());
        Ok(Some(line))
    }

    /// The cells of the row that starts with the line just read. Inside quotes, it spans lines.
    pub fn finish_row(&mut self, line: &str, separator: char) -> Result<Vec<String>, Fault> {
        let start = self.mark;
        let cells = split_row(line, separator, || {
            let has_room = self.mark.offset - start.offset < MAX_ROW;
            if has_room { self.next_line() } else { Ok(None) }
        });
        let fault = "opens a quote that is never closed; close or remove it";
        cells?.ok_or_else(|| Fault::in_line(start.lines_above, fault))
    }
}

/// The cells of one line. Empty if it leaves a quote open.
pub fn cells_of(line: &str, separator: char) -> Vec<String> {
    let cells = split_row(line, separator, || Ok(None));
    cells.ok().flatten().unwrap_or_default()
}

/// `None` if a quote is never closed.
fn split_row(
    first_line: &str,
    separator: char,
    mut next_line: impl FnMut() -> Result<Option<String>, Fault>,
) -> Result<Option<Vec<String>>, Fault> {
    let mut cells = Vec::new();
    let mut later_line;
    let mut rest = first_line;
    loop {
        let mut cell = String::new();
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() && c != separator);
        if let Some(mut quoted) = rest.strip_prefix('"') {
            rest = loop {
                if let Some(after) = take_quoted(quoted, &mut cell) {
                    break after;
                }
                let Some(line) = next_line()? else {
                    return Ok(None);
                };
                cell.push('\n');
                later_line = line;
                quoted = &later_line;
            };
        }
        let (unquoted, after) = rest.split_at(rest.find(separator).unwrap_or(rest.len()));
        // A quote that closes in mid-cell on a later line was opened by mistake.
        if cell.contains('\n') && !unquoted.trim().is_empty() {
            return Ok(None);
        }
        cell.push_str(unquoted.trim_end());
        cells.push(cell);
        match after.strip_prefix(separator) {
            Some(after) => rest = after,
            None => return Ok(Some(cells)),
        }
    }
}

/// Adds the text up to the closing quote to the cell, and returns what follows that quote if this
/// line has it. Two quotes stand for one.
fn take_quoted<'a>(mut text: &'a str, cell: &mut String) -> Option<&'a str> {
    while let Some((piece, rest)) = text.split_once('"') {
        cell.push_str(piece);
        match rest.strip_prefix('"') {
            Some(rest) => text = rest,
            None => return Some(rest),
        }
        cell.push('"');
    }
    cell.push_str(text);
    None
}
