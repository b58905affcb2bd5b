//! Passes what is known of a robots.txt between the processes of one `state_dir`.

use std::sync::Arc;
use std::time::Instant;

use super::body::{self, LARGE_FILE, Text};
use super::copy::{AgentCopy, File};
use super::validators::Validators;
use super::{Copies, Wanted};
use crate::config::Config;
use crate::http::Origin;
use crate::progress::now;
use crate::rules::robots::Robots;
use crate::rules::robots_fetch::{Fault, Setback};
use crate::store::{Lock, SharedCopy, SharedFile, SharedRobots, Store};

pub struct Sharing {
    store: Arc<Store>,
    shared: Arc<SharedRobots>,
    /// When this process began to use the store.
    started: Instant,
}

/// A name's copy as the store has it.
pub struct Stored {
    pub copy: AgentCopy,
    /// Otherwise it only stands in if this process's own fetch fails.
    pub spares_a_fetch: bool,
    pub is_nginx: bool,
}

impl Sharing {
    /// `None` if the store keeps no robots.txt.
    pub fn new(store: Arc<Store>) -> Option<Self> {
        Some(Self {
            shared: store.shared_robots.clone()?,
            store,
            started: now(),
        })
    }

    /// `began` is when this process came to need the copy.
    pub async fn load(&self, wanted: Wanted<'_>, held: &Copies, began: Instant) -> Option<Stored> {
        let asked = now();
        let route = wanted.config.route_to(wanted.origin);
        let stored = self.shared.load(route, wanted.agent.key()).await?;
        let mut copy = AgentCopy::default();
        if let Some(file) = stored.good
            && let Some(fetched) = asked.checked_sub(file.age)
            && let Some(robots) = self.rules(wanted.origin, file.digest, held).await
        {
            let validators = Validators::from_text(file.validators);
            copy.good = Some((fetched, Arc::new(File { robots, validators })));
        }
        let mut spares_a_fetch = !stored.is_inherited;
        if let Some((age, setback)) = stored.setback {
            let at = now().checked_sub(age)?;
            spares_a_fetch = self.binds_this_process(&setback, at, began);
            copy.setback = Some(Box::new((at, setback)));
        }
        Some(Stored {
            copy,
            spares_a_fetch,
            is_nginx: stored.is_nginx,
        })
    }

    /// Waits while another process fetches this copy, and then holds off the others.
    pub async fn wait_to_fetch(&self, wanted: Wanted<'_>, deadline: Instant) -> Option<Lock> {
        let route = wanted.config.route_to(wanted.origin);
        let name = format!("robots.txt of {route} for {}", wanted.agent.key());
        self.store.lock(&name, deadline).await
    }

    pub async fn publish(
        &self,
        wanted: Wanted<'_>,
        copy: &AgentCopy,
        text: Option<Text>,
        is_nginx: bool,
    ) {
        let setback = copy.setback.as_deref();
        if let Some((_, Setback::Failed { fault, .. })) = setback
            && *fault == Fault::Config
        {
            return;
        }
        let now = now();
        let shared = SharedCopy {
            good: copy.good.as_ref().map(|(fetched, file)| SharedFile {
                digest: file.robots.digest,
                age: now - *fetched,
                validators: file.validators.as_text().into(),
            }),
            setback: setback.map(|(at, setback)| (now - *at, setback.clone())),
            is_inherited: false,
            is_nginx,
        };
        let route = wanted.config.route_to(wanted.origin);
        let bytes = text.as_ref().map(|text| text.bytes.clone());
        self.shared
            .save(route, wanted.agent.key(), shared, bytes)
            .await;
    }

    pub async fn text(&self, digest: i64) -> Option<Vec<u8>> {
        self.shared.text(digest).await
    }

    pub fn note_nginx(&self, config: &Config, origin: &Origin) {
        let shared = self.shared.clone();
        let route = config.route_to(origin);
        tokio::spawn(async move { shared.note_nginx(route).await });
    }

    async fn rules(&self, origin: &Origin, digest: i64, held: &Copies) -> Option<Arc<Robots>> {
        if let Some(robots) = held.rules_with(origin, digest) {
            return Some(robots);
        }
        let text = self.text(digest).await?;
        let is_large = text.len() > LARGE_FILE;
        let robots = body::parse(is_large, move || Robots::parse_with_digest(&text)).await?;
        Some(held.intern(origin, robots))
    }

    /// Whether another process's setback is this one's too.
    fn binds_this_process(&self, setback: &Setback, at: Instant, began: Instant) -> bool {
        match setback {
            Setback::Unavailable { .. }
            | Setback::Failed {
                retry_after: Some(_),
                ..
            } => true,
            // Its time-outs may differ, so only those that waited for that fetch take its word.
            Setback::Failed {
                fault: Fault::Network | Fault::Config,
                ..
            } => at >= began,
            // Whoever starts a job anew expects it to try anew.
            Setback::Failed { .. } | Setback::AuthError { .. } => at >= self.started,
        }
    }
}
