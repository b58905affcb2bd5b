//! A stream that is read a little at a time.
//!
//! h2 reads for as long as there is input, and queues what it finds. Flow control bounds only the
//! data, so a flood of other frames must be interrupted for the queue to be emptied.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::http::Stream;

const BYTES_PER_TURN: usize = 64 * 1024;

/// A stream whose reader has to yield after each [`BYTES_PER_TURN`].
pub struct Metered {
    stream: Box<dyn Stream>,
    read_this_turn: usize,
}

impl Metered {
    pub fn new(stream: impl Stream) -> Self {
        Self {
            stream: Box::new(stream),
            read_this_turn: 0,
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read_so_far = std::mem::take(&mut self.read_this_turn);
        if read_so_far >= BYTES_PER_TURN {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let room = buf.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.read_this_turn = read_so_far + room - buf.remaining();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
