//! The periods that a page can show.

use maud::{Markup, html};

use crate::admin::query::Query;
use crate::record::{self, DAY, HOUR, Period};

#[derive(Clone, Copy)]
pub struct Range {
    pub name: &'static str,
    pub length: i64,
    /// What one bar of the chart covers.
    pub step: i64,
}

const RANGES: [Range; 4] = [
    Range {
        name: "1h",
        length: HOUR,
        step: 60_000,
    },
    Range {
        name: "24h",
        length: DAY,
        step: HOUR,
    },
    Range {
        name: "7d",
        length: 7 * DAY,
        step: 4 * HOUR,
    },
    Range {
        name: "30d",
        length: 30 * DAY,
        step: DAY,
    },
];

impl Range {
    pub fn of(query: &Query) -> Self {
        RANGES
            .into_iter()
            .find(|range| query.text("range") == Some(range.name))
            .unwrap_or(RANGES[1])
    }

    /// It starts with a whole bar, and ends with the one that is filling.
    pub fn period(self, host: Option<&str>) -> Period {
        let since = (record::now() / self.step + 1) * self.step - self.length;
        Period {
            since,
            until: None,
            host: host.map(str::to_owned),
            client: None,
            is_fine: self.step < HOUR,
        }
    }

    pub fn picker(self, query: &Query) -> Markup {
        html! {
            nav .ranges aria-label="Period" {
                @for Range { name, .. } in RANGES {
                    a href=(query.with("range", name)) aria-current=[(name == self.name).then_some("true")] { (name) }
                }
            }
        }
    }
}
