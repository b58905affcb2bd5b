//! A TCP stream that is counted, and makes fewer and cheaper system calls.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

const BULK: usize = 128 * 1024;
/// rustls asks for one record at a time, however much has arrived.
const RECORD_SIZED: Range<usize> = 8 * 1024..20 * 1024;

static OPEN: AtomicUsize = AtomicUsize::new(0);
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Counts one connection's file descriptor for as long as it lives.
pub struct Descriptor(());

impl Descriptor {
    pub fn count() -> Self {
        OPEN.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// Sets how many all connections together should have.
    pub fn set_limit(limit: usize) {
        LIMIT.store(limit, Ordering::Relaxed);
    }

    /// How many are in use past that limit.
    pub fn excess() -> usize {
        OPEN.load(Ordering::Relaxed)
            .saturating_sub(LIMIT.load(Ordering::Relaxed))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Socket {
    pub stream: TcpStream,
    _descriptor: Descriptor,
    /// Only while a body pours in.
    bulk: Option<BytesMut>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            _descriptor: Descriptor::count(),
            bulk: None,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, bulk, .. } = self.get_mut();
        let room = buf.remaining();
        if let Some(held) = bulk
            .as_mut()
            .filter(|held| !held.is_empty() || room < RECORD_SIZED.end)
        {
            if held.is_empty() {
                held.reserve(BULK);
                let Poll::Ready(read) = tokio_util::io::poll_read_buf(Pin::new(stream), cx, held)
                else {
                    *bulk = None;
                    return Poll::Pending;
                };
                read?;
            }
            let count = held.len().min(room);
            buf.put_slice(&held[..count]);
            held.advance(count);
            return Poll::Ready(Ok(()));
        }
        let read = Pin::new(stream).poll_read(cx, buf);
        *bulk = (buf.remaining() == 0 && RECORD_SIZED.contains(&room)).then(BytesMut::new);
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    /// With `sendmsg`, since `writev` goes through the kernel's file layer.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = bufs {
            return self.poll_write(cx, only);
        }
        let stream = &self.stream;
        loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_io(Interest::WRITABLE, || {
                SockRef::from(stream).send_vectored(bufs)
            }) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn bytes_arrive_in_order_whatever_the_sizes_of_the_reads_and_writes() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut near = Socket::new(
            TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap(),
        );
        let mut far = Socket::new(listener.accept().await.unwrap().0);
        let mut random = fastrand::Rng::with_seed(9309);
        let sent: Vec<u8> = (0..10_000_000).map(|n: u32| (n % 251) as u8).collect();
        let write = async {
            let (first, second) = sent.split_at(1000);
            near.write_all_buf(&mut Buf::chain(first, second))
                .await
                .unwrap();
            near.shutdown().await.unwrap();
        };
        let (mut received, mut space) = (Vec::new(), vec![0; 2 * RECORD_SIZED.end]);
        let read = async {
            while let count @ 1.. = far
                .read(&mut space[..random.usize(1..2 * RECORD_SIZED.end)])
                .await
                .unwrap()
            {
                received.extend_from_slice(&space[..count]);
            }
        };
        tokio::join!(write, read);
        assert!(received == sent);
    }
}
