//! Idle connections, kept for their origin's next request.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::connection::Bare;
use super::{Connection, RequestBody};
use crate::rules::target::Origin;

const MAX_IDLE: usize = 10_000;
const MAX_IDLE_PER_ORIGIN: usize = 64;
/// Beyond so many, a connection is kept without its buffers.
const MAX_READY: usize = 64;
const KEEP_FOR: Duration = Duration::from_secs(30);

pub struct Pool<B: RequestBody>(Mutex<Idle<B>>);

struct Idle<B: RequestBody> {
    /// No list is empty.
    by_origin: HashMap<Origin, Vec<(Instant, Kept<B>)>>,
    count: usize,
}

enum Kept<B: RequestBody> {
    Ready(Connection<B>),
    Bare(Bare),
}

impl<B: RequestBody> Default for Pool<B> {
    fn default() -> Self {
        Self(Mutex::new(Idle { by_origin: HashMap::default(), count: 0 }))
    }
}

impl<B: RequestBody> Pool<B> {
    /// The connection that was used last, since a site is least likely to have closed it.
    pub async fn take(&self, origin: &Origin) -> Option<Connection<B>> {
        let mut candidates = std::iter::from_fn(|| self.lock().pop(origin));
        match candidates.find_map(|mut kept| kept.is_idle().then_some(kept))? {
            Kept::Ready(connection) => Some(connection),
            Kept::Bare(bare) => Box::pin(bare.speak_http()).await.ok(),
        }
    }

    pub fn put(&self, origin: Origin, connection: Connection<B>) {
        let idle = &mut *self.lock();
        let kept = match idle.count {
            ..MAX_READY => Some(Kept::Ready(connection)),
            MAX_IDLE.. => None,
            _ => connection.into_bare().map(Kept::Bare),
        };
        let Some(kept) = kept else { return };
        let connections = idle.by_origin.entry(origin).or_insert_with(|| Vec::with_capacity(1));
        if connections.len() < MAX_IDLE_PER_ORIGIN {
            connections.push((Instant::now(), kept));
            idle.count += 1;
        }
    }

    /// Closes at least this many connections, or all.
    pub fn close(&self, count: usize) {
        let idle = &mut *self.lock();
        let (left, mut surplus) =
            (idle.count.saturating_sub(count), idle.by_origin.extract_if(|_, _| true));
        while idle.count > left
            && let Some((_, closed)) = surplus.next()
        {
            idle.count -= closed.len();
        }
    }

    /// Closes old connections, and those that their site has closed.
    pub fn sweep(&self) {
        let (mut idle, mut closed, now) = (self.lock(), Vec::new(), Instant::now());
        idle.by_origin.retain(|_, connections| {
            closed.extend(
                connections
                    .extract_if(.., |(since, kept)| now >= *since + KEEP_FOR || !kept.is_idle()),
            );
            !connections.is_empty()
        });
        idle.count -= closed.len();
        // Closing thousands takes a while, and requests should not wait for it.
        drop(idle);
    }

    fn lock(&self) -> MutexGuard<'_, Idle<B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<B: RequestBody> Idle<B> {
    fn pop(&mut self, origin: &Origin) -> Option<Kept<B>> {
        let connections = self.by_origin.get_mut(origin)?;
        let (_, kept) = connections.pop()?;
        if connections.is_empty() {
            self.by_origin.remove(origin);
        }
        self.count -= 1;
        Some(kept)
    }
}

impl<B: RequestBody> Kept<B> {
    fn is_idle(&mut self) -> bool {
        match self {
            Self::Ready(connection) => connection.is_idle(),
            Self::Bare(bare) => bare.is_idle(),
        }
    }
}
