//! The list and its findings, in a temporary database that moves to disk as it grows.
//!
//! URLs are judged by origin, so that each robots.txt is fetched once and then dropped, but they are
//! printed in the order of the input. SQLite does both sorts in bounded memory.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::{io, iter};

use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};

use super::list::Entry;
use crate::database::scratch;
use crate::failure::Failure;
use crate::gate::Ruling;
use crate::http::{Origin, Target};

pub const INVALID_URL: &str = "invalid-url";
/// The bytes of URLs that are read at a time for one origin.
const BATCH: usize = 16 * 1024;

const SCHEMA: &str = "
    PRAGMA cache_size = -4096;
    CREATE TABLE entries (position INTEGER PRIMARY KEY, origin TEXT, url TEXT NOT NULL, cells TEXT);
    CREATE TABLE findings (
        position INTEGER NOT NULL, code TEXT, cause TEXT NOT NULL, rule TEXT, line INTEGER, crawl_delay REAL
    );";

pub struct Spool {
    database: Connection,
    pub entries: u64,
    /// How many of the entries are URLs.
    pub urls: u64,
    findings: Cell<u64>,
}

/// What is printed of the verdict on one entry.
#[derive(Default)]
pub struct Finding<'a> {
    /// Why it is skipped. `None` if it is allowed.
    pub code: Option<&'a str>,
    pub cause: &'a str,
    pub rule: Option<&'a str>,
    pub line: Option<u32>,
    /// In seconds.
    pub crawl_delay: Option<f64>,
}

impl<'a> Finding<'a> {
    pub fn of(verdict: &'a Ruling) -> Self {
        let refusal = verdict.outcome.as_ref().err();
        let citation = match &verdict.outcome {
            Ok(citation) => citation.as_ref(),
            Err(refusal) => refusal.rule.as_ref(),
        };
        Self {
            code: refusal.map(|refusal| refusal.reason.code()),
            cause: refusal.map_or("", |refusal| &refusal.cause),
            rule: citation.map(|citation| &*citation.rule),
            line: citation.map(|citation| citation.line),
            crawl_delay: verdict.crawl_delay.map(|delay| delay.as_secs_f64()),
        }
    }
}

/// Which entries to visit.
pub enum Which {
    All,
    Allowed,
    Skipped,
}

pub fn failure(error: impl Display) -> Failure {
    Failure::other(format!(
        "cannot keep the list in a temporary file: {error}; set TMPDIR to a folder with room for it"
    ))
}

impl Spool {
    pub fn open() -> Result<Self> {
        Ok(Self {
            database: scratch::open(SCHEMA)?,
            entries: 0,
            urls: 0,
            findings: Cell::new(0),
        })
    }

