//! Reads the values that people filter by, for the commands and the admin port alike.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::civil::Date;

use super::{DAY, now};
use crate::config::parse_duration;
use crate::http::{Host, HostPattern, Target};
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

/// A duration back from now, a date, or a date and a time. Without an offset, they are in UTC.
pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let back = parse_duration(text).map(|span| now() - span.as_millis() as i64);
    let time = back.or_else(|| Some(parse_instant(text)?.as_millisecond()));
    time.ok_or("write a duration back from now, as 24h, a date, as 2026-03-17, or a time, as 2026-03-17 14:00 in UTC or 2026-03-17 14:00 +02:00")
}

/// The end of a period, as [`parse_time`] reads it. But a date is the end of that day.
pub fn parse_end(text: &str) -> Result<i64, &'static str> {
    let is_date = Date::strptime("%F", text).is_ok();
    Ok(parse_time(text)? + if is_date { DAY - 1 } else { 0 })
}

/// The end of a period. From one midnight to the same one is nothing, so it means that day.
pub fn whole_day_if_same(since: Option<i64>, until: Option<i64>) -> Option<i64> {
    let is_one_date = |until: i64| since == Some(until) && until % DAY == 0;
    until.map(|until| {
        if is_one_date(until) {
            until + DAY - 1
        } else {
            until
        }
    })
}

fn parse_instant(text: &str) -> Option<Timestamp> {
    // As a web server's log has it, which is what a site's owner will send.
    if let Ok(time) = Timestamp::strptime("%d/%b/%Y:%T %z", text.trim_matches(['[', ']'])) {
        return Some(time);
    }
    let text = text.to_ascii_uppercase().replace("UTC", "");
    let mut words = text.split_whitespace();
    let date = words.next()?;
    let time = match words.next() {
        Some(time) if time.find(':') == Some(1) => format!("T0{time}"),
        Some(time) if !date.contains('T') => format!("T{time}"),
        Some(offset) => offset.into(),
        None if date.contains('T') => String::new(),
        None => "T00:00".into(),
    };
    let joined = format!("{date}{time}{}", String::from_iter(words));
    joined
        .parse()
        .or_else(|_| format!("{joined}Z").parse())
        .ok()
}

/// A pasted URL or a port does no harm.
pub fn parse_host(text: &str) -> Result<String, &'static str> {
    let host = match HostPattern::parse(text) {
        Some(HostPattern::Exact(host)) => Some(host),
        _ => Target::parse(text)
            .map(|target| target.origin.host)
            .ok()
            .or_else(|| Some(Host::parse_with_port(text)?.0)),
    };
    host.map(|host| host.to_string())
        .ok_or("write one host, as shop.example")
}

/// One host as [`parse_host`] reads it, or `*.shop.example` for all subdomains.
pub fn parse_host_pattern(text: &str) -> Result<String, &'static str> {
    match HostPattern::parse(text) {
        Some(pattern @ HostPattern::Subdomains(_)) => Ok(pattern.to_string()),
        _ => parse_host(text)
            .map_err(|_| "write one host, as shop.example, or its subdomains, as *.shop.example"),
    }
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    one_of(text, &Reason::ALL.map(Reason::code))
}

/// One status, or a class such as `5xx`.
pub fn parse_status(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    match text.to_ascii_lowercase().as_bytes() {
        [class @ b'1'..=b'9', b'x', b'x'] => {
            let first = u16::from(class - b'0') * 100;
            Ok(first..=first + 99)
        }
        _ => match text.parse() {
            Ok(status @ 100..=999) => Ok(status..=status),
            _ => Err("write a status, as 403, or a class, as 5xx"),
        },
    }
}

pub fn parse_decision(text: &str) -> Result<String, String> {
    one_of(text, &WORDS)
}

fn one_of(text: &str, words: &[&str]) -> Result<String, String> {
    if words.contains(&text) {
        Ok(text.into())
    } else {
        Err(format!("write one of {}", words.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::super::show_time;
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it() {
        for text in [
            "2026-12-26T09:00:00Z",
            "2026-12-26T09:00",
            "2026-12-26 09:00",
            "2026-12-26  9:00:00.000",
            "2026-12-26 09:00 utc",
            "2026-12-26 11:00+02:00",
            "2026-12-26 11:00 +0200",
            "2026-12-26T04:00 -05:00",
            "2026-12-26 11:00 UTC+02",
            "2026-12-26T10:00+01:00[Europe/Berlin]",
            "[26/Dec/2026:11:00:00 +0200]",
        ] {
            let read = parse_time(text).map(show_time);
            assert_eq!(read.as_deref(), Ok("2026-12-26T09:00:00.000Z"), "{text}");
        }
        for text in [
            "",
            "UTC",
            "14:00",
            "26.12.2026",
            "2026-12-26 2:00 pm",
            "2026-12-26 14:00 CET",
        ] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_date_can_stand_for_its_whole_day() {
        let start = parse_time("2026-12-26").unwrap();
        let end = start + DAY - 1;
        assert_eq!(parse_end("2026-12-26"), Ok(end));
        assert_eq!(parse_end("2026-12-26 00:00"), Ok(start));
        assert_eq!(whole_day_if_same(Some(start), Some(start)), Some(end));
        assert_eq!(whole_day_if_same(Some(0), Some(start)), Some(start));
        assert_eq!(whole_day_if_same(Some(end), Some(end)), Some(end));
    }
}
