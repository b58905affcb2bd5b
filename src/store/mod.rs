//! The pace, the blocks and the budgets that processes share, in SQLite or Valkey.
//!
//! The queue stays in the process. Only a request that is free to go there asks the store, and
//! gets a [`Lease`] or a time to ask again.

mod blocks;
mod clock;
mod edits;
mod lease;
mod ledger;
mod local;
mod lock;
mod migrate_robots;
mod pace_file;
mod patience;
mod queue_state;
mod recovery;
mod restraints;
mod shared_robots;
mod sweep;
mod valkey;
mod worker;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

pub use self::blocks::BlockStore;
use self::blocks::KnownBlocks;
pub use self::lease::Lease;
use self::ledger::{Answer, Step};
pub use self::lock::Lock;
use self::pace_file::PaceFile;
use self::patience::{PATIENCE, Pulse};
use self::queue_state::Change;
pub use self::queue_state::Site;
pub use self::restraints::{Restraint, Restraints, restraints};
pub use self::shared_robots::{SharedCopy, SharedFile, SharedRobots};
pub use self::valkey::valkey_client;
use self::worker::{Mailbox, Message, Operation, StallTest};
use crate::config::{Config, ConfigError, OnStoreDown, StoreChoice};
use crate::database::suspend;
use crate::rules::answer::SiteAnswer;
use crate::rules::blocks::Blocks;
use crate::rules::history::History;
use crate::rules::pace::Terms;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::stop::{Outcome, Requester};

const LOCAL_FILE: &str = "pace.db";
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub struct Store {
    /// Holds no password.
    pub name: String,
    /// Only the local store keeps robots.txt.
    pub shared_robots: Option<Arc<SharedRobots>>,
    /// The blocks that are in force, as last seen.
    pub blocks: watch::Receiver<Arc<Blocks>>,
    /// Changes each time that the store is found to have lost its data.
    pub losses: watch::Receiver<()>,
    messages: Mailbox,
    pulse: Pulse,
    patience: Duration,
    health: Arc<Health>,
    process: u64,
    leases: AtomicU64,
    refuses_when_down: AtomicBool,
}

pub enum Permission {
    Granted(Lease),
    Later {
        earliest: Duration,
        ask_again: Duration,
    },
}

/// A queue's history as the store had it at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub history: History,
    /// That moment on the history's own clock, and on this process's.
    pub clock: Duration,
    pub taken_at: Instant,
}

#[derive(Debug)]
pub enum StoreError {
    /// It may pass.
    Down(String),
    /// Only a person can mend it. The text says how.
    Unusable(String),
}

/// Where documents are kept, as text by key.
trait Backend: Send {
    /// Edits each group of keys atomically. `edit` gets the group's index, and is called again if
    /// another process got in between. With no groups, it still proves that writing works.
    fn transact(&mut self, groups: &[Vec<String>], edit: &mut Edit) -> Result<(), StoreError>;

    /// Reads one document. Every process does so often, so it must hold up no writer.
    fn peek(&mut self, key: &str) -> Result<Option<String>, StoreError> {
        let mut text = None;
        self.transact(&[vec![key.into()]], &mut |_, _, documents| {
            text = documents[0].text.take();
        })?;
        Ok(text)
    }

    /// When the store last lost data, as far as its answers have shown.
    fn lost_at(&self) -> Option<Duration>;

    /// It beats while other processes' commits keep this one waiting.
    fn pulse(&self) -> &Pulse;

    /// How long it may serve nobody before it counts as down.
    fn patience(&self) -> Duration;

    /// How often to look at a store that nothing else is asking.
    fn heartbeat(&self) -> Duration;
}

type Edit<'a> = dyn FnMut(usize, Moment, &mut [Document]) + 'a;

/// What is stored under one key.
pub struct Document {
    text: Option<String>,
    /// The text to replace it with, and how long to keep that.
    update: Option<(String, Duration)>,
}

/// Times on the store's own clock, which never runs backwards.
#[derive(Clone, Copy, Debug, Default)]
struct Moment {
    now: Duration,
    /// When the store was last found to have lost data.
    lost_at: Option<Duration>,
}

#[derive(Default)]
struct Health(Mutex<Option<String>>);

