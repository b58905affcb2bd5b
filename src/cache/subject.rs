//! Works out which copies a request may have, and under which key its own answer is filed.

use std::sync::Arc;
use std::time::SystemTime;

use http::Method;

use super::digest::{Digest, digest};
use super::entry::Key;
use super::index::{Found, Index};
use super::kept_rules::rules_key;
use super::store::Result;
use crate::config::{CacheConfig, Config};
use crate::http::{Fields, Origin, ResponseHead, Target};
use crate::progress::Progress;
use crate::rules::caching::{Asker, Leeway, credentials, variant};
use crate::rules::identity::Agent;

/// An allowed request, as the cache is told of it.
pub struct Query<'a> {
    pub config: &'a Config,
    pub method: &'a Method,
    pub target: &'a Target,
    /// The headers, as the site would get them.
    pub fields: Fields,
    pub client: &'a str,
    pub agent: &'a Agent,
    /// `None` for a request that is neither answered from the cache nor kept.
    pub leeway: Option<Leeway>,
    /// Identifies the robots.txt that allowed it.
    pub robots_digest: Option<i64>,
    pub progress: &'a Arc<Progress>,
}

/// A GET or HEAD that the cache may serve. It borrows nothing, so it can outlive its client.
pub struct Subject {
    pub asker: Asker,
    pub is_head: bool,
    pub url: Digest,
    pub host: String,
    pub limits: CacheConfig,
    /// Where the rules that allowed it are kept, and their digest.
    pub rules: Option<(Key, i64)>,
    pub progress: Arc<Progress>,
    shared: Digest,
    /// The audience of this client with these credentials, within the shared one.
    private: Digest,
}

impl Subject {
    pub fn new(query: Query, leeway: Leeway) -> Self {
        let origin = &query.target.origin;
        let shared = shared_audience(query.config, origin, query.agent);
        Self {
            is_head: query.method == Method::HEAD,
            url: url_digest(query.target),
            host: origin.host.to_string(),
            limits: query.config.cache,
            rules: query.robots_digest.map(|rules| (rules_key(shared), rules)),
            progress: query.progress.clone(),
            shared,
            private: digest(&[
                &shared,
                query.client.as_bytes(),
                &credentials(&query.fields),
            ]),
            asker: Asker::new(query.fields, leeway),
        }
    }

    /// The latest copy that the request may have, fresh or not.
    pub fn choose(&self, index: &Index, now: SystemTime) -> Result<Option<Found>> {
        let fits = |Found { entry, .. }: &Found| {
            entry.body.length <= self.limits.max_body
                && entry.key.variant == self.variant(&entry.stored.head)
                && self
                    .asker
                    .may_have(&entry.stored, !self.is_private(&entry.key), now)
        };
        let found = index.find(&self.url, [&self.shared, &self.private])?;
        Ok(found
            .into_iter()
            .filter(fits)
            .max_by_key(|found| found.entry.stored.requested))
    }

    /// The key for an answer to this request. What was private once stays so.
    pub fn key_for(&self, head: &ResponseHead, was_private: bool) -> Key {
        let is_private = was_private || self.asker.must_keep_private(head);
        Key {
            url: self.url,
            audience: if is_private {
                self.private
            } else {
                self.shared
            },
            variant: self.variant(head),
        }
    }

    pub fn is_private(&self, key: &Key) -> bool {
        key.audience != self.shared
    }

    /// Equal for requests that may be able to share an answer, as far as is known before it comes.
    pub fn flight_key(&self) -> Digest {
        let audience = if self.asker.has_credentials() {
            &self.private
        } else {
            &self.shared
        };
        digest(&[&self.url, audience])
    }

    fn variant(&self, head: &ResponseHead) -> Digest {
        digest(&[&variant(&self.asker.fields, &head.fields)])
    }
}

/// All who use this agent name, sign as it does, and take this config's way to the origin.
pub fn shared_audience(config: &Config, origin: &Origin, agent: &Agent) -> Digest {
    let mut name = agent
        .name
        .as_deref()
        .unwrap_or_default()
        .to_ascii_lowercase();
    // A site may give a verified crawler what it keeps from others of that name.
    if let Some(signer) = &agent.signer {
        name = format!("{name} {}", signer.agent);
    }
    // Many parent proxies choose the country that a request comes from by the account.
    let parent = config.network.upstream_proxy.as_ref();
    let account = parent.and_then(|parent| parent.credentials.as_ref());
    let (user, secret) = account.map_or(("", ""), |(user, secret)| (user, secret));
    digest(&[&config.route_to(origin), &name, user, secret].map(str::as_bytes))
}

pub fn url_digest(target: &Target) -> Digest {
    let origin = target.origin.to_string();
    digest(&[origin.as_bytes(), target.path_and_query().as_bytes()])
}
