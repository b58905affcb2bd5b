//! Reads the values that people filter by, for the commands and the admin port alike.

use std::ops::RangeInclusive;

use super::now;
use crate::config::parse_duration;
use crate::http::{Host, HostPattern, Target};
use crate::rules::decision::WORDS;
use crate::rules::refusal::Reason;

/// A duration back from now, an RFC 3339 time, or a date in UTC.
pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let back = parse_duration(text).map(|span| now() - span.as_millis() as i64);
    let instant = || {
        text.parse::<jiff::Timestamp>()
            .or_else(|_| format!("{text}T00:00Z").parse())
            .ok()
    };
    let time = back.or_else(|| instant().map(|time| time.as_millisecond()));
    time.ok_or("write a duration back from now, as 24h, a date, as 2026-03-17, or a time, as 2026-03-17T14:00:00Z")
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
