//! A stream to a site, with the leniency that real sites need.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

pub struct SiteIo {
    stream: Box<dyn Stream>,
    /// Set whenever bytes arrive.
    pub has_spoken: Arc<AtomicBool>,
    is_deaf: bool,
}

impl SiteIo {
    pub fn new(stream: impl Stream) -> Self {
        Self { stream: Box::new(stream), has_spoken: Arc::default(), is_deaf: false }
    }

    /// A site may answer, say with 413, and close while the upload still runs. So a failed write
    /// only stops the writing, and the reading side ends the exchange with whatever came.
    fn write<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut dyn Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_deaf {
            match ready!(write(Pin::new(&mut *self.stream), cx)) {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset
                    ) =>
                {
                    self.is_deaf = true;
                    cx.waker().wake_by_ref();
                }
                result => return Poll::Ready(result),
            }
        }
        Poll::Pending
    }
}

impl AsyncRead for SiteIo {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        if buf.filled().len() > before {
            self.has_spoken.store(true, Ordering::Relaxed);
        }
        Poll::Ready(match result {
            // Many sites close without TLS's close_notify. HTTP's framing still shows a cut.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }
}

impl AsyncWrite for SiteIo {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |stream, cx| stream.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, |stream, cx| stream.poll_flush(cx))
    }

    /// Says goodbye if it can, and never waits on a site that has stopped reading.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _ = Pin::new(&mut self.stream).poll_shutdown(cx);
        Poll::Ready(Ok(()))
    }
}
