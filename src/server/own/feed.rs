//! Tells each `run --proxy` of its own requests as they are decided.
//!
//! Every connection of such a run starts by asking for [`RUN_PAGE`]. The first to reach this process
//! becomes the run's feed, and each later one is marked as the run's and goes on as any other. So a
//! run behind a load balancer ends up with one feed from each replica that serves it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::event::{Brief, Event};
use super::lines::{line_of, streaming};
use crate::http::{Body, Host, Response, ResponseHead, Size};
use crate::pipeline::{Peer, RemoteRun};
use crate::rules::decision::{Decision, Observer, Observers, Unfinished};
use crate::server::Proxy;

pub const RUN_PAGE: &str = "/own/run";

/// The most bytes of events that wait for a run to read them.
const MAX_BACKLOG: usize = 1024 * 1024;
/// An empty line this often keeps a load balancer from closing a quiet feed.
const HEARTBEAT: Duration = Duration::from_secs(20);
const MAX_ID: usize = 64;

/// The run that a connection belongs to.
#[derive(Clone, Deserialize, Eq, Hash, PartialEq, Serialize)]
pub struct RunQuery {
    /// What the record shows.
    pub id: String,
    /// Random, and never shown, so that knowing a run's id opens nothing.
    pub key: String,
    /// Whether the feed also has each decision in words.
    pub is_verbose: bool,
}

/// The runs that listen to this process. Each holds a connection, which bounds their number.
#[derive(Clone, Default)]
pub struct Feeds(Arc<Mutex<HashMap<FeedKey, Arc<Sender>>>>);

/// The client's name, and its run.
type FeedKey = (Arc<str>, RunQuery);

struct Sender {
    lines: mpsc::UnboundedSender<Bytes>,
    backlog: Arc<AtomicUsize>,
    has_overflowed: AtomicBool,
    is_verbose: bool,
}

struct Receiver {
    lines: mpsc::UnboundedReceiver<Bytes>,
    backlog: Arc<AtomicUsize>,
    stopping: CancellationToken,
    /// `None` once no further connection may join.
    listing: Option<Listing>,
}

/// Keeps a feed in [`Feeds`] until it is dropped.
struct Listing(Feeds, FeedKey);

/// The observer of one connection. The last of its decisions and bodies drops it.
struct Follower(Arc<Sender>);

impl RunQuery {
    pub fn is_valid(&self) -> bool {
        let is_plain = |text: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
            (8..=MAX_ID).contains(&text.len()) && text.bytes().all(is_allowed)
        };
        is_plain(&self.id) && is_plain(&self.key)
    }
}

/// The run's feed, or if it has one here already, a 204 that marks the connection as the run's.
pub fn join(proxy: &Proxy, peer: &mut Peer, client: Arc<str>, run: RunQuery) -> Response {
    let id: Arc<str> = run.id.as_str().into();
    let mut feeds = proxy.feeds.0.lock();
    let vacant = match feeds.entry((client.clone(), run)) {
        Entry::Vacant(vacant) => vacant,
        Entry::Occupied(feed) => {
            let follower = Arc::new(Follower(feed.get().clone()));
            let observers: Observers = vec![proxy.context.observer.clone(), follower];
            let observer = Arc::new(observers);
            peer.run = Some(Box::new(RemoteRun { id, observer }));
            let head = ResponseHead::new(StatusCode::NO_CONTENT);
            return Response::new(head, Body::empty(Size::Absent));
        }
    };
    let (sender, lines) = mpsc::unbounded_channel();
    let receiver = Receiver {
        lines,
        backlog: Arc::default(),
        stopping: peer.stopping.clone(),
        listing: Some(Listing(proxy.feeds.clone(), vacant.key().clone())),
    };
    let sender = Arc::new(Sender {
        lines: sender,
        backlog: receiver.backlog.clone(),
        has_overflowed: AtomicBool::new(false),
        is_verbose: vacant.key().1.is_verbose,
    });
    let max_wait = proxy.config().pace.max_wait;
    vacant.insert(sender).send(&Event::Started { max_wait });
    drop(feeds);
    proxy.context.observer.run_started(&id, &client);
    streaming(stream::unfold(receiver, |mut receiver| async {
        Some((receiver.next().await?, receiver))
    }))
}

impl Sender {
    fn send(&self, event: &Event) {
        let line = if self.backlog.load(Relaxed) < MAX_BACKLOG {
            line_of(event)
        } else if !self.has_overflowed.swap(true, Relaxed) {
            line_of(&Event::Overflow)
        } else {
            return;
        };
        self.backlog.fetch_add(line.len(), Relaxed);
        // It fails only if the run has left.
        let _ = self.lines.send(line);
    }
}

impl Receiver {
    /// At shutdown it goes on until the run's connections have ended, so their refusals are told.
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            tokio::select! {
                line = self.lines.recv() => {
                    let line = line?;
                    self.backlog.fetch_sub(line.len(), Relaxed);
                    return Some(line);
                }
                () = self.stopping.cancelled(), if self.listing.is_some() => self.listing = None,
                () = sleep(HEARTBEAT) => return Some("\n".into()),
            }
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Observer for Follower {
    fn decided(&self, decision: &Decision) {
        if self.0.is_verbose {
            self.0.send(&Event::said(decision));
        }
        self.0.send(&Event::Decided(Brief::of(decision)));
    }

    fn amended(&self, decision: &Decision) {
        self.0.send(&Event::Amended(Brief::of(decision)));
    }

    fn unfinished(&self, host: &Host, what: Unfinished) {
        self.0.send(&Event::Unfinished {
            host: host.to_string(),
            is_handshake: what == Unfinished::Handshake,
        });
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.send(&Event::Closed);
    }
}
