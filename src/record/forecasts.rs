//! What report mode foresaw, and what it refused all the same, by the hour.

use std::cmp::Reverse;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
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

impl Reader {
    /// The jobs that met an obstacle, the longest waits first. `visit` gets every host with its waits.
    pub(super) fn forecasts(
        &self,
        period: &Period,
        mut visit: impl FnMut(&str, i64) -> Result<()>,
    ) -> Result<Vec<JobForecast>> {
        let mut jobs = Vec::new();
        let hours = period.filter().on_totals();
        let mut any = self
            .db
            .prepare(&format!("SELECT 1 FROM forecasts {hours}"))?;
        if !any.exists(hours.values())? {
            return Ok(jobs);
        }
        for part in self.parts(period)? {
            let (source, conditions) = match part {
                Part::Rows(rows) => (format!("({SUMS} {rows} {OF_REPORT_MODE})"), rows),
                Part::Hours(hours) => (format!("forecasts {hours}"), hours),
            };
            let mut query = self.db.prepare(&format!(
                "SELECT host, client, nullif(job, ''), obstacle, sum(count), max(max_wait_ms) FROM {source}
                 GROUP BY 1, 2, 3, 4 ORDER BY 6 DESC"
            ))?;
            for forecast in query.query_map(conditions.values(), JobForecast::read)? {
                let forecast = forecast?;
                visit(&forecast.host, forecast.max_would_wait_ms)?;
                if !forecast.obstacle.is_empty() {
                    forecast.add_to(&mut jobs);
                }
            }
        }
        jobs.sort_by_key(|job| Reverse((job.max_would_wait_ms, job.requests)));
        Ok(jobs)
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
}

impl JobForecast {
    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let (host, client, job, obstacle, requests, max_would_wait_ms) = row.try_into()?;
        Ok(Self {
            host,
            client,
            job,
            obstacle,
            requests,
            max_would_wait_ms,
        })
    }

    fn add_to(self, jobs: &mut Vec<Self>) {
        if let Some(known) = jobs.iter_mut().find(|job| job.key() == self.key()) {
            known.requests += self.requests;
            known.max_would_wait_ms = known.max_would_wait_ms.max(self.max_would_wait_ms);
        } else if jobs.len() < MAX_LISTED {
            jobs.push(self);
        }
    }

    fn key(&self) -> (&str, &str, Option<&str>, &str) {
        (
            &self.host,
            &self.client,
            self.job.as_deref(),
            &self.obstacle,
        )
    }
}
