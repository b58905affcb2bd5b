//! Finds decisions. The hourly totals tell which stretches of ids can hold a match.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params, params_from_iter};
use serde_json::json;

use super::row::{COLUMNS, GAP_TOLERANCE_MS, Row};
use super::{HOUR, Result, schema, unstored};

const AT_A_TIME: i64 = 20_000;
const SENT_AT_A_TIME: usize = 1000;
/// Names the hours from one to another. SQLite then seeks a host in each, where a range would make it
/// read every host's sums.
const IN_EACH_HOUR: &str = "hour IN (
    WITH RECURSIVE hours (one) AS (
        SELECT (SELECT min(hour) FROM totals WHERE hour >= ?)
        UNION ALL SELECT (SELECT min(hour) FROM totals WHERE hour > one) FROM hours WHERE one NOT NULL)
    SELECT one FROM hours WHERE one <= ?)";

pub struct Reader {
    path: PathBuf,
    pub(super) db: Connection,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// One host, or `*.` and the parent of subdomains.
    pub host: Option<String>,
    /// Any of these hosts.
    pub hosts: Option<Vec<String>>,
    pub client: Option<String>,
    /// An id, or `last`.
    pub run: Option<String>,
    pub job: Option<String>,
    pub decision: Option<String>,
    pub reason: Option<String>,
    /// What the client was answered.
    pub status: Option<RangeInclusive<u16>>,
    /// Only those that came sooner after the one before than the site asked.
    pub short_gaps: bool,
    /// With what report mode would have refused.
    pub refused: bool,
    /// Only [`Reader::each`] heeds it.
    pub lost: bool,
}

/// Where a page ended.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    at: i64,
    id: i64,
}

/// The ids between which one hour's matches lie.
pub(super) struct Stretch {
    pub hour: i64,
    pub first_id: i64,
    pub last_id: i64,
}

/// Matches that are next to each other in time, and few enough to be sorted in memory.
struct Window {
    first_second: i64,
    last_second: i64,
    first_id: i64,
    last_id: i64,
    count: i64,
}

/// A WHERE clause. Values are always bound, never written into it.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    clauses: Vec<&'static str>,
    pub values: Vec<Value>,
}

impl Conditions {
    pub fn and(mut self, clause: &'static str, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.clauses.push(clause);
            self.values.push(value.into());
        }
        self
    }

    pub fn and_pair(mut self, clause: &'static str, pair: Option<(i64, i64)>) -> Self {
        if let Some((first, second)) = pair {
            self.clauses.push(clause);
            self.values.extend([first, second].map(Value::from));
        }
        self
    }

    /// `host` is written as in a [`Filter`]. No name holds a character that GLOB would read.
    pub fn and_host(self, host: &Option<String>) -> Self {
        let is_pattern = host.as_ref().is_some_and(|host| host.starts_with("*."));
        let clause = if is_pattern {
            "host GLOB ?"
        } else {
            "host = ?"
        };
        self.and(clause, host.clone())
    }

    pub fn values(&self) -> impl rusqlite::Params {
        params_from_iter(&self.values)
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WHERE true")?;
        self.clauses
            .iter()
            .try_for_each(|clause| write!(f, " AND {clause}"))
    }
}

impl Filter {
    /// On the column `host`.
    pub(super) fn on_host(&self) -> Conditions {
        let list = self.hosts.as_ref().map(|hosts| json!(hosts).to_string());
        Conditions::default()
            .and_host(&self.host)
            .and("host IN (SELECT value FROM json_each(?))", list)
    }

    /// On the columns `host` and `client`.
    pub(super) fn on_whose(&self) -> Conditions {
        self.on_host().and("client = ?", self.client.clone())
    }

    /// On the columns that decisions and totals share.
    pub(super) fn on_kind(&self) -> Conditions {
        self.on_whose()
            .and("decision = ?", self.decision.clone())
            .and("reason = ?", self.reason.clone())
            .and(
                "decision IN ('would-refuse', ?)",
                self.refused.then(|| "refused".to_owned()),
            )
    }

