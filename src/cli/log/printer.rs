//! Writes decisions so that their text stays text, on a terminal and in a spreadsheet.

use std::io::{self, BufWriter, StdoutLock, Write};

use crate::cli::write_csv_row;
use crate::failure::Failure;
use crate::record::{Row, Seen, show_gap, show_time};
use crate::text::{printable, printable_json};

const CSV_COLUMNS: [&str; 22] = [
    "time",
    "client",
    "run",
    "method",
    "url",
    "agent",
    "decision",
    "reason",
    "rule",
    "line",
    "status",
    "wait_ms",
    "host",
    "cause",
    "gap_ms",
    "crawl_delay_ms",
    "job",
    "sent",
    "user_agent",
    "bytes",
    "would_wait_ms",
    "would_meet",
];

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Urls,
}

pub struct Printer {
    format: Format,
    out: Output,
    seen: Seen,
    redacted: usize,
    origins_only: usize,
}

enum Output {
    Lines(BufWriter<StdoutLock<'static>>),
    Csv(Box<csv::Writer<StdoutLock<'static>>>),
}

impl Printer {
    pub fn new(format: Format) -> io::Result<Self> {
        let out = if let Format::Csv = format {
            let mut csv = csv::Writer::from_writer(io::stdout().lock());
            write_csv_row(&mut csv, CSV_COLUMNS)?;
            Output::Csv(csv.into())
        } else {
            Output::Lines(BufWriter::with_capacity(64 * 1024, io::stdout().lock()))
        };
        Ok(Self {
            format,
            out,
            seen: Seen::default(),
            redacted: 0,
            origins_only: 0,
        })
    }

    pub fn print(&mut self, row: &Row) -> Result<(), Failure> {
        let written = match (&mut self.out, self.format) {
            (Output::Csv(csv), _) => write_csv_row(csv, cells(row).map(|cell| as_text(&cell))),
            (Output::Lines(out), Format::Json) => {
                let json = serde_json::to_string(row).expect("a row holds no map");
                writeln!(out, "{}", printable_json(&json))
            }
            (Output::Lines(out), Format::Urls) => {
                let Some(url) = &row.url else { return Ok(()) };
                let failed =
                    |error| Failure::other(format!("cannot list the record's URLs: {error}"));
                if !self.seen.insert(url).map_err(failed)? {
                    return Ok(());
                }
                self.redacted += usize::from(url.contains("=REDACTED"));
                self.origins_only += usize::from(url.matches('/').count() == 2);
                writeln!(out, "{}", printable(url))
            }
            (Output::Lines(out), _) => writeln!(out, "{}", printable(&line(row))),
        };
        written.map_err(Failure::of_output)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.out {
            Output::Lines(out) => out.flush(),
            Output::Csv(csv) => csv.flush(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let kinds = [
            (
                self.redacted,
                "have a value that reads REDACTED; fill it in before you fetch them",
            ),
            (
                self.origins_only,
                "were redacted to their origin, as for exempt hosts and methods other than GET and HEAD",
            ),
        ];
        kinds
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .map(|(count, what)| format!("{count} of these URLs {what}"))
            .collect()
    }
}

fn line(row: &Row) -> String {
    let Row {
        decision,
        client,
        method,
        ..
    } = row;
    let status = row.status.map_or("-".into(), |status| status.to_string());
    let mut line = format!(
        "{} {decision:12} {status:3} {client} {method} {}",
        show_time(row.at()),
        row.url.as_deref().unwrap_or("-")
    );
    line.extend(row.job.as_ref().map(|job| format!("  job \"{job}\"")));
    for (name, millis) in [
        ("waited", Some(row.wait_ms).filter(|&wait| wait > 0)),
        ("would wait", row.would_wait_ms.filter(|&wait| wait > 0)),
        ("gap", row.gap_ms),
    ] {
        line.extend(millis.map(|millis| format!("  {name} {}", show_gap(Some(millis)))));
    }
    line.extend(
        Some(row.why())
            .filter(|why| !why.is_empty())
            .map(|why| format!("  {why}")),
    );
    line
}

fn cells(row: &Row) -> [String; CSV_COLUMNS.len()] {
    fn or_empty(value: &Option<impl ToString>) -> String {
        value.as_ref().map(ToString::to_string).unwrap_or_default()
    }
    [
        show_time(row.time),
        row.client.clone(),
        or_empty(&row.run),
        row.method.clone(),
        or_empty(&row.url),
        or_empty(&row.agent),
        row.decision.clone(),
        or_empty(&row.reason),
        or_empty(&row.rule),
        or_empty(&row.line),
        or_empty(&row.status),
        row.wait_ms.to_string(),
        row.host.clone(),
        or_empty(&row.cause),
        or_empty(&row.gap_ms),
        or_empty(&row.crawl_delay_ms),
        or_empty(&row.job),
        or_empty(&row.sent.map(show_time)),
        or_empty(&row.user_agent),
        or_empty(&row.bytes),
        or_empty(&row.would_wait_ms),
        or_empty(&row.would_meet),
    ]
}

/// A spreadsheet would compute a cell that starts like a formula.
fn as_text(cell: &str) -> String {
    let mark = if cell.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    format!("{mark}{}", printable(cell))
}
