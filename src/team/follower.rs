//! Hears of a run's decisions from a team's proxy, and counts them as a proxy of the run's own would.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Asked, PATIENCE, TeamProxy, next_value};
use crate::failure::Failure;
use crate::http::{Host, Stream};
use crate::launch::{Summary, Tally, new_run_id};
use crate::rules::observer::{Observer, Unfinished};
use crate::rules::proxy_url::ProxyUrl;
use crate::server::own::{Event, RUN_PAGE, RunQuery, target_of, with_tag};
use crate::text::hex;
use crate::upstream::within;

/// More than a team has replicas.
const MAX_FEEDS: usize = 64;
/// How many connections are opened to find replicas, for each that has been found.
const TRIES_PER_FEED: usize = 8;
const TRIES_AT_ONCE: usize = 4;
const LAST_EVENTS_WITHIN: Duration = Duration::from_secs(5);

pub struct Follower {
    proxy: Arc<TeamProxy>,
    run: RunQuery,
    tally: Tally,
    state: watch::Sender<State>,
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

impl Follower {
    /// Gives the run an id, by which the proxy knows it from here on.
    pub async fn start(proxy: Arc<TeamProxy>, is_verbose: bool) -> Result<Arc<Self>, Failure> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| Failure::other(error.to_string()))?;
        let follower = Arc::new(Self {
            proxy,
            run: RunQuery {
                id: new_run_id(),
                key: hex(&key),
                is_verbose,
            },
            tally: Tally::default(),
            state: watch::Sender::default(),
        });
        let joined = within(PATIENCE, follower.join()).await;
        joined.map_err(|error| follower.proxy.unusable(&error))?;
        Ok(follower)
    }

    /// The proxy's own URL, with which a command's connections show that they are this run's.
    pub fn tagged_url(&self) -> ProxyUrl {
        with_tag(&self.proxy.url, &self.run)
    }

    /// Gets a feed from each replica that a load balancer may give the command's own connections to.
    pub async fn find_replicas(self: &Arc<Self>) -> io::Result<()> {
        let wanted = || self.state.borrow().feeds.max(1) * TRIES_PER_FEED;
        let mut tries = 0;
        while tries < wanted() {
            try_join_all((0..TRIES_AT_ONCE).map(|_| within(PATIENCE, self.join()))).await?;
            tries += TRIES_AT_ONCE;
        }
        Ok(())
    }

    /// Asks the replicas again once a command with the tagged URL has ended.
    ///
    /// A new one then says whether it served the run. And each feed tells of these connections'
    /// ends after all that it had to tell before, which the summary therefore waits for.
    pub async fn catch_up(self: &Arc<Self>) {
        if let Err(error) = self.find_replicas().await {
            self.note_blind_spot(format!("the proxy could not be asked at the end: {error}"));
        }
    }

    /// The summary once the command has ended, and why it may be incomplete.
    pub async fn finish(&self, is_captured: bool) -> (Summary, Option<String>) {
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

    /// A marked connection. One that reaches a replica first becomes its feed, and another is opened.
    pub(super) async fn join(self: &Arc<Self>) -> io::Result<Box<dyn Stream>> {
        let target = target_of(RUN_PAGE, &self.run);
        for _ in 0..MAX_FEEDS {
            let asked = self.proxy.ask(&target).await?;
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
            Event::Opened => self.state.send_modify(|state| state.marked += 1),
            Event::Missed => {
                self.note_blind_spot("a replica served the run before it was followed".into());
            }
            Event::Closed => self.state.send_modify(|state| state.closed += 1),
            Event::Overflow => {
                self.note_blind_spot("decisions came faster than they could be read".into());
            }
        }
        Some(())
    }

    /// Keeps the first cause.
    pub(super) fn note_blind_spot(&self, cause: String) {
        self.state.send_modify(|state| {
            state.blind_spot.get_or_insert(cause);
        });
    }
}
