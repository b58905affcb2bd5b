//! Sums over a period: from the hourly totals, and row by row for an hour that is only partly in it.

use serde::Serialize;

use super::answers::{self, Answers};
use super::reader::{Filter, Reader};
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
    /// Counts every hour row by row, for a chart by the minute.
    pub is_fine: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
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
    pub(super) fn filter(&self) -> Filter {
        Filter {
            since: Some(self.since),
            until: self.until,
            client: self.client.clone(),
            host: self.host.clone(),
            ..Filter::default()
        }
    }
}

impl Reader {
    /// Visits the totals hour by hour, oldest first, and each host's answers and savings in any order.
    pub(super) fn each_total(&self, period: &Period, mut visit: impl FnMut(Sum)) -> Result<()> {
        let first_whole_hour = (period.since + HOUR - 1)
            .div_euclid(HOUR)
            .max(self.first_unpruned_hour()?);
        let last_whole_hour = period.until.map(|until| (until + 1).div_euclid(HOUR) - 1);
        if period.is_fine || last_whole_hour.is_some_and(|last| last < first_whole_hour) {
            return self.each_row(&period.filter(), &mut visit);
        }
        let before = Filter {
            until: Some(first_whole_hour * HOUR - 1),
            ..period.filter()
        };
        self.each_row(&before, &mut visit)?;

        let conditions = period
            .filter()
            .on_kind()
            .and("hour >= ?", Some(first_whole_hour))
            .and("hour <= ?", last_whole_hour);
        let mut query = self
            .db
            .prepare(&format!("SELECT * FROM totals {conditions} ORDER BY hour"))?;
        let mut rows = query.query(conditions.values())?;
        while let Some(row) = rows.next()? {
            visit(Sum::Decisions(&Total::read(row)?));
        }
        self.each_hours_answers(&conditions, |host, answers| {
            visit(Sum::Answers(host, answers))
        })?;
        self.each_hours_savings(&conditions, |host, savings| {
            visit(Sum::Savings(host, savings))
        })?;

        let Some(last_whole_hour) = last_whole_hour else {
            return Ok(());
        };
        let after = Filter {
            since: Some((last_whole_hour + 1) * HOUR),
            ..period.filter()
        };
        self.each_row(&after, &mut visit)
    }

    /// Visits each matching decision as a sum of its own.
    fn each_row(&self, filter: &Filter, visit: &mut impl FnMut(Sum)) -> Result<()> {
        for stretch in self.stretches(filter)? {
            let conditions = stretch.within(filter.on_decisions());
            let mut query = self.db.prepare_cached(&format!(
                "SELECT {COLUMNS}, lacks_contact, {}, {} FROM decisions {conditions}",
                answers::COLUMNS,
                savings::COLUMNS
            ))?;
            let mut rows = query.query(conditions.values())?;
            while let Some(row) = rows.next()? {
                let decision = Row::read(row)?;
                let total = Total::of(&decision.map_text(String::as_str), row.get(COLUMN_COUNT)?);
                visit(Sum::Decisions(&total));
                if let Some(answers) = Answers::of_row(row, COLUMN_COUNT + 1)? {
                    visit(Sum::Answers(total.host, answers));
                }
                if let Some(savings) = Savings::of_row(row, COLUMN_COUNT + 3)? {
                    visit(Sum::Savings(total.host, savings));
                }
            }
        }
        Ok(())
    }

    /// The oldest hour's totals still count its decisions that have been pruned.
    fn first_unpruned_hour(&self) -> Result<i64> {
        let query =
            "SELECT coalesce(min(hour) + (min(first_id) NOT IN (SELECT id FROM decisions)), 0)
                     FROM totals WHERE hour = (SELECT min(hour) FROM totals)";
        Ok(self.db.query_row(query, [], |row| row.get(0))?)
    }
}
