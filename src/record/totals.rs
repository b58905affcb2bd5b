//! Sums over a period: from the hourly totals, and row by row for an hour that is only partly in it.

use serde::{Deserialize, Serialize};

use super::answers::{self, Answers};
use super::reader::{Conditions, Filter, Reader, Stretch};
use super::row::{COLUMN_COUNT, COLUMNS, Row};
use super::savings::{self, Savings};
use super::{HOUR, Result};

/// The decisions to sum up.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub since: i64,
    pub until: Option<i64>,
    pub client: Option<String>,
    /// As in a [`Filter`].
    pub host: Option<String>,
    /// Any of these hosts.
    pub hosts: Option<Vec<String>>,
    /// Counts every hour row by row, for a chart by the minute.
    pub is_fine: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Figures {
    pub requests: i64,
    pub answered_429: i64,
    pub lacks_contact: i64,
    /// How many gaps were shorter than the site asked for.
    pub short_gaps: i64,
    pub min_gap_ms: Option<i64>,
    /// As it was at the smallest gap.
    pub crawl_delay_ms: Option<i64>,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        self.answered_429 += other.answered_429;
        self.lacks_contact += other.lacks_contact;
        self.short_gaps += other.short_gaps;
        match (self.min_gap_ms, other.min_gap_ms) {
            (None, None) => self.crawl_delay_ms = other.crawl_delay_ms.or(self.crawl_delay_ms),
            (own, Some(gap)) if own.is_none_or(|own| gap < own) => {
                (self.min_gap_ms, self.crawl_delay_ms) = (Some(gap), other.crawl_delay_ms)
            }
            _ => {}
        }
    }
}

/// Decisions of one kind.
#[derive(Clone, Copy)]
pub struct Total<'a> {
    pub time: i64,
    pub host: &'a str,
    pub client: &'a str,
    pub decision: &'a str,
    /// Empty for none.
    pub reason: &'a str,
    /// The reason of an exemption or a permit.
    pub exemption: Option<&'a str>,
    pub figures: Figures,
}

/// A stretch of a period, and where its figures are.
pub(super) enum Part {
    /// In `decisions`.
    Rows(Conditions),
    /// In the tables of hourly sums.
    Hours(Conditions),
}

