//! Runs hyper's background work inside the task that waits on the connection.
//!
//! So a request is written in the step that checked it last, and an unread response reads no more.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;

/// One task's news needs this many rounds at most to reach the others.
const ROUNDS: usize = 4;

/// The futures of one connection.
#[derive(Default)]
pub struct Tasks {
    spawned: Spawner,
    running: FuturesUnordered<BoxFuture<'static, ()>>,
}

/// The executor that hyper is given.
#[derive(Clone, Default)]
pub struct Spawner(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl Tasks {
    pub fn spawner(&self) -> Spawner {
        self.spawned.clone()
    }

    /// Ready once every task has ended, and with them the connection.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            self.running.extend(self.spawned.0.lock().drain(..));
            let polled = self.running.poll_next_unpin(cx);
            if self.spawned.0.lock().is_empty() && ready!(polled).is_none() {
                return Poll::Ready(());
            }
        }
    }

    /// Handles what has come while nobody was waiting. False if the connection has ended.
    pub fn catch_up(&mut self, cx: &mut Context<'_>) -> bool {
        (0..ROUNDS).all(|_| self.poll(cx).is_pending())
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        // A task that never ran holds a spawner, and would keep itself alive.
        let unstarted = std::mem::take(&mut *self.spawned.0.lock());
        drop(unstarted);
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        self.0.lock().push(task.map(drop).boxed());
    }
}
