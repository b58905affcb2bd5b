//! Reads the record for one client: what `log --proxy` and `report --proxy` print.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use super::lines::{line_of, streaming};
use super::query::{RecordQuery, Wanted};
use crate::config::{Config, Kept};
use crate::http::Response;
use crate::record::{self, Filter, Reader, RecordError, Row, report_text};

pub const RECORD_PAGE: &str = "/own/record";

/// Enforcement comes first, so reading the record gets few threads.
static QUERIES: Semaphore = Semaphore::const_new(2);
const CHUNK: usize = 64 * 1024;
/// A client that takes longer to read a chunk is cut off, since others wait for its thread.
const READ_WITHIN: Duration = Duration::from_secs(10);

/// One line of the answer. One that does not end in `End` or `Failed` was cut short.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordLine {
    Row(Box<Row>),
    /// A line of a report.
    Text(String),
    /// The next part of a report in JSON.
    Json(String),
    Failed(String),
    End(RecordEnd),
}

#[derive(Default, Deserialize, Serialize)]
pub struct RecordEnd {
    /// The id of the run that was asked for, which may have been `last`.
    pub run: Option<String>,
    pub last_id: i64,
    /// Whether decisions of that time, of any client, could not be stored.
    pub is_incomplete: bool,
}

/// Gathers lines into chunks, and sends them from a blocking thread.
struct Output {
    chunk: BytesMut,
    chunks: mpsc::Sender<Bytes>,
}

/// Why a query cannot be answered, in words for the client.
struct Unanswerable(String);

pub fn answer(config: Arc<Config>, client: Arc<str>, query: RecordQuery) -> Response {
    let (chunks, mut receiver) = mpsc::channel(4);
    tokio::spawn(async move {
        let permit = tokio::select! {
            permit = QUERIES.acquire() => permit,
            () = chunks.closed() => return,
        };
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let chunk = BytesMut::new();
            let mut output = Output { chunk, chunks };
            let last = match read(&config, &client, query, &mut output) {
                Ok(end) => RecordLine::End(end),
                Err(Unanswerable(why)) => RecordLine::Failed(why),
            };
            output.chunk.extend(line_of(&last));
            let _ = output.flush();
        });
    });
    streaming(stream::poll_fn(move |cx| receiver.poll_recv(cx)))
}

fn read(
    config: &Config,
    client: &str,
    query: RecordQuery,
    output: &mut Output,
) -> Result<RecordEnd, Unanswerable> {
    let state_dir = config.state_dir().ok();
    let state_dir = state_dir.filter(|_| config.record.kept != Kept::Nothing);
    let state_dir = state_dir.ok_or("it keeps no record; its owner can set [log] record")?;
    let reader = Reader::open(&record::path_in(state_dir))?;
    match query.wanted {
        _ if query.client.as_ref().is_some_and(|other| other != client) => {
            Err("a secret opens only its own client's decisions; leave --client out".into())
        }
        Wanted::DecisionsAfter(after) => {
            let filter = query.into_filter(client);
            if filter.lost && config.record.kept != Kept::All {
                return Err("--lost needs [log] record = \"all\" there; ask its owner".into());
            }
            read_log(&reader, filter, after, output)
        }
        wanted @ (Wanted::TextReport | Wanted::JsonReport) => {
            let period = query.into_period(client);
            let report = reader.own_report(&period)?;
            if matches!(wanted, Wanted::JsonReport) {
                report.write_json(|json| output.send(&RecordLine::Json(json.into())))?;
            } else {
                for line in report_text(&report, None)?.lines() {
                    output.send(&RecordLine::Text(line.into()))?;
                }
            }
            Ok(RecordEnd {
                is_incomplete: reader.dropped_since(period.since)? > 0,
                ..RecordEnd::default()
            })
        }
    }
}

fn read_log(
    reader: &Reader,
    filter: Filter,
    after: i64,
    output: &mut Output,
) -> Result<RecordEnd, Unanswerable> {
    let filter = reader.resolve_run(filter)?;
    let filter = filter.ok_or("its record has no such run of this client; check --run")?;
    let last_id = reader.last_id()?;
    // A smaller id means that the record was replaced.
    let after = if after > last_id { 0 } else { after.max(0) };
    let send = |row| match output.send(&RecordLine::Row(Box::new(row))) {
        Ok(()) => ControlFlow::Continue(()),
        Err(fault) => ControlFlow::Break(fault),
    };
    if let Some(fault) = reader.each(&filter, after, last_id, send)? {
        return Err(fault);
    }
    Ok(RecordEnd {
        is_incomplete: reader.dropped_since(filter.since.unwrap_or(0))? > 0,
        run: filter.run,
        last_id,
    })
}

impl Output {
    fn send(&mut self, line: &RecordLine) -> Result<(), Unanswerable> {
        self.chunk.extend(line_of(line));
        if self.chunk.len() < CHUNK {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<(), Unanswerable> {
        let sending = self
            .chunks
            .send_timeout(self.chunk.split().freeze(), READ_WITHIN);
        let sent = Handle::current().block_on(sending);
        sent.map_err(|_| "the answer was read too slowly; ask for a shorter time".into())
    }
}

impl From<&str> for Unanswerable {
    fn from(why: &str) -> Self {
        Self(why.into())
    }
}

impl From<RecordError> for Unanswerable {
    fn from(error: RecordError) -> Self {
        Self(format!("it cannot read its record: {error}"))
    }
}