impl Store {
    /// `None` for `memory`, where the process's own queue is all there is.
    pub fn open(config: &Config) -> Result<Option<Arc<Self>>, StoreError> {
        let Some((name, mut backend)) = connect(config)? else {
            return Ok(None);
        };
        let mut blocks = KnownBlocks::load(config);
        backend
            .transact(&[], &mut |_, _, _| {})
            .and_then(|()| blocks.sync_if_due(&mut *backend))
            .map_err(|error| error.at_start_of(&name))?;
        let shared_robots = match config.pace.store {
            StoreChoice::Local => Some(Arc::new(SharedRobots::new(local_file(config)?))),
            _ => None,
        };

        let down = |error: &dyn fmt::Display| StoreError::Down(error.to_string());
        let health = Arc::<Health>::default();
        let (found_loss, losses) = watch::channel(());
        let store = Self {
            name,
            shared_robots,
            blocks: blocks.subscribe(),
            losses,
            pulse: backend.pulse().clone(),
            patience: backend.patience(),
            messages: worker::start(backend, blocks, health.clone(), found_loss)
                .map_err(|error| down(&error))?,
            health,
            process: getrandom::u64().map_err(|error| down(&error))?,
            leases: AtomicU64::new(0),
            refuses_when_down: AtomicBool::new(true),
        };
        store.configure(config);
        let store = Arc::new(store);
        let weak = Arc::downgrade(&store);
        suspend::before_each(move || weak.upgrade().map(|store| store.stand_aside()));
        Ok(Some(store))
    }

    pub fn exists_locally(config: &Config) -> bool {
        local_file(config).is_ok_and(|path| path.exists())
    }

    pub fn configure(&self, config: &Config) {
        let refuses = config.pace.on_store_down == OnStoreDown::Refuse;
        self.refuses_when_down.store(refuses, Ordering::Relaxed);
    }

    /// Why the store is down.
    pub fn fault(&self) -> Option<String> {
        self.health.lock().clone()
    }

    pub fn refuses_when_down(&self) -> bool {
        self.refuses_when_down.load(Ordering::Relaxed)
    }

    /// Asks for a turn, and returns the queue's history too, unless the store is down.
    ///
    /// The lease is renewed until it is dropped, or `has_stalled` says so.
    pub async fn take(
        self: &Arc<Self>,
        site: &Site,
        requester: &Requester,
        terms: Terms,
        has_stalled: impl Fn() -> bool + Send + 'static,
    ) -> Result<(Permission, Option<Snapshot>), Refusal> {
        if let Some(fault) = self.fault().filter(|_| self.refuses_when_down()) {
            return Err(refusal(&fault));
        }
        let id = self
            .process
            .wrapping_add(self.leases.fetch_add(1, Ordering::Relaxed));
        // Made first, so that a turn granted to a request that has left is given back.
        let lease = Lease::new(self.clone(), site.clone(), id, terms);
        let take = Change::Take {
            lease: id,
            process: self.process,
            terms,
            requester: requester.clone(),
        };
        match self.ask(site, take, Some(Box::new(has_stalled))).await {
            Ok((Answer::Yes, snapshot)) => Ok((Permission::Granted(lease), Some(snapshot))),
            Ok((
                Answer::No {
                    earliest,
                    ask_again,
                },
                snapshot,
            )) => {
                lease.discard();
                Ok((
                    Permission::Later {
                        earliest,
                        ask_again,
                    },
                    Some(snapshot),
                ))
            }
            Err(fault) if self.refuses_when_down() => Err(refusal(&fault)),
            // What this request learns reaches the store once it is back.
            Err(_) => Ok((Permission::Granted(lease), None)),
        }
    }

    /// Whether a request with no gap may go without a turn, and the history. If it may and a probe
    /// is due, that request is it.
    pub async fn admit(&self, site: &Site, requester: &Requester) -> Option<(bool, Snapshot)> {
        let admit = Change::Admit(requester.clone());
        let (answer, snapshot) = self.ask(site, admit, None).await.ok()?;
        Some((answer == Answer::Yes, snapshot))
    }

    /// What is left of a pause, and the history.
    pub async fn look(&self, site: &Site) -> Result<(Duration, Snapshot), String> {
        Ok(match self.ask(site, Change::Look, None).await? {
            (Answer::No { earliest, .. }, snapshot) => (earliest, snapshot),
            (Answer::Yes, snapshot) => (Duration::ZERO, snapshot),
        })
    }

    /// Adjusts the pace by the answer to a request that was held to `gap`.
    ///
    /// One that took no turn here brings its `own_backoff`, and changes only the history.
    pub fn answered(
        &self,
        site: &Site,
        answer: SiteAnswer,
        gap: Duration,
        own_backoff: Option<Duration>,
    ) {
        self.tell(
            site,
            Change::Answered {
                answer,
                gap,
                own_backoff,
            },
        );
    }

    /// Counts a request's outcome for or against its client's stop.
    pub fn ended(&self, site: &Site, requester: &Requester, outcome: Outcome) {
        self.tell(site, Change::Ended(requester.clone(), outcome));
    }

    pub fn pause(&self, site: &Site, length: Duration) {
        self.tell(site, Change::Step(Step::pause(length)));
    }

    /// Gives up this process's place in the line for a host and its queue.
    pub fn withdraw(&self, site: &Site) {
        let process = self.process;
        self.tell(site, Change::Step(Step::Withdraw { process }));
    }

    /// Ends all leases and stores what is pending, so that no other process waits for this one.
    pub fn close(&self) {
        let (done, is_done) = mpsc::channel();
        self.messages.send(Message::Close(done));
        let _ = is_done.recv_timeout(worker::CLOSING + PATIENCE + self.patience);
    }

