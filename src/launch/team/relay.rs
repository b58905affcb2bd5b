//! The loopback port through which a command reaches a team's proxy.
//!
//! It adds what no client could: TLS to the proxy, and the run's id on each connection. In return
//! the proxy tells it of the run's decisions, which it counts as a proxy of the run's own would.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::io::{AsyncWriteExt, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Asked, PATIENCE, TeamProxy, next_value};
use crate::failure::Failure;
use crate::http::{Host, Stream};
use crate::launch::{Summary, Tally, new_run_id};
use crate::rules::decision::{Observer, Unfinished};
use crate::server::accept;
use crate::server::own::{Event, RUN_PAGE, RunQuery, target_of};
use crate::text::hex;
use crate::upstream::within;

/// More than a team has replicas.
const MAX_FEEDS: usize = 64;
/// How long the command's connections have to end by themselves, once it has.
const DRAIN_WITHIN: Duration = Duration::from_millis(500);
const LAST_EVENTS_WITHIN: Duration = Duration::from_secs(5);

pub struct Relay {
    proxy: TeamProxy,
    /// What marks a connection as this run's. `None` if the proxy is too old for that.
    run_target: Option<String>,
    tally: Tally,
    state: watch::Sender<State>,
    connections: TaskTracker,
    finished: CancellationToken,
}

#[derive(Default)]
struct State {
    /// The proxy's own, which the summary's advice needs.
    max_wait: Duration,
    feeds: usize,
    /// How many connections the proxy has marked, and how many it has told the end of.
    marked: u64,
    closed: u64,
    /// Why some of the run's requests may not have been counted.
    blind_spot: Option<String>,
}

