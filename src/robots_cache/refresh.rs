//! Brings one name's copy up to date: from another process if one has fetched it, or else from the site.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::body::Text;
use super::copy::{AgentCopy, File, Standing};
use super::fetch::{Fetch, Job, Outcome};
use super::{Copies, RobotsCache, Wanted};
use crate::progress::now;
use crate::rules::observer::FetchResult;
use crate::rules::robots::digest_of;
use crate::rules::robots_fetch::{Fault, Setback};

/// A shorter pause is waited out, so that no page can follow it on the strength of an expired copy.
const LONG_PAUSE: Duration = Duration::from_secs(5);

/// One refresh's own copy, since the cache may evict the one that has to stand in.
struct Draft {
    copy: AgentCopy,
    is_nginx: bool,
    began: Instant,
}

impl Draft {
    fn of(copies: &Copies, wanted: Wanted) -> Self {
        Self {
            copy: copies.get(wanted),
            is_nginx: false,
            began: now(),
        }
    }
}

impl<F: Fetch> RobotsCache<F> {
    /// The rules for this agent, from a fetch that runs in the caller's task.
    pub async fn refresh(&self, wanted: Wanted<'_>) -> Standing {
        let mut draft = Draft::of(&self.copies, wanted);
        let deadline = draft.began + wanted.config.pace.max_wait;
        let mut _sole_fetcher = None;
        if let Some(sharing) = &self.copies.sharing {
            if let Some(standing) = self.adopt(wanted, &mut draft).await {
                return standing;
            }
            _sole_fetcher = sharing.wait_to_fetch(wanted, deadline).await;
            if let Some(standing) = self.adopt(wanted, &mut draft).await {
                return standing;
            }
        }

        // No page goes during a pause, so the expired copy decides only refusals and the cache's hits.
        if draft.copy.stand_in(now()).is_some()
            && self.fetcher.pause_left(wanted).await > LONG_PAUSE
            && let Some(standing) = draft
                .copy
                .last_standing(now(), wanted.config, wanted.origin)
        {
            return standing;
        }

        let validators = draft.copy.file().map(|file| file.validators.clone());
        let job = Job {
            wanted,
            validators: validators.unwrap_or_default(),
            deadline,
            copies: &self.copies,
            observer: &*self.observer,
        };
        let fetched = self.fetcher.fetch(&job).await?;
        let (standing, text) = self.take_in(wanted, &mut draft.copy, fetched.outcome).await;
        self.copies.put(
            wanted,
            draft.copy.clone(),
            draft.is_nginx || fetched.is_nginx,
        );
        self.asked.note(wanted, &draft.copy).await;
        if let Some(sharing) = &self.copies.sharing {
            let is_nginx = self.copies.summary(wanted.origin).is_nginx;
            sharing.publish(wanted, &draft.copy, text, is_nginx).await;
        }
        standing
    }

    /// What this agent's last fetch by any process means, however old it is. It never fetches.
    pub async fn last_known(&self, wanted: Wanted<'_>) -> Option<Standing> {
        let latest = || {
            self.copies
                .latest(wanted.config, wanted.origin, wanted.agent)
        };
        if latest().is_none() {
            let sharing = self.copies.sharing.as_ref()?;
            let stored = sharing.load(wanted, &self.copies, now()).await?;
            let mut copy = AgentCopy::default();
            copy.adopt(stored.copy, wanted.config, wanted.origin);
            self.copies.put(wanted, copy, stored.is_nginx);
        }
        latest()
    }

    /// Takes over a fresh copy that another process has fetched. It never fetches.
    pub async fn adopt_shared(&self, wanted: Wanted<'_>) {
        if self.copies.fresh(wanted).is_none() {
            self.adopt(wanted, &mut Draft::of(&self.copies, wanted))
                .await;
        }
    }

    /// Takes the store's copy if it is newer, and returns what it means if that spares a fetch.
    async fn adopt(&self, wanted: Wanted<'_>, draft: &mut Draft) -> Option<Standing> {
        let sharing = self.copies.sharing.as_ref()?;
        let stored = sharing.load(wanted, &self.copies, draft.began).await?;
        draft.is_nginx |= stored.is_nginx;
        if stored.copy.updated() <= draft.copy.updated() {
            return None;
        }
        draft.copy.adopt(stored.copy, wanted.config, wanted.origin);
        let standing = draft.copy.standing(now(), wanted.config, wanted.origin);
        let standing = standing.filter(|_| stored.spares_a_fetch)?;
        self.copies.put(wanted, draft.copy.clone(), draft.is_nginx);
        self.asked.note(wanted, &draft.copy).await;
        Some(standing)
    }

    /// Returns what a fetch means for its agent, and the text if it brought one.
    async fn take_in(
        &self,
        wanted: Wanted<'_>,
        copy: &mut AgentCopy,
        outcome: Outcome,
    ) -> (Standing, Option<Text>) {
        let Wanted {
            config,
            origin,
            agent,
            ..
        } = wanted;
        let report = |result| self.observer.fetched(origin, agent, result);
        let has_recent_rules = || {
            let stand_in = copy.stand_in(now());
            stand_in.is_some_and(|robots| robots.digest != digest_of(b""))
        };
        let outcome = match outcome {
            Outcome::Setback(Setback::Unavailable { .. }) if !has_recent_rules() => {
                Outcome::no_rules()
            }
            other => other,
        };
        let setback = match (outcome, copy.file().cloned()) {
            (Outcome::File(robots, text, validators), _) => {
                let digest = robots.digest;
                let result = FetchResult::Rules {
                    digest,
                    text: &text.bytes,
                };
                self.observer.fetched(origin, agent, result);
                let robots = self.copies.intern(origin, robots);
                let file = Arc::new(File { robots, validators });
                return (copy.succeed(now(), file), Some(text));
            }
            (Outcome::Unchanged, Some(file)) => {
                let digest = file.robots.digest;
                // The process that fetched the text may have kept no record.
                let text = match &self.copies.sharing {
                    Some(sharing) => sharing.text(digest).await,
                    None => None,
                };
                let text = text.as_deref();
                self.observer
                    .fetched(origin, agent, FetchResult::Unchanged { digest, text });
                return (copy.succeed(now(), file), None);
            }
            (Outcome::Unchanged, None) => Setback::failed(Fault::Site, "the site answered 304"),
            (Outcome::Setback(setback), _) => setback,
        };
        report(match setback {
            Setback::AuthError { .. } => FetchResult::AuthError,
            _ => FetchResult::Failed,
        });
        (copy.suffer(now(), config, origin, setback), None)
    }
}
