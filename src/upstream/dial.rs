//! Opens a TCP connection to one of a host's addresses.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::http::Stream;
use crate::rules::refusal::{Reason, Refusal};
use crate::socket::{Descriptor, Socket};
use crate::text::duration;

/// The head start of each attempt (RFC 8305 §5), so that broken IPv6 does not use up the time-out.
const HEAD_START: Duration = Duration::from_millis(250);

/// What connections are made on. Tests put one in memory in the place of TCP.
pub trait Network: Send + Sync + 'static {
    /// A stream to whichever of the addresses answers first.
    fn dial<'a>(
        &'a self,
        addresses: &'a [SocketAddr],
        limit: Duration,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

pub struct Tcp;

impl Network for Tcp {
    fn dial<'a>(
        &'a self,
        addresses: &'a [SocketAddr],
        limit: Duration,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move { Ok(Box::new(first_to_answer(addresses, limit).await?) as _) })
    }
}

async fn first_to_answer(addresses: &[SocketAddr], limit: Duration) -> io::Result<Socket> {
    let _descriptor = Descriptor::count();
    let stream = within(limit, race(addresses)).await?;
    stream.set_nodelay(true)?;
    keep_alive(SockRef::from(&stream))?;
    Ok(Socket::new(stream))
}

/// The refusal for a connection that could not be opened. `whom` is its host and port, or the parent.
pub fn not_connected(whom: impl Display, error: &io::Error) -> Refusal {
    let cause = format!("cannot connect to {whom}: {error}");
    if is_overload(error) {
        return Refusal::overloaded(cause);
    }
    Reason::UpstreamConnect.because(cause)
}

/// Whether this machine has run out of something, which is no fault of the peer's.
pub fn is_overload(error: &io::Error) -> bool {
    #[cfg(unix)]
    let codes = [nix::libc::EMFILE, nix::libc::ENFILE, nix::libc::ENOBUFS];
    // WSAEMFILE and WSAENOBUFS.
    #[cfg(not(unix))]
    let codes = [10024, 10055];
    let code = error.raw_os_error();
    error.kind() == io::ErrorKind::OutOfMemory || code.is_some_and(|code| codes.contains(&code))
}

pub async fn within<T>(
    limit: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let too_slow = |_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no answer within {}", duration(limit)),
        )
    };
    timeout(limit, step).await.map_err(too_slow)?
}

/// Makes the system notice a peer that vanished, which would hold a quiet stream open for ever.
pub fn keep_alive(socket: SockRef) -> io::Result<()> {
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

async fn race(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut last_error = io::Error::other("it has no address");
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        tokio::select! {
            ended = attempts.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(unix)]
    fn a_lack_of_descriptors_is_our_overload_and_no_fault_of_the_site() {
        for (code, reason) in [
            (nix::libc::EMFILE, Reason::Overloaded),
            (nix::libc::ECONNREFUSED, Reason::UpstreamConnect),
        ] {
            let error = io::Error::from_raw_os_error(code);
            assert_eq!(not_connected("a.test:80", &error).reason, reason);
        }
    }

    #[tokio::test]
    async fn a_refused_address_gives_way_to_the_next() {
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let open = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [closed.local_addr().unwrap(), open.local_addr().unwrap()];
        let limit = Duration::from_secs(10);
        assert_eq!(
            first_to_answer(&addresses, limit)
                .await
                .unwrap()
                .stream
                .peer_addr()
                .unwrap(),
            addresses[1]
        );
        assert_eq!(
            first_to_answer(&addresses[..1], limit)
                .await
                .err()
                .map(|error| error.kind()),
            Some(io::ErrorKind::ConnectionRefused)
        );
    }
}
