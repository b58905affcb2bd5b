//! Finds a list's header, and the column that holds its URLs.

use super::lines::{SEPARATORS, has_content, is_url_heading, starts_like_a_url, tidy};
use super::rows::{Fault, Lines, Mark, cells_of};
use crate::text::shorten;

/// How many lines may stand above a header that has no `url`.
const MAX_TITLES: usize = 50;
/// How many rows show whether a line heads a table.
const SAMPLE_ROWS: usize = 20;
/// Words in the headings of a crawler's columns that only say more about a page.
const SIDE_COLUMNS: [&str; 2] = ["redirect", "canonical"];

pub enum Shape {
    /// One URL a line. `heading` is `url` if there is none.
    Plain {
        heading: String,
    },
    Table(Header),
}

pub struct Header {
    pub columns: Vec<String>,
    pub url_column: usize,
    pub separator: char,
}

/// A line above the first that starts with a URL: a title, a header, or a row.
struct Title {
    line: String,
    end: Mark,
}

/// A line with a URL, which shows where a table has them if its first rows have none.
struct FarRow {
    line: String,
    titles_above: usize,
}

/// A line that the rows below it fit.
struct Candidate<'a> {
    title: &'a Title,
    columns: Vec<String>,
    separator: char,
    /// Whether it has a heading above their URLs, where a row with no URL has a gap.
    heads_urls: bool,
    /// Whether most of those rows are exactly as wide.
    fits_exactly: bool,
}

/// The list's shape, and where its entries start.
pub fn find(lines: &mut Lines) -> Result<(Shape, Mark), Fault> {
    let mut after_url_heading = None;
    let mut titles = Vec::new();
    let mut far_row = None;
    let mut are_rows_reached = false;
    // A header comes before the first row that starts with a URL, and whatever is above it is a title.
    while let Some(line) = lines.next_line()? {
        let end = lines.mark();
        let mut header = with_url_heading(&line);
        if may_be_a_header(&line) && has_a_url(&line) {
            if let Some(header) = header.as_ref().filter(|_| !are_rows_reached) {
                are_rows_reached = is_a_row(lines, header, &titles)?;
                lines.go_to(end)?;
            }
            header = header.filter(|_| !are_rows_reached);
            far_row = Some(FarRow {
                line: line.clone(),
                titles_above: titles.len(),
            });
        }
        match header {
            Some(header) if line.contains(header.separator) => {
                return Ok((Shape::Table(header), end));
            }
            Some(_) => {
                after_url_heading = Some(end);
                titles.clear();
                far_row = None;
            }
            None if !may_be_a_header(&line) => {}
            None if starts_like_a_url(&line) => break,
            None if titles.len() < MAX_TITLES => {
                let line = shorten(&line, 256 * 1024).into();
                titles.push(Title { line, end });
            }
            None => {}
        }
    }
    if let Some(candidate) = best_candidate(lines, &titles, far_row.as_ref())? {
        let end = candidate.title.end;
        return Ok((Shape::Table(candidate.into_header(lines)?), end));
    }
    if let ([title], None) = (&titles[..], after_url_heading)
        && heads_a_lone_column(lines, title)?
    {
        let heading = tidy(&title.line).trim_matches('"').into();
        return Ok((Shape::Plain { heading }, title.end));
    }
    let heading = "url".into();
    Ok((
        Shape::Plain { heading },
        after_url_heading.unwrap_or_default(),
    ))
}

fn with_url_heading(line: &str) -> Option<Header> {
    // Most lines are ruled out without being split.
    let has_the_word = |word: &[u8]| word.eq_ignore_ascii_case(b"url");
    if !may_be_a_header(line) || !line.as_bytes().windows(3).any(has_the_word) {
        return None;
    }
    let split = |separator| {
        let columns = cells_of(line, separator);
        Some(Header {
            url_column: columns.iter().position(|name| is_url_heading(name))?,
            columns,
            separator,
        })
    };
    let headers = SEPARATORS.into_iter().filter_map(split);
    headers.max_by_key(|header| header.columns.len())
}

