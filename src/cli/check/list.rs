//! A URL list as people, spreadsheets and sites save it: plain lines, a table or a sitemap.

use std::io;

use super::header::{self, Header, Shape};
use super::lines::{
    SEPARATORS, has_content, is_url_heading, second_url_fault, starts_like_a_url, tidy, uncommented,
};
use super::rows::{Fault, Lines, Text};
use super::sitemap;
use crate::text::shorten;

/// What is known of a list once all of it has been read.
#[derive(Default)]
pub struct Layout {
    /// A table's header. `None` for any other list.
    pub columns: Option<Vec<String>>,
    /// Where the file could be read in another way.
    pub notes: Vec<String>,
}

pub struct Entry {
    pub url: String,
    /// In a table, the row up to its last cell that is not empty.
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

    fn of_line(line: &str) -> Self {
        let line = uncommented(line);
        // A spreadsheet quotes a URL that holds a comma, even in a lone column.
        let quoted = line
            .strip_prefix('"')
            .and_then(|line| line.strip_suffix('"'));
        quoted.map_or_else(
            || Self::alone(line),
            |url| Self::alone(tidy(&url.replace("\"\"", "\""))),
        )
    }

    fn of_row(header: &Header, line: &str, mut cells: Vec<String>) -> Self {
        let width = header.columns.len();
        let overflows = cells.iter().skip(width).any(|cell| !cell.is_empty());
        cells.truncate(width);
        let mut url = String::new();
        if let Some(cell) = cells.get_mut(header.url_column) {
            url = uncommented(cell).into();
            cell.clone_from(&url);
        }
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let fault = match url.as_str() {
            "" => Some("the row's url cell is empty"),
            _ if overflows => Some(
                "the row has more cells than the header, so its URL may be cut; quote the cell that holds a separator",
            ),
            _ => second_url_fault(&url),
        };
        if fault.is_some() {
            url = line.trim().into();
        }
        Self { url, cells, fault }
    }
}

/// Takes each entry of a list in turn.
type Sink<'a> = &'a mut dyn FnMut(Entry) -> io::Result<()>;

pub fn read(text: &mut dyn Text, sink: Sink) -> Result<Layout, Fault> {
    if sitemap::is_sitemap(text)? {
        sitemap::read(text, |url| sink(Entry::alone(tidy(url))))?;
        return Ok(Layout::default());
    }
    let mut lines = Lines::new(text)?;
    let (shape, start) = header::find(&mut lines)?;
    lines.go_to(start)?;
    let (heading, mut layout) = match shape {
        Shape::Plain { heading } => {
            let layout = read_plain(&mut lines, &heading, sink)?;
            (heading, layout)
        }
        Shape::Table(header) => {
            let heading = header.columns[header.url_column].clone();
            (heading, read_table(&mut lines, header, sink)?)
        }
    };
    if !is_url_heading(&heading) {
        let note = format!(
            "the URLs were taken from the column {:?}",
            shorten(&heading, 80)
        );
        layout.notes.insert(0, note);
    }
    Ok(layout)
}

fn read_plain(lines: &mut Lines, heading: &str, sink: Sink) -> Result<Layout, Fault> {
    let mut in_every_line = SEPARATORS.to_vec();
    let mut is_empty = true;
    while let Some(line) = lines.next_line()? {
        if !has_content(&line) {
            continue;
        }
        is_empty = false;
        in_every_line
            .retain(|&separator| !line.starts_with('"') && uncommented(&line).contains(separator));
        let entry = Entry::of_line(&line);
        // Lists that were joined repeat their header.
        if !is_url_heading(&entry.url) && entry.url != heading {
            sink(entry)?;
        }
    }
    let mut layout = Layout::default();
    if !is_empty && !in_every_line.is_empty() {
        let note = "each whole line was taken as a URL; if this is a table, give it a header with a url column";
        layout.notes.push(note.into());
    }
    Ok(layout)
}

