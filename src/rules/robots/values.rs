//! The values of the lines beyond RFC 9309. One that cannot be read is `None`.

use std::time::Duration;

use crate::http::{Host, Origin};
use crate::rules::hours::Window;
use crate::rules::pace::LONGEST_ASKED;
use crate::rules::purpose::{PURPOSES, Purpose};

/// Longer than any host name with its port.
const MAX_AUTHORITY: usize = 300;

/// The gap of `10`, `10s`, `10 seconds`, `[10]` or `1,5`.
pub fn crawl_delay(value: &[u8]) -> Option<Duration> {
    let text = String::from_utf8_lossy(value).to_ascii_lowercase();
    let text = text.replace(['[', ']', '(', ')', '<', '>', '"', '\''], " ");
    let text = text.trim_end_matches([' ', ';', '.']).trim();
    let amount = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let seconds_each = match &text[amount.len()..] {
        "" => 1.0,
        unit => seconds_in(unit)?,
    };
    gap(number(amount.trim_end())? * seconds_each)
}

/// A finite number of 0 or more, with a decimal point or a decimal comma.
fn number(text: &str) -> Option<f64> {
    // `1,500` can be read in two ways, and the larger shortens nobody's gap.
    let is_in_thousands = text
        .split_once(',')
        .is_some_and(|(whole, rest)| whole.starts_with(|c| c > '0') && rest.len() == 3);
    let plain = text.replacen(',', if is_in_thousands { "" } else { "." }, 1);
    let number = plain.parse::<f64>().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number.abs())
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ms" | "msec" | "millisecond" | "milliseconds" => Some(0.001),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1.0),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60.0),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(3600.0),
        "d" | "day" | "days" => Some(86_400.0),
        _ => None,
    }
}

fn gap(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.min(LONGEST_ASKED.as_secs_f64())).ok()
}

/// The host of a Disallow that is a full URL, and the pattern that follows it.
pub fn full_url(value: &[u8]) -> Option<(Host, Vec<u8>)> {
    let (scheme, rest) = value.split_at(memchr::memchr(b':', value)?);
    let rest = rest.strip_prefix(b"://")?;
    let (authority, path) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    if authority.len() > MAX_AUTHORITY {
        return None;
    }
    let (scheme, authority) = (str::from_utf8(scheme), str::from_utf8(authority));
    let origin = Origin::parse(scheme.ok()?, authority.ok()?).ok()?;
    let path = path.strip_prefix(b"/").unwrap_or(path);
    Some((origin.host, [b"/", path].concat()))
}

/// The gap of `1/10s`. Hours that follow it are ignored, so it holds all day.
pub fn request_rate(value: &[u8]) -> Option<Duration> {
    let (pages, period) = str::from_utf8(value).ok()?.split_once('/')?;
    let period = period.trim_start().to_ascii_lowercase();
    let (amount, rest) = period.split_at(
        period
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(period.len()),
    );
    let unit = rest
        .trim_start()
        .split(|c: char| !c.is_alphabetic())
        .next()?;
    // As in 1m30s, whose first part alone would be too fast.
    if !unit.is_empty() && rest.trim_start()[unit.len()..].starts_with(|c: char| c.is_ascii_digit())
    {
        return None;
    }
    let seconds = match unit {
        "" if !amount.is_empty() && rest.chars().next().is_none_or(char::is_whitespace) => 1.0,
        unit => seconds_in(unit)?,
    };
    let amount = if amount.is_empty() {
        1.0
    } else {
        amount.parse::<f64>().ok()?
    };
    let pages = pages
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|pages| pages.is_finite() && *pages > 0.0)?;
    gap(amount * seconds / pages)
}

pub fn visit_time(value: &[u8]) -> Option<Vec<Window>> {
    let read = |text| {
        let (window, zone) = Window::read(text)?;
        ["", "utc", "gmt", "ut", "z"]
            .contains(&&*zone.to_ascii_lowercase())
            .then_some(window)
    };
    str::from_utf8(value).ok()?.split(',').map(read).collect()
}

pub struct Signal<'a> {
    /// `/` if none is written.
    pub path: &'a [u8],
    /// By purpose.
    pub declines: [Option<bool>; PURPOSES.len()],
    /// Whether it says `use=immediate`: that nothing may be kept.
    pub is_immediate: bool,
    /// Whether it also says something that is not understood.
    pub has_more: bool,
}

