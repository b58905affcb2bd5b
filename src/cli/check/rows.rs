//! Splits a table's text into cells.
//!
//! The csv crate takes a quote after a space for text, and lets an unclosed quote swallow the rest
//! of the file without a word. Hand-edited lists have both.

pub struct UnclosedQuote;

/// Takes one row, which may span lines inside quotes, off the front of `text`.
pub fn take_row(text: &mut &str, separator: char) -> Result<Vec<String>, UnclosedQuote> {
    let mut cells = Vec::new();
    loop {
        let start =
            text.trim_start_matches(|c: char| c.is_whitespace() && c != separator && c != '\n');
        let (mut cell, rest) = start
            .strip_prefix('"')
            .map_or(Ok((String::new(), start)), take_quoted)?;
        let (unquoted, rest) = rest.split_at(rest.find([separator, '\n']).unwrap_or(rest.len()));
        // A quote that closes in mid-cell on a later line was opened by mistake.
        if cell.contains('\n') && !unquoted.trim().is_empty() {
            return Err(UnclosedQuote);
        }
        cell.push_str(unquoted.trim_end());
        cells.push(cell);
        match rest.strip_prefix(separator) {
            Some(rest) => *text = rest,
            None => {
                *text = rest.strip_prefix('\n').unwrap_or(rest);
                return Ok(cells);
            }
        }
    }
}

/// The text up to the closing quote, and what follows it. Two quotes stand for one.
fn take_quoted(mut text: &str) -> Result<(String, &str), UnclosedQuote> {
    let mut cell = String::new();
    loop {
        let (piece, rest) = text.split_once('"').ok_or(UnclosedQuote)?;
        cell.push_str(piece);
        match rest.strip_prefix('"') {
            Some(rest) => text = rest,
            None => return Ok((cell, rest)),
        }
        cell.push('"');
    }
}