fn read_table(lines: &mut Lines, header: Header, sink: Sink) -> Result<Layout, Fault> {
    let mut commented_rows = 0;
    let mut widest = 0;
    while let Some(line) = lines.next_line()? {
        if !has_content(&line) {
            // `#1001` and `#N/A` are usual first cells.
            let cell = line.split(header.separator).nth(header.url_column);
            commented_rows +=
                usize::from(!line.starts_with("# ") && cell.is_some_and(starts_like_a_url));
            continue;
        }
        let cells = lines.finish_row(&line, header.separator)?;
        let entry = Entry::of_row(&header, &line, cells);
        if !is_url_heading(&entry.url) && entry.url != tidy(&header.columns[header.url_column]) {
            widest = widest.max(entry.cells.len());
            sink(entry)?;
        }
    }
    let mut columns = header.columns;
    columns[header.url_column] = "url".into();
    // Spreadsheets pad every row to the widest that was ever used.
    while columns.len() > widest && columns.pop_if(|name| name.is_empty()).is_some() {}
    let note = || {
        format!(
            "rows that start with # were left out as comments ({commented_rows}); if they are data, quote their first cell"
        )
    };
    Ok(Layout {
        columns: Some(columns),
        notes: (commented_rows > 0).then(note).into_iter().collect(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    struct List {
        columns: Option<Vec<String>>,
        entries: Vec<Entry>,
        notes: Vec<String>,
    }

    impl List {
        fn parse(text: &str) -> Result<Self, String> {
            let mut entries = Vec::new();
            let layout = read(&mut Cursor::new(text), &mut |entry| {
                entries.push(entry);
                Ok(())
            });
            let Layout { columns, notes } = layout.map_err(|fault| format!("{fault:?}"))?;
            Ok(Self {
                columns,
                entries,
                notes,
            })
        }
    }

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
    fn the_one_column_of_urls_may_have_any_heading() {
        for text in [
            format!("Address\n{A}\n{B}"),
            format!("```csv\nAddress;Code\n{A};200\n{B};200\n```"),
            format!("Code;Address;Redirect URL\n200;{A};\n301;{B};http://c.test/"),
            format!("Address;Note\n{A};{B}\nAddress;Note\n{B};none"),
            format!("Crawl;;\nSite;{B}\n\n#;Address;Type\n1;{A};URL\n2;{B};URL"),
            format!("Pages, by size, of March, all\nname,Address\n\"1\n2\n3\",\"{A}\"\nb,{B}"),
            format!("Address\tNote\tMore\n{A}\t\n{B}\tmoved"),
        ] {
            assert_eq!(urls(&text), [A, B], "{text}");
            let notes = List::parse(&text).unwrap().notes;
            assert!(notes[0].contains("\"Address\""), "{text}: {notes:?}");
        }
        let list = List::parse(&format!("My list\nname;link\none;\ntwo;{B}\nthree;{B}")).unwrap();
        assert_eq!(list.columns.unwrap(), ["name", "url"]);
        assert_eq!(list.entries[0].fault, Some("the row's url cell is empty"));
    }

    #[test]
    fn a_url_among_the_headings_does_not_hide_the_url_heading() {
        for text in [
            format!("URL;Rating;{B}\n{A};5;1\n{B};3;0"),
            format!("Rating;URL;{B}\n5;{A};{B}x\n3;{B};{B}y"),
            format!("Gaps;March;all\n{B};url;Rating\n1;{A};5\n0;{B};3"),
        ] {
            assert_eq!(urls(&text), [A, B], "{text}");
        }
        assert!(urls(&format!("URL,{B}")).is_empty());
        assert_eq!(urls(&format!("Address,Type\n{B},URL")), [B]);
    }

    #[test]
    fn a_url_that_lists_the_word_url_is_no_header() {
        for query in ["fields=id,url", "fields=id,url,name", "a=1;url"] {
            let first = format!("{B}?{query}");
            for above in ["", "url\n"] {
                let text = format!("{above}{first}\n{B}\n");
                assert_eq!(urls(&text), [&first, B], "{text}");
                assert!(List::parse(&text).unwrap().columns.is_none(), "{text}");
            }
        }
    }

    #[test]
    fn rows_with_no_url_neither_hide_the_table_nor_displace_its_header() {
        for (header, gap, row, columns) in [
            ("website,name", ",b", "@,a", "url,name"),
            ("name,website", "b,", "a,@", "name,url"),
            (",Address,Code", "0,,404", "1,@,200", ",url,Code"),
            (",Address,", "b,,gone", "a,@,ok", ",url,"),
            ("Address,Note,More", ",gone", "@,ok,", "url,Note,More"),
            ("Shops, March\nname,link", "b,", "a,@", "name,url"),
        ] {
            for count in [1, 3, 19, 30, 80] {
                let gaps = format!("{gap}\n").repeat(count);
                let row = row.replace('@', B);
                // Rows that are narrower than the header show nothing of it.
                let is_ragged = header.ends_with("More") && count >= 20;
                let orders = [format!("{row}\n{gaps}"), format!("{gaps}{row}")];
                for rows in &orders[..if is_ragged { 1 } else { 2 }] {
                    let text = format!("{header}\n{rows}");
                    let list = List::parse(&text).expect(&text);
                    assert_eq!(list.columns.expect(&text).join(","), columns, "{text}");
                    assert_eq!(list.entries.len(), count + 1, "{text}");
                    let sound = list.entries.iter().filter(|entry| entry.fault.is_none());
                    assert!(sound.map(|entry| &entry.url).eq([B]), "{text}");
                }
            }
        }
        assert_eq!(urls(&format!("name,link\na\nb\nc,{B}")), ["a", "b", B]);
        assert!(List::parse("name,link\na,\nb,").unwrap().columns.is_none());
    }

    #[test]
    fn a_table_keeps_its_columns_in_order_without_padding() {
        let list = List::parse(&format!(
            "id;URL;Note;;\n1; {B} ;\"say \"\"hi\"\"\";;\n2;{B}"
        ))
        .unwrap();
        assert_eq!(list.columns.unwrap(), ["id", "url", "Note"]);
        assert_eq!(list.entries[0].cells, ["1", B, "say \"hi\""]);
        assert_eq!(list.entries[1].cells, ["2", B]);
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
            (format!("from,to\n{B},{B}\n{B},{B}"), "several columns"),
            (format!("Page,Found on\n{B},{B}\n,{B}"), "several columns"),
            (
                format!("Found on,Page\n{B},{B}\n{B},\n{B},"),
                "several columns",
            ),
            (
                format!("Page,Found on\n{B},{B}\n{B},{B}\nsoon,{B}"),
                "several columns",
            ),
            (
                format!("Redirect from,To\n{B},{B}\n,{B}"),
                "several columns",
            ),
            (
                format!("name,link\none,soon\ntwo,{B}\nthree,{B}"),
                "no url column",
            ),
            (
                format!("link,name\n{B},one\n{B},two\nsoon,three"),
                "no url column",
            ),
            (
                format!("page,moved to\n{B},\n{B},{B}\nsoon,"),
                "no url column",
            ),
            (format!("1,{B}\n2,\n3,{B}"), "no url column"),
            (
                format!("{B}\n{}", "x".repeat(5 << 20)),
                "line 2 is longer than",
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
        assert_eq!(urls(&format!("url\nsoon\n{B}")), ["soon", B]);
        assert_eq!(urls(&format!("a.test\n{B}")), ["a.test", B]);
        assert_eq!(urls(&format!("one\n{B}\ntwo")), ["one", B, "two"]);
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
