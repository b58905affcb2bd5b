//! Reads how long a site asks to be left alone: its Retry-After (RFC 9110 §10.2.3), and times like it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::pace::LONGEST_ASKED;
use crate::http::Fields;

/// No site means a wait of 31 years, so a larger number is a Unix time.
const LARGEST_DELAY: f64 = 1e9;

/// How long the site asks to be left alone. Of several values the longest counts.
pub fn retry_after(fields: &Fields, now: SystemTime) -> Option<Duration> {
    waits(fields, "Retry-After", now).into_iter().max()
}

/// The waits in the headers of this name, in order. Each holds a date, or a list of seconds or Unix times.
pub fn waits(fields: &Fields, name: &str, now: SystemTime) -> Vec<Duration> {
    let read = |value| {
        let text = str::from_utf8(value).ok()?.trim();
        if let Some(date) = date(text) {
            return Some(vec![wait_until(unix_time(date), fields, now)]);
        }
        let wait = |item| wait_for_number(number(item)?, fields, now);
        text.split(',').map(wait).collect()
    };
    fields.all(name).filter_map(read).flatten().collect()
}

/// A number, which may have too many digits for its type.
fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let number: f64 = text.parse().ok()?;
    let is_in_digits = text.ends_with(|last: char| last.is_ascii_digit() || last == '.');
    is_in_digits.then_some(number.min(f64::MAX))
}

/// The wait for a number of seconds or a Unix time. `None` if it is negative or not finite.
pub fn wait_for_number(number: f64, fields: &Fields, now: SystemTime) -> Option<Duration> {
    match number {
        _ if !number.is_finite() || number < 0.0 => None,
        _ if number > LARGEST_DELAY => Some(wait_until(number, fields, now)),
        _ => Some(capped(number)),
    }
}

fn wait_until(time: f64, fields: &Fields, now: SystemTime) -> Duration {
    let sites_now = fields
        .get("Date")
        .and_then(|value| date(str::from_utf8(value).ok()?));
    // If the site's clock is behind ours, its time is further off than it looks.
    let now = sites_now.map_or(now, |sites_now| sites_now.min(now));
    capped(time - unix_time(now))
}

fn capped(seconds: f64) -> Duration {
    let seconds = seconds.min(LONGEST_ASKED.as_secs_f64());
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn unix_time(time: SystemTime) -> f64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs_f64()
}

/// An HTTP date, also with `UTC` or `+0000` for `GMT`, or an ISO 8601 time, in UTC if it has no offset.
fn date(text: &str) -> Option<SystemTime> {
    if let Some(bare) = text.strip_suffix(" UTC").or(text.strip_suffix(" +0000"))
        && let Ok(date) = httpdate::parse_http_date(&format!("{bare} GMT"))
    {
        return Some(date);
    }
    httpdate::parse_http_date(text).ok().or_else(|| {
        let in_utc = || {
            Offset::UTC
                .to_timestamp(text.parse::<DateTime>().ok()?)
                .ok()
        };
        let time = text.parse::<Timestamp>().ok().or_else(in_utc)?;
        let millis = time.as_millisecond().try_into().unwrap_or(0);
        Some(UNIX_EPOCH + Duration::from_millis(millis))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[(&str, &str)]) -> Option<f64> {
        let mut fields = Fields::default();
        lines
            .iter()
            .for_each(|(name, value)| fields.append(name, value));
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:00:00 GMT").unwrap();
        retry_after(&fields, now).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn seconds_and_dates_are_read_and_capped_at_a_day() {
        for (value, seconds) in [
            ("120", Some(120.0)),
            ("1.5", Some(1.5)),
            ("60, 120", Some(120.0)),
            ("1e999", Some(86_400.0)),
            ("99999999999999999999999", Some(86_400.0)),
            ("Sun, 06 Nov 1994 08:01:00 GMT", Some(60.0)),
            ("Sun, 06 Nov 1994 07:00:00 GMT", Some(0.0)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(86_400.0)),
            ("Sun, 06 Nov 1994 08:01:00 UTC", Some(60.0)),
            ("Sun, 06 Nov 1994 08:01:00 +0000", Some(60.0)),
            ("1994-11-06T08:01:00Z", Some(60.0)),
            ("1994-11-06T10:01:00.5+02:00", Some(60.5)),
            ("1994-11-06T08:01:00", Some(60.0)),
            ("0001-01-01T00:00:00Z", Some(0.0)),
            ("1000000000", Some(86_400.0)),
            ("1e308", Some(86_400.0)),
            ("-0", Some(0.0)),
            ("-1", None),
            ("inf", None),
            ("NaN", None),
            ("soon", None),
        ] {
            assert_eq!(read(&[("retry-after", value)]), seconds, "{value}");
        }
    }

    #[test]
    fn a_number_above_a_billion_is_a_unix_time() {
        let now = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
        for (number, seconds) in [(1_800_000_090.0, 90), (1_000_000_001.0, 0), (2e9, 86_400)] {
            let wait = wait_for_number(number, &Fields::default(), now);
            assert_eq!(wait, Some(Duration::from_secs(seconds)), "{number}");
        }
    }

    #[test]
    fn a_site_whose_clock_is_behind_still_gets_its_pause() {
        let date = ("date", "Sun, 06 Nov 1994 07:00:00 GMT");
        assert_eq!(
            read(&[date, ("retry-after", "Sun, 06 Nov 1994 07:00:30 GMT")]),
            Some(30.0)
        );
    }
}
