//! Finds out whether `assets = "with-page"` would have helped a run.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use crate::rules::decision::{Decision, Ending};
use crate::rules::observer::{LONG_HOLD, Observer};
use crate::rules::refusal::Reason;
use crate::rules::visit::Part;
use crate::text::count_of;

/// Counts the files of a browser's pages that the gap between pages held up for long, or kept from it.
#[derive(Default)]
pub struct SlowedFiles(AtomicI64);

impl Observer for SlowedFiles {
    fn decided(&self, decision: &Decision) {
        if let Some(Part::SlowedFile(gap)) = decision.visit
            && suffered_from(gap, decision)
        {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl SlowedFiles {
    /// The summary's line, if there were any.
    pub fn advice(&self) -> Option<String> {
        let count = self.0.load(Ordering::Relaxed);
        (count > 0).then(|| {
            format!(
                "{} of a browser's pages came late or never, since each waits its turn like a page. To count a page and \
                 its files as one visit, add --assets-with-page.",
                count_of(count, "file")
            )
        })
    }
}

/// A wait for hours, or for a turn that is more than a gap away, would have been the same.
fn suffered_from(gap: Duration, decision: &Decision) -> bool {
    let was_queued = decision
        .forecast
        .is_some_and(|forecast| !forecast.is_outside_hours && forecast.next_turn <= gap);
    match &decision.ending {
        Ending::Allowed(_) => was_queued && decision.wait >= LONG_HOLD,
        Ending::Abandoned => was_queued,
        Ending::Refused(_, refusal) => {
            matches!(refusal.reason, Reason::WaitTooLong | Reason::QueueFull)
                && refusal.retry_after <= Some(gap)
        }
    }
}
