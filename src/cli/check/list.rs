//! A URL list as people and spreadsheets save it: plain lines, or a table with a `url` column.

use super::rows::take_row;
use crate::text::shorten;

const SEPARATORS: [char; 3] = [',', ';', '\t'];

#[derive(Default)]
pub struct List {
    /// A table's header. `None` for plain lines.
    pub columns: Option<Vec<String>>,
    pub entries: Vec<Entry>,
    /// Where the file could be read in another way.
    pub notes: Vec<String>,
}

pub struct Entry {
    pub url: String,
    /// The whole row, in a table.
    pub cells: Vec<String>,
    /// Why the row's URL cannot be trusted.
    pub fault: Option<&'static str>,
}

impl Entry {
    pub fn alone(url: &str) -> Self {
        Self {
            url: url.into(),
            cells: Vec::new(),
            fault: second_url_fault(url),
        }
    }
}

struct Header {
    columns: Vec<String>,
    url_column: usize,
    separator: char,
}

impl List {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rest, mut heading, mut last_title) = (text, None, None);
        // A header comes before the first row with a URL, and whatever is above it is a title.
        while let Some(line) = take_line(&mut rest) {
            match Header::find(line) {
                Some(header) if line.contains(header.separator) => {
                    return header.read_table(text, rest);
                }
                Some(_) => (heading, last_title) = (Some(rest), None),
                None if !has_content(line) => {}
                None if starts_like_a_url(line) => break,
                None if !line.split(SEPARATORS).any(starts_like_a_url) => {
                    last_title = Some((line, rest))
                }
                None => {}
            }
        }
        match last_title {
            // Read as plain lines, its rows would yield URLs with the next cells stuck to them.
            Some((header, rows)) if heads_a_table(header, rows) => Err(format!(
                "it is a table with no url column (its header is {:?}); head the column of URLs with url",
                shorten(header.trim(), 80)
            )),
            _ => Ok(Self::plain(heading.unwrap_or(text))),
        }
    }

    fn plain(text: &str) -> Self {
        let entry = |line: &str| {
            let line = uncommented(line);
            // A spreadsheet quotes a URL that holds a comma, even in a lone column.
            let quoted = line
                .strip_prefix('"')
                .and_then(|line| line.strip_suffix('"'));
            quoted.map_or_else(
                || Entry::alone(line),
                |url| Entry::alone(tidy(&url.replace("\"\"", "\""))),
            )
        };
        let lines = || text.lines().filter(|line| has_content(line));
        // Lists that were joined repeat their header.
        let entries = lines()
            .map(entry)
            .filter(|entry| !is_url_heading(&entry.url))
            .collect();
        let is_in_every_line = |separator| {
            lines().all(|line| !line.starts_with('"') && uncommented(line).contains(separator))
        };
        let may_be_a_table =
            lines().next().is_some() && SEPARATORS.into_iter().any(is_in_every_line);
        let note = "each whole line was taken as a URL; if this is a table, give it a header with a url column";
        Self {
            columns: None,
            entries,
            notes: may_be_a_table.then(|| note.into()).into_iter().collect(),
        }
    }
}

impl Header {
    fn find(line: &str) -> Option<Self> {
        // `#` alone is a usual heading for row numbers.
        let is_numbered = line
            .trim_start()
            .strip_prefix('#')
            .is_some_and(|rest| rest.starts_with(SEPARATORS));
        if !has_content(line) && !is_numbered {
            return None;
        }
        let split = |separator| {
            let mut columns = take_row(&mut &*line, separator).ok()?;
            let url_column = columns.iter().position(|name| is_url_heading(name))?;
            columns[url_column] = "url".into();
            Some(Self {
                columns,
                url_column,
                separator,
            })
        };
        SEPARATORS
            .into_iter()
            .filter_map(split)
            .max_by_key(|header| header.columns.len())
    }

