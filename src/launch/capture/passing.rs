//! The channel from inside: the sockets, and then silence if the command started.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub fn send(channel: &UnixStream, dns: &UdpSocket, listeners: &[TcpListener]) -> io::Result<()> {
    let sockets: Vec<_> = std::iter::once(dns.as_raw_fd())
        .chain(listeners.iter().map(AsRawFd::as_raw_fd))
        .collect();
    sendmsg::<()>(
        channel.as_raw_fd(),
        &[IoSlice::new(b"s")],
        &[ControlMessage::ScmRights(&sockets)],
        MsgFlags::empty(),
        None,
    )?;
    Ok(())
}

pub fn send_failure(mut channel: &UnixStream) {
    let _ = channel.write_all(b"f");
}

/// `None` if the command was not started.
pub fn receive(mut channel: UnixStream) -> io::Result<Option<(UdpSocket, Vec<TcpListener>)>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 253]));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        channel.as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    let Some(ControlMessageOwned::ScmRights(sockets)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: recvmsg has just opened these descriptors, and nothing else owns them.
    let mut sockets = sockets
        .into_iter()
        .map(|socket| unsafe { OwnedFd::from_raw_fd(socket) });
    let received = sockets
        .next()
        .map(|dns| (dns.into(), sockets.map(TcpListener::from).collect()));
    // A successful exec closes the channel.
    let has_started = channel.read(&mut [0])? == 0;
    Ok(received.filter(|_| has_started))
}
