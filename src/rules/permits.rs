//! What sites' owners have granted beyond their robots.txt.

use std::sync::Arc;
use std::time::Duration;

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};

use super::robots::Paths;
use crate::http::{Host, HostMap, HostPattern, Target};

/// One `[[permits]]` entry.
#[derive(Debug)]
pub struct PermitEntry {
    pub patterns: Vec<HostPattern>,
    pub paths: Paths,
    /// `None` for every client.
    pub clients: Option<Vec<String>>,
    pub until: Option<Until>,
    /// Replaces every gap, the site's too.
    pub delay: Option<Duration>,
    pub reason: String,
}

/// The end of a permit.
#[derive(Debug)]
pub struct Until {
    pub as_written: String,
    /// The first moment at which the permit no longer holds.
    end: Timestamp,
}

/// All of a config's permits.
#[derive(Clone, Debug, Default)]
pub struct Permits {
    /// In the file's order.
    all: Vec<Arc<PermitEntry>>,
    by_host: HostMap<Vec<Arc<PermitEntry>>>,
}

impl Permits {
    pub fn add(&mut self, permit: PermitEntry) {
        let permit = Arc::new(permit);
        for pattern in &permit.patterns {
            let earlier = self.by_host.insert(pattern.clone(), Vec::new());
            let mut permits = earlier.unwrap_or_default();
            permits.push(permit.clone());
            self.by_host.insert(pattern.clone(), permits);
        }
        self.all.push(permit);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The permit that covers a request. Of several, it is the one with the largest delay.
    pub fn covering(
        &self,
        target: &Target,
        client: &str,
        now: Timestamp,
    ) -> Option<&Arc<PermitEntry>> {
        self.at(&target.origin.host)
            .filter(|permit| permit.is_for(client) && !permit.has_ended(now))
            .filter(|permit| permit.paths.cover(target.path_and_query()))
            // Of equals this keeps the first, whose host pattern is the most specific.
            .min_by_key(|permit| std::cmp::Reverse(permit.delay))
    }

    /// Those that match a host, whatever their paths, clients and ends.
    pub fn at(&self, host: &Host) -> impl Iterator<Item = &Arc<PermitEntry>> {
        self.by_host.matching(host).flatten()
    }

    pub fn ended(&self, now: Timestamp) -> impl Iterator<Item = &PermitEntry> {
        let all = self.all.iter().map(|permit| &**permit);
        all.filter(move |permit| permit.has_ended(now))
    }

    /// Whether any lists this client by name.
    pub fn names(&self, client: &str) -> bool {
        let mut all = self.all.iter();
        all.any(|permit| permit.clients.is_some() && permit.is_for(client))
    }
}

impl PermitEntry {
    pub fn is_for(&self, client: &str) -> bool {
        let names = self.clients.as_ref();
        names.is_none_or(|names| names.iter().any(|name| name == client))
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.until.as_ref().is_some_and(|until| now >= until.end)
    }

    /// Its host patterns, as a list for people.
    pub fn hosts(&self) -> String {
        let patterns: Vec<_> = self.patterns.iter().map(ToString::to_string).collect();
        patterns.join(", ")
    }
}

impl Until {
    /// Reads a date, which holds through that day in UTC, or an RFC 3339 time.
    pub fn parse(text: &str) -> Option<Self> {
        // jiff would also take the date out of a time that has no offset.
        let end = if text.len() == "2027-03-31".len() {
            let date: Date = text.parse().ok()?;
            // People write 9999-12-31 for "no end", which is past the last timestamp.
            let start: Option<Timestamp> = format!("{date}T00:00:00Z").parse().ok();
            start
                .and_then(|start| start.checked_add(SignedDuration::from_hours(24)).ok())
                .unwrap_or(Timestamp::MAX)
        } else {
            text.parse().ok()?
        };
        Some(Self {
            as_written: text.into(),
            end,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permit(host: &str, path: &str, reason: &str) -> PermitEntry {
        PermitEntry {
            patterns: vec![HostPattern::parse(host).unwrap()],
            paths: Paths::new([path]),
            clients: None,
            until: None,
            delay: None,
            reason: reason.into(),
        }
    }

    #[test]
    fn a_date_holds_through_its_day_in_utc_and_a_time_needs_an_offset() {
        let end = |text| Until::parse(text).map(|until| until.end.to_string());
        assert_eq!(end("2027-03-31").unwrap(), "2027-04-01T00:00:00Z");
        assert_eq!(
            end("2027-03-31T12:00:00+02:00").unwrap(),
            "2027-03-31T10:00:00Z"
        );
        assert_eq!(end("9999-12-31"), Some(Timestamp::MAX.to_string()));
        for text in ["2027-03-31T12:00", "31.03.2027", "2027-02-30", "2027", ""] {
            assert_eq!(end(text), None, "{text}");
        }
    }

    #[test]
    fn of_the_permits_that_cover_a_request_the_largest_delay_wins() {
        let millis = |count| Some(Duration::from_millis(count));
        let mut permits = Permits::default();
        permits.add(permit("*.a.test", "/", "all"));
        permits.add(PermitEntry {
            delay: millis(10),
            ..permit("x.a.test", "/feed/", "feed")
        });
        permits.add(PermitEntry {
            delay: millis(400),
            clients: Some(vec!["ann".into()]),
            until: Until::parse("2027-03-31"),
            ..permit("*.a.test", "/feed/", "ann's")
        });
        for (url, client, time, expected) in [
            ("x.a.test/feed/1", "ann", "03-31T23:59:59", Some("ann's")),
            ("x.a.test/feed/1", "ann", "04-01T00:00:00", Some("feed")),
            ("x.a.test/feed/1", "bob", "03-01T00:00:00", Some("feed")),
            ("x.a.test/other", "ann", "03-01T00:00:00", Some("all")),
            ("a.test/feed/1", "ann", "03-01T00:00:00", None),
        ] {
            let target = Target::parse(&format!("http://{url}")).unwrap();
            let now = format!("2027-{time}Z").parse().unwrap();
            let found = permits.covering(&target, client, now);
            assert_eq!(found.map(|it| &*it.reason), expected, "{url} {client}");
        }
    }
}