impl Relay {
    /// With `follows`, the run has an id and a summary, and is known to the proxy from here on.
    pub async fn start(
        proxy: TeamProxy,
        listener: TcpListener,
        follows: bool,
        is_verbose: bool,
    ) -> Result<Arc<Self>, Failure> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| Failure::other(error.to_string()))?;
        let run = RunQuery {
            id: new_run_id(),
            key: hex(&key),
            is_verbose,
        };
        let relay = Arc::new(Self {
            proxy,
            run_target: follows.then(|| target_of(RUN_PAGE, &run)),
            tally: Tally::default(),
            state: watch::Sender::default(),
            connections: TaskTracker::new(),
            finished: CancellationToken::new(),
        });
        if let Some(target) = &relay.run_target {
            let joined = within(PATIENCE, relay.join(target)).await;
            joined.map_err(|error| relay.proxy.unusable(&error))?;
        }
        tokio::spawn(relay.clone().serve(listener));
        Ok(relay)
    }

    /// The summary once the command has ended, and why it may be incomplete.
    pub async fn finish(&self, is_captured: bool) -> (Summary, Option<String>) {
        self.connections.close();
        let _ = timeout(DRAIN_WITHIN, self.connections.wait()).await;
        self.finished.cancel();
        let mut changes = self.state.subscribe();
        let is_told = |state: &State| state.closed >= state.marked;
        let settled = changes.wait_for(|state| is_told(state) || state.feeds == 0);
        let _ = timeout(LAST_EVENTS_WITHIN, settled).await;
        let state = self.state.borrow();
        let untold = "the proxy did not tell how every connection ended";
        let blind_spot = state.blind_spot.clone();
        (
            self.tally.summary(state.max_wait, is_captured),
            blind_spot.or((!is_told(&state)).then(|| untold.into())),
        )
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (client, _) = accept(&listener).await;
            let carry = self.clone().carry(client);
            let finished = self.finished.clone();
            self.connections
                .spawn(finished.run_until_cancelled_owned(carry));
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) {
        let proxy = match self.open().await {
            Ok(proxy) => proxy,
            Err(error) => {
                let cause = format!("a connection to {} failed: {error}", self.proxy.url);
                if self.note_blind_spot(cause.clone()) {
                    tracing::error!("{cause}");
                }
                return;
            }
        };
        let _ = client.set_nodelay(true);
        if splice(&mut client, proxy).await.is_err() {
            // A body that ends with its connection must not pass for a whole one.
            let _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        }
    }

    /// A connection to the proxy, marked as this run's if that can be had.
    async fn open(self: &Arc<Self>) -> io::Result<Box<dyn Stream>> {
        let mut unmarked = None;
        if let Some(target) = &self.run_target {
            match within(PATIENCE, self.join(target)).await {
                Ok(stream) => return Ok(stream),
                Err(error) => unmarked = Some(error),
            }
        }
        // The command then gets the proxy's own answer, such as a 407 or a 503.
        let stream = within(PATIENCE, self.proxy.connect()).await?;
        if let Some(error) = unmarked {
            self.note_blind_spot(format!("a connection went without the run's id: {error}"));
        }
        Ok(stream)
    }

    /// A marked connection. One that reaches a replica first becomes its feed, and another is opened.
    async fn join(self: &Arc<Self>, target: &str) -> io::Result<Box<dyn Stream>> {
        for _ in 0..MAX_FEEDS {
            let asked = self.proxy.ask(target).await?;
            match asked.response.status() {
                StatusCode::NO_CONTENT => {
                    self.state.send_modify(|state| state.marked += 1);
                    return asked.into_stream().await;
                }
                StatusCode::OK if self.state.borrow().feeds < MAX_FEEDS => {
                    self.state.send_modify(|state| state.feeds += 1);
                    tokio::spawn(self.clone().listen(asked));
                }
                _ => return Err(asked.into_error().await),
            }
        }
        Err(io::Error::other("it keeps forgetting this run"))
    }

    async fn listen(self: Arc<Self>, feed: Asked) {
        let mut lines = feed.into_reader();
        // If a feed breaks, the connections that it has not closed show what was missed.
        while let Ok(Some(event)) = next_value(&mut lines).await {
            if self.hear(event).is_none() {
                self.note_blind_spot("the proxy is newer than this crawlgate".into());
            }
        }
        self.state.send_modify(|state| state.feeds -= 1);
    }

    /// `None` if the event is not understood.
    fn hear(&self, event: serde_json::Value) -> Option<()> {
        match serde_json::from_value(event).ok()? {
            Event::Started { max_wait } => {
                self.state.send_modify(|state| state.max_wait = max_wait);
            }
            Event::Decided(brief) => self.tally.decided(&brief.into_decision()?),
            Event::Amended(brief) => self.tally.amended(&brief.into_decision()?),
            Event::Said(line) => tracing::info!("{line}"),
            Event::Unfinished { host, is_handshake } => {
                let what = if is_handshake {
                    Unfinished::Handshake
                } else {
                    Unfinished::Body
                };
                self.tally.unfinished(&Host::parse(&host)?, what);
            }
            Event::Closed => self.state.send_modify(|state| state.closed += 1),
            Event::Overflow => {
                self.note_blind_spot("decisions came faster than they could be read".into());
            }
        }
        Some(())
    }

    /// Keeps the first cause, and returns whether this is it.
    fn note_blind_spot(&self, cause: String) -> bool {
        self.state.send_if_modified(|state| {
            let is_first = state.blind_spot.is_none();
            state.blind_spot.get_or_insert(cause);
            is_first
        })
    }
}

/// Copies both ways. It fails only if the proxy's side breaks off, or the client stops reading it.
async fn splice(client: &mut TcpStream, proxy: Box<dyn Stream>) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_proxy, mut to_proxy) = split(proxy);
    // A proxy that refuses an upload stops reading it, and its answer must still arrive.
    let up = async {
        let _ = copy(&mut from_client, &mut to_proxy).await;
        let _ = to_proxy.shutdown().await;
        Ok(())
    };
    let down = async {
        copy(&mut from_proxy, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}
