//! A period of any number of hosts, summed up in bounded memory.
//!
//! One narrow pass sums all that is not by host, and finds the few hosts that stand out. Only those
//! then get a [`Report`].

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::ranking::Ranking;
use super::{ClientReport, Counts};
use crate::http::Host;
use crate::record::row::GAP_TOLERANCE_MS;
use crate::record::savings::Savings;
use crate::record::totals::Part;
use crate::record::{HOUR, Period, Reader, Report, Result};
use crate::rules::decision::WORDS;
use crate::rules::presets::{APIS, looks_like_an_api};
use crate::rules::refusal::Reason;

/// Up to this many hosts are counted and ranked exactly.
pub const MAX_RANKED: usize = 40_000;
const MAX_CLIENTS: usize = 10_000;
/// For each kind of trouble: the room in its ranking, and how many of its hosts get a report.
const TROUBLED_ROOM: usize = 1000;
const TROUBLED_REPORTED: usize = 10;

pub struct Survey {
    /// Its `hosts` are the busiest, the most troubled and those that were asked for. All else is whole.
    pub report: Report,
    /// `None` if there are more than [`MAX_RANKED`].
    pub host_count: Option<usize>,
}

/// Decisions of one kind, with no more of them than a survey needs.
struct Tally<'a> {
    time: i64,
    host: &'a str,
    client: &'a str,
    decision: &'a str,
    /// Empty for none.
    reason: &'a str,
    count: i64,
    lacks_contact: i64,
    short_gaps: i64,
}

/// The hosts that have most of each kind of trouble.
#[derive(Default)]
struct Troubled(HashMap<String, Ranking>);

#[derive(Default)]
struct Clients(HashMap<String, ClientReport>);

impl<'a> Tally<'a> {
    fn read(row: &'a rusqlite::Row) -> rusqlite::Result<Self> {
        let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
        Ok(Self {
            time: row.get(0)?,
            host: text(1)?,
            client: text(2)?,
            decision: text(3)?,
            reason: text(4)?,
            count: row.get(5)?,
            lacks_contact: row.get(6)?,
            short_gaps: row.get(7)?,
        })
    }

    /// Its kind of trouble. `None` for a page that was served as usual.
    fn trouble(&self) -> Option<&'a str> {
        match (self.decision, self.reason) {
            ("allowed" | "cached", "") => None,
            ("would-refuse", _) | (_, "") => Some(self.decision),
            (_, reason) => Some(reason),
        }
    }
}

impl Troubled {
    fn add(&mut self, kind: &str, host: &str, amount: i64) {
        if amount == 0 || host.is_empty() {
            return;
        }
        match self.0.get_mut(kind) {
            Some(ranking) => ranking.add(host, amount),
            None => {
                self.0.insert(kind.into(), Ranking::new(TROUBLED_ROOM));
                self.add(kind, host, amount);
            }
        }
    }

    fn hosts(&self) -> impl Iterator<Item = String> {
        self.0.values().flat_map(|kind| kind.top(TROUBLED_REPORTED))
    }
}

impl Clients {
    fn update(&mut self, name: &str, change: impl FnOnce(&mut ClientReport)) {
        if let Some(client) = self.0.get_mut(name) {
            change(client);
        } else if self.0.len() < MAX_CLIENTS {
            let client = self.0.entry(name.into()).or_default();
            client.client = name.into();
            change(client);
        }
    }

    fn add(&mut self, tally: &Tally) {
        self.update(tally.client, |client| {
            client.add(
                tally.decision,
                tally.reason,
                tally.count,
                tally.lacks_contact,
            );
        });
    }

    fn add_losses(&mut self, reader: &Reader, period: &Period) -> Result<()> {
        reader.each_loss(&period.filter(), |loss| {
            self.update(loss.client, |client| client.add_loss(loss.cause));
        })
    }

