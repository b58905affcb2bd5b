//! Reads the headers by which a site says that its quota is spent.
//!
//! The IETF's draft "RateLimit header fields for HTTP" has had three forms, and sites send them all.

use std::time::{Duration, SystemTime};

use sfv::{BareItem, Dictionary, List, ListEntry, Parser};

use super::retry_after::{wait_for_number, waits};
use crate::http::Fields;

/// The draft's first form, and the custom that it grew from.
const PAIRS: [(&str, &str); 2] = [
    ("RateLimit-Remaining", "RateLimit-Reset"),
    ("X-RateLimit-Remaining", "X-RateLimit-Reset"),
];

/// How long until every quota that is spent has been reset. `None` if none is spent and has a reset.
pub fn until_reset(fields: &Fields, now: SystemTime) -> Option<Duration> {
    let in_pairs = PAIRS.into_iter().filter_map(|(remaining, reset)| {
        let are_spent: Vec<_> = fields.items(remaining).map(is_zero).collect();
        longest_of_spent(&are_spent, waits(fields, reset, now))
    });
    let in_one_header = fields
        .all("RateLimit")
        .flat_map(resets_of_spent_quotas)
        .filter_map(|reset| wait_for_number(reset, fields, now));
    in_pairs.chain(in_one_header).max()
}

/// Lists of equal length describe several quotas, one in each position.
fn longest_of_spent(are_spent: &[bool], resets: Vec<Duration>) -> Option<Duration> {
    if are_spent.len() != resets.len() {
        return resets
            .into_iter()
            .max()
            .filter(|_| are_spent.contains(&true));
    }
    let quotas = resets.into_iter().zip(are_spent);
    quotas
        .filter_map(|(reset, is_spent)| is_spent.then_some(reset))
        .max()
}

fn is_zero(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(|text| text.parse() == Ok(0.0))
}

/// Reads `"day";r=0;t=60, "hour";r=5;t=9`, or the earlier `limit=10, remaining=0, reset=60`.
fn resets_of_spent_quotas(value: &[u8]) -> Vec<f64> {
    let reset_if_spent = |remaining: Option<&BareItem>, reset: Option<&BareItem>| {
        number(reset?).filter(|_| remaining.and_then(number) == Some(0.0))
    };
    if let Ok(quotas) = Parser::new(value).parse::<List>() {
        let items = quotas.iter().filter_map(item);
        return items
            .filter_map(|quota| reset_if_spent(quota.params.get("r"), quota.params.get("t")))
            .collect();
    }
    let quota: Dictionary = Parser::new(value).parse().unwrap_or_default();
    let member = |name: &str| Some(&item(quota.get(name)?)?.bare_item);
    Vec::from_iter(reset_if_spent(member("remaining"), member("reset")))
}

fn item(entry: &ListEntry) -> Option<&sfv::Item> {
    match entry {
        ListEntry::Item(item) => Some(item),
        ListEntry::InnerList(_) => None,
    }
}

fn number(item: &BareItem) -> Option<f64> {
    match *item {
        BareItem::Integer(integer) => Some(i64::from(integer) as f64),
        BareItem::Decimal(decimal) => Some(decimal.into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn only_a_spent_quota_with_a_reset_pauses_and_for_a_day_at_most() {
        const DAY: Option<u64> = Some(86_400);
        let pair = |remaining, reset| {
            format!("X-RateLimit-Remaining: {remaining}\nX-RateLimit-Reset: {reset}")
        };
        let one = |value| format!("RateLimit: {value}");
        for (headers, seconds) in [
            (one(r#""default";r=0;t=30"#), Some(30)),
            (one(r#""default"; r=0; t=30; pk=:YQ==:"#), Some(30)),
            (one(r#""a";r=0;t=9, "b";r=0;t=60, "c";r=1;t=99"#), Some(60)),
            (one("\"a\";r=1;t=9\nratelimit: \"b\";r=0;t=7"), Some(7)),
            (one(r#""a;r=0;t=9";r=5;t=1"#), None),
            (one(r#""default";r=0"#), None),
            (one(r#""default";r=0;t=-5"#), None),
            (one(r#""default";r=0;t=999999999999999"#), DAY),
            (one("limit=10, remaining=0, reset=5"), Some(5)),
            (one("limit=10, remaining=3, reset=5"), None),
            (one("\"unclosed;r=0;t=5"), None),
            (r#"RateLimit-Policy: "a";q=0;w=60"#.into(), None),
            (
                "RateLimit-Remaining: 0\nRateLimit-Reset: 50".into(),
                Some(50),
            ),
            ("RateLimit-Remaining: 0\nX-RateLimit-Reset: 50".into(), None),
            (pair("0", "50"), Some(50)),
            (pair("0, 900", "120, 9000"), Some(120)),
            (pair("0, 900", "120"), Some(120)),
            (pair("0.0", "1800000040"), Some(40)),
            (pair("0", "2027-01-15T08:00:20Z"), Some(20)),
            (pair("0", "1700000000"), Some(0)),
            (pair("0", "1800000040000"), DAY),
            (pair("1", "50"), None),
            (pair("-1", "50"), None),
            (pair("", "50"), None),
            (pair("0", "NaN"), None),
        ] {
            let mut fields = Fields::default();
            for (name, value) in headers.lines().filter_map(|line| line.split_once(": ")) {
                fields.append(name, value);
            }
            let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(until_reset(&fields, now), expected, "{headers}");
        }
    }
}
