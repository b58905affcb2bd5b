//! Hours of the day in which requests may go: the user's own, and a site's Visit-time.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

const DAY: u16 = 24 * 60;
/// Three days, because a change of the clocks can swallow one day's window.
const LOOK_AHEAD_MINUTES: i64 = 3 * DAY as i64;

/// In minutes of the day. It includes its start but not its end, and may cross midnight.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Window {
    start: u16,
    end: u16,
}

#[derive(Clone, Debug)]
pub struct Hours {
    windows: Vec<Window>,
    zone: TimeZone,
}

impl Window {
    /// Reads `0600-0845` or `6:00 - 8:45`, and returns what follows it.
    pub fn read(text: &str) -> Option<(Self, &str)> {
        let (start, rest) = read_time(text.trim_start())?;
        let (end, rest) = read_time(rest.trim_start().strip_prefix(['-', '–'])?.trim_start())?;
        (start != end && start < DAY).then_some((Self { start, end }, rest.trim()))
    }

    fn holds(self, minute: u16) -> bool {
        if self.start < self.end {
            (self.start..self.end).contains(&minute)
        } else {
            minute >= self.start || minute < self.end
        }
    }
}

fn read_time(text: &str) -> Option<(u16, &str)> {
    let length = text
        .bytes()
        .take_while(|byte| byte.is_ascii_digit() || *byte == b':')
        .count();
    let (time, rest) = text.split_at(length);
    let (hour, minute) = time
        .split_once(':')
        .or(time.split_at_checked(time.len().saturating_sub(2)))?;
    let number = |digits: &str| digits.parse::<u8>().ok().map(u16::from);
    let minutes = number(hour)? * 60 + number(minute).filter(|it| minute.len() == 2 && *it < 60)?;
    (minutes <= DAY).then_some((minutes, rest))
}

impl Hours {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (window, zone) = Window::read(text).ok_or(
            "write two different times of a 24-hour clock and an optional zone, as \"22:00-06:00 Europe/Berlin\"",
        )?;
        let unknown = |_| {
            format!(
                "{zone:?} is no time zone; use an IANA name such as Europe/Berlin, or none for UTC"
            )
        };
        let zone = if zone.is_empty() {
            TimeZone::UTC
        } else {
            TimeZone::get(zone).map_err(unknown)?
        };
        Ok(Self {
            windows: vec![window],
            zone,
        })
    }

    /// The union of the windows. `None` if there are none.
    pub fn in_utc(windows: Vec<Window>) -> Option<Self> {
        (!windows.is_empty()).then_some(Self {
            windows,
            zone: TimeZone::UTC,
        })
    }

    pub fn is_open(&self, time: Timestamp) -> bool {
        let local = self.zone.to_datetime(time);
        let minute = local.hour() as u16 * 60 + local.minute() as u16;
        self.windows.iter().any(|window| window.holds(minute))
    }
}

/// How long until all of them are open at once. `None` if they do not meet.
pub fn until_open(all: &[&Hours], now: Timestamp) -> Option<Duration> {
    // Trying each real minute needs no special case for daylight saving.
    let minute = |ahead| Timestamp::from_second((now.as_second().div_euclid(60) + ahead) * 60).ok();
    let mut times = [now]
        .into_iter()
        .chain((1..=LOOK_AHEAD_MINUTES).map_while(minute));
    let open = times.find(|&time| all.iter().all(|hours| hours.is_open(time)))?;
    Some(open.duration_since(now).unsigned_abs())
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |minutes: u16| format!("{:02}:{:02}", minutes / 60, minutes % 60);
        let show = |window: &Window| format!("{}-{}", time(window.start), time(window.end));
        let windows: Vec<_> = self.windows.iter().map(show).collect();
        write!(
            f,
            "{} {}",
            windows.join(", "),
            self.zone.iana_name().unwrap_or("UTC")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minutes_until(all: &[&str], now: &str) -> Option<u64> {
        let all: Vec<_> = all.iter().map(|text| Hours::parse(text).unwrap()).collect();
        until_open(&all.iter().collect::<Vec<_>>(), now.parse().unwrap())
            .map(|it| it.as_secs() / 60)
    }

    #[test]
    fn a_window_opens_on_its_zones_clock_across_midnight_and_daylight_saving() {
        for (hours, now, minutes) in [
            ("22:00-06:00", "2026-01-01T05:59:59Z", 0),
            ("22:00-06:00", "2026-01-01T06:00Z", 16 * 60),
            ("0000-2400", "2026-01-01T23:59:30Z", 0),
            ("22:00-06:00 Europe/Berlin", "2026-01-01T19:00Z", 120),
            ("22:00 - 6:00 europe/berlin", "2026-07-01T19:00Z", 60),
            // 02:00 to 03:00 is skipped in March, and comes twice in October.
            ("02:30-04:00 Europe/Berlin", "2026-03-29T00:00Z", 60),
            (
                "02:10-02:50 Europe/Berlin",
                "2026-03-29T00:00Z",
                24 * 60 + 10,
            ),
            ("02:10-02:50 Europe/Berlin", "2026-10-25T00:50Z", 20),
        ] {
            assert_eq!(
                minutes_until(&[hours], now),
                Some(minutes),
                "{hours} at {now}"
            );
        }
    }

    #[test]
    fn all_hours_must_be_open_at_once() {
        let now = "2026-01-01T00:00Z";
        assert_eq!(
            minutes_until(&["01:00-05:00", "04:00-09:00"], now),
            Some(240)
        );
        assert_eq!(minutes_until(&["01:00-04:00", "04:00-09:00"], now), None);
    }

    #[test]
    fn what_is_no_window_is_an_error() {
        for text in [
            "",
            "9-17",
            "09:00-09:00",
            "09:60-11:00",
            "09:00-25:00",
            "1:00-2:00 Mars",
        ] {
            assert!(Hours::parse(text).is_err(), "{text}");
        }
    }
}
