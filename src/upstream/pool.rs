//! Idle connections, kept for their origin's next request.

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::Connection;
use crate::http::Origin;

const MAX_IDLE: usize = 10_000;
const MAX_IDLE_PER_ORIGIN: usize = 64;

#[derive(Default)]
pub struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// No list is empty.
    #[expect(clippy::vec_box, reason = "a connection is moved on every request")]
    by_origin: HashMap<Origin, Vec<Box<Connection>>>,
    count: usize,
}

impl Pool {
    /// The fitting connection that was used last, since a site is least likely to have closed it.
    pub fn take(
        &self,
        origin: &Origin,
        offers_http2: bool,
        is_repeatable: bool,
    ) -> Option<Box<Connection>> {
        let now = Instant::now();
        loop {
            let mut connection = self.0.lock().pop(origin, offers_http2)?;
            if connection.idle_limits.allow(now, is_repeatable) && connection.is_idle() {
                return Some(connection);
            }
        }
    }

    /// Keeps a connection, if it can take another request and there is room.
    pub fn put(&self, mut connection: Box<Connection>) {
        if !is_worth_keeping(&mut connection, Instant::now()) {
            return;
        }
        let idle = &mut *self.0.lock();
        if idle.count >= MAX_IDLE {
            return;
        }
        let connections = idle
            .by_origin
            .entry(connection.origin.clone())
            .or_insert_with(|| Vec::with_capacity(1));
        if connections.len() < MAX_IDLE_PER_ORIGIN {
            connections.push(connection);
            idle.count += 1;
        }
    }

    /// Closes at least this many connections, or all.
    pub fn close(&self, count: usize) {
        let idle = &mut *self.0.lock();
        let left = idle.count.saturating_sub(count);
        let mut surplus = idle.by_origin.extract_if(|_, _| true);
        while idle.count > left
            && let Some((_, closed)) = surplus.next()
        {
            idle.count -= closed.len();
        }
    }

    /// Closes old connections, and those that their site has closed.
    pub fn sweep(&self) {
        let now = Instant::now();
        let mut closed = Vec::new();
        let mut idle = self.0.lock();
        idle.by_origin.retain(|_, connections| {
            closed.extend(connections.extract_if(.., |kept| !is_worth_keeping(kept, now)));
            !connections.is_empty()
        });
        idle.count -= closed.len();
        // Closing thousands takes a while, and requests should not wait for it.
        drop(idle);
    }
}

impl Idle {
    fn pop(&mut self, origin: &Origin, offers_http2: bool) -> Option<Box<Connection>> {
        let connections = self.by_origin.get_mut(origin)?;
        let last = connections
            .iter()
            .rposition(|kept| kept.suits(offers_http2))?;
        let connection = connections.remove(last);
        if connections.is_empty() {
            self.by_origin.remove(origin);
        }
        self.count -= 1;
        Some(connection)
    }
}

fn is_worth_keeping(connection: &mut Connection, now: Instant) -> bool {
    connection.idle_limits.allow(now, true) && connection.is_idle()
}
