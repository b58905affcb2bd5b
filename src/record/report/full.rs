//! A period's report with every host, client and change of rules, in bounded memory.

use rusqlite::params;
use serde::Serialize;

use super::sums::{Piece, Sums};
use super::{ClientReport, HostReport, Report};
use crate::record::robots::{self, Version};
use crate::record::totals::{Period, Sum};
use crate::record::{Reader, RecordError, Result, show_time};
use crate::rules::decision::WORDS;

/// How many hosts, and how many clients, are summed in memory.
const MAX_HELD: usize = 10_000;
const CHANGES_AT_A_TIME: usize = 1000;

/// A report whose three lists are visited and not held.
pub struct FullReport<'a> {
    reader: &'a Reader,
    period: &'a Period,
    /// Whether it is for the eyes of the period's client, and so tells nothing of any other.
    is_own: bool,
    /// All of the report but its `hosts`, `clients` and `robots_changes`.
    pub(super) rest: Report,
    pub(super) hosts: Sums<HostReport>,
    pub(super) clients: Sums<ClientReport>,
}

impl Reader {
    pub fn full_report<'a>(&'a self, period: &'a Period) -> Result<FullReport<'a>> {
        FullReport::new(self, period, false, MAX_HELD)
    }

    /// The report on `period.client`, without what the record knows only through others.
    pub fn own_report<'a>(&'a self, period: &'a Period) -> Result<FullReport<'a>> {
        FullReport::new(self, period, true, MAX_HELD)
    }
}

impl<'a> FullReport<'a> {
    pub(super) fn new(
        reader: &'a Reader,
        period: &'a Period,
        is_own: bool,
        room: usize,
    ) -> Result<Self> {
        let mut report = Self {
            reader,
            period,
            is_own,
            rest: Report::default(),
            hosts: Sums::new(room),
            clients: Sums::new(room),
        };
        report.rest.since = period.since;
        reader.each_total(period, |sum| report.add_sum(sum))?;
        reader.try_each_loss(&period.filter(), |loss| {
            let piece = Piece::Loss(loss.cause.into());
            report.clients.add(loss.client, &piece)?;
            report.add_to_host(loss.host, &piece)
        })?;
        report.rest.forecasts = reader.forecasts(period, |host, wait| {
            report.add_to_host(host, &Piece::Wait(wait))
        })?;
        let mut after = Some(0);
        while let Some(id) = after {
            let changes;
            (changes, after) = report.changes_after(id)?;
            for version in changes {
                report.add_to_host(&version.host, &Piece::RobotsChange)?;
            }
        }
        if !is_own {
            report.rest.dropped = reader.dropped_since(period.since)?;
        }
        Ok(report)
    }

    /// Visits the changes of robots.txt at its hosts, oldest first. No read stays open while `visit` runs.
    pub(super) fn each_change<E: From<RecordError>>(
        &self,
        mut visit: impl FnMut(Version) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut after = Some(0);
        while let Some(id) = after {
            let changes;
            (changes, after) = self.changes_after(id)?;
            changes.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// Hands `write` the report as one JSON object, bit by bit.
    pub fn write_json<E: From<RecordError>>(
        &self,
        mut write: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let rest = &self.rest;
        let since = json(&show_time(rest.since));
        write(&format!(r#"{{"since":{since},"hosts":["#))?;
        self.hosts.each(elements(&mut write))?;
        write(r#"],"clients":["#)?;
        self.clients.each(elements(&mut write))?;
        write(r#"],"robots_changes":["#)?;
        self.each_change(elements(&mut write))?;
        write(&format!(
            r#"],"dropped":{},"cache":{},"forecasts":{}}}"#,
            rest.dropped,
            json(&rest.cache),
            json(&rest.forecasts)
        ))
    }

    fn add_sum(&mut self, sum: Sum) -> Result<()> {
        match sum {
            Sum::Decisions(total) => {
                if let Some(word) = WORDS.iter().position(|word| *word == total.decision) {
                    let bar = self.rest.timeline.entry(self.period.bar_of(total.time));
                    bar.or_default()[word] += total.figures.requests;
                }
                let piece = Piece::of(total);
                self.clients.add(total.client, &piece)?;
                self.add_to_host(total.host, &piece)
            }
            Sum::Answers(host, answers) => self.add_to_host(host, &Piece::Answers(answers)),
            Sum::Savings(host, savings) => {
                self.rest.cache.add(savings);
                self.add_to_host(host, &Piece::Savings(savings))
            }
        }
    }

    fn add_to_host(&mut self, host: &str, piece: &Piece) -> Result<()> {
        match host {
            "" => Ok(()),
            _ => self.hosts.add(host, piece),
        }
    }

    /// The next few changes after the version with this id, and the id to go on from if there may be more.
    fn changes_after(&self, id: i64) -> Result<(Vec<Version>, Option<i64>)> {
        let Self { reader, period, .. } = self;
        let conditions = period
            .filter()
            .on_host()
            .and("id > ?", Some(id))
            .and("first_seen >= ?", Some(period.since))
            .and("first_seen <= ?", period.until);
        let mut query = reader.db.prepare_cached(&format!(
            "SELECT {} FROM robots_versions {conditions} AND change NOT NULL
             ORDER BY id LIMIT {CHANGES_AT_A_TIME}",
            robots::COLUMNS
        ))?;
        let found = query.query_map(conditions.values(), Version::read)?;
        let found: Vec<_> = found.collect::<Result<_, _>>()?;
        let next = found.get(CHANGES_AT_A_TIME - 1).map(|last| last.id);
        let mut changes = Vec::new();
        for version in found {
            if self.hosts.contains(&version.host)? && self.may_show(&version)? {
                changes.push(version);
            }
        }
        Ok((changes, next))
    }

    /// A client sees only the versions by which its own requests were judged.
    fn may_show(&self, version: &Version) -> Result<bool> {
        if !self.is_own {
            return Ok(true);
        }
        let query = "SELECT 1 FROM decisions WHERE host = ? AND client = ? AND robots = ?";
        let mut query = self.reader.db.prepare_cached(query)?;
        Ok(query.exists(params![version.host, self.period.client, version.digest])?)
    }
}

/// A visitor that writes what it is given as the elements of a JSON array.
fn elements<T: Serialize, E>(
    write: &mut impl FnMut(&str) -> Result<(), E>,
) -> impl FnMut(T) -> Result<(), E> {
    let mut separator = "";
    move |element| {
        write(std::mem::replace(&mut separator, ","))?;
        write(&json(&element))
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key of its maps is text or a number")
}
