//! The queues at this moment: this process's own, joined with what the store holds in force.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};
use serde_json::json;
use tokio::sync::watch;

use super::Admin;
use crate::config::Config;
use crate::http::Host;
use crate::pacing::QueueStatus;
use crate::rules::stop::Stopped;
use crate::store::{Restraint, Restraints, restraints};

/// How long a response waits for a fresh listing before it goes by the last one.
const PATIENCE: Duration = Duration::from_millis(400);
/// After a listing, the store is left alone for this many times as long as that took.
const REST_FACTOR: u32 = 20;

/// One queue's state. Its JSON is part of each host in the API.
#[derive(Clone, Default, Serialize)]
pub struct QueueView {
    /// `None` for a host that this process has not paced, and that nothing restrains.
    pub queue: Option<String>,
    pub delay_ms: Option<i64>,
    pub floor_ms: i64,
    pub waiting: usize,
    pub in_flight: usize,
    pub pause_ms: i64,
    #[serde(serialize_with = "serialize_stops")]
    pub stops: Vec<Stopped>,
    /// One of its hosts. `None` if the store names only the queue.
    #[serde(skip)]
    pub host: Option<Host>,
}

/// The queues as one response sees them.
pub struct Queues<'a> {
    admin: &'a Admin,
    pub config: Arc<Config>,
    /// What the store holds, by the queue's name. `None` if it cannot tell.
    stored: Option<HashMap<String, QueueView>>,
    /// Why the store cannot tell, if there is one.
    pub fault: Option<String>,
}

/// Keeps the latest listing of the store's restraints.
pub struct StoreListings {
    is_listing: AtomicBool,
    latest: watch::Sender<Listing>,
}

struct Listing {
    /// `None` until one has been made, and for `memory`.
    restraints: Option<Result<Restraints, String>>,
    taken_at: Instant,
    next_due: Instant,
}

impl QueueView {
    pub fn needs_a_look(&self) -> bool {
        self.waiting > 0 || self.pause_ms > 0 || !self.stops.is_empty()
    }

    fn of_status(status: QueueStatus) -> Self {
        Self {
            queue: Some(status.key.to_string()),
            delay_ms: status.gap.map(millis),
            floor_ms: millis(status.floor),
            waiting: status.waiting,
            in_flight: status.in_flight,
            pause_ms: millis(status.pause),
            stops: status.stops,
            host: Some(status.host),
        }
    }

    /// Adds a restraint that was listed `age` ago.
    fn restrain(&mut self, restraint: &Restraint, age: Duration) {
        let pause = restraint.pause.saturating_sub(age);
        self.pause_ms = self.pause_ms.max(millis(pause));
        self.floor_ms = self.floor_ms.max(millis(restraint.floor));
        self.stops
            .extend(restraint.stops.iter().map(|stop| Stopped {
                rest_left: stop.rest_left.saturating_sub(age),
                ..stop.clone()
            }));
    }
}

fn millis(span: Duration) -> i64 {
    span.as_millis() as i64
}

fn serialize_stops<S: Serializer>(stops: &[Stopped], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(stops.iter().map(
        |stop| json!({"client": stop.client, "said": stop.said, "rest_ms": millis(stop.rest_left)}),
    ))
}

impl<'a> Queues<'a> {
    pub fn new(admin: &'a Admin) -> Self {
        let config = admin.proxy.config();
        let listing = admin.listings.latest.borrow();
        let (stored, fault) = match &listing.restraints {
            Some(Ok(restraints)) => {
                let age = listing.taken_at.elapsed();
                (Some(by_queue(&config, restraints, age)), None)
            }
            Some(Err(fault)) => (None, Some(fault.clone())),
            None => (None, None),
        };
        Self {
            admin,
            config,
            stored,
            fault,
        }
    }

    pub fn of(&self, host: &str) -> QueueView {
        let Some(host) = Host::parse(host) else {
            return QueueView::default();
        };
        let key = self.config.queue_of(&host);
        let own = self.admin.proxy.pacer().status(&key);
        let own = own.map(QueueView::of_status).unwrap_or_default();
        self.join(&key.to_string(), own)
    }

    /// Each queue that this process knows, and then those that only the store restrains.
    pub fn all(&self) -> impl Iterator<Item = QueueView> {
        let statuses = self.admin.proxy.pacer().statuses();
        let mut only_stored = self.stored.clone().unwrap_or_default();
        if !only_stored.is_empty() {
            for status in &statuses {
                only_stored.remove(&status.key.to_string());
            }
        }
        let join = |status: QueueStatus| {
            let name = status.key.to_string();
            self.join(&name, QueueView::of_status(status))
        };
        let own = statuses.into_iter().map(join);
        own.chain(only_stored.into_values())
    }

    /// The store has the last word on floors and stops, which another process may have ended.
    fn join(&self, name: &str, own: QueueView) -> QueueView {
        let Some(all) = &self.stored else {
            return own;
        };
        let stored = all.get(name).cloned().unwrap_or_default();
        QueueView {
            queue: own.queue.or(stored.queue),
            delay_ms: own.delay_ms.map(|delay| delay.max(stored.floor_ms)),
            floor_ms: stored.floor_ms,
            pause_ms: own.pause_ms.max(stored.pause_ms),
            stops: stored.stops,
            host: own.host.or(stored.host),
            ..own
        }
    }
}

fn by_queue(config: &Config, restraints: &Restraints, age: Duration) -> HashMap<String, QueueView> {
    let mut views = HashMap::<_, QueueView>::new();
    for (name, restraint) in restraints {
        let host = Host::parse(name);
        let queue = host.as_ref().map(|host| config.queue_of(host).to_string());
        let queue = queue.unwrap_or_else(|| name.clone());
        let view = views.entry(queue.clone()).or_default();
        view.restrain(restraint, age);
        if host
            .as_ref()
            .is_some_and(|host| config.stop_rules(host).stop_after == 0)
        {
            view.stops.clear();
        }
        // A queue that is named after a host stands for it only if no other of its hosts is known.
        if host.is_some() && (view.host.is_none() || *name != queue) {
            view.host = host;
        }
        view.queue = Some(queue);
    }
    views
}

impl Default for StoreListings {
    fn default() -> Self {
        Self {
            is_listing: AtomicBool::new(false),
            latest: watch::Sender::new(Listing {
                restraints: None,
                taken_at: Instant::now(),
                next_due: Instant::now(),
            }),
        }
    }
}

impl Admin {
    /// Lists the store's restraints again if that is due, and waits a moment for the result.
    pub(super) async fn list_store(self: &Arc<Self>) {
        let mut latest = self.listings.latest.subscribe();
        if Instant::now() < latest.borrow_and_update().next_due {
            return;
        }
        if !self.listings.is_listing.swap(true, Ordering::AcqRel) {
            let admin = self.clone();
            tokio::task::spawn_blocking(move || admin.make_listing());
        }
        let _ = tokio::time::timeout(PATIENCE, latest.changed()).await;
    }

    fn make_listing(&self) {
        let taken_at = Instant::now();
        let listed = restraints(&self.proxy.config());
        let restraints = listed.map_err(|error| error.to_string()).transpose();
        // A store that is down has been slow for no reason that a rest would mend.
        let rest = match restraints {
            Some(Err(_)) => Duration::from_secs(1),
            _ => taken_at.elapsed() * REST_FACTOR,
        };
        self.listings.latest.send_replace(Listing {
            restraints,
            taken_at,
            next_due: Instant::now() + rest,
        });
        self.listings.is_listing.store(false, Ordering::Release);
    }
}
