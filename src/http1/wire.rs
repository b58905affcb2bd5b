//! One end of an HTTP/1 connection: a stream, with what has come from it and what is to go to it.
//!
//! It holds no buffer while it is idle. Everything is polled, so that one task can drive both
//! directions at once.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;
use tokio_util::io::{poll_read_buf, poll_write_buf};

use super::codec::{Decoder, Malformed};
use crate::http::{Frame, Stream};

const SMALL_READ: usize = 16 * 1024;
/// Bounds what is buffered of a body.
const LARGE_READ: usize = 256 * 1024;

/// Fewer bytes than this are cheaper to copy than to write apart.
const WORTH_COPYING: usize = 16 * 1024;

/// A stream with its buffers. Outside HTTP/1 it is only a stream, which starts with the inbox.
pub struct Wire<S> {
    pub(super) stream: S,
    pub(super) inbox: BytesMut,
    pub(super) outbox: BytesMut,
    /// Data that is written behind the outbox, without a copy.
    attached: Bytes,
    /// Set whenever bytes arrive.
    pub(super) has_received: bool,
    /// Under TLS a read of nothing is the peer's close_notify, which no later fault undoes.
    pub(super) is_tls: bool,
    /// Whether TLS ended without that, as it does when the peer dies.
    pub(super) lacks_close_notify: bool,
    has_ended: bool,
    /// A socket tells only the next call, be it a write, and from then on reads as if closed in order.
    was_reset: bool,
    needs_flush: bool,
    read_size: usize,
}

/// Why a message could not be read.
#[derive(Debug)]
pub enum ReadError {
    Malformed(Malformed),
    Closed,
    Failed(io::Error),
}

impl<S: Stream> Wire<S> {
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            has_received: false,
            attached: Bytes::new(),
            is_tls: false,
            lacks_close_notify: false,
            has_ended: false,
            was_reset: false,
            needs_flush: false,
            read_size: SMALL_READ,
        }
    }

    /// Reads until `parse` has taken something out of the inbox.
    pub(super) fn poll_parse<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut parse: impl FnMut(&mut BytesMut) -> Result<Option<T>, Malformed>,
    ) -> Poll<Result<T, ReadError>> {
        loop {
            if let Some(parsed) = parse(&mut self.inbox).map_err(ReadError::Malformed)? {
                return Poll::Ready(Ok(parsed));
            }
            ready!(self.poll_fill(cx))?;
        }
    }

    /// One read may bring thousands of tiny chunks, so each frame counts against the task's budget.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Decoder,
    ) -> Poll<Result<Frame, ReadError>> {
        let turn = ready!(poll_proceed(cx));
        let frame = ready!(self.poll_parse(cx, |inbox| body.next(inbox)));
        turn.made_progress();
        match frame {
            Err(ReadError::Closed) if body.ends_at_close() => {
                Poll::Ready(Ok(Frame::End(Default::default())))
            }
            frame => Poll::Ready(frame),
        }
    }

    /// Adds at least one byte to the inbox.
    pub(super) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ReadError>> {
        if self.has_ended {
            return Poll::Ready(Err(self.ending()));
        }
        let Poll::Ready(read) = self.poll_read_more(cx) else {
            if self.inbox.is_empty() {
                self.inbox = BytesMut::new();
            }
            return Poll::Pending;
        };
        self.has_ended = !matches!(read, Ok(1..));
        Poll::Ready(match read {
            Ok(count @ 1..) => {
                self.has_received = true;
                self.read_size = (count * 2).clamp(SMALL_READ, LARGE_READ);
                Ok(())
            }
            Ok(0) if self.is_tls => {
                self.was_reset = false;
                Err(ReadError::Closed)
            }
            // Many peers close without TLS's close_notify. HTTP's framing still shows a cut.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                self.was_reset = true;
                Err(ReadError::Failed(error))
            }
            _ => {
                self.lacks_close_notify = self.is_tls;
                Err(self.ending())
            }
        })
    }

    /// Writes out the whole outbox.
    pub(super) fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let written = ready!(self.poll_write_all(cx));
        // A broken pipe follows a close that was in order.
        self.was_reset |= written
            .as_ref()
            .is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
        Poll::Ready(written)
    }

    /// Adds data to what is to be written. The wire must not be full.
    pub(super) fn queue(&mut self, data: Bytes) {
        if data.len() < WORTH_COPYING {
            self.outbox.extend_from_slice(&data);
        } else {
            self.attached = data;
        }
    }

    /// Whether it must be drained before it takes more.
    pub(super) fn is_full(&self) -> bool {
        !self.attached.is_empty() || self.outbox.len() >= LARGE_READ
    }

    fn ending(&self) -> ReadError {
        if self.was_reset {
            ReadError::Failed(io::ErrorKind::ConnectionReset.into())
        } else {
            ReadError::Closed
        }
    }

    fn poll_write_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut unwritten = (&mut self.outbox).chain(&mut self.attached);
        while unwritten.has_remaining() {
            if ready!(poll_write_buf(
                Pin::new(&mut self.stream),
                cx,
                &mut unwritten
            ))? == 0
            {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.needs_flush = true;
        }
        self.outbox = BytesMut::new();
        self.attached = Bytes::new();
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Most reads bring little or nothing, and then take no more memory than that.
    fn poll_read_more(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let stream = Pin::new(&mut self.stream);
        if self.read_size > SMALL_READ {
            self.inbox.reserve(self.read_size);
            return poll_read_buf(stream, cx, &mut (&mut self.inbox).limit(self.read_size));
        }
        let mut room = [MaybeUninit::uninit(); SMALL_READ];
        let mut room = ReadBuf::uninit(&mut room);
        ready!(stream.poll_read(cx, &mut room))?;
        self.inbox.extend_from_slice(room.filled());
        Poll::Ready(Ok(room.filled().len()))
    }
}

/// For what follows HTTP on it, whose first bytes may be in the inbox already.
impl<S: Stream> AsyncRead for Wire<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.inbox.is_empty() && !self.has_ended {
            self.inbox = BytesMut::new();
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let count = self.inbox.len().min(buf.remaining());
        buf.put_slice(&self.inbox[..count]);
        self.inbox.advance(count);
        Poll::Ready(Ok(()))
    }
}

/// Only once the outbox is drained.
impl<S: Stream> AsyncWrite for Wire<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(fault) => fault.fmt(f),
            Self::Closed => f.write_str("the connection was closed too early"),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::ErrorKind::{self, BrokenPipe, ConnectionReset, TimedOut};

    use super::*;

    struct Failing(ErrorKind);

    impl AsyncWrite for Failing {
        fn poll_write(
            self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            Poll::Ready(Err(self.0.into()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn after_a_failed_write_an_end_counts_only_if_the_peer_meant_it() {
        for (fault, is_tls, is_in_order) in [
            (ConnectionReset, false, false),
            (TimedOut, false, false),
            (BrokenPipe, false, true),
            (ConnectionReset, true, true),
        ] {
            let mut wire = Wire::new(tokio::io::join(tokio::io::empty(), Failing(fault)));
            wire.is_tls = is_tls;
            wire.outbox.extend_from_slice(b"upload");
            assert!(poll_fn(|cx| wire.poll_drain(cx)).await.is_err());
            let end = poll_fn(|cx| wire.poll_fill(cx)).await;
            assert_eq!(
                matches!(end, Err(ReadError::Closed)),
                is_in_order,
                "{fault}"
            );
        }
    }
}
