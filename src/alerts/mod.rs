//! Alerts: tells a webhook of what a person should act on.
//!
//! A request only raises an alert. All that can wait happens on a thread that the alerts have to
//! themselves, and which is started only if there is a webhook.

mod alert;
mod allowed_urls;
mod limit;
mod webhook;

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::alert::Alert;
use self::alert::{Event, Topic};
use self::allowed_urls::{AllowedUrls, RefusedUrl};
use self::limit::{Claim, OwnLimit, SharedLimit};
use self::webhook::{Endpoint, Undelivered};
use crate::config::Config;
use crate::record::Recorder;
use crate::rules::decision::Decision;
use crate::rules::observer::Observer;
use crate::store::Store;

/// For each of the alerts about hosts, and the refusals that wait to be looked up in the record.
const MAX_PENDING: usize = 1000;
/// For the alerts about hosts. The three about the process never wait behind those.
const MAX_IN_FLIGHT: usize = 4;
const PAUSES_BETWEEN_TRIES: [Duration; 3] = [
    Duration::from_secs(2),
    Duration::from_secs(10),
    Duration::from_secs(30),
];
const WATCH_EVERY: Duration = Duration::from_millis(250);
const CLOSE_WITHIN: Duration = Duration::from_secs(3);

/// One process's alerts.
pub struct Alerts {
    /// Lets an observer's `&self` start a task.
    this: Weak<Self>,
    /// `None` while there is no webhook.
    endpoint: ArcSwapOption<Endpoint>,
    store: Option<Arc<Store>>,
    recorder: Option<Arc<Recorder>>,
    own_limit: OwnLimit,
    shared_limit: SharedLimit,
    allowed_urls: OnceLock<AllowedUrls>,
    runtime: OnceLock<Runtime>,
    tasks: TaskTracker,
    room_for_alerts: Arc<Semaphore>,
    room_for_lookups: Arc<Semaphore>,
    in_flight: Semaphore,
    closing: CancellationToken,
}

