//! Reads a site's Retry-After (RFC 9110 §10.2.3).

use std::time::{Duration, SystemTime};

use super::pace::{LONGEST_ASKED, seconds_asked};
use crate::http::Fields;

/// How long the site asks to be left alone. Of several values the longest counts.
pub fn retry_after(fields: &Fields, now: SystemTime) -> Option<Duration> {
    let sites_now = fields
        .get("Date")
        .and_then(|date| httpdate::parse_http_date(str::from_utf8(date).ok()?).ok());
    // If the site's clock is behind ours, its date is further off than it looks.
    let now = sites_now.map_or(now, |sites_now| sites_now.min(now));
    let read = |text: &str| {
        seconds_asked(text).or_else(|| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(
                date.duration_since(now)
                    .unwrap_or_default()
                    .min(LONGEST_ASKED),
            )
        })
    };
    fields
        .all("Retry-After")
        .filter_map(|value| read(str::from_utf8(value).ok()?.trim()))
        .max()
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
            ("99999999999999999999999", Some(86_400.0)),
            ("Sun, 06 Nov 1994 08:01:00 GMT", Some(60.0)),
            ("Sun, 06 Nov 1994 07:00:00 GMT", Some(0.0)),
            ("Fri, 31 Dec 9999 23:59:59 GMT", Some(86_400.0)),
            ("-1", None),
            ("inf", None),
            ("NaN", None),
            ("soon", None),
        ] {
            assert_eq!(read(&[("retry-after", value)]), seconds, "{value}");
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
