//! One client's jobs and runs.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{Period, Reader, Result};

/// No table sums jobs, so only this many decisions are searched, from the newest back, and only this
/// many of them are counted.
pub const MAX_SEARCHED: i64 = 1_000_000;
const MAX_COUNTED: i64 = 250_000;
const MAX_LISTED: usize = 100;

/// A job's or a run's figures.
pub struct Work {
    pub name: String,
    pub requests: i64,
    pub refused: i64,
    pub lost: i64,
    /// The times of its first and last request.
    pub first: i64,
    pub last: i64,
}

/// The latest few jobs, or the latest few runs.
#[derive(Default)]
pub struct WorkList {
    by_name: HashMap<String, Work>,
    pub has_more: bool,
}

#[derive(Default)]
pub struct Works {
    pub jobs: WorkList,
    pub runs: WorkList,
    /// Whether the period's older requests were left out.
    pub is_partial: bool,
}

impl WorkList {
    pub fn newest_first(&self) -> Vec<&Work> {
        let mut all: Vec<_> = self.by_name.values().collect();
        all.sort_by_key(|work| (Reverse(work.last), &work.name));
        all
    }

    fn add_request(&mut self, name: &str, time: i64, is_refused: bool) {
        if !self.by_name.contains_key(name) && self.by_name.len() < MAX_LISTED {
            let work = Work {
                name: name.into(),
                requests: 0,
                refused: 0,
                lost: 0,
                first: time,
                last: time,
            };
            self.by_name.insert(name.into(), work);
        }
        let Some(work) = self.by_name.get_mut(name) else {
            self.has_more = true;
            return;
        };
        work.requests += 1;
        work.refused += i64::from(is_refused);
        work.first = work.first.min(time);
        work.last = work.last.max(time);
    }

    fn add_loss(&mut self, name: Option<&str>) {
        if let Some(work) = name.and_then(|name| self.by_name.get_mut(name)) {
            work.lost += 1;
        }
    }
}

impl Reader {
    pub fn works(&self, period: &Period) -> Result<Works> {
        let filter = period.filter();
        let mut works = Works::default();
        let mut left = MAX_SEARCHED;
        let mut counted = 0;
        for mut stretch in self.stretches(&filter)?.into_iter().rev() {
            let length = stretch.last_id - stretch.first_id + 1;
            works.is_partial = length > left;
            stretch.first_id += (length - left).max(0);
            left -= length;
            let conditions = stretch.within(filter.on_decisions());
            let mut query = self.db.prepare_cached(&format!(
                "SELECT job, run, at, decision = 'refused' FROM decisions
                 {conditions} AND (job NOT NULL OR run NOT NULL) ORDER BY id DESC"
            ))?;
            let mut rows = query.query(conditions.values())?;
            while let Some(row) = rows.next()? {
                counted += 1;
                if counted > MAX_COUNTED {
                    works.is_partial = true;
                    break;
                }
                for (column, list) in [&mut works.jobs, &mut works.runs].into_iter().enumerate() {
                    if let Ok(name) = row.get_ref(column)?.as_str() {
                        list.add_request(name, row.get(2)?, row.get(3)?);
                    }
                }
            }
            if works.is_partial {
                break;
            }
        }
        if counted == 0 {
            return Ok(works);
        }
        self.each_loss(&filter, |loss| {
            works.jobs.add_loss(loss.job);
            works.runs.add_loss(loss.run);
        })?;
        Ok(works)
    }
}