impl Alerts {
    /// Watches the store and the record from now on.
    pub fn start(
        config: &Config,
        store: Option<Arc<Store>>,
        recorder: Option<Arc<Recorder>>,
    ) -> Arc<Self> {
        let alerts = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            endpoint: ArcSwapOption::empty(),
            own_limit: OwnLimit::default(),
            shared_limit: SharedLimit::new(config, store.clone()),
            store,
            recorder,
            allowed_urls: OnceLock::new(),
            runtime: OnceLock::new(),
            tasks: TaskTracker::new(),
            room_for_alerts: Semaphore::new(MAX_PENDING).into(),
            room_for_lookups: Semaphore::new(MAX_PENDING).into(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            closing: CancellationToken::new(),
        });
        alerts.configure(config);
        alerts
    }

    /// Sends later alerts to this config's webhook.
    pub fn configure(self: &Arc<Self>, config: &Config) {
        let endpoint = Endpoint::of(config);
        if endpoint.is_some() && self.runtime.get().is_none() {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(1).thread_name("alerts").enable_all();
            match builder.build() {
                // The watcher keeps the alerts, and so their runtime, until the process ends.
                Ok(runtime) => self.runtime.get_or_init(|| runtime),
                Err(error) => return tracing::error!("no alerts can be sent: {error}"),
            }
            .spawn(self.clone().watch());
        }
        self.endpoint.store(endpoint.map(Arc::new));
    }

    pub fn raise(&self, alert: Alert) {
        self.raise_with(alert.topic.clone(), || alert);
    }

    /// Gives what is pending a moment to be sent. The store must still be open.
    pub fn close(&self) {
        let Some(runtime) = self.runtime.get() else {
            return;
        };
        self.look_for_faults();
        self.closing.cancel();
        self.tasks.close();
        let wait = async { timeout(CLOSE_WITHIN, self.tasks.wait()).await };
        if runtime.block_on(wait).is_err() {
            tracing::error!("the webhook was too slow, so the last alerts may be lost");
        }
    }

    /// The alert is worded only if it is due, since a stopped client may be refused all day long.
    fn raise_with(&self, topic: Topic, word: impl FnOnce() -> Alert) {
        if self.endpoint.load().is_none() {
            return;
        }
        let room = self.room_for_alerts.clone().try_acquire_owned().ok();
        // Hosts must not crowd out the few alerts about the process itself.
        let has_room = room.is_some() || topic.host.is_none();
        if self.own_limit.admit(topic, has_room, Instant::now())
            && let Some(this) = self.this.upgrade()
        {
            let alert = word();
            self.spawn(async move {
                this.send(&alert).await;
                drop(room);
            });
        }
    }

    async fn send(&self, alert: &Alert) {
        let topic = &alert.topic;
        // Before the claim, so that an alert that is still waiting at the end silences nobody.
        let _in_flight = match topic.host {
            Some(_) => Some(self.in_flight.acquire().await),
            None => None,
        };
        // A reload may have mended the webhook meanwhile.
        let Some(endpoint) = self.endpoint.load_full() else {
            return;
        };
        if let Claim::Taken { left } = self.shared_limit.claim(topic).await {
            return self.own_limit.reopen(topic, Instant::now() + left);
        }
        let Err(undelivered) = self.post_with_retries(&endpoint, alert).await else {
            return;
        };
        tracing::error!("the alert {topic} was not delivered: {undelivered}");
        if undelivered.may_retry() {
            self.shared_limit.give_back(topic).await;
            let soon = Instant::now() + limit::AFTER_A_FAILURE;
            self.own_limit.reopen(topic, soon);
        }
    }

    async fn post_with_retries(
        &self,
        endpoint: &Endpoint,
        alert: &Alert,
    ) -> Result<(), Undelivered> {
        let body = alert.to_json();
        for pause in PAUSES_BETWEEN_TRIES {
            match endpoint.post(&body).await {
                Err(undelivered) if undelivered.may_retry() => {
                    let paused = self.closing.run_until_cancelled(sleep(pause)).await;
                    paused.ok_or(undelivered)?;
                }
                outcome => return outcome,
            }
        }
        endpoint.post(&body).await
    }

    async fn watch(self: Arc<Self>) {
        loop {
            sleep(WATCH_EVERY).await;
            if !self.closing.is_cancelled() {
                self.look_for_faults();
            }
        }
    }

    fn look_for_faults(&self) {
        if let Some(store) = &self.store
            && let Some(fault) = store.fault()
        {
            self.raise(Alert::store_down(&fault, store.refuses_when_down()));
        }
        if let Some(fault) = self.recorder.as_ref().and_then(|recorder| recorder.fault()) {
            self.raise(Alert::record_failing(&fault));
        }
    }

    /// Raises `rules-changed` if this process, or else the record, knows the URL as allowed.
    fn follow_rules(&self, decision: &Decision) {
        let allowed_urls = self.allowed_urls.get_or_init(AllowedUrls::new);
        let Some(refused) = allowed_urls.follow(decision) else {
            return;
        };
        let word = || Alert::rules_changed(&refused.host, decision);
        if allowed_urls.take(&refused) {
            return self.raise_with(Topic::at(Event::RulesChanged, &refused.host), word);
        }
        if !allowed_urls.has_recalled(&refused)
            && let Ok(room) = self.room_for_lookups.clone().try_acquire_owned()
            && let Some(this) = self.this.upgrade()
        {
            let alert = word();
            self.spawn(async move {
                if this.was_allowed_in_the_record(&refused).await {
                    this.raise(alert);
                }
                drop(room);
            });
        }
    }

    async fn was_allowed_in_the_record(&self, refused: &RefusedUrl) -> bool {
        let Some((allowed_urls, recorder)) = self.allowed_urls.get().zip(self.recorder.as_ref())
        else {
            return false;
        };
        allowed_urls.recall(&recorder.path, refused).await;
        allowed_urls.take(refused)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = self.runtime.get() {
            self.tasks.spawn_on(task, runtime.handle());
        }
    }
}

impl Observer for Alerts {
    fn decided(&self, decision: &Decision) {
        if self.endpoint.load().is_none() {
            return;
        }
        if let Some(topic) = Topic::of(decision) {
            self.raise_with(topic.clone(), || Alert::of(topic, decision));
        }
        self.follow_rules(decision);
    }
}