    pub(super) fn on_decisions(&self) -> Conditions {
        self.on_kind()
            .and("at >= ?", self.since)
            .and("at <= ?", self.until)
            .and("run = ?", self.run.clone())
            .and("job = ?", self.job.clone())
            .and(
                "gap_ms + ? < crawl_delay_ms",
                self.short_gaps.then_some(GAP_TOLERANCE_MS),
            )
            .and(
                "status >= ?",
                self.status.as_ref().map(|range| *range.start()),
            )
            .and(
                "status <= ?",
                self.status.as_ref().map(|range| *range.end()),
            )
    }

    pub(super) fn on_totals(&self) -> Conditions {
        let hour = |time: Option<i64>| time.map(|time| time.div_euclid(HOUR));
        self.on_hours(hour(self.since), hour(self.until))
            .and("short_gaps > ?", self.short_gaps.then_some(0))
    }

    /// On the hourly sums from the hour `first` to `last`.
    pub(super) fn on_hours(&self, first: Option<i64>, last: Option<i64>) -> Conditions {
        let hours = (first.unwrap_or(i64::MIN), last.unwrap_or(i64::MAX));
        let is_one_host = self
            .host
            .as_ref()
            .is_some_and(|host| !host.starts_with('*'));
        let clause = if is_one_host || self.hosts.is_some() {
            IN_EACH_HOUR
        } else {
            "hour BETWEEN ? AND ?"
        };
        self.on_kind().and_pair(clause, Some(hours))
    }
}

impl Stretch {
    pub fn within(&self, conditions: Conditions) -> Conditions {
        self.during(conditions)
            .and("id >= ?", Some(self.first_id))
            .and("id <= ?", Some(self.last_id))
    }

    /// Decisions are not stored in the order of sending, so a stretch may hold some of other hours.
    fn during(&self, conditions: Conditions) -> Conditions {
        conditions
            .and("at >= ?", Some(self.hour * HOUR))
            .and("at < ?", Some((self.hour + 1) * HOUR))
    }
}

