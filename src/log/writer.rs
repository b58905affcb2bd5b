//! Writes lines from a thread of its own, so that a stderr that nobody reads stops no request.

use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::line;

const MAX_PENDING: usize = 8 * 1024 * 1024;
/// Lets lines gather under load, which saves a wake-up and a write for each.
const GATHER_FOR: Duration = Duration::from_millis(10);
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

struct Pending {
    lines: String,
    dropped: u64,
    /// Whether the thread has lines in hand, or will look for more without being woken.
    is_busy: bool,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending {
    lines: String::new(),
    dropped: 0,
    is_busy: false,
});
static CHANGED: Condvar = Condvar::new();

pub fn start() {
    std::thread::spawn(move || {
        let mut batch = String::new();
        loop {
            let dropped = take_batch(&mut batch);
            if dropped > 0 {
                batch += &line::of_warning(
                    super::config().format,
                    &format!("{dropped} log lines were dropped because stderr is read too slowly"),
                );
            }
            let _ = std::io::stderr().write_all(batch.as_bytes());
            batch.clear();
            std::thread::sleep(GATHER_FOR);
        }
    });
}

pub fn push(line: &str) {
    let mut pending = lock();
    if pending.lines.len() >= MAX_PENDING {
        pending.dropped += 1;
        return;
    }
    pending.lines.push_str(line);
    if !std::mem::replace(&mut pending.is_busy, true) {
        CHANGED.notify_all();
    }
}

/// Waits a moment for every line to be written.
pub fn flush() {
    drop(CHANGED.wait_timeout_while(lock(), FLUSH_WITHIN, |pending| pending.is_busy));
}

/// Waits for lines, and returns how many were dropped after them.
fn take_batch(batch: &mut String) -> u64 {
    let mut pending = lock();
    while pending.lines.is_empty() {
        pending.is_busy = false;
        CHANGED.notify_all();
        pending = CHANGED
            .wait(pending)
            .unwrap_or_else(PoisonError::into_inner);
    }
    std::mem::swap(&mut pending.lines, batch);
    std::mem::take(&mut pending.dropped)
}

fn lock() -> MutexGuard<'static, Pending> {
    PENDING.lock().unwrap_or_else(PoisonError::into_inner)
}
