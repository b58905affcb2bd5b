//! Notices the connections that find no way out of the captured network.
//!
//! They fail at once, so no sample would see them. One to a loopback address, which every name has,
//! is answered by a reset that a raw socket reads. One to any other address has no route, which the
//! network only counts.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use nix::libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

/// The time in which a server of the command's own, such as a browser's driver, may yet start.
const GRACE: Duration = Duration::from_secs(10);
const MAX_ADDRESSES: usize = 20;
/// Offsets in a packet whose IPv4 header has no options, as the kernel's own have none.
const SOURCE_ADDRESS: usize = 12;
const SOURCE_PORT: usize = 20;
const SEQUENCE: usize = 24;
const FLAGS: usize = 33;
const SYN_ACK: u8 = 0x12;
const RST_ACK: u8 = 0x14;

/// Opens, inside the network, a socket that gets each answer to an attempt to connect.
pub fn open_answers() -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP))?;
    let step = |code: u32, if_true, if_false, operand: u32| {
        SockFilter::new(code as u16, if_true, if_false, operand)
    };
    socket.attach_filter(&[
        step(BPF_LD | BPF_B | BPF_ABS, 0, 0, FLAGS as u32),
        step(BPF_JMP | BPF_JEQ, 1, 0, SYN_ACK.into()),
        step(BPF_JMP | BPF_JEQ, 0, 1, RST_ACK.into()),
        step(BPF_RET, 0, 0, FLAGS as u32 + 1),
        step(BPF_RET, 0, 0, 0),
    ])?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Opens the network's counters, which stay readable after its last process has ended.
pub fn open_counters() -> io::Result<File> {
    File::open("/proc/self/net/snmp")
}

/// What one captured network has turned away.
#[derive(Default)]
pub struct DeadEnds {
    /// `None` where raw sockets are forbidden.
    answers: Option<Socket>,
    /// `None` once an address with no route has been reported.
    counters: Option<File>,
    /// Each address that has refused a connection and accepted none since, with the time.
    refused: HashMap<SocketAddrV4, Instant>,
    reported: HashSet<SocketAddrV4>,
    /// The ports that have accepted a connection, and so are no dead end once they close.
    open_ports: HashSet<SocketAddrV4>,
}

/// A connection that led nowhere.
pub enum DeadEnd {
    Refused(SocketAddrV4),
    NoRoute,
}

impl DeadEnds {
    pub fn new(answers: Option<Socket>, counters: Option<File>) -> Self {
        Self {
            answers,
            counters,
            ..Self::default()
        }
    }

    /// Those that are new since the last call. `is_last` gives no server more time to start.
    pub fn take(&mut self, is_last: bool) -> Vec<DeadEnd> {
        self.read_answers();
        let is_due = |_: &_, since: &mut Instant| is_last || since.elapsed() >= GRACE;
        let mut found = Vec::new();
        for (address, _) in self.refused.extract_if(is_due) {
            self.reported.insert(address);
            found.push(DeadEnd::Refused(address));
        }
        let lacked_a_route = |counters: &mut File| count_without_route(counters) > Some(0);
        found.extend(
            self.counters
                .take_if(lacked_a_route)
                .map(|_| DeadEnd::NoRoute),
        );
        found
    }

    fn read_answers(&mut self) {
        let mut packet = [0; FLAGS + 1];
        while let Some(mut answers) = self.answers.as_ref()
            && answers.read(&mut packet).is_ok()
        {
            let four = |at: usize| [0, 1, 2, 3].map(|next| packet[at + next]);
            let port = u16::from_be_bytes([packet[SOURCE_PORT], packet[SOURCE_PORT + 1]]);
            let address = SocketAddrV4::new(Ipv4Addr::from(four(SOURCE_ADDRESS)), port);
            match packet[FLAGS] {
                SYN_ACK => self.note_accepted(address),
                // Only the reset of a port where nothing listens has the number 0 (RFC 9293 §3.10.7.1).
                RST_ACK if four(SEQUENCE) == [0; 4] => self.note_refused(address),
                _ => {}
            }
        }
    }

    fn note_accepted(&mut self, address: SocketAddrV4) {
        self.refused.remove(&address);
        // The command's own servers are on localhost, which has a bounded number of ports.
        if *address.ip() == Ipv4Addr::LOCALHOST {
            self.open_ports.insert(address);
        }
    }

    fn note_refused(&mut self, address: SocketAddrV4) {
        if self.refused.len() + self.reported.len() < MAX_ADDRESSES
            && !self.reported.contains(&address)
            && !self.open_ports.contains(&address)
        {
            self.refused.entry(address).or_insert_with(Instant::now);
        }
    }
}

/// The file's first line names the counters of IPv4, and its second has their values.
fn count_without_route(counters: &mut File) -> Option<u64> {
    counters.rewind().ok()?;
    let text = io::read_to_string(counters).ok()?;
    let mut lines = text.lines().map(str::split_whitespace);
    let column = lines.next()?.position(|name| name == "OutNoRoutes")?;
    lines.next()?.nth(column)?.parse().ok()
}