/// Content-Signal and Content-Usage are read alike, since sites mix their words.
pub fn signal(value: &[u8]) -> Signal<'_> {
    let path_end = match value.first() {
        Some(b'/' | b'*') => value
            .iter()
            .position(u8::is_ascii_whitespace)
            .or(memchr::memchr(b',', value))
            .unwrap_or(value.len()),
        _ => 0,
    };
    let (path, rest) = value.split_at(path_end);
    let path = if path.is_empty() {
        b"/"
    } else {
        path.strip_suffix(b",").unwrap_or(path)
    };
    let text = String::from_utf8_lossy(rest)
        .to_ascii_lowercase()
        .replace(['"', '\''], "");
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut signal = Signal {
        path,
        declines: Default::default(),
        is_immediate: false,
        has_more: text.is_empty(),
    };
    let members = text.split(|c: char| c == ',' || c.is_whitespace());
    let pairs = members.flat_map(|member| member.split(';').enumerate());
    for (position, pair) in pairs.filter(|(_, pair)| !pair.is_empty()) {
        // What follows a semicolon is a parameter to the IETF, so it may decline but not permit.
        match preference(pair).filter(|(_, declines)| position == 0 || *declines) {
            Some((purpose, declines)) => {
                let so_far = &mut signal.declines[purpose as usize];
                *so_far = (*so_far).max(Some(declines));
            }
            // It says how much of a page may be kept or quoted, and not what for.
            None if pair.starts_with("use=") => signal.is_immediate |= pair == "use=immediate",
            None => signal.has_more = true,
        }
    }
    signal
}

fn preference(pair: &str) -> Option<(Purpose, bool)> {
    let (label, answer) = pair.split_once('=')?;
    let label = match label {
        "train-ai" => "ai-train",
        "ai-use" => "ai-input",
        other => other,
    };
    let (_, purpose) = PURPOSES.iter().find(|(name, _)| *name == label)?;
    match answer {
        "no" | "n" => Some((*purpose, true)),
        "yes" | "y" => Some((*purpose, false)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crawl_delay_is_read_as_its_owner_plainly_meant_it() {
        let read = |text: &str| crawl_delay(text.as_bytes()).map(|gap| gap.as_secs_f64());
        for (text, gap) in [
            ("10s", 10.0),
            ("10 Seconds", 10.0),
            ("[10]", 10.0),
            ("[10] seconds", 10.0),
            ("10 sec.", 10.0),
            ("[ 2 min ]", 120.0),
            ("\"3\";", 3.0),
            ("500ms", 0.5),
            ("1,5", 1.5),
            ("0,250", 0.25),
            ("1,500", 1500.0),
            ("1e1", 10.0),
            ("-0", 0.0),
            ("1e308 days", 86_400.0),
        ] {
            assert_eq!(read(text), Some(gap), "{text}");
        }
        for text in ["", "s", "[]", "-1s", "inf", "1e999", "1,2,3", "3 weeks"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn ai_use_is_ai_input_and_use_is_no_purpose() {
        let read = signal(b"ai-use=n, use=reference");
        assert_eq!(read.declines, [None, Some(true), None]);
        assert!(!read.has_more);
    }

    #[test]
    fn a_rate_is_read_in_its_usual_spellings_or_not_at_all() {
        let read = |text: &str| request_rate(text.as_bytes()).map(|gap| gap.as_secs_f64());
        for (text, gap) in [
            ("1/10", 10.0),
            ("5/1", 0.2),
            ("1/10 mins", 600.0),
            ("1 / 2 M", 120.0),
            ("60/hour", 60.0),
            ("1/5s 0600-0800", 5.0),
            ("1/9d", 86_400.0),
        ] {
            assert_eq!(read(text), Some(gap), "{text}");
        }
        for text in [
            "10",
            "0/5",
            "-1/5",
            "1/-5",
            "1/",
            "1/5 weeks",
            "1/1,5",
            "nan/1",
            "1/1m30s",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_visit_time_in_another_zone_is_not_guessed_at() {
        assert!(visit_time(b"04:00-08:45 UTC").is_some() && visit_time(b"0400-0845 EST").is_none());
    }

    #[test]
    fn a_no_is_read_through_slips_and_a_parameter_never_says_yes() {
        for text in [
            "/x, ai-train=no",
            "/x,ai-train=no",
            "/x ai-train=\"no\"",
            "/x search=y,\u{a0}ai-train=no",
        ] {
            let read = signal(text.as_bytes());
            assert_eq!(
                (read.path, read.declines[2]),
                (&b"/x"[..], Some(true)),
                "{text}"
            );
        }
        let read = signal(b"search=y;train-ai=y");
        assert_eq!((read.path, read.declines[2]), (&b"/"[..], None));
        assert_eq!(visit_time(b"0100-0200, 600-845").unwrap().len(), 2);
    }

    #[test]
    fn a_signal_keeps_what_is_understood() {
        let read = signal(b"/a\tSearch = YES,train-ai=n;x=1, ai-train=y, other=n");
        assert_eq!(
            (read.path, read.declines, read.has_more),
            (&b"/a"[..], [Some(false), None, Some(true)], true)
        );
    }
}
