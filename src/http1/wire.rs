//! One end of an HTTP/1 connection: a stream, with what has come from it and what is to go to it.
//!
//! It holds no buffer while it is idle. Everything is polled, so that one task can drive both
//! directions of two wires.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::poll_proceed;
use tokio_util::io::poll_read_buf;

use crate::http1::{Decoder, Malformed, Piece};

const SMALL_READ: usize = 16 * 1024;
/// Bounds what is buffered of a body.
const LARGE_READ: usize = 256 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub struct Wire<S> {
    pub stream: S,
    pub inbox: BytesMut,
    pub outbox: BytesMut,
    /// Set whenever bytes arrive.
    pub has_received: bool,
    /// Set whenever the stream takes some of the outbox.
    pub has_sent: bool,
    /// Under TLS a read of nothing is the peer's close_notify, which no later fault undoes.
    pub is_tls: bool,
    has_ended: bool,
    /// A socket tells only the next call, be it a write, and from then on reads as if closed in order.
    was_reset: bool,
    needs_flush: bool,
    read_size: usize,
}

/// Why a message could not be read.
#[derive(Debug)]
pub enum Broken {
    Malformed(Malformed),
    Closed,
    Failed(io::Error),
}

impl<S: Stream> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            has_received: false,
            has_sent: false,
            is_tls: false,
            has_ended: false,
            was_reset: false,
            needs_flush: false,
            read_size: SMALL_READ,
        }
    }

    /// Reads until `parse` has taken something out of the inbox.
    pub fn poll_parse<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut parse: impl FnMut(&mut BytesMut) -> Result<Option<T>, Malformed>,
    ) -> Poll<Result<T, Broken>> {
        loop {
            if let Some(parsed) = parse(&mut self.inbox).map_err(Broken::Malformed)? {
                return Poll::Ready(Ok(parsed));
            }
            ready!(self.poll_fill(cx))?;
        }
    }

    /// One read may bring thousands of tiny chunks, so each piece counts against the task's budget.
    pub fn poll_piece(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Decoder,
    ) -> Poll<Result<Piece, Broken>> {
        let turn = ready!(poll_proceed(cx));
        let piece = ready!(self.poll_parse(cx, |inbox| body.next(inbox)));
        turn.made_progress();
        match piece {
            Err(Broken::Closed) if body.ends_at_close() => {
                Poll::Ready(Ok(Piece::End(Default::default())))
            }
            piece => Poll::Ready(piece),
        }
    }

    /// Adds at least one byte to the inbox.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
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
                Err(Broken::Closed)
            }
            // Many peers close without TLS's close_notify. HTTP's framing still shows a cut.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                self.was_reset = true;
                Err(Broken::Failed(error))
            }
            _ => Err(self.ending()),
        })
    }

    /// Writes out the whole outbox.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let written = ready!(self.poll_write_all(cx));
        // A broken pipe follows a close that was in order.
        self.was_reset |= written
            .as_ref()
            .is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe);
        Poll::Ready(written)
    }

    pub fn is_drained(&self) -> bool {
        self.outbox.is_empty() && !self.needs_flush
    }

    fn ending(&self) -> Broken {
        if self.was_reset {
            Broken::Failed(io::ErrorKind::ConnectionReset.into())
        } else {
            Broken::Closed
        }
    }

    fn poll_write_all(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.outbox))?;
            match count {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                _ if count == self.outbox.len() => self.outbox = BytesMut::new(),
                _ => self.outbox.advance(count),
            }
            (self.has_sent, self.needs_flush) = (true, true);
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            (self.has_sent, self.needs_flush) = (true, false);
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

impl fmt::Display for Broken {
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
            assert_eq!(matches!(end, Err(Broken::Closed)), is_in_order, "{fault}");
        }
    }
}
