//! Keeps each robots.txt beside the pages that it allowed, for `--offline` to judge by.
//!
//! The pace store forgets a robots.txt after a day, and only the local one has any.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use http::StatusCode;

use super::Cache;
use super::digest::Digest;
use super::entry::{Entry, Key};
use super::files::{Draft, Reader};
use super::index::{Found, Index, NewCopy};
use super::store::Result;
use super::subject::{Subject, shared_audience};
use crate::config::Config;
use crate::http::{Origin, ResponseHead};
use crate::rules::caching::Stored;
use crate::rules::decision::Decision;
use crate::rules::identity::Agent;
use crate::rules::observer::{FetchResult, Observer};
use crate::rules::robots::Robots;

/// The header in which a kept file's digest stands.
const DIGEST: &str = "Digest";
const MAX_PARSED: usize = 64;

/// The rules that an offline run has read, so that each of its requests need not.
pub type ParsedRules = OnceLock<quick_cache::sync::Cache<Digest, Arc<Robots>>>;

/// The key of the rules for one agent name, on one way to an origin. No URL has that digest.
pub fn rules_key(audience: Digest) -> Key {
    Key {
        url: audience,
        audience,
        variant: Digest::default(),
    }
}

impl Cache {
    /// The last robots.txt that was kept for this agent, whatever its age.
    pub async fn kept_rules(
        &self,
        config: &Config,
        origin: &Origin,
        agent: &Agent,
    ) -> Option<Arc<Robots>> {
        let audience = shared_audience(config, origin, agent);
        let parsed = self
            .parsed_rules
            .get_or_init(|| quick_cache::sync::Cache::new(MAX_PARSED));
        if let Some(robots) = parsed.get(&audience) {
            return Some(robots);
        }
        let read = move |index: &mut Index| {
            let found = index.find_rules(&rules_key(audience))?;
            let text = found.and_then(|found| read_whole(index, &found));
            Ok(text.map(|text| Arc::new(Robots::parse_with_digest(&text))))
        };
        let robots = self
            .worker_for(&audience)
            .ask(move |store| store.attempt(read)?)
            .await?;
        parsed.insert(audience, robots.clone());
        Some(robots)
    }

    /// Keeps the rules that allowed a request, if they were another process's fetch.
    pub(super) async fn keep_shared_rules(
        &self,
        subject: &Subject,
        as_of: SystemTime,
    ) -> Option<()> {
        let (key, digest) = subject.rules?;
        let text = if digest == Robots::default().digest {
            Vec::new()
        } else {
            self.shared_robots.as_ref()?.text(digest).await?
        };
        let rules = NewRules {
            key,
            host: subject.host.clone(),
            digest,
            text,
            as_of,
        };
        let max_size = subject.limits.max_size;
        self.change_index(move |store| store.attempt(|index| rules.put(index, max_size)))
            .await
    }
}

impl Observer for Cache {
    fn decided(&self, _: &Decision) {}

    fn fetched(&self, origin: &Origin, agent: &Agent, result: FetchResult) {
        let config = self.upstream.config();
        if config.cache.enabled
            && let FetchResult::Rules { digest, text } = result
            && let Ok(room) = self.fills.clone().try_acquire_owned()
        {
            let rules = NewRules {
                key: rules_key(shared_audience(&config, origin, agent)),
                host: origin.host.to_string(),
                digest,
                text: text.into(),
                as_of: SystemTime::now(),
            };
            let max_size = config.cache.max_size;
            self.index_writer.tell(move |store| {
                let _room = room;
                store.attempt(|index| rules.put(index, max_size));
            });
        }
    }
}

impl Index {
    /// Whether the rules with this digest are the ones that are kept.
    pub fn has_rules(&self, key: &Key, digest: i64) -> Result<bool> {
        let found = self.find_rules(key)?;
        let kept = found
            .as_ref()
            .and_then(|found| found.entry.stored.head.fields.get(DIGEST));
        Ok(kept == Some(digest.to_string().as_bytes()))
    }

    fn find_rules(&self, key: &Key) -> Result<Option<Found>> {
        Ok(self
            .find(&key.url, [&key.audience, &Digest::default()])?
            .pop())
    }
}

/// A robots.txt on its way into the cache.
struct NewRules {
    key: Key,
    host: String,
    digest: i64,
    text: Vec<u8>,
    as_of: SystemTime,
}

impl NewRules {
    fn put(self, index: &mut Index, max_size: u64) -> Result<()> {
        let mut draft = Draft::new(&index.folder)?;
        draft.append(&self.text)?;
        let (body, draft) = draft.finish()?;
        let mut head = ResponseHead::new(StatusCode::OK);
        head.fields.append(DIGEST, self.digest.to_string());
        let stored = Stored {
            head,
            requested: self.as_of,
            received: self.as_of,
        };
        let copy = NewCopy {
            entry: Entry {
                key: self.key,
                stored,
                body,
            },
            host: self.host,
            is_page: false,
            draft: Some(draft),
        };
        index.put(copy, max_size).map(drop)
    }
}

fn read_whole(index: &Index, Found { entry, queued }: &Found) -> Option<Vec<u8>> {
    let (first, mut rest) =
        Reader::open(&index.folder, entry.body, 0..entry.body.length, *queued).ok()?;
    let mut text = Vec::from(first);
    while let Some(reader) = rest {
        let piece;
        (piece, rest) = reader.next().ok()?;
        text.extend_from_slice(&piece);
    }
    Some(text)
}
