//! A URL list as people and spreadsheets save it: plain lines, or a table with a `url` column.

use super::rows::take_row;
use crate::rules::text::shorten;

const SEPARATORS: [char; 3] = [',', ';', '\t'];

pub struct List {
    /// A table's header. `None` for plain lines.
    pub columns: Option<Vec<String>>,
    pub entries: Vec<Entry>,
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
        Self { url: url.into(), cells: Vec::new(), fault: None }
    }
}

struct Header {
    columns: Vec<String>,
    url_column: usize,
    separator: char,
}

impl List {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rest = text;
        // A header comes before the first URL, and whatever is above it is a title.
        while let Some(line) = take_line(&mut rest)
            && !starts_like_a_url(line.trim_start_matches(|c: char| c.is_whitespace() || c == '"'))
        {
            match Header::find(line) {
                Some(header) if line.contains(header.separator) => {
                    return header.read_table(text, rest);
                }
                Some(_) => return Ok(Self::plain(rest)),
                None => {}
            }
        }
        match unnamed_table_header(text) {
            Some(line) => Err(format!(
                "it is a table with no url column (its first row is {:?}); head the column of URLs with url",
                shorten(line, 80)
            )),
            None => Ok(Self::plain(text)),
        }
    }

    fn plain(text: &str) -> Self {
        let entry = |line: &str| {
            let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
            let line = tidy(&line[..comment.unwrap_or(line.len())]);
            // A spreadsheet quotes a URL that holds a comma, even in a lone column.
            let quoted = line.strip_prefix('"').and_then(|line| line.strip_suffix('"'));
            quoted.map_or_else(
                || Entry::alone(line),
                |url| Entry::alone(tidy(&url.replace("\"\"", "\""))),
            )
        };
        let entries = text.lines().filter(|line| has_content(line)).map(entry);
        // Lists that were joined repeat their header.
        Self {
            columns: None,
            entries: entries.filter(|entry| !is_url_heading(&entry.url)).collect(),
        }
    }
}

impl Header {
    fn find(line: &str) -> Option<Self> {
        // `#` alone is a usual heading for row numbers.
        let is_numbered =
            line.trim_start().strip_prefix('#').is_some_and(|rest| rest.starts_with(SEPARATORS));
        if !has_content(line) && !is_numbered {
            return None;
        }
        let split = |separator| {
            let mut columns = take_row(&mut &*line, separator).ok()?;
            let url_column = columns.iter().position(|name| is_url_heading(name))?;
            columns[url_column] = "url".into();
            Some(Self { columns, url_column, separator })
        };
        SEPARATORS.into_iter().filter_map(split).max_by_key(|header| header.columns.len())
    }

    fn read_table(mut self, whole: &str, mut rest: &str) -> Result<List, String> {
        let mut entries = Vec::new();
        loop {
            let row_start = rest;
            let Some(line) = take_line(&mut rest) else { break };
            if !has_content(line) {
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
            && entries.iter().all(|entry| entry.cells.last().is_some_and(String::is_empty))
        {
            self.columns.pop();
            entries.iter_mut().for_each(|entry| entry.cells.truncate(self.columns.len()));
        }
        Ok(List { columns: Some(self.columns), entries })
    }

    fn entry(&self, line: &str, mut cells: Vec<String>) -> Entry {
        let overflows = cells.iter().skip(self.columns.len()).any(|cell| !cell.is_empty());
        cells.resize(self.columns.len(), String::new());
        let url = tidy(&cells[self.url_column]).to_owned();
        let fault = match url.as_str() {
            "" => Some("the row's url cell is empty"),
            _ if overflows => Some(
                "the row has more cells than the header, so its URL may be cut; quote the cell that holds a separator",
            ),
            _ => None,
        };
        cells[self.url_column].clone_from(&url);
        Entry { url: if fault.is_some() { line.trim().into() } else { url }, cells, fault }
    }
}

/// Read as plain lines, such a table would yield URLs with the next cells stuck to them.
fn unnamed_table_header(text: &str) -> Option<&str> {
    let lines: Vec<_> = text.lines().filter(|line| has_content(line)).take(5).collect();
    let is_table = |separator| {
        let rows: Vec<_> = lines
            .iter()
            .map(|line| take_row(&mut line.trim(), separator).unwrap_or_default())
            .collect();
        let [header, body @ ..] = &rows[..] else { return false };
        let holds_urls = |column: usize| {
            body.iter().all(|row| row.len() == header.len() && starts_like_a_url(&row[column]))
        };
        !body.is_empty()
            && header.len() > 1
            && (0..header.len())
                .any(|column| holds_urls(column) && !starts_like_a_url(&header[column]))
    };
    SEPARATORS.into_iter().any(is_table).then(|| lines[0].trim())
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
        List::parse(text).unwrap().entries.into_iter().map(|entry| entry.url).collect()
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
            format!("url,,\n\"{A}\",,\nurl,,\n{B},,,\n"),
        ] {
            assert_eq!(urls(&text), [A, B], "{text}");
        }
    }

    #[test]
    fn a_table_keeps_its_columns_in_order_without_padding() {
        let list =
            List::parse(&format!("id;URL;Note;;\n1; {B} ;\"say \"\"hi\"\"\";;\n2;{B}")).unwrap();
        assert_eq!(list.columns.unwrap(), ["id", "url", "Note"]);
        assert_eq!(list.entries[0].cells, ["1", B, "say \"hi\""]);
        assert_eq!(list.entries[1].cells, ["2", B, ""]);
    }

    #[test]
    fn a_row_whose_url_is_in_doubt_is_kept_with_its_fault() {
        let list = List::parse(&format!("id,url\n1,{A}\n2,\n3,{B}")).unwrap();
        let found: Vec<_> =
            list.entries.iter().map(|entry| (&*entry.url, entry.fault.is_some())).collect();
        assert_eq!(found, [(&*format!("1,{A}"), true), ("2,", true), (B, false)]);
    }

    #[test]
    fn a_file_that_would_be_misread_is_an_error() {
        for (text, fault) in [
            (format!("link,name\n{B},one\n{B},two"), "no url column"),
            (format!("name,url\n\n\"one,{B}\ntwo,{B}"), "line 3 opens a quote"),
            (format!("name,url\n\"one,{B}\n\"two\",{B}"), "line 2 opens a quote"),
        ] {
            assert!(List::parse(&text).err().unwrap().contains(fault), "{text}");
        }
    }

    #[test]
    fn with_no_header_a_stray_line_is_an_entry_so_that_it_is_reported() {
        assert_eq!(urls(&format!("Pages, March\n{B}\n{A}")), ["Pages, March", B, A]);
    }
}
