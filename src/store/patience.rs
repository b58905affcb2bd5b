//! Tells a store that is down from one that is busy, and from a process that was itself held up.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::timeout;

use crate::database::suspend;

/// A server that does nothing for anyone for this long counts as down.
pub const PATIENCE: Duration = Duration::from_millis(1800);
/// The same for the local file. On a machine that is overloaded, its lock's holder can wait for a
/// CPU for seconds, while most real faults show at once as errors.
pub const LOCAL_PATIENCE: Duration = Duration::from_secs(9);
/// Waits are counted in steps, so that one step is all that a stopped or starved process loses.
pub const STEP: Duration = Duration::from_millis(300);
/// The longest wait for a store that keeps serving others.
pub const MAX_STEPS: u32 = 100;

/// Counts the signs that a store is working, whether for this process or for another.
#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn beat(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// Awaits the store's answer. `None` if the store is silent for `patience`, or `has_failed` says so.
    pub async fn wait_for<T>(
        &self,
        answer: impl Future<Output = T>,
        patience: Duration,
        has_failed: impl Fn() -> bool,
    ) -> Option<T> {
        let mut answer = pin!(answer);
        let mut silent_steps = 0;
        for _ in 0..MAX_STEPS {
            let beats = self.0.load(Ordering::Relaxed);
            if let Ok(answer) = timeout(STEP, &mut answer).await {
                return Some(answer);
            }
            silent_steps += 1;
            if self.0.load(Ordering::Relaxed) != beats || suspend::is_under_way() {
                silent_steps = 0;
            }
            if STEP * silent_steps >= patience || has_failed() {
                break;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{Instant, advance, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_silent_store_is_given_up_soon_and_a_busy_one_late() {
        let pulse = Pulse::default();
        let busy = async {
            loop {
                sleep(PATIENCE / 2).await;
                pulse.beat();
            }
        };
        let start = Instant::now();
        assert_eq!(
            pulse.wait_for(pending::<()>(), PATIENCE, || false).await,
            None
        );
        assert_eq!(start.elapsed(), PATIENCE);
        assert_eq!(pulse.wait_for(busy, PATIENCE, || false).await, None::<()>);
        assert_eq!(start.elapsed(), PATIENCE + STEP * MAX_STEPS);
    }

    #[tokio::test(start_paused = true)]
    async fn the_time_for_which_the_process_was_stopped_is_not_the_stores_silence() {
        let stopped = PATIENCE * 10;
        let pulse = Pulse::default();
        let answer = pulse.wait_for(sleep(stopped + STEP), PATIENCE, || false);
        assert_eq!(tokio::join!(answer, advance(stopped)).0, Some(()));
    }
}
