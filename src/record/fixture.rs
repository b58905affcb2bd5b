//! A record in a temporary folder, and entries to fill it with, for tests.

use std::ops::ControlFlow;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use super::entry::Entry;
use super::insert::Batch;
use super::robots::Sighting;
use super::*;
use crate::config::{Kept, RecordConfig};

pub const START: i64 = 20_000 * DAY;
pub const ROOMY: RecordConfig = RecordConfig {
    kept: Kept::All,
    keep: Duration::from_secs(1 << 28),
    max_size: 1 << 40,
    sets_limits: true,
    is_shared: false,
};

pub struct Fixture {
    pub folder: TempDir,
    pub db: Connection,
}

impl Fixture {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            db: schema::open_for_writing(&path_in(folder.path())).unwrap(),
            folder,
        }
    }

    pub fn store(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let mut batch = Batch::default();
        entries
            .into_iter()
            .for_each(|entry| batch.entries.push(&entry));
        insert::store(&mut self.db, &batch, START).unwrap();
    }

    pub fn see(&mut self, time: i64, digest: i64, body: &str) {
        self.serve("bot", time, digest, body);
    }

    pub fn serve(&mut self, name: &str, time: i64, digest: i64, body: &str) {
        let sighting = Sighting {
            host: "a.test".into(),
            origin: "http://a.test".into(),
            name: name.into(),
            digest,
            body: Some(body.into()),
            time,
        };
        robots::store(&self.db, &sighting).unwrap();
    }

    pub fn prune(&mut self, config: RecordConfig, now: i64) {
        prune::fully(&self.db, &config, now);
    }

    pub fn reader(&self) -> Reader {
        Reader::open(&path_in(self.folder.path())).unwrap()
    }

    pub fn rows(&self, filter: &Filter) -> Vec<Row> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            ControlFlow::<()>::Continue(())
        };
        self.reader().each(filter, 0, i64::MAX, keep).unwrap();
        rows
    }

    pub fn report(&self, since: i64) -> Report {
        self.reader()
            .report(&Period {
                since,
                ..Period::default()
            })
            .unwrap()
    }
}

pub fn entry(time: i64, host: &str, decision: &str) -> Entry {
    let row = Row {
        time,
        host: host.into(),
        client: "job".into(),
        decision: decision.into(),
        url: Some(format!("http://{host}/")),
        ..Row::default()
    };
    Entry {
        row,
        ..Entry::default()
    }
}

pub fn sent(sent: i64, answered: i64, host: &str) -> Entry {
    let mut entry = entry(answered, host, "allowed");
    entry.row.sent = Some(sent);
    entry.counts_for_gaps = true;
    entry
}
