//! The page cache: copies of sites' answers on disk, for every process of one `state_dir`.
//!
//! Start at [`Cache::lookup`]. What may be kept, and for whom, is in [`crate::rules::caching`].
//! Whatever fails here costs a fetch, and nothing else.

mod digest;
mod entry;
mod evict;
mod files;
mod fill;
mod flights;
mod hit;
mod index;
mod kept_rules;
mod miss;
mod store;
mod subject;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::digest::Digest;
use self::flights::Flights;
pub use self::hit::Served;
pub use self::index::Totals;
use self::index::{Found, Index};
use self::kept_rules::ParsedRules;
pub use self::miss::{Fetch, Miss};
pub use self::store::Store;
pub use self::subject::Query;
use self::subject::{Subject, url_digest};
use self::worker::Worker;
use crate::http::Target;
use crate::store::SharedRobots;
use crate::upstream::Upstream;

const MAX_FILE_THREADS: usize = 4;
/// Each fill holds a buffer and a file, and may outlive its client.
const MAX_FILLS: usize = 1000;
/// The longest that an answer is held back for a change to the index.
const PATIENCE: Duration = Duration::from_secs(2);
const TIDY_EVERY: Duration = Duration::from_secs(60);

/// One process's side of the cache. It starts no thread and touches no file until it is used.
pub struct Cache {
    upstream: Arc<Upstream>,
    shared_robots: Option<Arc<SharedRobots>>,
    /// They read the index, and read and write bodies.
    file_workers: Vec<Worker>,
    /// It makes every change to the index, so no hit waits behind a lock.
    index_writer: Worker,
    janitor: Worker,
    tidied_at: Mutex<Option<Instant>>,
    flights: Flights,
    fills: Arc<Semaphore>,
    parsed_rules: ParsedRules,
}

/// What the cache has for a request.
pub enum Lookup {
    Hit(Served),
    Miss(Box<Miss>),
}

/// What a look at the disk came to.
enum Look {
    Fresh(hit::Opened),
    Stale(Found),
}

impl Cache {
    pub fn new(upstream: Arc<Upstream>, shared_robots: Option<Arc<SharedRobots>>) -> Arc<Self> {
        let config = upstream.config();
        let worker = || Worker::new(config.state_dir().ok());
        // More threads than cores would only be woken more often.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            upstream,
            shared_robots,
            file_workers: (0..cores.min(MAX_FILE_THREADS)).map(|_| worker()).collect(),
            index_writer: worker(),
            janitor: worker(),
            tidied_at: Mutex::default(),
            flights: Flights::default(),
            fills: Arc::new(Semaphore::new(MAX_FILLS)),
            parsed_rules: ParsedRules::default(),
        })
    }

    /// Answers an allowed request from a copy, or says how to fetch it.
    ///
    /// A hit takes one trip to another thread, and no write to the index.
    pub async fn lookup(self: &Arc<Self>, query: Query<'_>) -> Lookup {
        let Some(leeway) = query.leeway else {
            return Lookup::Miss(Miss::uncached(self, &query).into());
        };
        let subject = Arc::new(Subject::new(query, leeway));
        let interest = self.flights.join(subject.flight_key());
        let sought = subject.clone();
        let look = move |store: &mut Store| Look::take(store, &sought);
        let stale = match self.worker_for(&subject.url).ask(look).await {
            Some(Look::Fresh(opened)) => return Lookup::Hit(opened.serve(self, "hit")),
            Some(Look::Stale(found)) => Some(found),
            None => None,
        };
        Lookup::Miss(Miss::new(self, subject, interest, stale).into())
    }

    /// Waits briefly for the changes to the index that are still to be made.
    pub async fn flush(&self) {
        if self.index_writer.has_started() {
            self.change_index(|_| Some(())).await;
        }
    }

    /// Drops every copy of a URL, for every agent and client.
    async fn invalidate(&self, target: &Target) {
        let url = url_digest(target);
        // The writer may be held up, or unable to write at all.
        self.worker_for(&url)
            .ask(move |store| store.attempt(|index| index.remove_bodies_of(&url)))
            .await;
        self.change_index(move |store| store.note_write(&url)).await;
    }

    /// `None` also if it takes too long. The change is then still made.
    async fn change_index<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Store) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        self.tidy_if_due();
        timeout(PATIENCE, self.index_writer.ask(change))
            .await
            .ok()?
    }

    fn tidy_if_due(&self) {
        let mut tidied_at = self.tidied_at.lock();
        if tidied_at.is_none_or(|at| at.elapsed() >= TIDY_EVERY) {
            *tidied_at = Some(Instant::now());
            self.janitor.tell(|store| {
                store.remove_discarded();
                let shard = getrandom::u32().unwrap_or(0) as u8;
                store.attempt(|index| index.remove_strays(shard));
            });
        }
    }

    fn worker_for(&self, url: &Digest) -> &Worker {
        &self.file_workers[usize::from(url[0]) % self.file_workers.len()]
    }
}

impl Look {
    /// `None` if there is no copy. It blocks.
    fn take(store: &mut Store, subject: &Subject) -> Option<Self> {
        match store
            .open_index()
            .map(|index| Self::in_index(index, subject))
        {
            Some(Ok(fresh @ Some(Self::Fresh(_)))) => fresh,
            Some(Ok(other)) if store.is_current() => other,
            _ => store.attempt(|index| Self::in_index(index, subject))?,
        }
    }

    fn in_index(index: &Index, subject: &Subject) -> store::Result<Option<Self>> {
        let now = SystemTime::now();
        Ok(match subject.choose(index, now)? {
            Some(found) if subject.asker.is_fresh(&found.entry.stored, now) => {
                hit::open(index, found, subject).map(Self::Fresh)
            }
            stale => stale.map(Self::Stale),
        })
    }
}
