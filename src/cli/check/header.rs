//! Finds a list's header, and the column that holds its URLs.

use super::lines::{SEPARATORS, has_content, is_url_heading, starts_like_a_url, tidy};
use super::rows::{Fault, Lines, Mark, cells_of};
use crate::text::shorten;

/// How many lines may stand above a header that has no `url`.
const MAX_TITLES: usize = 50;
/// How many rows show whether a line heads a table.
const SAMPLE_ROWS: usize = 20;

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

/// A line that the rows below it fit.
struct Candidate<'a> {
    title: &'a Title,
    columns: Vec<String>,
    separator: char,
    /// Whether most of those rows are exactly as wide.
    fits_exactly: bool,
}

/// The list's shape, and where its entries start.
pub fn find(lines: &mut Lines) -> Result<(Shape, Mark), Fault> {
    let mut after_url_heading = None;
    let mut titles = Vec::new();
    // A header comes before the first row that starts with a URL, and whatever is above it is a title.
    while let Some(line) = lines.next_line()? {
        let end = lines.mark();
        match with_url_heading(&line) {
            Some(header) if line.contains(header.separator) => {
                return Ok((Shape::Table(header), end));
            }
            Some(_) => {
                after_url_heading = Some(end);
                titles.clear();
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
    if let Some(candidate) = best_candidate(lines, &titles)? {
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
    if !may_be_a_header(line) || !line.as_bytes().windows(3).any(has_the_word) || has_a_url(line) {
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

/// Of the lines that could head the table, the fullest. Titles and rows with no URL have gaps.
fn best_candidate<'a>(
    lines: &mut Lines,
    titles: &'a [Title],
) -> Result<Option<Candidate<'a>>, Fault> {
    let mut best = None::<Candidate>;
    let mut rows_above = Vec::new();
    for title in titles {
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
            let Some(found) = Candidate::try_out(lines, title, separator)? else {
                continue;
            };
            // As a header, it would make titles of the rows above it, and their URLs would be lost.
            if rows_above.iter().any(|row| found.is_as_wide_as(row)) {
                return Err(found.no_url_column());
            }
            if best.as_ref().is_none_or(|best| found.rank() >= best.rank()) {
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

impl<'a> Candidate<'a> {
    /// `None` unless most of the first rows have a URL in a cell that this line has a heading for.
    fn try_out(
        lines: &mut Lines,
        title: &'a Title,
        separator: char,
    ) -> Result<Option<Self>, Fault> {
        let columns = cells_of(&title.line, separator);
        if columns.len() < 2 {
            return Ok(None);
        }
        lines.go_to(title.end)?;
        let [mut rows, mut fitting, mut as_wide] = [0; 3];
        while rows < SAMPLE_ROWS
            && let Some(line) = lines.next_line()?
        {
            if !has_content(&line) {
                continue;
            }
            rows += 1;
            let cells = match lines.finish_row(&line, separator) {
                Err(Fault::Content(_)) => cells_of(&line.replace('"', ""), separator),
                cells => cells?,
            };
            let (headed, beyond) = cells.split_at(cells.len().min(columns.len()));
            if beyond.iter().all(String::is_empty)
                && headed.iter().any(|cell| starts_like_a_url(cell))
            {
                fitting += usize::from(cells.len() > 1);
                as_wide += usize::from(cells.len() == columns.len());
            }
        }
        Ok((fitting * 2 > rows).then_some(Self {
            title,
            columns,
            separator,
            fits_exactly: as_wide * 2 > rows,
        }))
    }

    fn rank(&self) -> (bool, usize) {
        let headings = self.columns.iter().filter(|name| !name.is_empty());
        (self.fits_exactly, headings.count())
    }

    fn is_as_wide_as(&self, line: &str) -> bool {
        cells_of(line, self.separator).len() == self.columns.len()
    }

    /// Chooses the column that holds only URLs. One with fewer URLs than another, as that of a
    /// crawler's redirects, is not the list.
    fn into_header(self, lines: &mut Lines) -> Result<Header, Fault> {
        let tallies = self.tally(lines)?;
        let most = tallies.iter().map(|tally| tally.urls).max();
        let is_the_list = |&at: &usize| tallies[at].others == 0 && Some(tallies[at].urls) == most;
        match (0..tallies.len()).filter(is_the_list).collect::<Vec<_>>()[..] {
            [] => Err(self.no_url_column()),
            [url_column] => Ok(Header {
                columns: self.columns,
                url_column,
                separator: self.separator,
            }),
            [first, second, ..] => Err(Fault::Content(format!(
                "it is a table with several columns of URLs, such as {:?} and {:?}; head the one to check with url",
                shorten(&self.columns[first], 80),
                shorten(&self.columns[second], 80)
            ))),
        }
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
