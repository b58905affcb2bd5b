//! A client's stream, which can be read ahead of hyper.
//!
//! hyper misses a disconnect while any bytes are unread: a body, a pipelined request, a stray
//! CRLF. So a waiting request reads on, beneath hyper, to see whether the stream ends.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_rustls::server::TlsStream;

use crate::socket::Socket;

/// A body of 1 MiB, with room for chunked framing.
const MAX_AHEAD: usize = 1280 * 1024;
const MAX_AHEAD_IN_ALL: usize = 256 * 1024 * 1024;
/// A client that reads nothing for this long is disconnected.
const MAX_WRITE_STALL: Duration = Duration::from_secs(300);

static AHEAD_IN_ALL: AtomicUsize = AtomicUsize::new(0);

pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin + 'static {
    /// Makes closing look like a failure, and not like the end of a body.
    fn reset_on_close(&self);
}

impl Transport for Socket {
    fn reset_on_close(&self) {
        let _ = socket2::SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
    }
}

impl Transport for TlsStream<ClientIo> {
    fn reset_on_close(&self) {
        self.get_ref().0.reset_on_close();
    }
}

/// Clones share the stream. All are used from the connection's one task.
#[derive(Clone)]
pub struct ClientIo(Arc<Mutex<Shared>>);

struct Shared {
    stream: Box<dyn Transport>,
    ahead: VecDeque<u8>,
    has_ended: bool,
    write_stall: Option<Pin<Box<Sleep>>>,
    /// How many requests have an [`InHand`].
    in_hand: usize,
    /// Whether a flush has ended since the last of them did.
    is_flushed: bool,
}

/// Lasts from a request's head to the end of its answer.
pub struct InHand(ClientIo);

impl Drop for InHand {
    fn drop(&mut self) {
        let mut shared = self.0.lock();
        shared.in_hand -= 1;
        shared.is_flushed = false;
    }
}

impl ClientIo {
    pub fn new(stream: impl Transport) -> Self {
        let shared = Shared {
            stream: Box::new(stream),
            ahead: VecDeque::new(),
            has_ended: false,
            write_stall: None,
            in_hand: 0,
            is_flushed: false,
        };
        Self(Arc::new(Mutex::new(shared)))
    }

    pub fn take_in_hand(&self) -> InHand {
        self.lock().in_hand += 1;
        InHand(self.clone())
    }

    /// Whether every answer has been written out. hyper flushes only once it holds nothing.
    pub fn is_quiet(&self) -> bool {
        let shared = self.lock();
        shared.in_hand == 0 && shared.is_flushed
    }

    /// Ready once the client has closed, or half-closed, the stream.
    pub fn poll_gone(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut shared = self.lock();
        while !shared.has_ended {
            // With nothing held, one read is always allowed, so that a full budget blinds no GET.
            let in_all = AHEAD_IN_ALL.load(Ordering::Relaxed);
            if shared.ahead.len() > MAX_AHEAD
                || (in_all > MAX_AHEAD_IN_ALL && !shared.ahead.is_empty())
            {
                return Poll::Pending;
            }
            ready!(shared.poll_read_ahead(cx));
            // hyper may be waiting for the very bytes that were just taken from the socket.
            cx.waker().wake_by_ref();
        }
        Poll::Ready(())
    }

    pub async fn is_gone(&self) -> bool {
        poll_fn(|cx| Poll::Ready(self.poll_gone(cx).is_ready())).await
    }

    /// The next byte, left unread. `None` at the end of the stream.
    pub async fn peek(&self) -> Option<u8> {
        poll_fn(|cx| {
            let mut shared = self.lock();
            if shared.ahead.is_empty() && !shared.has_ended {
                ready!(shared.poll_read_ahead(cx));
            }
            Poll::Ready(shared.ahead.front().copied())
        })
        .await
    }

    /// Puts back bytes that were read but not used.
    pub fn unread(&self, bytes: &[u8]) {
        AHEAD_IN_ALL.fetch_add(bytes.len(), Ordering::Relaxed);
        let ahead = &mut self.lock().ahead;
        ahead.extend(bytes);
        ahead.rotate_right(bytes.len());
    }

    pub fn reset_on_close(&self) {
        self.lock().stream.reset_on_close();
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn poll_read_ahead(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut space = [MaybeUninit::uninit(); 16 * 1024];
        let mut buf = ReadBuf::uninit(&mut space);
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buf));
        self.has_ended = result.is_err() || buf.filled().is_empty();
        AHEAD_IN_ALL.fetch_add(buf.filled().len(), Ordering::Relaxed);
        self.ahead.extend(buf.filled());
        Poll::Ready(())
    }

    fn write<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut dyn Transport>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Poll::Ready(result) = write(Pin::new(&mut *self.stream), cx) {
            self.write_stall = None;
            return Poll::Ready(result);
        }
        ready!(
            self.write_stall
                .get_or_insert_with(|| Box::pin(sleep(MAX_WRITE_STALL)))
                .as_mut()
                .poll(cx)
        );
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        AHEAD_IN_ALL.fetch_sub(self.ahead.len(), Ordering::Relaxed);
    }
}

impl AsyncRead for ClientIo {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let shared = &mut *self.lock();
        if shared.ahead.is_empty() {
            return if shared.has_ended {
                Poll::Ready(Ok(()))
            } else {
                Pin::new(&mut shared.stream).poll_read(cx, buf)
            };
        }
        let (front, _) = shared.ahead.as_slices();
        let count = front.len().min(buf.remaining());
        buf.put_slice(&front[..count]);
        shared.ahead.drain(..count);
        AHEAD_IN_ALL.fetch_sub(count, Ordering::Relaxed);
        if shared.ahead.is_empty() {
            shared.ahead = VecDeque::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.lock().write(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.lock().write(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A socket's flush always succeeds, which says nothing about a stall.
        let shared = &mut *self.lock();
        let flushed = Pin::new(&mut shared.stream).poll_flush(cx);
        shared.is_flushed = flushed.is_ready();
        flushed
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.lock().stream).poll_shutdown(cx)
    }
}