/// Whether the line just read, which has both a `url` cell and a URL, is a row rather than a header.
fn is_a_row(lines: &mut Lines, header: &Header, titles: &[Title]) -> Result<bool, Fault> {
    let mut is_a_value = false;
    while let Some(cells) = next_row(lines, header.separator)? {
        let cell = cells.get(header.url_column).map_or("", String::as_str);
        if starts_like_a_url(cell) {
            return Ok(false);
        }
        is_a_value |= is_url_heading(cell) && cells != header.columns;
    }
    let could_head_it = |title: &Title| {
        let cells = cells_of(&title.line, header.separator);
        cells.len() >= header.columns.len()
            && cells.iter().filter(|cell| !cell.is_empty()).count() > 1
    };
    // A plain list may start with a URL such as `https://api.example/?fields=id,url`.
    let is_a_whole_url = starts_like_a_url(&header.columns[0]);
    Ok(is_a_value || is_a_whole_url || titles.iter().any(could_head_it))
}

/// The cells of the next row. An unclosed quote is no fault, since the separator is only a guess.
fn next_row(lines: &mut Lines, separator: char) -> Result<Option<Vec<String>>, Fault> {
    while let Some(line) = lines.next_line()? {
        if has_content(&line) {
            return match lines.finish_row(&line, separator) {
                Err(Fault::Content(_)) => Ok(Some(cells_of(&line.replace('"', ""), separator))),
                cells => cells.map(Some),
            };
        }
    }
    Ok(None)
}

fn may_be_a_header(line: &str) -> bool {
    // `#` alone is a usual heading for row numbers.
    let after_mark = line.trim_start().strip_prefix('#');
    has_content(line) || after_mark.is_some_and(|rest| rest.starts_with(SEPARATORS))
}

fn has_a_url(line: &str) -> bool {
    line.split(SEPARATORS).any(starts_like_a_url)
}

/// Whether this is a word that could be no mistyped URL, with nothing but URLs below it.
fn heads_a_lone_column(lines: &mut Lines, title: &Title) -> Result<bool, Fault> {
    if title.line.contains(['.', '/']) || title.line.contains(SEPARATORS) {
        return Ok(false);
    }
    lines.go_to(title.end)?;
    let mut has_urls = false;
    while let Some(line) = lines.next_line()? {
        if starts_like_a_url(&line) {
            has_urls = true;
        } else if has_content(&line) && tidy(&line) != tidy(&title.line) {
            return Ok(false);
        }
    }
    Ok(has_urls)
}

/// Of the lines that could head the table, the first of those that look most like a header.
fn best_candidate<'a>(
    lines: &mut Lines,
    titles: &'a [Title],
    far_row: Option<&FarRow>,
) -> Result<Option<Candidate<'a>>, Fault> {
    let mut best = None::<Candidate>;
    let mut rows_above = Vec::new();
    for (at, title) in titles.iter().enumerate() {
        let Some(far_row) = far_row.filter(|row| row.titles_above > at) else {
            break;
        };
        if has_a_url(&title.line) {
            if best
                .as_ref()
                .is_some_and(|best| best.is_as_wide_as(&title.line))
            {
                break;
            }
            rows_above.push(&title.line);
            continue;
        }
        for separator in SEPARATORS {
            let Some(found) = Candidate::try_out(lines, title, separator, &far_row.line)? else {
                continue;
            };
            // As a header, it would make titles of the rows above it, and their URLs would be lost.
            if rows_above.iter().any(|row| found.is_as_wide_as(row)) {
                return Err(found.no_url_column());
            }
            if best.as_ref().is_none_or(|best| found.rank() > best.rank()) {
                best = Some(found);
            }
        }
    }
    Ok(best)
}

/// What the cells of one column are. Empty ones count as neither.
#[derive(Clone, Copy, Default)]
struct Tally {
    urls: u64,
    others: u64,
}

/// What the sampled rows that have a URL say of a line above them.
#[derive(Default)]
struct UrlRows {
    count: usize,
    fitting: usize,
    /// Whether any starts with its URL.
    come_first: bool,
    have_a_heading: bool,
}

impl UrlRows {
    fn add(&mut self, cells: &[String], columns: &[String]) {
        let Some(at) = cells.iter().position(|cell| starts_like_a_url(cell)) else {
            return;
        };
        self.count += 1;
        self.fitting += usize::from(is_split_within(cells, columns.len()));
        self.come_first |= at == 0;
        self.have_a_heading |= columns.get(at).is_some_and(|name| !name.is_empty());
    }
}

/// Whether a row has several cells, and none but empty ones beyond so many.
fn is_split_within(cells: &[String], width: usize) -> bool {
    cells.len() > 1 && cells.iter().skip(width).all(String::is_empty)
}

