//! Makes the gaps that a robots.txt asks for known to the other hosts of its queue, and to other processes.
//!
//! Only API calls need that, since they fetch no robots.txt. So the gaps have documents of their
//! own in the store, which no turn reads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::Wanted;
use super::copy::AgentCopy;
use crate::progress::now;
use crate::rules::asked_gaps::{AskedGaps, FileGaps};
use crate::rules::queue::QueueKey;
use crate::store::Store;

const MAX_QUEUES: usize = 4096;
/// A store keeps nothing for no time at all.
const KEPT_AT_LEAST: Duration = Duration::from_secs(1);

/// The gaps that are asked at each queue.
pub struct Asked {
    store: Option<Arc<Store>>,
    own: Cache<QueueKey, Arc<AskedGaps>>,
    /// An entry is replaced whole, so two changes at once would lose one.
    changing: Mutex<()>,
    /// The zero of the times in `own`.
    started: Instant,
}

impl Asked {
    pub(super) fn new(store: Option<Arc<Store>>) -> Self {
        Self {
            store,
            own: Cache::new(MAX_QUEUES),
            changing: Mutex::new(()),
            started: now(),
        }
    }

    /// Notes a copy that has just been fetched or adopted, if it asks for any gap.
    pub(super) async fn note(&self, wanted: Wanted<'_>, copy: &AgentCopy) {
        let Some((file, left)) = gaps_of(wanted, copy) else {
            return;
        };
        self.note_own(wanted, &file, left);
        let Some(store) = &self.store else { return };
        for key in keys_of(wanted) {
            let file = file.clone();
            let edit = store.edit(key, move |clock, document| {
                let mut asked: AskedGaps = document.read().unwrap_or_default();
                asked.add(clock, &file, left);
                document.replace(&asked, asked.keep_for(clock).max(KEPT_AT_LEAST));
            });
            // While the store is down, each process keeps what it knows alone.
            let _ = edit.await;
        }
    }

    /// The gap for this agent, by the copies that this process has had.
    pub fn known(&self, wanted: Wanted) -> Option<Duration> {
        let asked = self.own.get(&wanted.config.queue_of(&wanted.origin.host))?;
        asked.gap_for(now() - self.started, wanted.agent.name.as_deref())
    }

    /// The gap for this agent, by the copies of every process that shares the store.
    pub async fn stored(&self, wanted: Wanted<'_>) -> Option<Duration> {
        let store = self.store.as_ref()?;
        let mut longest = None;
        for key in keys_of(wanted) {
            let name = wanted.agent.name.clone();
            let read = store.edit(key, move |clock, document| {
                document
                    .read::<AskedGaps>()?
                    .gap_for(clock, name.as_deref())
            });
            longest = longest.max(read.await.ok().flatten());
        }
        longest
    }

    fn note_own(&self, wanted: Wanted, file: &FileGaps, left: Duration) {
        let queue = wanted.config.queue_of(&wanted.origin.host);
        let _changing = self.changing.lock();
        let asked = self.own.peek(&queue).map(Arc::unwrap_or_clone);
        let mut asked = asked.unwrap_or_default();
        asked.add(now() - self.started, file, left);
        self.own.insert(queue, Arc::new(asked));
    }
}

/// What a copy asks, and how much longer it is fresh.
fn gaps_of(wanted: Wanted, copy: &AgentCopy) -> Option<(FileGaps, Duration)> {
    let Wanted { config, origin, .. } = wanted;
    let robots = copy.standing(now(), config, origin)?.ok()?;
    let until = copy.fresh_until(config, origin)?;
    Some((
        FileGaps::of(&robots)?,
        until.saturating_duration_since(now()),
    ))
}

/// The queue's key, and the host's for processes that group hosts differently.
fn keys_of(wanted: Wanted) -> Vec<String> {
    let host = &wanted.origin.host;
    let queue = wanted.config.queue_of(host);
    let mut keys = vec![format!("asked:{queue}"), format!("asked:{host}")];
    keys.dedup();
    keys
}
