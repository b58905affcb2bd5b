//! The running counts that the status line shows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::rules::decision::{Decision, Ending};
use crate::rules::observer::Observer;

/// How many requests have ended so far, in each way.
#[derive(Default)]
pub struct Counts {
    answered: AtomicU64,
    refused: AtomicU64,
    failed: AtomicU64,
    abandoned: AtomicU64,
}

impl Observer for Counts {
    fn decided(&self, decision: &Decision) {
        let count = match &decision.ending {
            Ending::Allowed(_) => &self.answered,
            Ending::Refused(_, refusal) if refusal.reason.is_failure() => &self.failed,
            Ending::Refused(..) => &self.refused,
            Ending::Abandoned => &self.abandoned,
        };
        count.fetch_add(1, Relaxed);
    }
}

impl Counts {
    pub fn line(&self, waiting: usize, elapsed: Duration) -> String {
        let seconds = elapsed.as_secs();
        let mut line = format!(
            "crawlgate {}:{:02}:{:02}  {} answered, {waiting} waiting",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            self.answered.load(Relaxed)
        );
        for (count, word) in [
            (&self.refused, "refused"),
            (&self.failed, "failed"),
            (&self.abandoned, "abandoned"),
        ] {
            if let count @ 1.. = count.load(Relaxed) {
                line += &format!(", {count} {word}");
            }
        }
        line
    }
}
