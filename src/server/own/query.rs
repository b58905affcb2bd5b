//! What a client asks of the record. Its JSON is the format on the wire.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::record::{Filter, Period};

/// A filter that an older proxy does not know is an error, so that it is never silently left out.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordQuery {
    pub wanted: Wanted,
    /// Whatever client it names, it is answered only for the one that asks.
    pub client: Option<String>,
    since: Option<i64>,
    until: Option<i64>,
    host: Option<String>,
    run: Option<String>,
    job: Option<String>,
    reason: Option<String>,
    status: Option<RangeInclusive<u16>>,
    refused: bool,
    lost: bool,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wanted {
    /// The decisions after this id, which is 0 or the `last_id` of an earlier answer.
    DecisionsAfter(i64),
    #[default]
    TextReport,
    JsonReport,
}

impl RecordQuery {
    pub fn for_decisions(filter: Filter, after: i64) -> Self {
        Self {
            wanted: Wanted::DecisionsAfter(after),
            client: filter.client,
            since: filter.since,
            until: filter.until,
            host: filter.host,
            run: filter.run,
            job: filter.job,
            reason: filter.reason,
            status: filter.status,
            refused: filter.refused,
            lost: filter.lost,
        }
    }

    pub fn for_report(period: Period, wanted: Wanted) -> Self {
        Self {
            wanted,
            client: period.client,
            since: Some(period.since),
            until: period.until,
            host: period.host,
            ..Self::default()
        }
    }

    pub(super) fn into_filter(self, client: &str) -> Filter {
        Filter {
            client: Some(client.into()),
            since: self.since.map(sane),
            until: self.until.map(sane),
            host: self.host,
            run: self.run,
            job: self.job,
            reason: self.reason,
            status: self.status,
            refused: self.refused,
            lost: self.lost,
            ..Filter::default()
        }
    }

    pub(super) fn into_period(self, client: &str) -> Period {
        Period {
            client: Some(client.into()),
            since: self.since.map_or(0, sane),
            until: self.until.map(sane),
            host: self.host,
            ..Period::default()
        }
    }
}

/// A time that the record's arithmetic cannot overflow on.
fn sane(time: i64) -> i64 {
    time.clamp(0, Timestamp::MAX.as_millisecond())
}