    /// Stores what is pending and leaves every line, so that no other process waits while this one is
    /// stopped. No turn is asked for until the result is dropped.
    fn stand_aside(&self) -> mpsc::Sender<()> {
        let (done, is_done) = mpsc::channel();
        let (go_on, resumed) = mpsc::channel();
        self.messages.send(Message::StandAside { done, resumed });
        let _ = is_done.recv_timeout(PATIENCE);
        go_on
    }

    fn tell(&self, site: &Site, change: Change) {
        let operation = Operation::new(site.clone(), change);
        self.messages.send(Message::Do(operation));
    }

    async fn ask(
        &self,
        site: &Site,
        change: Change,
        has_stalled: Option<StallTest>,
    ) -> Result<(Answer, Snapshot), String> {
        let (reply, answer) = oneshot::channel();
        let operation = Operation {
            site: site.clone(),
            change,
            at: Instant::now(),
            reply: Some(reply),
            has_stalled,
        };
        self.request(Message::Do(operation), answer).await
    }

    /// Sends the worker a message, and waits for its answer.
    async fn request<T>(
        &self,
        message: Message,
        answer: oneshot::Receiver<T>,
    ) -> Result<T, String> {
        if let Some(fault) = self.fault() {
            return Err(fault);
        }
        self.messages.send(message);
        let has_failed = || self.fault().is_some();
        match self.pulse.wait_for(answer, self.patience, has_failed).await {
            Some(Ok(answer)) => Ok(answer),
            Some(Err(_)) => Err(self
                .fault()
                .unwrap_or_else(|| "it failed a moment ago".into())),
            None => Err(self.fault().unwrap_or_else(|| {
                let fault = "it does not answer";
                self.health.set(Some(fault.into()));
                fault.into()
            })),
        }
    }
}

/// The refusal for a request that needs the store while it is down.
pub fn refusal(fault: &str) -> Refusal {
    let cause = format!("the pace store is down, so no turn can be given: {fault}");
    Reason::PaceStoreDown
        .because(cause)
        .retry_after(RETRY_AFTER)
}

/// A store's name, which holds no password, and the way to it.
type Connected = (String, Box<dyn Backend>);

/// The store that the config names, which has not been asked anything yet. `None` for `memory`.
fn connect(config: &Config) -> Result<Option<Connected>, StoreError> {
    Ok(Some(match &config.pace.store {
        StoreChoice::Memory => return Ok(None),
        StoreChoice::Local => {
            let path = local_file(config)?;
            (
                path.display().to_string(),
                Box::new(PaceFile::for_turns(path)),
            )
        }
        StoreChoice::Valkey(url) => {
            let valkey = valkey::Valkey::new(url, &config.tls.extra_roots, state_dir(config)?)?;
            (url.to_string(), Box::new(valkey))
        }
    }))
}

fn local_file(config: &Config) -> Result<PathBuf, StoreError> {
    Ok(state_dir(config)?.join(LOCAL_FILE))
}

fn state_dir(config: &Config) -> Result<&Path, StoreError> {
    let unusable = |error: ConfigError| StoreError::Unusable(error.to_string());
    config.state_dir().map_err(unusable)
}

impl Snapshot {
    /// The time on the history's own clock.
    pub fn clock_at(&self, now: Instant) -> Duration {
        self.clock + now.saturating_duration_since(self.taken_at)
    }
}

impl Document {
    fn new(text: Option<String>) -> Self {
        Self { text, update: None }
    }

    /// Its latest value. `None` if it has none, or one that is damaged.
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        let updated = self.update.as_ref().map(|(text, _)| text);
        serde_json::from_str(updated.or(self.text.as_ref())?).ok()
    }

    pub fn replace(&mut self, value: &impl Serialize, keep_for: Duration) {
        let text = serde_json::to_string(value).expect("every key of its maps is text");
        self.update = Some((text, keep_for));
    }
}

impl Health {
    fn lock(&self) -> MutexGuard<'_, Option<String>> {
        self.0.lock()
    }

    fn set(&self, fault: Option<String>) {
        let mut known = self.lock();
        match (&*known, &fault) {
            (None, Some(fault)) => tracing::error!("the pace store is down: {fault}"),
            (Some(_), None) => tracing::info!("the pace store is back"),
            _ => {}
        }
        *known = fault;
    }
}

impl StoreError {
    fn at_start_of(self, name: &str) -> Self {
        match self {
            Self::Down(cause) => Self::Down(format!(
                "cannot use the pace store {name}: {cause}; check that it can be reached and written, or change [pace] store"
            )),
            Self::Unusable(cause) => {
                Self::Unusable(format!("cannot use the pace store {name}: {cause}"))
            }
        }
    }

    fn newer() -> Self {
        Self::Unusable("a newer crawlgate wrote it, and it is left untouched; upgrade".into())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Down(cause) | Self::Unusable(cause)) = self;
        f.write_str(cause)
    }
}
