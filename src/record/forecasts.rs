//! What report mode foresaw, and what it refused all the same, by the hour.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::reader::Conditions;
use super::totals::Part;
use super::{Period, Reader, Result};

/// Sums up the decisions of report mode among those that meet the conditions in front of it.
const SUMS: &str = "SELECT at / 3600000 AS hour, host, client, coalesce(job, '') AS job,
    coalesce(iif(decision = 'refused', reason, would_meet), '') AS obstacle,
    count(*) AS count, max(would_wait_ms) AS max_wait_ms FROM decisions";
const OF_REPORT_MODE: &str = "AND would_wait_ms NOT NULL GROUP BY 1, 2, 3, 4, 5";
/// A client may name any number of jobs.
const MAX_LISTED: usize = 1000;

/// One job's requests to one host that met, or would have met, one obstacle in report mode.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct JobForecast {
    pub host: String,
    pub client: String,
    pub job: Option<String>,
    /// A decision's `would_meet`, or the code with which it was refused in spite of report mode.
    pub obstacle: String,
    pub requests: i64,
    pub max_would_wait_ms: i64,
}

/// What report mode foresaw in a period.
#[derive(Default)]
pub(super) struct Forecasts {
    /// The longest wait at each host.
    pub hosts: BTreeMap<String, i64>,
    /// The longest waits first.
    pub jobs: Vec<JobForecast>,
}

/// Adds the entries, which are stored already under consecutive ids.
pub fn add(db: &Connection, entries: &[Entry<&str>]) -> Result<()> {
    let mut reported = entries.iter().filter(|it| it.row.would_wait_ms.is_some());
    let Some(first) = reported.next() else {
        return Ok(());
    };
    let last = reported.next_back().unwrap_or(first);
    db.prepare_cached(&format!(
        "INSERT INTO forecasts {SUMS} WHERE id BETWEEN ? AND ? {OF_REPORT_MODE}
         ON CONFLICT DO UPDATE SET
            count = count + excluded.count, max_wait_ms = max(max_wait_ms, excluded.max_wait_ms)"
    ))?
    .execute([first.row.id, last.row.id])?;
    Ok(())
}

/// An hour's forecasts go with its totals.
pub fn prune(db: &Connection) -> Result<()> {
    let delete = "DELETE FROM forecasts WHERE hour < coalesce((SELECT min(hour) FROM totals), ?)";
    db.prepare_cached(delete)?.execute([i64::MAX])?;
    Ok(())
}

impl Reader {
    pub(super) fn forecasts(&self, period: &Period) -> Result<Forecasts> {
        let mut forecasts = Forecasts::default();
        let hours = period.filter().on_totals();
        let mut any = self
            .db
            .prepare(&format!("SELECT 1 FROM forecasts {hours}"))?;
        if !any.exists(hours.values())? {
            return Ok(forecasts);
        }
        for part in self.parts(period)? {
            let (source, conditions) = match part {
                Part::Rows(rows) => (format!("({SUMS} {rows} {OF_REPORT_MODE})"), rows),
                Part::Hours(hours) => (format!("forecasts {hours}"), hours),
            };
            self.add_forecasts(&source, &conditions, &mut forecasts)?;
        }
        Ok(forecasts)
    }

    /// For each obstacle, the few hosts at which report mode met it most. A partial hour counts whole.
    pub(super) fn hosts_with_obstacles(&self, period: &Period, each: usize) -> Result<Vec<String>> {
        let hours = period.filter().on_totals();
        let mut query = self.db.prepare(&format!(
            "SELECT host FROM (
                SELECT host, row_number() OVER (PARTITION BY obstacle ORDER BY sum(count) DESC) AS rank
                FROM forecasts {hours} AND obstacle != '' GROUP BY obstacle, host)
             WHERE rank <= {each}"
        ))?;
        let hosts = query.query_map(hours.values(), |row| row.get(0))?;
        Ok(hosts.collect::<Result<_, _>>()?)
    }

    /// `source` has the columns of the table, and `conditions` holds the values that it needs.
    fn add_forecasts(
        &self,
        source: &str,
        conditions: &Conditions,
        forecasts: &mut Forecasts,
    ) -> Result<()> {
        let mut query = self.db.prepare(&format!(
            "SELECT host, client, nullif(job, ''), obstacle, sum(count), max(max_wait_ms) FROM {source}
             GROUP BY 1, 2, 3, 4 ORDER BY 6 DESC"
        ))?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            let (host, client, job, obstacle, requests, max_would_wait_ms) = row.try_into()?;
            forecasts.add(JobForecast {
                host,
                client,
                job,
                obstacle,
                requests,
                max_would_wait_ms,
            });
        }
        let jobs = &mut forecasts.jobs;
        jobs.sort_by_key(|job| Reverse((job.max_would_wait_ms, job.requests)));
        Ok(())
    }
}

impl Forecasts {
    fn add(&mut self, new: JobForecast) {
        let longest = self.hosts.entry(new.host.clone()).or_default();
        *longest = new.max_would_wait_ms.max(*longest);
        if new.obstacle.is_empty() {
            return;
        }
        if let Some(known) = self.jobs.iter_mut().find(|job| job.key() == new.key()) {
            known.requests += new.requests;
            known.max_would_wait_ms = known.max_would_wait_ms.max(new.max_would_wait_ms);
        } else if self.jobs.len() < MAX_LISTED {
            self.jobs.push(new);
        }
    }
}

impl JobForecast {
    fn key(&self) -> (&str, &str, Option<&str>, &str) {
        (
            &self.host,
            &self.client,
            self.job.as_deref(),
            &self.obstacle,
        )
    }
}
