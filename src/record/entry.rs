//! Decisions on their way into the record.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use super::row::Row;
use crate::http::Host;
use crate::rules::caching::Saving;
use crate::rules::decision::{Decision, Ending};
use crate::rules::host_policy::Action;
use crate::rules::refusal::Reason;
use crate::rules::visit::Part;
use crate::text::shorten;

/// Far longer than servers accept.
const MAX_URL: usize = 16 * 1024;
const MAX_WORD: usize = 200;
/// Its key is never stored, so a mark gives no secret away, and matches only within one process.
static MARKER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A row on its way in, with what the other tables need.
#[derive(Clone, Debug, Default)]
pub struct Entry<T = String> {
    pub row: Row<T>,
    pub sent_micros: Option<i64>,
    pub lacks_contact: bool,
    pub site_status: Option<u16>,
    pub is_challenge: bool,
    pub saving: Option<Saving>,
    /// `None` if it says nothing about whether the client got the URL.
    pub is_loss: Option<bool>,
    /// Tells apart URLs that are recorded alike.
    pub mark: u32,
    /// The decision's id within this process, which is not its row's.
    pub decision_id: u64,
}

impl<'a> Entry<Cow<'a, str>> {
    pub fn new(decision: &'a Decision, now_micros: i64) -> Self {
        let (url, reason, rule) = (
            decision.url(),
            decision.refusal().map(|refusal| refusal.reason),
            decision.rule(),
        );
        let path = decision
            .target
            .as_ref()
            .map_or("", |target| target.path_and_query());
        let is_whole = url.as_ref().is_some_and(|url| url.ends_with(path));
        let mark = if is_whole {
            0
        } else {
            MARKER.hash_one(path) as u32
        };
        let is_from_check = matches!(
            decision.ending,
            Ending::Allowed(None) | Ending::Refused(None, _)
        );
        Self {
            // Gaps are measured from page to page.
            sent_micros: decision
                .with_site
                .filter(|_| decision.visit != Some(Part::FileWithPage))
                .map(|with_site| now_micros - with_site.as_micros() as i64),
            lacks_contact: decision.with_site.is_some()
                && decision.action == Action::Enforce
                && !decision.has_contact,
            site_status: decision.site_status(),
            is_challenge: decision.challenge().is_some(),
            saving: decision.saving,
            is_loss: (url.is_some() && !is_from_check).then(|| decision.is_loss()),
            mark,
            decision_id: decision.id,
            row: Row {
                id: 0,
                time: now_micros / 1000,
                client: Cow::Borrowed(&decision.client),
                run: decision.run.as_deref().map(Cow::Borrowed),
                method: shorten(decision.method.as_str(), MAX_WORD),
                url: url.map(|url| {
                    if url.len() > MAX_URL {
                        shorten(&url, MAX_URL).into_owned().into()
                    } else {
                        url.into()
                    }
                }),
                agent: decision
                    .agent
                    .as_deref()
                    .map(|name| shorten(name, MAX_WORD)),
                decision: decision.word().into(),
                reason: reason.map(|reason| reason.code().into()),
                rule: rule.map(|citation| Cow::Borrowed(&*citation.rule)),
                line: rule.map(|citation| citation.line),
                status: decision.status(),
                wait_ms: decision.wait.as_millis() as i64,
                // A request of no client says nothing about the host.
                host: decision
                    .target
                    .as_ref()
                    .filter(|_| !decision.is_from_a_stranger())
                    .map(|target| match &target.origin.host {
                        Host::Name(name) => Cow::Borrowed(&**name),
                        address => address.to_string().into(),
                    })
                    .unwrap_or_default(),
                // A rule's cause only repeats it.
                cause: decision
                    .cause()
                    .filter(|_| rule.is_none() || reason != Some(Reason::RobotsDisallow))
                    .map(Cow::Borrowed)
                    .or_else(|| Some(format!("a challenge ({})", decision.challenge()?).into())),
                gap_ms: None,
                crawl_delay_ms: decision.asked_gap.map(|delay| delay.as_millis() as i64),
                robots: decision.robots_digest,
                job: decision.job.as_deref().map(Cow::Borrowed),
            },
        }
    }

    /// The decision's row as its cut amends it. `None` if it has no row, or one with a reason.
    pub fn of_cut(decision: &'a Decision) -> Option<Self> {
        let cut = decision.cut.as_ref()?;
        let mut entry = Self::new(decision, decision.recorded_at.get()? * 1000);
        // What report mode would have refused outweighs a failure.
        if entry.row.reason.is_some() {
            return None;
        }
        entry.row.reason = Some(cut.reason.code().into());
        // An exempt row's cause is its exemption, which reports list.
        entry.row.cause.get_or_insert(Cow::Borrowed(&cut.cause));
        Some(entry)
    }
}

impl<T: AsRef<str>> Entry<T> {
    /// Roughly how much memory the entry takes in a batch.
    pub fn bytes_held(&self) -> usize {
        let Row {
            url,
            agent,
            cause,
            method,
            job,
            ..
        } = &self.row;
        600 + method.as_ref().len()
            + [url, agent, cause, job]
                .into_iter()
                .flatten()
                .map(|text| text.as_ref().len())
                .sum::<usize>()
    }
}

impl<T> Entry<T> {
    pub fn map_text<U>(&self, map: impl FnMut(&T) -> U) -> Entry<U> {
        let Self {
            sent_micros,
            lacks_contact,
            site_status,
            is_challenge,
            saving,
            is_loss,
            mark,
            decision_id,
            ..
        } = *self;
        Entry {
            row: self.row.map_text(map),
            sent_micros,
            lacks_contact,
            site_status,
            is_challenge,
            saving,
            is_loss,
            mark,
            decision_id,
        }
    }
}

/// Entries with all their text in one buffer. Strings that one thread allocates and another frees
/// much later would slow every other allocation of the first.
#[derive(Default)]
pub struct Entries {
    text: String,
    entries: Vec<Entry<[u32; 2]>>,
}

impl Entries {
    pub fn push(&mut self, entry: &Entry<impl AsRef<str>>) {
        self.entries.push(entry.map_text(|text| {
            let start = self.text.len() as u32;
            self.text.push_str(text.as_ref());
            [start, self.text.len() as u32]
        }));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn unpack(&self) -> Vec<Entry<&str>> {
        let text = |&[start, end]: &[u32; 2]| &self.text[start as usize..end as usize];
        self.entries
            .iter()
            .map(|entry| entry.map_text(text))
            .collect()
    }
}
