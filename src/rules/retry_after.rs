//! Reads a site's Retry-After (RFC 9110 §10.2.3).

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};

use super::pace::{LONGEST_ASKED, seconds_asked};

/// How long the site asks to be left alone. Of several values the longest counts.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let sites_now =
        headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    // If the site's clock is behind ours, its date is further off than it looks.
    let now = sites_now.map_or(now, |sites_now| sites_now.min(now));
    let read = |text: &str| {
        seconds_asked(text).or_else(|| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(date.duration_since(now).unwrap_or_default().min(LONGEST_ASKED))
        })
    };
    headers.get_all(RETRY_AFTER).iter().filter_map(|value| read(value.to_str().ok()?.trim())).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(fields: &[(&'static str, &str)]) -> Option<f64> {
        let headers =
            fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:00:00 GMT").unwrap();
        retry_after(&headers.collect(), now).map(|wait| wait.as_secs_f64())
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
        assert_eq!(read(&[date, ("retry-after", "Sun, 06 Nov 1994 07:00:30 GMT")]), Some(30.0));
    }
}
