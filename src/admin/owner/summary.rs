//! What the owner's page says before it lists the requests, from a first pass over them.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use super::until_failure;
use crate::record::{Filter, Omission, Reader, Result, Row, SiteView, Version};

/// How many agents, and how many permits, are summed up. Each request still names its own.
const MAX_USES: usize = 100;
pub const MAX_VERSIONS: usize = 1000;
/// How many lines, in all versions together, are marked as having decided.
const MAX_MARKED_LINES: usize = 100_000;

#[derive(Default)]
pub struct Summary {
    pub sent: i64,
    /// The writes of requests that were then written again. `sent` has only the last of each.
    pub earlier_writes: i64,
    /// Of all writes, the ones for files that went with their page.
    pub with_page: i64,
    pub not_sent: i64,
    /// Of those that were not sent, the ones that a line of robots.txt refused.
    pub disallowed: i64,
    /// Of those that were sent, the ones that report mode only marked.
    pub sent_in_spite: i64,
    /// Of those that were sent, the ones of a release that kept only the time of the answer.
    pub without_sent_time: i64,
    pub min_gap_ms: Option<i64>,
    pub short_gaps: i64,
    pub fetches: i64,
    /// By User-Agent.
    pub agents: Uses,
    /// By reason.
    pub permits: Uses,
    /// In the order in which they first decided.
    pub versions: Vec<UsedVersion>,
    /// The requests whose version is not among those.
    pub without_version: i64,
    /// The start of what the record holds, if the period begins before that.
    pub record_starts: Option<i64>,
    /// How many decisions, of any host, could not be stored since the period began.
    pub dropped: i64,
    /// Whether the settings kept requests out of the record during the period.
    pub was_unrecorded: bool,
    /// Whether it was one replica's record during the period.
    pub was_unshared: bool,
    /// From a version's id to its place in `versions`.
    places: HashMap<i64, usize>,
    marked_lines: usize,
}

#[derive(Default)]
pub struct Uses {
    pub by_name: BTreeMap<String, Use>,
    pub has_more: bool,
}

/// How often something was used, and from when to when.
#[derive(Clone, Copy)]
pub struct Use {
    pub count: i64,
    pub first: i64,
    pub last: i64,
}

pub struct UsedVersion {
    pub version: Version,
    pub used: Use,
    /// How many requests each line decided.
    pub hits: HashMap<u32, i64>,
}

/// Finds each row's version of robots.txt, with no query while that is plainly the last one's.
pub struct VersionFinder<'a> {
    reader: &'a Reader,
    last: Option<Version>,
}

/// Release 0.1.0 stored no time of sending, but a gap or the site's status gives its requests away.
pub fn has_reached_the_site(row: &Row) -> bool {
    let was_passed = matches!(
        &*row.decision,
        "allowed" | "would-refuse" | "exempt" | "tunnel"
    );
    row.sent.is_some() || row.gap_ms.is_some() || (was_passed && row.status.is_some())
}

impl Summary {
    pub fn read(reader: &Reader, filter: &Filter, last_id: i64) -> Result<Self> {
        let mut summary = Self {
            record_starts: reader.start()?.filter(|&start| Some(start) > filter.since),
            dropped: reader.dropped_since(filter.since.unwrap_or(0))?,
            was_unrecorded: reader.has_omission(Omission::Unrecorded, filter)?,
            was_unshared: reader.has_omission(Omission::Unshared, filter)?,
            ..Self::default()
        };
        let mut versions = VersionFinder::new(reader);
        let mut add = |row: &Row| -> Result<()> {
            summary.add(row, versions.of(row)?);
            if has_reached_the_site(row) {
                summary.add_write(row, &reader.site_view(row.id)?);
            }
            Ok(())
        };
        let failure = reader.each(filter, 0, last_id, |row| until_failure(add(&row)))?;
        failure.map_or(Ok(()), Err)?;
        reader.each_earlier_write(filter, |(row, view)| {
            summary.earlier_writes += 1;
            summary.add_write(&row, &view);
            ControlFlow::<()>::Continue(())
        })?;
        reader.each_fetch(filter, |_| {
            summary.fetches += 1;
            ControlFlow::<()>::Continue(())
        })?;
        Ok(summary)
    }

    /// The number under which the page shows a version.
    pub fn number_of(&self, version: &Version) -> Option<usize> {
        Some(self.places.get(&version.id)? + 1)
    }

    fn add(&mut self, row: &Row, version: Option<&Version>) {
        if row.robots.is_some() && version.is_none_or(|version| !self.add_version(row, version)) {
            self.without_version += 1;
        }
        if !has_reached_the_site(row) {
            self.not_sent += 1;
            self.disallowed += i64::from(row.decision == "refused" && row.line.is_some());
            return;
        }
        self.sent += 1;
        self.sent_in_spite += i64::from(row.decision == "would-refuse");
        self.without_sent_time += i64::from(row.sent.is_none());
    }

    /// Counts one line of the site's log.
    fn add_write(&mut self, row: &Row, view: &SiteView) {
        self.with_page += i64::from(view.is_with_page);
        self.short_gaps += i64::from(row.has_short_gap());
        self.min_gap_ms = self.min_gap_ms.into_iter().chain(row.gap_ms).min();
        if let Some(agent) = row.user_agent.as_ref().or(row.agent.as_ref()) {
            self.agents.add(agent, row.at());
        }
        if let Some(reason) = &view.permit {
            self.permits.add(reason, row.at());
        }
    }

    /// False if there is no room for it.
    fn add_version(&mut self, row: &Row, version: &Version) -> bool {
        if !self.places.contains_key(&version.id) && self.versions.len() < MAX_VERSIONS {
            self.places.insert(version.id, self.versions.len());
            self.versions.push(UsedVersion {
                version: version.clone(),
                used: Use::starting(row.at()),
                hits: HashMap::new(),
            });
        }
        let Some(&place) = self.places.get(&version.id) else {
            return false;
        };
        let UsedVersion { used, hits, .. } = &mut self.versions[place];
        used.add(row.at());
        if let Some(line) = row.line {
            let is_new = !hits.contains_key(&line);
            if !is_new || self.marked_lines < MAX_MARKED_LINES {
                self.marked_lines += usize::from(is_new);
                *hits.entry(line).or_default() += 1;
            }
        }
        true
    }
}

impl Uses {
    fn add(&mut self, name: &str, time: i64) {
        if !self.by_name.contains_key(name) && self.by_name.len() < MAX_USES {
            self.by_name.insert(name.into(), Use::starting(time));
        }
        match self.by_name.get_mut(name) {
            Some(used) => used.add(time),
            None => self.has_more = true,
        }
    }
}

impl Use {
    fn starting(time: i64) -> Self {
        Self {
            count: 0,
            first: time,
            last: time,
        }
    }

    fn add(&mut self, time: i64) {
        self.count += 1;
        self.first = self.first.min(time);
        self.last = self.last.max(time);
    }
}

impl<'a> VersionFinder<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self { reader, last: None }
    }

    pub fn of(&mut self, row: &Row) -> Result<Option<&Version>> {
        let Some(digest) = row.robots else {
            return Ok(None);
        };
        let is_the_last = |last: &Version| {
            last.digest == digest
                && Some(&*last.origin) == row.origin()
                && (last.first_seen..=last.last_seen).contains(&row.at())
        };
        if !self.last.as_ref().is_some_and(is_the_last) {
            self.last = self.reader.version_of(row)?;
        }
        Ok(self.last.as_ref())
    }
}