    fn read_table(mut self, whole: &str, mut rest: &str) -> Result<List, String> {
        let (mut entries, mut commented_rows) = (Vec::new(), 0);
        loop {
            let row_start = rest;
            let Some(line) = take_line(&mut rest) else {
                break;
            };
            if !has_content(line) {
                // `#1001` and `#N/A` are usual first cells.
                let cell = line.split(self.separator).nth(self.url_column);
                commented_rows +=
                    usize::from(!line.starts_with("# ") && cell.is_some_and(starts_like_a_url));
                continue;
            }
            rest = row_start;
            let cells = take_row(&mut rest, self.separator).map_err(|_| {
                let number = whole[..whole.len() - row_start.len()].lines().count() + 1;
                format!("line {number} opens a quote that is never closed; close or remove it")
            })?;
            entries.push(self.entry(line, cells));
        }
        entries.retain(|entry| !is_url_heading(&entry.url));
        // Spreadsheets pad every row to the widest that was ever used.
        while self.columns.last().is_some_and(String::is_empty)
            && entries
                .iter()
                .all(|entry| entry.cells.last().is_some_and(String::is_empty))
        {
            self.columns.pop();
            entries
                .iter_mut()
                .for_each(|entry| entry.cells.truncate(self.columns.len()));
        }
        let note = || {
            format!(
                "rows that start with # were left out as comments ({commented_rows}); if they are data, quote their first cell"
            )
        };
        Ok(List {
            columns: Some(self.columns),
            entries,
            notes: (commented_rows > 0).then(note).into_iter().collect(),
        })
    }

    fn entry(&self, line: &str, mut cells: Vec<String>) -> Entry {
        let overflows = cells
            .iter()
            .skip(self.columns.len())
            .any(|cell| !cell.is_empty());
        cells.resize(self.columns.len(), String::new());
        let url = uncommented(&cells[self.url_column]).to_owned();
        let fault = match url.as_str() {
            "" => Some("the row's url cell is empty"),
            _ if overflows => Some(
                "the row has more cells than the header, so its URL may be cut; quote the cell that holds a separator",
            ),
            _ => second_url_fault(&url),
        };
        cells[self.url_column].clone_from(&url);
        Entry {
            url: if fault.is_some() {
                line.trim().into()
            } else {
                url
            },
            cells,
            fault,
        }
    }
}

/// Whether most of the first rows have as many cells as this line, and a URL in one of them.
fn heads_a_table(header: &str, rows: &str) -> bool {
    let rows: Vec<_> = rows
        .lines()
        .filter(|line| has_content(line))
        .take(20)
        .collect();
    SEPARATORS.into_iter().any(|separator| {
        let cells = |mut line: &str| take_row(&mut line, separator).unwrap_or_default();
        let width = cells(header).len();
        let fits = |row: &Vec<String>| {
            row.len() == width && row.iter().any(|cell| starts_like_a_url(cell))
        };
        width > 1 && rows.iter().map(|row| cells(row)).filter(fits).count() * 2 > rows.len()
    })
}

/// Only the first would be judged, and a job that splits the line would fetch both.
fn second_url_fault(url: &str) -> Option<&'static str> {
    let mut after_a_space = url.split(char::is_whitespace).skip(1);
    let mut after_a_separator = url.split('?').next()?.split(SEPARATORS).skip(1);
    let has_second = starts_like_a_url(url)
        && (after_a_space.any(starts_like_a_url) || after_a_separator.any(starts_like_a_url));
    has_second.then_some("it holds more than one URL; put each on its own line")
}

fn uncommented(text: &str) -> &str {
    let comment = [" #", "\t#"]
        .iter()
        .filter_map(|mark| text.find(mark))
        .min();
    tidy(&text[..comment.unwrap_or(text.len())])
}

fn take_line<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
    (!std::mem::replace(text, rest).is_empty()).then_some(line)
}

/// Neither blank, nor a row of empty cells, nor a comment, nor Excel's `sep=;` hint.
fn has_content(line: &str) -> bool {
    let is_filler = |c: char| is_space(c) || SEPARATORS.contains(&c) || c == '"';
    let start = tidy(line);
    let is_separator_hint = start.starts_with("sep=") && start.len() <= 5;
    !(line.chars().all(is_filler) || start.starts_with('#') || is_separator_hint)
}

fn is_url_heading(cell: &str) -> bool {
    tidy(cell).eq_ignore_ascii_case("url")
}