/// One part of a period's figures.
pub enum Sum<'a> {
    Decisions(&'a Total<'a>),
    /// With their host.
    Answers(&'a str, Answers),
    /// With their host.
    Savings(&'a str, Savings),
}

impl<'a> Total<'a> {
    pub fn of(row: &Row<&'a str>, lacks_contact: bool) -> Self {
        let is_sites_429 = row.status == Some(429) && row.decision != "refused";
        Self {
            time: row.at(),
            host: row.host,
            client: row.client,
            decision: row.decision,
            reason: row.reason.unwrap_or(""),
            exemption: row
                .cause
                .filter(|_| matches!(row.decision, "exempt" | "tunnel" | "permitted")),
            figures: Figures {
                requests: 1,
                answered_429: is_sites_429.into(),
                lacks_contact: lacks_contact.into(),
                short_gaps: row.has_short_gap().into(),
                min_gap_ms: row.gap_ms,
                crawl_delay_ms: row.crawl_delay_ms,
            },
        }
    }

    fn read(row: &'a rusqlite::Row) -> rusqlite::Result<Self> {
        let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
        Ok(Self {
            time: row.get::<_, i64>(0)? * HOUR,
            host: text(1)?,
            client: text(2)?,
            decision: text(3)?,
            reason: text(4)?,
            figures: Figures {
                requests: row.get(5)?,
                answered_429: row.get(6)?,
                lacks_contact: row.get(7)?,
                short_gaps: row.get(8)?,
                min_gap_ms: row.get(9)?,
                crawl_delay_ms: row.get(10)?,
            },
            exemption: row.get_ref(11)?.as_str_or_null()?,
        })
    }
}

impl Period {
    /// The start of the minute or hour of the timeline that a time is in.
    pub(super) fn bar_of(&self, time: i64) -> i64 {
        let step = if self.is_fine { 60_000 } else { HOUR };
        time - time.rem_euclid(step)
    }

    pub(super) fn filter(&self) -> Filter {
        Filter {
            since: Some(self.since),
            until: self.until,
            client: self.client.clone(),
            host: self.host.clone(),
            hosts: self.hosts.clone(),
            ..Filter::default()
        }
    }
}

impl Reader {
    /// Visits the totals hour by hour, oldest first, and each host's answers and savings in any order.
    pub(super) fn each_total(
        &self,
        period: &Period,
        mut visit: impl FnMut(Sum) -> Result<()>,
    ) -> Result<()> {
        for part in self.parts(period)? {
            match part {
                Part::Rows(conditions) => self.each_row(&conditions, &mut visit)?,
                Part::Hours(conditions) => self.each_hour(&conditions, &mut visit)?,
            }
        }
        Ok(())
    }

    /// Divides a period into its whole hours and the rest, oldest first.
    pub(super) fn parts(&self, period: &Period) -> Result<Vec<Part>> {
        let by_row = |filter: Filter| -> Result<Vec<Part>> {
            let part = |stretch: &Stretch| Part::Rows(stretch.within(filter.on_decisions()));
            Ok(self.stretches(&filter)?.iter().map(part).collect())
        };
        let first_whole_hour =
            self.first_unpruned_hour((period.since + HOUR - 1).div_euclid(HOUR))?;
        let last_whole_hour = period.until.map(|until| (until + 1).div_euclid(HOUR) - 1);
        if period.is_fine || last_whole_hour.is_some_and(|last| last < first_whole_hour) {
            return by_row(period.filter());
        }
        let mut parts = by_row(Filter {
            until: Some(first_whole_hour * HOUR - 1),
            ..period.filter()
        })?;
        let whole_hours = period
            .filter()
            .on_hours(Some(first_whole_hour), last_whole_hour);
        parts.push(Part::Hours(whole_hours));
        if let Some(last_whole_hour) = last_whole_hour {
            parts.extend(by_row(Filter {
                since: Some((last_whole_hour + 1) * HOUR),
                ..period.filter()
            })?);
        }
        Ok(parts)
    }

    fn each_hour(
        &self,
        conditions: &Conditions,
        visit: &mut impl FnMut(Sum) -> Result<()>,
    ) -> Result<()> {
        let mut query = self
            .db
            .prepare(&format!("SELECT * FROM totals {conditions} ORDER BY hour"))?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            visit(Sum::Decisions(&Total::read(row)?))?;
        }
        self.each_hours_answers(conditions, |host, answers| {
            visit(Sum::Answers(host, answers))
        })?;
        self.each_hours_savings(conditions, |host, savings| {
            visit(Sum::Savings(host, savings))
        })
    }

    /// Visits each matching decision as a sum of its own.
    fn each_row(
        &self,
        conditions: &Conditions,
        visit: &mut impl FnMut(Sum) -> Result<()>,
    ) -> Result<()> {
        let mut query = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS}, lacks_contact, {}, {} FROM decisions {conditions}",
            answers::COLUMNS,
            savings::COLUMNS
        ))?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            let decision = Row::read(row)?;
            let total = Total::of(&decision.map_text(String::as_str), row.get(COLUMN_COUNT)?);
            visit(Sum::Decisions(&total))?;
            if let Some(answers) = Answers::of_row(row, COLUMN_COUNT + 1)? {
                visit(Sum::Answers(total.host, answers))?;
            }
            if let Some(savings) = Savings::of_row(row, COLUMN_COUNT + 3)? {
                visit(Sum::Savings(total.host, savings))?;
            }
        }
        Ok(())
    }

    /// `hour`, or the next that is whole. The oldest hour's totals still count decisions that have been pruned.
    fn first_unpruned_hour(&self, hour: i64) -> Result<i64> {
        let query = "SELECT coalesce(min(hour) + (min(first_id) NOT IN (SELECT id FROM decisions)), ?1)
            FROM totals WHERE hour = (SELECT min(hour) FROM totals)
                AND (SELECT min(hour) FROM totals) >= ?1 AND (SELECT min(id) FROM decisions) IS NOT 1";
        Ok(self.db.query_row(query, [hour], |row| row.get(0))?)
    }
}