impl<'a> Candidate<'a> {
    /// `None` unless the first rows fit this line. Those with no URL may be any number.
    fn try_out(
        lines: &mut Lines,
        title: &'a Title,
        separator: char,
        far_row: &str,
    ) -> Result<Option<Self>, Fault> {
        let columns = cells_of(&title.line, separator);
        let width = columns.len();
        if width < 2 {
            return Ok(None);
        }
        lines.go_to(title.end)?;
        let [mut rows, mut split, mut as_wide] = [0; 3];
        let mut urls = UrlRows::default();
        while rows < SAMPLE_ROWS
            && let Some(cells) = next_row(lines, separator)?
        {
            rows += 1;
            split += usize::from(is_split_within(&cells, width));
            as_wide += usize::from(cells.len() == width);
            urls.add(&cells, &columns);
        }
        let fits_exactly = as_wide * 2 > rows;
        if urls.count == 0 && fits_exactly {
            urls.add(&cells_of(far_row, separator), &columns);
        }
        // Rows may leave out their empty last cells, but so would the lines of a plain list.
        let is_a_table = urls.fitting * 2 > urls.count && (split * 2 > rows || !urls.come_first);
        Ok(is_a_table.then_some(Self {
            title,
            columns,
            separator,
            heads_urls: urls.have_a_heading,
            fits_exactly,
        }))
    }

    /// How much it looks like a header. A title has gaps or reads as prose, and a row has numbers.
    fn rank(&self) -> (bool, bool, usize, bool) {
        let words = self
            .columns
            .iter()
            .filter(|name| name.contains(char::is_alphabetic));
        let is_prose = self.title.line.contains(&format!("{} ", self.separator));
        (self.heads_urls, self.fits_exactly, words.count(), !is_prose)
    }

    fn is_as_wide_as(&self, line: &str) -> bool {
        cells_of(line, self.separator).len() == self.columns.len()
    }

    /// Chooses the column that holds only URLs, unless another could be the list too.
    fn into_header(self, lines: &mut Lines) -> Result<Header, Fault> {
        let tallies = self.tally(lines)?;
        let most = tallies.iter().map(|tally| tally.urls).max().unwrap_or(0);
        let is_the_list = |tally: &Tally| tally.others == 0 && tally.urls == most.max(1);
        let Some(url_column) = tallies.iter().position(is_the_list) else {
            return Err(self.no_url_column());
        };
        let is_a_side_column = |at: usize| {
            let heading = self.columns[at].to_lowercase();
            at > url_column
                && tallies[at].urls < most
                && SIDE_COLUMNS.iter().any(|word| heading.contains(word))
        };
        // A gap or a typo in the real list must not hand the choice to another column.
        let is_a_rival = |&at: &usize| {
            at != url_column && tallies[at].urls > tallies[at].others && !is_a_side_column(at)
        };
        if let Some(rival) = (0..tallies.len()).find(is_a_rival) {
            return Err(Fault::Content(format!(
                "it is a table with several columns of URLs, such as {:?} and {:?}; head the one to check with url",
                shorten(&self.columns[rival.min(url_column)], 80),
                shorten(&self.columns[rival.max(url_column)], 80)
            )));
        }
        Ok(Header {
            columns: self.columns,
            url_column,
            separator: self.separator,
        })
    }

    fn tally(&self, lines: &mut Lines) -> Result<Vec<Tally>, Fault> {
        let mut tallies = vec![Tally::default(); self.columns.len()];
        lines.go_to(self.title.end)?;
        while let Some(line) = lines.next_line()? {
            if !has_content(&line) {
                continue;
            }
            let cells = lines.finish_row(&line, self.separator)?;
            for ((cell, heading), tally) in cells.iter().zip(&self.columns).zip(&mut tallies) {
                if starts_like_a_url(cell) {
                    tally.urls += 1;
                } else if !tidy(cell).is_empty() && tidy(cell) != tidy(heading) {
                    tally.others += 1;
                }
            }
        }
        Ok(tallies)
    }

    /// Read as plain lines, its rows would yield URLs with the next cells stuck to them.
    fn no_url_column(&self) -> Fault {
        Fault::Content(format!(
            "it is a table with no url column, and none that holds only URLs (its header is {:?}); head the column of URLs with url",
            shorten(self.title.line.trim(), 80)
        ))
    }
}
