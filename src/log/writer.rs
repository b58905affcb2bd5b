//! Hands lines to tracing-appender's thread, so that a stderr that nobody reads stops no request.
//!
//! The library bounds its queue in lines, and a line can hold a URL of 64 KiB. So bytes are
//! counted here, as lines enter the queue and as they reach stderr.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

use super::line;

const MAX_PENDING: usize = 8 * 1024 * 1024;
/// The least that a line counts for, so that the queue's own limit is never reached.
const MIN_LINE: usize = 512;
const MAX_BATCH: usize = 64 * 1024;
/// Lets lines gather under load, which saves a wake-up and a write for each.
const GATHER_FOR: Duration = Duration::from_millis(10);
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

/// The bytes that stderr has yet to take.
static PENDING: AtomicUsize = AtomicUsize::new(0);
/// The lines that were dropped since the last warning of it.
static DROPPED: AtomicUsize = AtomicUsize::new(0);

pub fn start() -> Arc<Queue> {
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_PENDING / MIN_LINE)
        .finish(Batch::default());
    // Dropping it would end the thread, and may print to stdout. `flush` does its job.
    std::mem::forget(guard);
    Arc::new(Queue(queue))
}

/// Waits a moment for every line to be written.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_WITHIN;
    while PENDING.load(Ordering::Acquire) > 0 && Instant::now() < deadline {
        sleep(Duration::from_millis(1));
    }
}

/// The end of the queue that takes lines, one in each write.
pub struct Queue(NonBlocking);

impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let reserve = |pending| Some(pending + cost(line)).filter(|&sum| sum <= MAX_PENDING);
        let reserved = PENDING.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve);
        if reserved.is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
            return Ok(line.len());
        }
        self.0.clone().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines that the thread has taken from the queue, and not yet written.
#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    cost: usize,
}

impl Batch {
    fn write_out(&mut self) {
        if let dropped @ 1.. = DROPPED.swap(0, Ordering::Relaxed) {
            let warning =
                format!("{dropped} log lines were dropped because stderr is read too slowly");
            self.text.extend(line::of_warning(&warning).as_bytes());
        }
        let _ = io::stderr().write_all(&self.text);
        self.text.clear();
        PENDING.fetch_sub(std::mem::take(&mut self.cost), Ordering::Release);
    }
}

impl Write for Batch {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.text.extend(line);
        self.cost += cost(line);
        if self.text.len() >= MAX_BATCH {
            self.write_out();
        }
        Ok(line.len())
    }

    /// The thread calls this whenever the queue is empty.
    fn flush(&mut self) -> io::Result<()> {
        self.write_out();
        sleep(GATHER_FOR);
        Ok(())
    }
}

fn cost(line: &[u8]) -> usize {
    line.len().max(MIN_LINE)
}
