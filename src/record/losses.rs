//! The URLs that clients never got, each with its cause and the cure for that.

use rusqlite::params_from_iter;

use super::reader::Conditions;
use super::row::{COLUMNS, Row};
use super::{Filter, Reader, Result};
use crate::rules::loss::SiteLoss;
use crate::rules::refusal::Reason;

/// The [`LossCause::code`] of a loss's last decision.
const CAUSE: &str = "CASE
    WHEN decision = 'abandoned' THEN iif(cause LIKE '%site answered', 'left-unanswered', 'left-waiting')
    WHEN reason NOT NULL THEN iif(decision IN ('refused', 'would-refuse', 'failed'), reason, 'cut-short')
    WHEN is_challenge THEN 'site-challenge'
    WHEN status = 429 THEN 'site-429'
    WHEN status >= 500 THEN 'site-5xx'
    ELSE 'site-403' END";

/// Why a URL was lost.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum LossCause {
    /// The client left before its request was sent.
    LeftWaiting,
    /// The client left while the site had its request.
    LeftUnanswered,
    CutShort,
    /// crawlgate answered.
    Reason(Reason),
    Site(SiteLoss),
}

/// One lost URL.
pub struct Loss<'a> {
    pub host: &'a str,
    pub client: &'a str,
    pub job: Option<&'a str>,
    pub run: Option<&'a str>,
    /// A [`LossCause::code`].
    pub cause: &'a str,
}

impl LossCause {
    /// `None` for the code of another release's reason.
    pub fn from_code(code: &str) -> Option<Self> {
        let own = [
            Self::LeftWaiting,
            Self::LeftUnanswered,
            Self::CutShort,
            Self::Site(SiteLoss::Challenge),
            Self::Site(SiteLoss::Denial),
            Self::Site(SiteLoss::TooFast),
            Self::Site(SiteLoss::ServerError),
        ];
        let own = own.into_iter().find(|cause| cause.code() == code);
        own.or_else(|| Reason::from_code(code).map(Self::Reason))
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::LeftWaiting => "left-waiting",
            Self::LeftUnanswered => "left-unanswered",
            Self::CutShort => "cut-short",
            Self::Reason(reason) => reason.code(),
            Self::Site(SiteLoss::Challenge) => "site-challenge",
            Self::Site(SiteLoss::Denial) => "site-403",
            Self::Site(SiteLoss::TooFast) => "site-429",
            Self::Site(SiteLoss::ServerError) => "site-5xx",
        }
    }

    pub fn in_words(self) -> &'static str {
        match self {
            Self::LeftWaiting => "the client left while it waited for its turn",
            Self::LeftUnanswered => "the client left before the site answered",
            Self::CutShort => "the site cut the body short",
            Self::Reason(reason) => reason.code(),
            Self::Site(loss) => loss.cause(),
        }
    }

    pub fn cure(self) -> &'static str {
        match self {
            Self::LeftWaiting => "Raise the job's time-out, or send fewer at once",
            Self::LeftUnanswered => "Raise the job's time-out for this slow site",
            Self::CutShort => "Try those URLs again later",
            // The totals do not say whether it was a day's budget or a run's.
            Self::Reason(Reason::BudgetSpent) => {
                "Fetch less, or raise max_per_day or --max-requests"
            }
            Self::Reason(reason) => reason.cure(),
            Self::Site(loss) => loss.cure(),
        }
    }

    /// Whether the site refused or failed to serve the URL.
    pub fn is_the_sites(self) -> bool {
        matches!(self, Self::Site(_) | Self::Reason(Reason::SiteRefusing))
    }
}

impl Reader {
    /// Visits the losses whose last decisions meet `filter`, in any order.
    pub fn each_loss(&self, filter: &Filter, mut visit: impl FnMut(Loss)) -> Result<()> {
        self.try_each_loss(filter, |loss| {
            visit(loss);
            Ok(())
        })
    }

    /// Does the same with a visitor that can fail.
    pub(super) fn try_each_loss(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(Loss) -> Result<()>,
    ) -> Result<()> {
        let columns = format!("host, client, job, run, {CAUSE}");
        self.query_losses(&columns, filter, filter.on_decisions(), "", |row| {
            let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str_or_null()?);
            visit(Loss {
                host: text(0)?.unwrap_or_default(),
                client: text(1)?.unwrap_or_default(),
                job: text(2)?,
                run: text(3)?,
                cause: text(4)?.unwrap_or_default(),
            })
        })
    }

    /// The last decisions of up to `limit` losses, newest first, of those with ids below `before`.
    pub fn lost(
        &self,
        filter: &Filter,
        cause: Option<LossCause>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let conditions = filter.on_decisions().and("decision_id < ?", before);
        let of_cause = cause.map(|cause| format!("AND {CAUSE} = '{}'", cause.code()));
        let rest = format!(
            "{} ORDER BY decision_id DESC LIMIT {limit}",
            of_cause.unwrap_or_default()
        );
        let mut rows = Vec::new();
        self.query_losses(COLUMNS, filter, conditions, &rest, |row| {
            rows.push(Row::read(row)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// The losses of other hosts and clients are left out before their decisions are looked up.
    fn query_losses(
        &self,
        columns: &str,
        filter: &Filter,
        conditions: Conditions,
        rest: &str,
        mut visit: impl FnMut(&rusqlite::Row) -> Result<()>,
    ) -> Result<()> {
        let whose = filter.on_whose();
        let mut query = self.db.prepare(&format!(
            "SELECT {columns} FROM (SELECT decision_id FROM losses {whose})
             CROSS JOIN decisions ON id = decision_id {conditions} {rest}"
        ))?;
        let mut rows = query.query(params_from_iter(
            whose.values.iter().chain(&conditions.values),
        ))?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}