impl Window {
    /// Takes in matches that are no earlier.
    fn extend(&mut self, later: &Self) {
        self.last_second = later.last_second;
        self.first_id = self.first_id.min(later.first_id);
        self.last_id = self.last_id.max(later.last_id);
        self.count += later.count;
    }
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            db: schema::open_for_reading(path)?,
        })
    }

    /// Another reader of the same record, for another thread.
    pub fn try_clone(&self) -> Result<Self> {
        Self::open(&self.path)
    }

    /// Picks up a record that has been created or replaced meanwhile.
    pub fn reopen(self) -> Result<Self> {
        drop(self.db);
        Self::open(&self.path)
    }

    /// How many decisions could not be stored.
    pub fn dropped_since(&self, time: i64) -> Result<i64> {
        let query = "SELECT coalesce(sum(count), 0) FROM drops WHERE time >= ?";
        Ok(self
            .db
            .query_row(query, [time], |row| row.get::<_, i64>(0))?
            + unstored::count_since(&self.path, time))
    }

    /// Turns `last` into an id, and narrows the filter to the run. `None` if there is no such run.
    pub fn resolve_run(&self, filter: Filter) -> Result<Option<Filter>> {
        let Some(run) = &filter.run else {
            return Ok(Some(filter));
        };
        let query = "SELECT id, client, started, last_seen FROM runs WHERE id = ?1 OR (?1 = 'last' AND client = coalesce(?2, client)) ORDER BY id IN foreign_runs, rowid DESC";
        let found = self
            .db
            .query_row(query, params![run, filter.client], |row| {
                <(String, String, i64, i64)>::try_from(row)
            })
            .optional()?;
        Ok(found.map(|(id, client, started, last_seen)| Filter {
            run: Some(id),
            client: filter.client.clone().or(Some(client)),
            since: filter.since.max(Some(started)),
            until: Some(filter.until.map_or(last_seen, |until| until.min(last_seen))),
            ..filter
        }))
    }

    pub fn last_id(&self) -> Result<i64> {
        Ok(self
            .db
            .query_row("SELECT id - 1 FROM next_id", [], |row| row.get(0))?)
    }

    /// Oldest first by [`Row::at`], of those with `after < id <= up_to`. No read stays open while `visit` runs, so
    /// a pager that waits does not keep the writers from tidying up.
    pub fn each<B>(
        &self,
        filter: &Filter,
        after: i64,
        up_to: i64,
        mut visit: impl FnMut(Row) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        // Losses are few, so the search starts from them.
        let (source, between) = if filter.lost {
            (
                "(SELECT decision_id FROM losses) CROSS JOIN decisions ON id = decision_id",
                "decision_id BETWEEN ? AND ?",
            )
        } else {
            ("decisions", "id BETWEEN ? AND ?")
        };
        let spans = if after > 0 {
            vec![(filter.on_decisions(), after + 1, up_to)]
        } else {
            let span = |stretch: Stretch| {
                let conditions = stretch.during(filter.on_decisions());
                (conditions, stretch.first_id, stretch.last_id.min(up_to))
            };
            self.stretches(filter)?.into_iter().map(span).collect()
        };
        for (conditions, first_id, last_id) in spans {
            let among = |ids| conditions.clone().and_pair(between, Some(ids));
            let mut parts = vec![among((first_id, last_id))];
            if last_id - first_id >= AT_A_TIME {
                let part = |window: Window| {
                    let seconds = (window.first_second, window.last_second);
                    among((window.first_id, window.last_id))
                        .and_pair("at / 1000 BETWEEN ? AND ?", Some(seconds))
                };
                let windows = self.windows(source, &parts[0])?;
                parts = windows.into_iter().map(part).collect();
            }
            for part in parts {
                let mut rows = self.rows(source, &part, "")?;
                rows.sort_by_key(|row| (row.at(), row.id));
                if let ControlFlow::Break(stop) = rows.into_iter().try_for_each(&mut visit) {
                    return Ok(Some(stop));
                }
            }
        }
        Ok(None)
    }

    /// Visits the rows of `table` that the filter's `host`, `since` and `until` let through, by
    /// their `sent`. No read stays open while `visit` runs.
    pub(super) fn each_sent<T, B>(
        &self,
        table: &str,
        filter: &Filter,
        read: fn(&rusqlite::Row) -> rusqlite::Result<T>,
        mut visit: impl FnMut(T) -> ControlFlow<B>,
    ) -> Result<Option<B>> {
        let mut after = (filter.since.unwrap_or(i64::MIN), 0);
        loop {
            let conditions = Conditions::default()
                .and_host(&filter.host)
                .and("sent <= ?", filter.until)
                .and_pair("(sent, rowid) > (?, ?)", Some(after));
            let mut query = self.db.prepare_cached(&format!(
                "SELECT sent, rowid, * FROM {table} {conditions} ORDER BY sent, rowid LIMIT {SENT_AT_A_TIME}"
            ))?;
            let rows = query.query_map(conditions.values(), |row| {
                after = (row.get(0)?, row.get(1)?);
                read(row)
            })?;
            let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
            let is_last = rows.len() < SENT_AT_A_TIME;
            let stop = rows.into_iter().try_for_each(&mut visit).break_value();
            if stop.is_some() || is_last {
                return Ok(stop);
            }
        }
    }

    /// Divides the matches by their time. A window has one second at least, however busy it was.
    fn windows(&self, source: &str, conditions: &Conditions) -> Result<Vec<Window>> {
        let query = format!("SELECT at / 1000, id FROM {source} {conditions}");
        let mut query = self.db.prepare_cached(&query)?;
        let mut seconds = BTreeMap::<i64, Window>::new();
        for row in query.query_map(conditions.values(), |row| row.try_into())? {
            let (second, id) = row?;
            let one = Window {
                first_second: second,
                last_second: second,
                first_id: id,
                last_id: id,
                count: 1,
            };
            seconds
                .entry(second)
                .and_modify(|window| window.extend(&one))
                .or_insert(one);
        }
        let mut windows = Vec::<Window>::new();
        for second in seconds.into_values() {
            match windows.last_mut() {
                Some(window) if window.count + second.count <= AT_A_TIME => window.extend(&second),
                _ => windows.push(second),
            }
        }
        Ok(windows)
    }

    /// Newest first, and where the next page starts if there is one.
    pub fn page(
        &self,
        filter: &Filter,
        from: Option<Cursor>,
        limit: usize,
    ) -> Result<(Vec<Row>, Option<Cursor>)> {
        let mut rows = Vec::new();
        let mut hour = from.map_or(i64::MAX, |cursor| cursor.at.div_euclid(HOUR));
        let before = from.map(|cursor| (cursor.at, cursor.id));
        let conditions = filter.on_decisions().and_pair("(at, id) < (?, ?)", before);
        while rows.len() <= limit
            && let Some(found) = self.latest_hour(filter, hour)?
        {
            for stretch in self.stretches(&Filter {
                since: Some(found * HOUR),
                until: Some(found * HOUR),
                ..filter.clone()
            })? {
                let conditions = stretch.within(conditions.clone());
                rows.extend(self.newest(&conditions, limit + 1 - rows.len())?);
            }
            hour = found - 1;
        }
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let next = rows.last().filter(|_| has_more).map(|last| Cursor {
            at: last.at(),
            id: last.id,
        });
        Ok((rows, next))
    }

    /// The last rows to be stored are nearly the newest, and their time rules out all but a few others.
    fn newest(&self, conditions: &Conditions, limit: usize) -> Result<Vec<Row>> {
        let order = format!("ORDER BY id DESC LIMIT {limit}");
        let mut rows = self.rows("decisions", conditions, &order)?;
        if rows.len() == limit {
            let oldest = rows.iter().map(Row::at).min();
            let rivals = conditions.clone().and("at >= ?", oldest);
            let order = format!("ORDER BY at DESC, id DESC LIMIT {limit}");
            return self.rows("decisions", &rivals, &order);
        }
        rows.sort_by_key(|row| Reverse((row.at(), row.id)));
        Ok(rows)
    }

    fn latest_hour(&self, filter: &Filter, at_most: i64) -> Result<Option<i64>> {
        let until = filter.until.unwrap_or(i64::MAX);
        let conditions = Filter {
            until: Some(until.min(at_most.saturating_mul(HOUR))),
            ..filter.clone()
        }
        .on_totals();
        let mut query = self.db.prepare_cached(&format!(
            "SELECT hour FROM totals {conditions} ORDER BY hour DESC LIMIT 1"
        ))?;
        Ok(query
            .query_row(conditions.values(), |row| row.get(0))
            .optional()?)
    }

    pub(super) fn stretches(&self, filter: &Filter) -> Result<Vec<Stretch>> {
        let conditions = filter.on_totals();
        let mut query = self.db.prepare_cached(&format!("SELECT hour, min(first_id), max(last_id) FROM totals {conditions} GROUP BY hour ORDER BY hour"))?;
        let stretch = |row: &rusqlite::Row| {
            Ok(Stretch {
                hour: row.get(0)?,
                first_id: row.get(1)?,
                last_id: row.get(2)?,
            })
        };
        Ok(query
            .query_map(conditions.values(), stretch)?
            .collect::<Result<_, _>>()?)
    }

    fn rows(&self, source: &str, conditions: &Conditions, order: &str) -> Result<Vec<Row>> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM {source} {conditions} {order}"
        ))?;
        Ok(query
            .query_map(conditions.values(), Row::read)?
            .collect::<Result<_, _>>()?)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.at, self.id)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(at, id): (&str, &str)| {
            Some(Self {
                at: at.parse().ok()?,
                id: id.parse().ok().filter(|&id| id > 0)?,
            })
        };
        text.split_once('.')
            .and_then(read)
            .ok_or("pass the value of next from the page before")
    }
}