    fn busiest_first(self) -> Vec<ClientReport> {
        let mut all: Vec<_> = self.0.into_values().collect();
        all.sort_by(|a, b| (b.requests, &a.client).cmp(&(a.requests, &b.client)));
        all
    }
}

impl Reader {
    /// Its report covers the `busiest` few hosts, and `also` these.
    pub fn survey(&self, period: &Period, busiest: usize, also: Vec<String>) -> Result<Survey> {
        let mut timeline = BTreeMap::<i64, Counts>::new();
        let mut clients = Clients::default();
        let mut ranking = Ranking::new(MAX_RANKED);
        let mut troubled = Troubled::default();
        let is_in_preset = APIS.matcher();
        let is_api = |host: &str| {
            looks_like_an_api(host) || Host::parse(host).is_some_and(|host| is_in_preset(&host))
        };
        self.each_tally(period, |tally| {
            if let Some(word) = WORDS.iter().position(|word| *word == tally.decision) {
                timeline.entry(period.bar_of(tally.time)).or_default()[word] += tally.count;
            }
            clients.add(tally);
            if !tally.host.is_empty() {
                ranking.add(tally.host, tally.count);
            }
            troubled.add("short gaps", tally.host, tally.short_gaps);
            if let Some(kind) = tally.trouble() {
                troubled.add(kind, tally.host, tally.count);
            }
            if tally.reason == Reason::RobotsDisallow.code() && is_api(tally.host) {
                troubled.add("refused API", tally.host, tally.count);
            }
        })?;
        clients.add_losses(self, period)?;
        self.add_bad_answers(period, &mut troubled)?;

        let mut hosts = BTreeSet::from_iter(also);
        hosts.extend(ranking.top(busiest));
        hosts.extend(troubled.hosts());
        hosts.extend(self.hosts_with_obstacles(period, TROUBLED_REPORTED)?);
        hosts.extend(self.hosts_with_new_rules(period)?);
        let report = Report {
            timeline,
            clients: clients.busiest_first(),
            cache: self.savings(period)?,
            ..self.report_on(period, Vec::from_iter(hosts))?
        };
        Ok(Survey {
            report,
            host_count: ranking.count(),
        })
    }

    /// The period's clients, the busiest first.
    pub fn clients(&self, period: &Period) -> Result<Vec<ClientReport>> {
        let mut clients = Clients::default();
        self.each_tally(period, |tally| clients.add(tally))?;
        clients.add_losses(self, period)?;
        Ok(clients.busiest_first())
    }

    /// The period's hosts that are wanted, by their requests.
    pub fn rank_hosts(&self, period: &Period, is_wanted: impl Fn(&str) -> bool) -> Result<Ranking> {
        let mut ranking = Ranking::new(MAX_RANKED);
        self.each_count(period, "host, {count}", |row| {
            let host = row.get_ref(0)?.as_str()?;
            if !host.is_empty() && is_wanted(host) {
                ranking.add(host, row.get(1)?);
            }
            Ok(())
        })?;
        Ok(ranking)
    }

    /// The first `limit` of the period's hosts whose names come after `after`.
    pub fn hosts_by_name(&self, period: &Period, after: &str, limit: usize) -> Result<Vec<String>> {
        let mut first = BTreeSet::<String>::new();
        self.each_count(period, "host", |row| {
            let host = row.get_ref(0)?.as_str()?;
            let is_early = first.len() < limit || first.last().is_some_and(|last| host < &**last);
            if host > after && is_early && first.insert(host.into()) && first.len() > limit {
                first.pop_last();
            }
            Ok(())
        })?;
        Ok(Vec::from_iter(first))
    }

    /// The report of a period, as if it had these hosts alone.
    pub fn report_on(&self, period: &Period, hosts: Vec<String>) -> Result<Report> {
        self.report(&Period {
            hosts: Some(hosts),
            ..period.clone()
        })
    }

