//! Idle connections, kept for their origin's next request.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::Connection;
use crate::http::Origin;

const MAX_IDLE: usize = 10_000;
const MAX_IDLE_PER_ORIGIN: usize = 64;

const KEEP_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// No list is empty.
    by_origin: HashMap<Origin, Vec<(Instant, Box<Connection>)>>,
    count: usize,
}

impl Pool {
    /// The connection that was used last, since a site is least likely to have closed it.
    pub fn take(&self, origin: &Origin) -> Option<Box<Connection>> {
        std::iter::from_fn(|| self.lock().pop(origin))
            .find_map(|mut kept| kept.is_idle().then_some(kept))
    }

    pub fn put(&self, connection: Box<Connection>) {
        let idle = &mut *self.lock();
        if idle.count >= MAX_IDLE {
            return;
        }
        let connections = idle
            .by_origin
            .entry(connection.origin.clone())
            .or_insert_with(|| Vec::with_capacity(1));
        if connections.len() < MAX_IDLE_PER_ORIGIN {
            connections.push((Instant::now(), connection));
            idle.count += 1;
        }
    }

    /// Closes at least this many connections, or all.
    pub fn close(&self, count: usize) {
        let idle = &mut *self.lock();
        let (left, mut surplus) = (
            idle.count.saturating_sub(count),
            idle.by_origin.extract_if(|_, _| true),
        );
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
            closed.extend(connections.extract_if(.., |(since, kept)| {
                now >= *since + KEEP_FOR || !kept.is_idle()
            }));
            !connections.is_empty()
        });
        idle.count -= closed.len();
        // Closing thousands takes a while, and requests should not wait for it.
        drop(idle);
    }

    fn lock(&self) -> MutexGuard<'_, Idle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Idle {
    fn pop(&mut self, origin: &Origin) -> Option<Box<Connection>> {
        let connections = self.by_origin.get_mut(origin)?;
        let (_, kept) = connections.pop()?;
        if connections.is_empty() {
            self.by_origin.remove(origin);
        }
        self.count -= 1;
        Some(kept)
    }
}
