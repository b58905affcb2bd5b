//! The periods that a page can show.

use maud::{Markup, html};

use crate::admin::query::Query;
use crate::record::{self, DAY, HOUR, Period};

/// Each range's name, its length, and what one bar of its chart covers.
const RANGES: [(&str, i64, i64); 4] = [
    ("1h", HOUR, 60_000),
    ("24h", DAY, HOUR),
    ("7d", 7 * DAY, 4 * HOUR),
    ("30d", 30 * DAY, DAY),
];
const DEFAULT: (&str, i64, i64) = RANGES[1];

/// A period that starts with a whole bar of the chart, and ends with the one that is filling.
#[derive(Clone, Copy)]
pub struct Range {
    pub name: &'static str,
    pub since: i64,
    pub length: i64,
    /// What one bar covers.
    pub step: i64,
}

impl Range {
    pub fn of(query: &Query) -> Self {
        let is_asked = |(name, ..): &(&str, i64, i64)| query.text("range") == Some(name);
        let (name, length, step) = RANGES.into_iter().find(is_asked).unwrap_or(DEFAULT);
        Self {
            name,
            since: (record::now() / step + 1) * step - length,
            length,
            step,
        }
    }

    pub fn period(self) -> Period {
        Period {
            since: self.since,
            is_fine: self.step < HOUR,
            ..Period::default()
        }
    }

    /// What a link needs to keep this range.
    pub fn as_query(self) -> String {
        if self.name == DEFAULT.0 {
            return String::new();
        }
        format!("?range={}", self.name)
    }

    pub fn picker(self, query: &Query) -> Markup {
        html! {
            nav .ranges aria-label="Period" {
                @for (name, ..) in RANGES {
                    a href=(query.with("range", name)) aria-current=[(name == self.name).then_some("true")] { (name) }
                }
            }
        }
    }
}
