//! Reads the `Crawlgate-*` headers with which a client instructs the proxy.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode;

use crate::http::Fields;
use crate::rules::refusal::{Reason, Refusal};

/// The most bytes of a job's name that are kept.
const MAX_JOB: usize = 200;
/// A longer time-out counts as this one, so that adding it to the clock cannot overflow.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// The silence that `Crawlgate-Timeout` allows the site.
pub fn timeout(fields: &Fields) -> Result<Option<Duration>, Refusal> {
    let mut shortest = None;
    for value in fields.all("Crawlgate-Timeout") {
        let timeout = positive_seconds(value).ok_or_else(|| {
            Reason::BadRequest
                .because("Crawlgate-Timeout must be a positive number of seconds, like 30 or 2.5")
        })?;
        shortest = Some(timeout.min(shortest.unwrap_or(timeout)));
    }
    Ok(shortest)
}

fn positive_seconds(value: &[u8]) -> Option<Duration> {
    let seconds: f64 = str::from_utf8(value).ok()?.parse().ok()?;
    (seconds.is_finite() && seconds > 0.0)
        .then(|| Duration::from_secs_f64(seconds.min(LONGEST_TIMEOUT.as_secs_f64())))
}

/// The name in `Crawlgate-Job`. A name is only a label, so a faulty one costs no page.
pub fn job(fields: &Fields) -> Option<Arc<str>> {
    let name = percent_decode(fields.get("Crawlgate-Job")?).decode_utf8_lossy();
    (!name.is_empty()).then(|| name[..name.floor_char_boundary(MAX_JOB)].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(name: &str, values: &[&str]) -> Fields {
        let mut fields = Fields::default();
        for value in values {
            fields.append(name, value);
        }
        fields
    }

    #[test]
    fn a_timeout_is_a_positive_number_of_seconds() {
        let read = |values| timeout(&fields("crawlgate-timeout", values)).ok();
        assert_eq!(read(&[]), Some(None));
        assert_eq!(read(&["2.5"]), Some(Some(Duration::from_millis(2500))));
        assert_eq!(read(&["9", "3"]), Some(Some(Duration::from_secs(3))));
        assert_eq!(read(&["1e300"]), Some(Some(LONGEST_TIMEOUT)));
        for value in [&[""], &["0"], &["-1"], &["5s"], &["inf"], &["NaN"]] {
            assert_eq!(read(value), None, "{value:?}");
        }
    }

    #[test]
    fn a_job_is_decoded_and_cut_between_characters() {
        let read = |value| job(&fields("Crawlgate-Job", &[value]));
        assert_eq!(read("caf%C3%A9+bar%2").as_deref(), Some("café+bar%2"));
        assert_eq!(read("%FF").as_deref(), Some("\u{fffd}"));
        assert_eq!(read(""), None);
        let long = format!("x{}", "%C3%A9".repeat(150));
        assert_eq!(read(&long).unwrap().len(), 199);
    }
}
