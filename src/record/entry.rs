//! Decisions on their way into the record.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use http::Method;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::row::Row;
use crate::http::Host;
use crate::rules::caching::Saving;
use crate::rules::decision::{Decision, Delivery, Ending};
use crate::rules::host_policy::Action;
use crate::rules::refusal::Reason;
use crate::rules::visit::Part;
use crate::text::shorten;

/// Far longer than servers accept.
pub const MAX_URL: usize = 16 * 1024;
const MAX_WORD: usize = 200;
pub const MAX_USER_AGENT: usize = 1000;
/// Its key is never stored, so a mark gives no secret away, and matches only within one process.
static MARKER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
/// Random, so that the keys of two processes do not meet.
static FIRST_KEY: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0));

/// A row on its way in, with what the other tables need.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Entry<T = String> {
    pub row: Row<T>,
    /// Gaps are measured from page to page, and not to the files that go with one.
    pub counts_for_gaps: bool,
    /// Whether it is such a file.
    pub is_with_page: bool,
    /// The reason of its permit. The row's `cause` has it only if nothing went wrong.
    pub permit: Option<T>,
    pub lacks_contact: bool,
    pub site_status: Option<u16>,
    pub is_challenge: bool,
    pub saving: Option<Saving>,
    /// `None` if it says nothing about whether the client got the URL.
    pub is_loss: Option<bool>,
    /// Tells apart URLs that are recorded alike.
    pub mark: u32,
    /// Whether the client has got the whole page.
    pub is_fetched: bool,
    /// Whether the end of its body, or a stop, may still change it.
    pub is_amendable: bool,
    /// Names the decision in every record, which its row's id does not.
    pub key: i64,
}

impl<'a> Entry<Cow<'a, str>> {
    pub fn new(decision: &'a Decision, time: i64) -> Self {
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
        let mut entry = Self {
            counts_for_gaps: decision.counts_for_gaps(),
            is_with_page: decision.visit == Some(Part::FileWithPage),
            permit: decision.permit().map(Cow::Borrowed),
            lacks_contact: decision.with_site.is_some()
                && decision.action == Action::Enforce
                && !decision.has_contact,
            site_status: decision.site_status(),
            is_challenge: decision.challenge().is_some(),
            saving: decision.saving,
            is_loss: None,
            is_fetched: false,
            is_amendable: false,
            mark,
            key: key_of(decision),
            row: Row {
                id: 0,
                time,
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
                would_wait_ms: decision.would_wait_ms().map(|wait| wait as i64),
                would_meet: decision
                    .foreseen
                    .and_then(|foreseen| Some(foreseen.obstacle?.name().into())),
                crawl_delay_ms: decision.asked_gap.map(|delay| delay.as_millis() as i64),
                robots: decision.robots_digest,
                job: decision.job.as_deref().map(Cow::Borrowed),
                sent: decision.sent,
                user_agent: decision
                    .user_agent
                    .as_deref()
                    .map(|text| shorten(text, MAX_USER_AGENT)),
                bytes: None,
            },
        };
        entry.set_outcome(decision);
        // What report mode would have refused outweighs a failure.
        if let Some(cut) = decision.cut.as_ref().filter(|_| reason.is_none()) {
            entry.row.reason = Some(cut.reason.code().into());
            // An exempt row's cause is its exemption, which reports list.
            entry.row.cause.get_or_insert(Cow::Borrowed(&cut.cause));
        }
        entry
    }
}

pub fn key_of(decision: &Decision) -> i64 {
    FIRST_KEY.wrapping_add(decision.id) as i64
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
            user_agent,
            ..
        } = &self.row;
        700 + method.as_ref().len()
            + [url, agent, cause, job, user_agent, &self.permit]
                .into_iter()
                .flatten()
                .map(|text| text.as_ref().len())
                .sum::<usize>()
    }
}

impl<T> Entry<T> {
    /// Sets all that depends on how far the body has come.
    fn set_outcome(&mut self, decision: &Decision) {
        let is_from_check = matches!(
            decision.ending,
            Ending::Allowed(None) | Ending::Refused(None, _)
        );
        let is_loss = decision.is_loss();
        let is_settled = is_loss || !decision.delivery.is_partial();
        self.is_loss = (self.row.url.is_some() && !is_from_check && is_settled).then_some(is_loss);
        self.is_fetched = !is_loss
            && matches!(decision.delivery, Delivery::Whole(_))
            && decision.method != Method::HEAD;
        self.is_amendable = decision.delivery == Delivery::Open || decision.streak.is_some();
        self.row.bytes = decision.delivery.bytes().map(|bytes| bytes as i64);
    }

    pub fn map_text<U>(&self, mut map: impl FnMut(&T) -> U) -> Entry<U> {
        let Self {
            counts_for_gaps,
            is_with_page,
            lacks_contact,
            site_status,
            is_challenge,
            saving,
            is_loss,
            mark,
            is_fetched,
            is_amendable,
            key,
            ..
        } = *self;
        Entry {
            row: self.row.map_text(&mut map),
            counts_for_gaps,
            is_with_page,
            permit: self.permit.as_ref().map(map),
            lacks_contact,
            site_status,
            is_challenge,
            saving,
            is_loss,
            mark,
            is_fetched,
            is_amendable,
            key,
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

    /// Notes how a body ended, if its entry is still here at `index`. It must not have been cut.
    pub fn end(&mut self, index: usize, decision: &Decision, tracks_losses: bool) -> bool {
        let entry = self.entries.get_mut(index);
        let Some(entry) = entry.filter(|entry| entry.key == key_of(decision)) else {
            return false;
        };
        entry.set_outcome(decision);
        entry.is_loss = entry.is_loss.filter(|_| tracks_losses);
        true
    }

    /// Gives each entry the gap that is known for its key and its time.
    pub fn set_gaps(&mut self, gap_of: impl Fn(i64, i64) -> Option<i64>) {
        for entry in &mut self.entries {
            entry.row.gap_ms = gap_of(entry.key, entry.row.at());
        }
    }

    pub fn shift_times(&mut self, by: i64) {
        for Entry { row, .. } in &mut self.entries {
            row.time += by;
            row.sent = row.sent.map(|sent| sent + by);
        }
    }

    /// Leaves what `record = "refused"` keeps, which tells nothing of lost URLs.
    pub fn keep_only_refusals(&mut self) {
        let text = &self.text;
        self.entries.retain_mut(|entry| {
            entry.is_loss = None;
            let [start, end] = entry.row.decision;
            is_refusal(&text[start as usize..end as usize])
        });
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

/// Each entry goes with its row's `robots`, which a row's own JSON does not show.
impl Serialize for Entries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries = self.unpack();
        serializer.collect_seq(entries.iter().map(|entry| (entry, entry.row.robots)))
    }
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut entries = Self::default();
        for (mut entry, robots) in Vec::<(Entry, _)>::deserialize(deserializer)? {
            entry.row.robots = robots;
            entries.push(&entry);
        }
        Ok(entries)
    }
}

/// Whether `record = "refused"` keeps a decision with this word.
pub fn is_refusal(word: &str) -> bool {
    matches!(word, "refused" | "would-refuse")
}