    fn each_tally(&self, period: &Period, mut visit: impl FnMut(&Tally)) -> Result<()> {
        let columns = "{time}, host, client, decision, coalesce(reason, ''), {count}, lacks_contact, {short_gaps}";
        self.each_count(period, columns, |row| {
            visit(&Tally::read(row)?);
            Ok(())
        })
    }

    /// Visits the totals of the period's whole hours, and the decisions of the rest. The names in braces
    /// among `columns` stand for what each of the two tables has in their place.
    fn each_count(
        &self,
        period: &Period,
        columns: &str,
        mut visit: impl FnMut(&rusqlite::Row) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let fill = |time: &str, count, short_gaps: &str| {
            let columns = columns.replace("{time}", time).replace("{count}", count);
            columns.replace("{short_gaps}", short_gaps)
        };
        let is_short = format!("(gap_ms + {GAP_TOLERANCE_MS} < crawl_delay_ms) IS 1");
        let of_decisions = fill("at", "1", &is_short);
        let of_totals = fill(&format!("hour * {HOUR}"), "count", "short_gaps");
        for part in self.parts(period)? {
            let (columns, table, conditions) = match part {
                Part::Rows(conditions) => (&of_decisions, "decisions", conditions),
                Part::Hours(conditions) => (&of_totals, "totals", conditions),
            };
            let query = format!("SELECT {columns} FROM {table} {conditions}");
            let mut query = self.db.prepare_cached(&query)?;
            let mut rows = query.query(conditions.values())?;
            while let Some(row) = rows.next()? {
                visit(row)?;
            }
        }
        Ok(())
    }

    /// This only chooses hosts, so it can count a partial hour whole, and pass over the answers that a
    /// migration has yet to sum.
    fn add_bad_answers(&self, period: &Period, troubled: &mut Troubled) -> Result<()> {
        let conditions = period.filter().on_totals();
        let mut query = self.db.prepare(&format!(
            "SELECT host, status, count, challenges FROM answers
             {conditions} AND (status = 429 OR status >= 500 OR challenges > 0)"
        ))?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            let (host, status, count, challenges): (String, u16, _, _) = row.try_into()?;
            troubled.add("challenges", &host, challenges);
            match status {
                429 => troubled.add("429", &host, count),
                500.. => troubled.add("5xx", &host, count),
                _ => {}
            }
        }
        Ok(())
    }

    fn hosts_with_new_rules(&self, period: &Period) -> Result<Vec<String>> {
        let mut query = self.db.prepare(
            "SELECT host FROM robots_versions WHERE change != ? AND first_seen >= ? ORDER BY id DESC LIMIT ?",
        )?;
        let unchanged = crate::record::changes::NO_RULE_CHANGED;
        let arguments = (unchanged, period.since, TROUBLED_REPORTED as i64);
        let hosts = query.query_map(arguments, |row| row.get(0))?;
        Ok(hosts.collect::<Result<_, _>>()?)
    }

    fn savings(&self, period: &Period) -> Result<Savings> {
        let mut total = Savings::default();
        let hours = period.filter().on_totals();
        let mut any = self.db.prepare(&format!("SELECT 1 FROM savings {hours}"))?;
        if !any.exists(hours.values())? {
            return Ok(total);
        }
        for part in self.parts(period)? {
            let (sums, conditions) = match part {
                Part::Rows(rows) => (
                    "sum(is_hit), sum(NOT is_hit), sum(bytes_spared) FROM decisions",
                    rows,
                ),
                Part::Hours(hours) => (
                    "sum(hits), sum(revalidations), sum(bytes) FROM savings",
                    hours,
                ),
            };
            let query = format!("SELECT {sums} {conditions}");
            total.add(self.db.query_row(&query, conditions.values(), |row| {
                let sum = |column| {
                    row.get::<_, Option<i64>>(column)
                        .map(Option::unwrap_or_default)
                };
                Ok(Savings {
                    hits: sum(0)?,
                    revalidations: sum(1)?,
                    bytes_spared: sum(2)?,
                })
            })?);
        }
        Ok(total)
    }
}
