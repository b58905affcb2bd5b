//! For how long an idle connection is safe to write to.
//!
//! A request that crosses the site's close is lost, and nothing tells whether the site saw it.

use std::time::Duration;

use tokio::time::Instant;

use crate::http::{Fields, starts_with};

/// The longest that any connection is kept idle.
const KEEP_FOR: Duration = Duration::from_secs(30);
/// Covers the round trip, and a site whose timers tick in whole seconds.
const MARGIN: Duration = Duration::from_secs(1);
/// No site closes sooner than this without saying so.
const SURELY_OPEN_FOR: Duration = Duration::from_millis(500);

/// What is known of when a site will close a connection.
#[derive(Clone, Copy)]
pub struct IdleLimits {
    /// The arrival of the last head. The site's timer may start while the body is still in buffers.
    since: Instant,
    /// The site's `Keep-Alive: timeout=N`.
    stated: Option<Duration>,
}

impl IdleLimits {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            stated: None,
        }
    }

    /// Takes in a response's head. A site need not repeat its time-out in each.
    pub fn hear(&mut self, now: Instant, fields: &Fields) {
        self.since = now;
        let timeouts = fields.items("Keep-Alive").filter_map(timeout);
        self.stated = timeouts.min().or(self.stated);
    }

    /// Whether a request may be written now. One that can be repeated may take a chance.
    pub fn allow(&self, now: Instant, is_repeatable: bool) -> bool {
        let limit = match self.stated {
            Some(stated) => stated.saturating_sub(MARGIN).min(KEEP_FOR),
            None if is_repeatable => KEEP_FOR,
            None => SURELY_OPEN_FOR,
        };
        now < self.since + limit
    }
}

fn timeout(parameter: &[u8]) -> Option<Duration> {
    if !starts_with(parameter, "timeout") {
        return None;
    }
    let (_, value) = str::from_utf8(parameter).ok()?.split_once('=')?;
    let seconds = value
        .split(';')
        .next()?
        .trim()
        .trim_matches('"')
        .parse()
        .ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_time_out_holds_with_a_margin_and_without_one_a_post_takes_no_chance() {
        for (header, get_ms, post_ms) in [
            ("timeout=5, max=100", 4000, 4000),
            ("max=100, Timeout = \"2\"", 1000, 1000),
            ("timeout=9, timeout=3", 2000, 2000),
            ("timeout=1", 0, 0),
            ("timeout=99999999999", 30_000, 30_000),
            ("timeout=-1", 30_000, 500),
            ("timeout=soon", 30_000, 500),
            ("max=5", 30_000, 500),
        ] {
            let start = Instant::now();
            let mut fields = Fields::default();
            fields.append("keep-alive", header);
            let mut limits = IdleLimits::new(start);
            limits.hear(start, &fields);
            limits.hear(start, &Fields::default());
            let first_unsafe = |is_repeatable| {
                (0..).find(|&ms| !limits.allow(start + Duration::from_millis(ms), is_repeatable))
            };
            let found = [first_unsafe(true), first_unsafe(false)];
            assert_eq!(found, [Some(get_ms), Some(post_ms)], "{header}");
        }
    }
}