    /// Appends an entry. One that is no URL gets its finding at once.
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        let target = match entry.fault {
            Some(fault) => Err(fault.into()),
            None => Target::parse(&entry.url).map_err(|fault| fault.to_string()),
        };
        let origin = target.as_ref().ok().map(|target| target.origin.to_string());
        let cells = (!entry.cells.is_empty()).then(|| serde_json::json!(entry.cells).to_string());
        self.database
            .prepare_cached("INSERT INTO entries (origin, url, cells) VALUES (?, ?, ?)")?
            .execute(params![origin, entry.url, cells])?;
        self.entries += 1;
        let Err(cause) = &target else {
            self.urls += 1;
            return Ok(());
        };
        let finding = Finding {
            code: Some(INVALID_URL),
            cause,
            ..Finding::default()
        };
        self.add_finding(self.database.last_insert_rowid(), &finding)
    }

    /// Each origin once, with its key for [`Self::targets_of`]. It is called once, after the last entry.
    pub fn origins(&self) -> Result<impl Iterator<Item = Result<(String, Origin)>>> {
        self.database
            .execute_batch("CREATE INDEX by_origin ON entries (origin)")?;
        let mut next = self
            .database
            .prepare("SELECT origin, url FROM entries WHERE origin > ? ORDER BY origin LIMIT 1")?;
        let mut last = String::new();
        Ok(iter::from_fn(move || {
            let read = |row: &Row| Ok((row.get(0)?, target_in(row)?.origin));
            let found: Result<(String, _)> =
                next.query_row([&last], read).optional().transpose()?;
            Some(found.inspect(|(key, _)| last.clone_from(key)))
        }))
    }

    /// An origin's URLs with their positions, in order.
    pub fn targets_of(&self, origin: &str) -> impl Iterator<Item = Result<(i64, Target)>> {
        let mut batch = VecDeque::new();
        let mut last = 0;
        iter::from_fn(move || {
            if batch.is_empty() {
                batch = match self.batch_after(origin, last) {
                    Ok(batch) => batch,
                    Err(error) => return Some(Err(error)),
                };
                last = batch.back()?.0;
            }
            batch.pop_front().map(Ok)
        })
    }

    fn batch_after(&self, origin: &str, position: i64) -> Result<VecDeque<(i64, Target)>> {
        let mut statement = self.database.prepare_cached(
            "SELECT position, url FROM entries WHERE origin = ? AND position > ? ORDER BY position",
        )?;
        let mut rows = statement.query(params![origin, position])?;
        let mut batch = VecDeque::new();
        let mut bytes = 0;
        while bytes < BATCH
            && let Some(row) = rows.next()?
        {
            let target = target_in(row)?;
            bytes += size_of::<Target>() + origin.len() + target.path_and_query().len();
            batch.push_back((row.get(0)?, target));
        }
        Ok(batch)
    }

    pub fn add_finding(&self, position: i64, finding: &Finding) -> Result<()> {
        let Finding {
            code,
            cause,
            rule,
            line,
            crawl_delay,
        } = finding;
        self.database
            .prepare_cached("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?)")?
            .execute(params![position, code, cause, rule, line, crawl_delay])?;
        self.findings.set(self.findings.get() + 1);
        Ok(())
    }

    /// How many entries have their finding.
    pub fn findings(&self) -> u64 {
        self.findings.get()
    }

    /// Puts the findings in the order of the input, so that a full disk shows before any output.
    pub fn sort_findings(&self) -> Result<()> {
        self.database.execute_batch(
            "DROP INDEX by_origin;
             CREATE INDEX in_order ON findings (position, code, cause, rule, line, crawl_delay)",
        )
    }

    /// Has `print` write each such entry's URL, cells and finding, in the order of the input.
    pub fn for_each(
        &self,
        which: Which,
        mut print: impl FnMut(&str, &[String], &Finding) -> io::Result<()>,
    ) -> Result<(), Failure> {
        let condition = match which {
            Which::All => "true",
            Which::Allowed => "code IS NULL",
            Which::Skipped => "code IS NOT NULL",
        };
        let query = format!(
            "SELECT url, cells, code, cause, rule, line, crawl_delay
             FROM findings CROSS JOIN entries USING (position)
             WHERE {condition} ORDER BY findings.position"
        );
        let mut statement = self.database.prepare(&query).map_err(failure)?;
        let mut rows = statement.query([]).map_err(failure)?;
        while let Some(row) = rows.next().map_err(failure)? {
            let (url, cells, finding) = printed_of(row).map_err(failure)?;
            print(url, &cells, &finding).map_err(Failure::of_output)?;
        }
        Ok(())
    }
}

/// The URL in a row's second column.
fn target_in(row: &Row) -> Result<Target> {
    Target::parse(row.get_ref(1)?.as_str()?).map_err(|fault| damaged(fault.to_string()))
}

fn printed_of<'a>(row: &'a Row) -> Result<(&'a str, Vec<String>, Finding<'a>)> {
    let text = |column: usize| -> Result<_> { Ok(row.get_ref(column)?.as_str_or_null()?) };
    let cells = text(1)?.map(serde_json::from_str).transpose();
    let cells = cells.map_err(|error| damaged(error.to_string()))?;
    let finding = Finding {
        code: text(2)?,
        cause: text(3)?.unwrap_or_default(),
        rule: text(4)?,
        line: row.get(5)?,
        crawl_delay: row.get(6)?,
    };
    Ok((
        text(0)?.unwrap_or_default(),
        cells.unwrap_or_default(),
        finding,
    ))
}

fn damaged(cause: String) -> Error {
    Error::FromSqlConversionFailure(1, Type::Text, cause.into())
}
