//! Lets each queue have one request for robots.txt in flight at a time.
//!
//! They are not paced, so the 200 subdomains of one server would otherwise all be asked at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::timeout_at;

use crate::rules::queue::QueueKey;
use crate::rules::refusal::{Reason, Refusal};
use crate::store::{Lock, Store};

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A line for each queue that has a request in flight.
#[derive(Default)]
pub struct Lines(DashMap<QueueKey, Arc<Mutex<()>>>);

/// A place in a line, and at last its head. Dropping it lets the next one go.
pub struct Place<'a> {
    lines: &'a Lines,
    queue: QueueKey,
    among_processes: Option<Lock>,
    in_this_process: Option<OwnedMutexGuard<()>>,
}

impl Lines {
    /// Waits until no other request for robots.txt is in flight at this queue, in any process.
    pub async fn wait(
        &self,
        queue: QueueKey,
        store: Option<&Arc<Store>>,
        deadline: Instant,
    ) -> Result<Place<'_>, Refusal> {
        let mut place = Place {
            lines: self,
            queue: queue.clone(),
            among_processes: None,
            in_this_process: None,
        };
        let too_long = || {
            let cause = format!(
                "the robots.txt files of {queue} are fetched one at a time, and this one's turn did not come within max_wait"
            );
            Reason::WaitTooLong.because(cause).retry_after(RETRY_AFTER)
        };
        let line = self.0.entry(queue.clone()).or_default().clone();
        let head = timeout_at(deadline.into(), line.lock_owned()).await;
        place.in_this_process = Some(head.map_err(|_| too_long())?);
        if let Some(store) = store {
            let name = format!("robots.txt at {queue}");
            let lock = store.lock(&name, deadline).await;
            place.among_processes = Some(lock.ok_or_else(too_long)?);
        }
        Ok(place)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // The store hears first, or the next one here would find the lock taken.
        self.among_processes = None;
        self.in_this_process = None;
        let is_empty = |_: &_, line: &Arc<_>| Arc::strong_count(line) == 1;
        self.lines.0.remove_if(&self.queue, is_empty);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;
    use crate::progress::now;

    #[tokio::test(start_paused = true)]
    async fn one_queues_requests_go_in_turn_until_the_deadline_and_leave_nothing_behind() {
        let lines = Lines::default();
        let start = now();
        let deadline = start + Duration::from_millis(1500);
        let fetch = async |queue: &str| {
            let place = lines.wait(QueueKey::Shared(queue.into()), None, deadline);
            let _place = place.await.map_err(|refusal| refusal.reason)?;
            let began = now() - start;
            sleep(Duration::from_secs(1)).await;
            Ok(began.as_secs())
        };
        assert_eq!(
            join_all(["a", "a", "b", "a"].map(fetch)).await,
            [Ok(0), Ok(1), Ok(0), Err(Reason::WaitTooLong)]
        );
        assert!(lines.0.is_empty());
    }
}
