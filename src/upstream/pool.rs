//! Idle connections, kept for their origin's next request.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::{Connection, RequestBody};
use crate::rules::target::Origin;

const MAX_IDLE: usize = 1024;
const MAX_IDLE_PER_ORIGIN: usize = 64;
const KEEP_FOR: Duration = Duration::from_secs(30);

pub struct Pool<B: RequestBody>(Mutex<Idle<B>>);

struct Idle<B: RequestBody> {
    by_origin: HashMap<Origin, Vec<(Instant, Connection<B>)>>,
    count: usize,
}

impl<B: RequestBody> Default for Pool<B> {
    fn default() -> Self {
        Self(Mutex::new(Idle { by_origin: HashMap::new(), count: 0 }))
    }
}

impl<B: RequestBody> Pool<B> {
    /// The connection that was used last, since a site is least likely to have closed it.
    pub fn take(&self, origin: &Origin) -> Option<Connection<B>> {
        let pop = || {
            let mut idle = self.lock();
            let (_, connection) = idle.by_origin.get_mut(origin)?.pop()?;
            idle.count -= 1;
            Some(connection)
        };
        std::iter::from_fn(pop)
            .find_map(|mut connection| connection.is_idle().then_some(connection))
    }

    pub fn put(&self, origin: Origin, connection: Connection<B>) {
        let idle = &mut *self.lock();
        if idle.count < MAX_IDLE {
            let connections = idle.by_origin.entry(origin).or_default();
            if connections.len() < MAX_IDLE_PER_ORIGIN {
                connections.push((Instant::now(), connection));
                idle.count += 1;
            }
        }
    }

    /// Closes old connections, and those that their site has closed.
    pub fn sweep(&self) {
        let mut idle = self.lock();
        idle.by_origin.retain(|_, connections| {
            connections.retain_mut(|(since, connection)| {
                since.elapsed() < KEEP_FOR && connection.is_idle()
            });
            !connections.is_empty()
        });
        idle.count = idle.by_origin.values().map(Vec::len).sum();
    }

    pub fn clear(&self) {
        *self.lock() = Idle { by_origin: HashMap::new(), count: 0 };
    }

    fn lock(&self) -> MutexGuard<'_, Idle<B>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