fn starts_like_a_url(text: &str) -> bool {
    let text = text.trim_start_matches(|c| is_space(c) || c == '"');
    text.split_once("://")
        .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

fn tidy(text: &str) -> &str {
    text.trim_matches(is_space)
}

/// Pasting brings zero-width spaces along, and joining files leaves byte order marks inside.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "http://a.test/1,2";
    const B: &str = "https://b.test/";

    fn urls(text: &str) -> Vec<String> {
        List::parse(text)
            .unwrap()
            .entries
            .into_iter()
            .map(|entry| entry.url)
            .collect()
    }

    #[test]
    fn every_usual_shape_of_list_yields_the_same_urls() {
        for text in [
            format!("{A}\n{B}"),
            format!("# mine\n\n  {A}\u{a0} # why\n\t{B}\u{200b}\n\n"),
            format!("URL\n\"{A}\"\n\"\"\n\u{feff}url\n{B}\n"),
            format!("Pages, from https://wiki.test\n\n\"Url\"\n{A}\n{B}"),
            format!("sep=;\nid;URL;note\n1;{A};x\n;;\n# 2;http://gone.test;\n3;{B}\n"),
            format!("name, url \n\"Smith, J.\", \"{A}\"\n\"two\nlines\", {B} \n"),
            format!("Title\t\t\n#\turl\ta, b, c\n1\t{A}\t\n2\t{B}\t5\" nail"),
            format!("URL\n\nname;url\none;{A} # why\ntwo;{B}"),
            format!("url,,\n\"{A}\",,\nurl,,\n{B},,,\n"),
        ] {
            assert_eq!(urls(&text), [A, B], "{text}");
        }
    }

    #[test]
    fn a_table_keeps_its_columns_in_order_without_padding() {
        let list = List::parse(&format!(
            "id;URL;Note;;\n1; {B} ;\"say \"\"hi\"\"\";;\n2;{B}"
        ))
        .unwrap();
        assert_eq!(list.columns.unwrap(), ["id", "url", "Note"]);
        assert_eq!(list.entries[0].cells, ["1", B, "say \"hi\""]);
        assert_eq!(list.entries[1].cells, ["2", B, ""]);
    }

    #[test]
    fn a_row_whose_url_is_in_doubt_is_kept_with_its_fault() {
        let list = List::parse(&format!("id,url\n1,{A}\n2,\n3,{B}")).unwrap();
        let found: Vec<_> = list
            .entries
            .iter()
            .map(|entry| (&*entry.url, entry.fault.is_some()))
            .collect();
        assert_eq!(
            found,
            [(&*format!("1,{A}"), true), ("2,", true), (B, false)]
        );
    }

    #[test]
    fn a_file_that_would_be_misread_is_an_error() {
        for (text, fault) in [
            (format!("link,name\n{B},one\n{B},two"), "no url column"),
            (
                format!("My list\nname;link\none;{B}\ntwo;\nthree;{B}"),
                "no url column",
            ),
            (
                format!("name,url\n\n\"one,{B}\ntwo,{B}"),
                "line 3 opens a quote",
            ),
            (
                format!("name,url\n\"one,{B}\n\"two\",{B}"),
                "line 2 opens a quote",
            ),
        ] {
            assert!(List::parse(&text).err().unwrap().contains(fault), "{text}");
        }
    }

    #[test]
    fn with_no_header_a_stray_line_is_an_entry_so_that_it_is_reported() {
        assert_eq!(
            urls(&format!("Pages, March\n{B}\n{A}")),
            ["Pages, March", B, A]
        );
    }

    #[test]
    fn a_second_url_on_a_line_does_not_ride_along() {
        let text = format!("{B} {B}\n{B},{B}\n{B}?from={B},{B}\n{B}web/{B}");
        let faults: Vec<_> = List::parse(&text)
            .unwrap()
            .entries
            .iter()
            .map(|entry| entry.fault.is_some())
            .collect();
        assert_eq!(faults, [true, true, false, false]);
    }

    #[test]
    fn a_reading_that_could_be_wrong_is_noted() {
        for (text, note) in [
            (format!("id,url\n#1001,{B}\n2,{B}"), "as comments (1)"),
            (format!("{B};one\n{B};two"), "if this is a table"),
        ] {
            assert!(
                List::parse(&text).unwrap().notes[0].contains(note),
                "{text}"
            );
        }
        assert!(List::parse(&format!("{A}\n{B}")).unwrap().notes.is_empty());
    }
}
