//! The shared record of when a request's bodies last moved.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// The progress of one exchange with a site. The next waiter reads it, so a stall needs no timer.
#[derive(Debug)]
pub struct Progress(Mutex<State>);

#[derive(Debug)]
struct State {
    moved_at: Instant,
    is_uploading: bool,
}

impl Progress {
    pub fn new(has_upload: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            moved_at: now(),
            is_uploading: has_upload,
        })))
    }

    /// Notes that something has moved, and returns the time.
    pub fn touch(&self) -> Instant {
        let now = now();
        self.0.lock().moved_at = now;
        now
    }

    pub fn end_upload(&self) {
        self.touch();
        self.0.lock().is_uploading = false;
    }

    pub fn is_uploading(&self) -> bool {
        self.0.lock().is_uploading
    }

    pub fn last_moved(&self) -> Instant {
        self.0.lock().moved_at
    }
}

/// Tokio's clock, which tests can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
