//! Tells each `run --proxy` of its own requests as they are decided.
//!
//! Such a run asks for [`RUN_PAGE`]. Its first connection to reach this process becomes its feed, and
//! each later one is marked as the run's and goes on as any other. So a run behind a load balancer
//! ends up with one feed from each replica. A command's own connections are marked by their [`tag`].

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::event::{Brief, Event};
use super::lines::{line_of, streaming};
use super::tag;
use crate::http::{Body, Host, RequestHead, Response, ResponseHead, Size};
use crate::pipeline::{Peer, RemoteRun};
use crate::rules::decision::Decision;
use crate::rules::observer::{Observer, Observers, Unfinished};
use crate::server::Proxy;

pub const RUN_PAGE: &str = "/own/run";

/// The most bytes of events that wait for a run to read them.
const MAX_BACKLOG: usize = 1024 * 1024;
/// An empty line this often keeps a load balancer from closing a quiet feed.
const HEARTBEAT: Duration = Duration::from_secs(20);
const MAX_ID: usize = 64;
const MAX_MISSED: usize = 1024;

/// The run that a connection belongs to.
#[derive(Clone, Deserialize, Eq, PartialEq, Serialize)]
pub struct RunQuery {
    /// What the record shows.
    pub id: String,
    /// Random, and never shown, so that knowing a run's id opens nothing.
    pub key: String,
    /// Whether the feed also has each decision in words.
    pub is_verbose: bool,
}

/// The runs that this process knows of.
#[derive(Clone)]
pub struct Feeds {
    /// Each holds a connection, which bounds their number.
    listening: Arc<Mutex<HashMap<FeedKey, Arc<Sender>>>>,
    /// Those whose tag came while they had no feed here.
    missed: Arc<Cache<FeedKey, ()>>,
}

/// The client's name, and its run's id and key.
type FeedKey = (Arc<str>, String, String);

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

impl Default for Feeds {
    fn default() -> Self {
        Self {
            listening: Arc::default(),
            missed: Arc::new(Cache::new(MAX_MISSED)),
        }
    }
}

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
    let id = run.id.clone();
    let key = (client.clone(), run.id, run.key);
    let mut feeds = proxy.feeds.listening.lock();
    let vacant = match feeds.entry(key.clone()) {
        Entry::Vacant(vacant) => vacant,
        Entry::Occupied(feed) => {
            mark(proxy, peer, &key, feed.get());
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
        is_verbose: run.is_verbose,
    });
    let max_wait = proxy.config().pace.max_wait;
    let sender = vacant.insert(sender);
    sender.send(&Event::Started { max_wait });
    if proxy.feeds.missed.remove(&key).is_some() {
        sender.send(&Event::Missed);
    }
    drop(feeds);
    proxy.context.observer.run_started(&id, &client);
    streaming(stream::unfold(receiver, |mut receiver| async {
        Some((receiver.next().await?, receiver))
    }))
}

/// Settles whether a request is part of a run: only that of its own client, by its tag or its connection.
pub fn find_run(proxy: &Proxy, peer: &mut Peer, head: &mut RequestHead) {
    // A tunnel's requests belong to whoever opened it.
    if peer.inside.is_some() {
        return;
    }
    let tagged = tag::take(&mut head.fields);
    if tagged.is_none() && peer.run.is_none() {
        return;
    }
    let config = proxy.config();
    let client = peer.client(&config, peer.credentials(head).as_ref()).ok();
    let client = client.map(|client| peer.name_as(client));
    if let (Some(run), Some(client)) = (tagged, &client) {
        let is_marked = |known: &RemoteRun| *known.id == run.id && known.client == *client;
        if !peer.run.as_deref().is_some_and(is_marked) {
            mark_by_tag(proxy, peer, (client.clone(), run.id, run.key));
        }
    }
    if let Some(run) = &mut peer.run {
        // A request that is nobody's stays, so that the run learns why it was refused.
        run.is_set_aside = client.is_some_and(|client| client != run.client);
    }
}

fn mark_by_tag(proxy: &Proxy, peer: &mut Peer, key: FeedKey) {
    let feeds = proxy.feeds.listening.lock();
    match feeds.get(&key) {
        Some(feed) => {
            feed.send(&Event::Opened);
            mark(proxy, peer, &key, feed);
        }
        None => proxy.feeds.missed.insert(key, ()),
    }
}

fn mark(proxy: &Proxy, peer: &mut Peer, (client, id, _): &FeedKey, feed: &Arc<Sender>) {
    let follower = Arc::new(Follower(feed.clone()));
    let observers: Observers = vec![proxy.context.observer.clone(), follower];
    peer.run = Some(Box::new(RemoteRun {
        id: id.as_str().into(),
        client: client.clone(),
        is_set_aside: false,
        observer: Arc::new(observers),
    }));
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
        self.0.listening.lock().remove(&self.1);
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
