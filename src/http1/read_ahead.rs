//! A disconnect shows only behind all that was sent before it: a body, a pipelined request, a stray
//! CRLF. So a request that waits reads on, within a budget.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::BytesMut;

use super::wire::Wire;
use crate::http::Stream;

/// A body of 1 MiB, with room for chunked framing.
const MAX_AHEAD: usize = 1280 * 1024;
const MAX_AHEAD_IN_ALL: usize = 256 * 1024 * 1024;

static AHEAD_IN_ALL: AtomicUsize = AtomicUsize::new(0);

/// One connection's part of the budget.
#[derive(Default)]
pub struct ReadAhead(usize);

impl ReadAhead {
    /// Ready once the peer has closed, or half-closed, the stream.
    pub fn poll_gone(&mut self, cx: &mut Context<'_>, wire: &mut Wire<impl Stream>) -> Poll<()> {
        // With nothing held, one read is always allowed, so that a full budget blinds no GET.
        while wire.inbox.is_empty()
            || (wire.inbox.len() <= MAX_AHEAD
                && AHEAD_IN_ALL.load(Ordering::Relaxed) <= MAX_AHEAD_IN_ALL)
        {
            if ready!(wire.poll_fill(cx)).is_err() {
                return Poll::Ready(());
            }
            self.count(self.0.max(wire.inbox.len()));
        }
        Poll::Pending
    }

    /// Gives back the memory of what has been used since, once that is worth a copy of the rest.
    pub fn settle(&mut self, inbox: &mut BytesMut) {
        if inbox.len() * 2 < self.0 {
            *inbox = inbox[..].into();
            self.count(inbox.len());
        }
    }

    fn count(&mut self, held: usize) {
        if held != self.0 {
            AHEAD_IN_ALL.fetch_add(held, Ordering::Relaxed);
            AHEAD_IN_ALL.fetch_sub(std::mem::replace(&mut self.0, held), Ordering::Relaxed);
        }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.count(0);
    }
}
