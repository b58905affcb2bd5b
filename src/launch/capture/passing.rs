//! The channel from inside: the sockets, and then silence if the command started.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use socket2::Socket;

/// What is opened inside the captured network, and used outside it.
pub struct Descriptors {
    pub dns: UdpSocket,
    /// This and `counters` only serve to name dead ends, so a system may forbid them.
    pub answers: Option<Socket>,
    pub counters: Option<File>,
    pub listeners: Vec<TcpListener>,
}

pub fn send(channel: &UnixStream, descriptors: &Descriptors) -> io::Result<()> {
    let optional = [
        descriptors.answers.as_ref().map(AsRawFd::as_raw_fd),
        descriptors.counters.as_ref().map(AsRawFd::as_raw_fd),
    ];
    let are_present = optional.map(|descriptor| u8::from(descriptor.is_some()));
    let all: Vec<_> = std::iter::once(descriptors.dns.as_raw_fd())
        .chain(optional.into_iter().flatten())
        .chain(descriptors.listeners.iter().map(AsRawFd::as_raw_fd))
        .collect();
    sendmsg::<()>(
        channel.as_raw_fd(),
        &[IoSlice::new(&are_present)],
        &[ControlMessage::ScmRights(&all)],
        MsgFlags::empty(),
        None,
    )?;
    Ok(())
}

pub fn send_failure(mut channel: &UnixStream) {
    let _ = channel.write_all(b"f");
}

/// `None` if the command was not started.
pub fn receive(mut channel: UnixStream) -> io::Result<Option<Descriptors>> {
    let mut are_present = [0; 2];
    let mut space = nix::cmsg_space!([RawFd; 253]);
    let mut data = [IoSliceMut::new(&mut are_present)];
    let message = recvmsg::<()>(
        channel.as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;
    let Some(ControlMessageOwned::ScmRights(all)) = message.cmsgs()?.next() else {
        return Ok(None);
    };
    // SAFETY: recvmsg has just opened these descriptors, and nothing else owns them.
    let mut all = all
        .into_iter()
        .map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) });
    let dns = all.next();
    let [answers, counters] = are_present.map(|flag| if flag == 1 { all.next() } else { None });
    let received = dns.map(|dns| Descriptors {
        dns: dns.into(),
        answers: answers.map(Socket::from),
        counters: counters.map(File::from),
        listeners: all.map(TcpListener::from).collect(),
    });
    // A successful exec closes the channel.
    let has_started = channel.read(&mut [0])? == 0;
    Ok(received.filter(|_| has_started))
}
