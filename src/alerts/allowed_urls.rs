//! Remembers which URLs were allowed, and so tells a change of rules from an ordinary refusal.

use std::hash::{BuildHasher, Hash, RandomState};
use std::path::Path;

use http::Method;
use quick_cache::sync::Cache;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::http::Host;
use crate::record::{self, Reader};
use crate::rules::decision::Decision;
use crate::rules::refusal::Reason;

const MAX_URLS: usize = 200_000;
const MAX_RECALLED: usize = 20_000;

pub struct AllowedUrls {
    hasher: RandomState,
    /// By the hash of a URL and an agent's name.
    verdicts: Cache<u64, Verdict>,
    /// The hosts, each with its rules, whose earlier verdicts have been read from the record.
    recalled: Cache<u64, ()>,
    /// Lets one task at a time read the record.
    reading: Mutex<()>,
}

/// Under which robots.txt a URL was allowed, and for whom.
#[derive(Clone, Copy)]
struct Verdict {
    robots_digest: i64,
    client: u64,
}

/// A request that robots.txt refused.
pub struct RefusedUrl {
    pub host: Host,
    key: u64,
    /// `None` if the site now keeps its robots.txt from the agent.
    robots_digest: Option<i64>,
    /// Set if the refusal hangs on the client's own purposes.
    client: Option<u64>,
    time: i64,
}

impl AllowedUrls {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            verdicts: Cache::new(MAX_URLS),
            recalled: Cache::new(MAX_RECALLED),
            reading: Mutex::new(()),
        }
    }

    /// Remembers a URL that robots.txt allowed, and returns one that it refused.
    pub fn follow(&self, decision: &Decision) -> Option<RefusedUrl> {
        let client = self.hash(&*decision.client);
        let client = match decision.refusal().map(|refusal| refusal.reason) {
            Some(Reason::RobotsDisallow | Reason::RobotsAuthError) => None,
            Some(Reason::UsageReserved) => Some(client),
            None if matches!(decision.word(), "allowed" | "cached") => {
                let verdict = Verdict {
                    robots_digest: decision.robots_digest?,
                    client,
                };
                self.verdicts.insert(self.key_of(decision)?, verdict);
                return None;
            }
            _ => return None,
        };
        Some(RefusedUrl {
            host: decision.target.as_ref()?.origin.host.clone(),
            key: self.key_of(decision)?,
            robots_digest: decision.robots_digest,
            client,
            time: record::now(),
        })
    }

    /// Whether other rules had allowed the URL. That is news only once, so it is forgotten.
    pub fn take(&self, refused: &RefusedUrl) -> bool {
        let has_changed = |verdict: &Verdict| {
            Some(verdict.robots_digest) != refused.robots_digest
                && refused.client.is_none_or(|client| client == verdict.client)
        };
        self.verdicts.remove_if(&refused.key, has_changed).is_some()
    }

    pub fn has_recalled(&self, refused: &RefusedUrl) -> bool {
        self.recalled.get(&self.rules_of(refused)).is_some()
    }

    /// Learns from the record what earlier rules allowed at this host, as in last night's run.
    pub async fn recall(&self, record: &Path, refused: &RefusedUrl) {
        let _reading = self.reading.lock().await;
        if self.has_recalled(refused) {
            return;
        }
        let (path, host) = (record.to_owned(), refused.host.to_string());
        let (rules, time) = (refused.robots_digest, refused.time);
        let read = move || Reader::open(&path)?.allowed_by_other_rules(&host, rules, time);
        // A record that cannot be read has an alert of its own.
        if let Ok(Ok(found)) = spawn_blocking(read).await {
            for earlier in found {
                let verdict = Verdict {
                    robots_digest: earlier.robots_digest,
                    client: self.hash(&*earlier.client),
                };
                let key = self.hash((&*earlier.url, earlier.agent.as_deref()));
                if !self.verdicts.contains_key(&key) {
                    self.verdicts.insert(key, verdict);
                }
            }
        }
        self.recalled.insert(self.rules_of(refused), ());
    }

    /// A page's URL counts as the record has it. Any other is recorded without its path.
    fn key_of(&self, decision: &Decision) -> Option<u64> {
        let target = decision.target.as_ref()?;
        let agent = decision.agent.as_deref();
        Some(match decision.method {
            Method::GET | Method::HEAD => self.hash((&*decision.url()?, agent)),
            _ => self.hash((&target.origin, target.path_and_query(), agent)),
        })
    }

    fn rules_of(&self, refused: &RefusedUrl) -> u64 {
        self.hash((&refused.host, refused.robots_digest))
    }

    fn hash(&self, value: impl Hash) -> u64 {
        self.hasher.hash_one(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Target;
    use crate::rules::decision::Ending;

    fn decision(client: &str, path: &str, rules: i64, reason: Option<Reason>) -> Decision {
        Decision {
            target: Target::parse(&format!("https://a.test{path}")).ok(),
            robots_digest: Some(rules),
            ending: reason.map_or(Ending::Allowed(Some(200)), |reason| {
                Ending::Refused(Some(403), reason.because(""))
            }),
            ..Decision::new(client.into(), None, Method::GET)
        }
    }

    #[test]
    fn a_refusal_is_news_once_and_only_if_other_rules_allowed_that_url() {
        for (client, path, rules, reason, is_news) in [
            ("ann", "/x", 2, Reason::RobotsDisallow, true),
            ("bob", "/x", 2, Reason::RobotsDisallow, true),
            ("ann", "/x", 2, Reason::RobotsAuthError, true),
            ("ann", "/x", 2, Reason::UsageReserved, true),
            ("bob", "/x", 2, Reason::UsageReserved, false),
            ("ann", "/x", 1, Reason::UsageReserved, false),
            ("ann", "/y", 2, Reason::RobotsDisallow, false),
            ("ann", "/x", 2, Reason::RobotsUnreachable, false),
            ("ann", "/x", 2, Reason::HostBlocked, false),
        ] {
            let urls = AllowedUrls::new();
            assert!(urls.follow(&decision("ann", "/x", 1, None)).is_none());
            let refused = decision(client, path, rules, Some(reason));
            let ask = || urls.follow(&refused).is_some_and(|it| urls.take(&it));
            assert_eq!([ask(), ask()], [is_news, false], "{refused:?}");
        }
    }
}
