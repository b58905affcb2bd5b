//! How old a copy is, and how old its site lets it get (RFC 9111 §4.2).

use std::time::{Duration, SystemTime};

use super::Stored;
use super::directives::{Directives, seconds};
use crate::http::Fields;

/// The statuses whose lifetime may be guessed (RFC 9110 §15.1), of those that are ever kept.
const GUESSABLE: [u16; 10] = [200, 203, 204, 300, 301, 308, 404, 405, 410, 414];
/// A scraper looks for changes, so a guess may cover a burst of requests and little more.
const LONGEST_GUESS: Duration = Duration::from_secs(60);

impl Stored {
    /// The time since the site made or confirmed the answer, in other caches too.
    pub fn age(&self, now: SystemTime) -> Duration {
        let apparent = between(self.date(), self.received);
        let stated = self.stated_age().and_then(seconds).unwrap_or_default();
        let corrected = stated + between(self.requested, self.received);
        apparent.max(corrected) + between(self.received, now)
    }

    fn stated_age(&self) -> Option<&[u8]> {
        self.head.fields.items("Age").next()
    }

    fn date(&self) -> SystemTime {
        date_in(&self.head.fields, "Date").unwrap_or(self.received)
    }
}

/// The age up to which a shared cache may use the copy.
pub fn lifetime(stored: &Stored, is_authorized: bool) -> Duration {
    let fields = &stored.head.fields;
    let directives = Directives::of(fields);
    // RFC 9111 §3.5.
    let allows_authorization =
        directives.public || directives.must_revalidate || directives.s_maxage.is_some();
    let has_unknown_age = stored
        .stated_age()
        .is_some_and(|age| seconds(age).is_none());
    if directives.no_cache
        || directives.no_store
        || directives.private
        || has_unknown_age
        || (is_authorized && !allows_authorization)
    {
        return Duration::ZERO;
    }
    stated_lifetime(stored, &directives)
        .or_else(|| guessed_lifetime(stored))
        .unwrap_or_default()
}

/// Whether the site itself gave the copy a lifetime.
pub fn is_explicit(stored: &Stored) -> bool {
    stated_lifetime(stored, &Directives::of(&stored.head.fields)).is_some()
}

fn stated_lifetime(stored: &Stored, directives: &Directives) -> Option<Duration> {
    let fields = &stored.head.fields;
    directives.s_maxage.or(directives.max_age).or_else(|| {
        fields.get("Expires")?;
        // An unreadable date, such as 0, is in the past (RFC 9111 §5.3).
        let end = date_in(fields, "Expires");
        Some(end.map_or(Duration::ZERO, |end| between(stored.date(), end)))
    })
}

/// A tenth of the time for which the page had not changed (RFC 9111 §4.2.2).
fn guessed_lifetime(stored: &Stored) -> Option<Duration> {
    let fields = &stored.head.fields;
    if !GUESSABLE.contains(&stored.head.status.as_u16()) || fields.lists("Pragma", "no-cache") {
        return None;
    }
    let unchanged = between(date_in(fields, "Last-Modified")?, stored.date());
    Some(LONGEST_GUESS.min(unchanged / 10))
}

/// The date in a header that is there once.
pub fn date_in(fields: &Fields, name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(str::from_utf8(fields.only(name)?).ok()?).ok()
}

fn between(earlier: SystemTime, later: SystemTime) -> Duration {
    later.duration_since(earlier).unwrap_or_default()
}
