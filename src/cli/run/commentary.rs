//! What `run` says while its command works: refusals, and that a long silence is only the pace.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::log;
use crate::rules::decision::Decision;
use crate::rules::observer::Observer;
use crate::text::duration;

const NOTE_AT_MOST_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Commentary {
    last_note: Mutex<Option<Instant>>,
}

impl Observer for Commentary {
    fn decided(&self, decision: &Decision) {
        let line = || decision.in_words(&decision.url().unwrap_or("a request".into()));
        match decision.refusal() {
            Some(_) => tracing::warn!("{}", line()),
            None => tracing::info!("{}", line()),
        }
    }

    fn amended(&self, decision: &Decision) {
        log::warn_of_cut(decision);
    }

    fn held(&self, so_far: &Decision) {
        let mut last_note = self.last_note.lock();
        if let (Some(target), Some(forecast)) = (&so_far.target, so_far.forecast)
            && last_note.is_none_or(|last| last.elapsed() >= NOTE_AT_MOST_EVERY)
        {
            *last_note = Some(Instant::now());
            let why = if forecast.is_outside_hours {
                format!("whose hours open in {}", duration(forecast.next_turn))
            } else if forecast.next_turn > forecast.gap {
                format!(
                    "which asked for a pause of {}",
                    duration(forecast.next_turn)
                )
            } else if forecast.gap.is_zero() {
                "which is still busy with earlier ones".into()
            } else {
                format!("which gets one every {}", duration(forecast.gap))
            };
            tracing::warn!(
                "requests are waiting their turn at {}, {why}",
                target.origin.host
            );
        }
    }
}
