//! Keeps a process's copy of the blocks and the store's in step.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Backend, Store, StoreError, connect};
use crate::config::{Config, StoreChoice};
use crate::http::Host;
use crate::rules::blocks::{Block, Blocks, Orders};

/// No host's name has a colon after a letter.
const KEY: &str = "blocks:all";
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Every document expires, and a block must not.
const KEPT: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// The store as a command sees it that only reads or changes the blocks.
pub struct BlockStore {
    /// Holds no password.
    pub name: String,
    backend: Box<dyn Backend>,
    known: KnownBlocks,
}

/// Every order that this process has seen in the store.
pub struct KnownBlocks {
    orders: Orders,
    /// The store's text when it last held just these orders.
    agreed: Option<String>,
    looked_at: Option<Instant>,
    /// A copy on disk, for a Valkey that loses its data while no process is running.
    file: Option<PathBuf>,
    in_force: watch::Sender<Arc<Blocks>>,
}

impl BlockStore {
    /// `None` for `memory`.
    pub fn open(config: &Config) -> Result<Option<Self>, StoreError> {
        let Some((name, mut backend)) = connect(config)? else {
            return Ok(None);
        };
        let mut known = KnownBlocks::load(config);
        known
            .sync_if_due(&mut *backend)
            .map_err(|error| error.at_start_of(&name))?;
        Ok(Some(Self {
            name,
            backend,
            known,
        }))
    }

    /// The blocks for a command that needs no state, and why they may be out of date if they may.
    ///
    /// It creates no store, and with `is_offline` connects to none.
    pub fn read(config: &Config, is_offline: bool) -> (Arc<Blocks>, Option<String>) {
        let opened = match config.pace.store {
            StoreChoice::Local if !Store::exists_locally(config) => Ok(None),
            StoreChoice::Valkey(_) if is_offline => Err("--robots uses no network".into()),
            _ => Self::open(config).map_err(|error| error.to_string()),
        };
        match opened {
            Ok(store) => (store.map(|it| it.in_force()).unwrap_or_default(), None),
            Err(why) => (KnownBlocks::load(config).in_force(), Some(why)),
        }
    }

    pub fn in_force(&self) -> Arc<Blocks> {
        self.known.in_force()
    }

    /// Blocks the site, or with `None` ends its block.
    pub fn order(&mut self, site: &Host, block: Option<&Block>) -> Result<(), StoreError> {
        let give = |orders: &mut Orders, clock: Duration| {
            orders.give(site, block, clock.as_micros() as u64);
        };
        let stored = self.known.store(&mut *self.backend, give);
        stored.map_err(|error| error.at_start_of(&self.name))
    }
}

impl KnownBlocks {
    pub fn load(config: &Config) -> Self {
        let file = match (&config.pace.store, config.state_dir()) {
            (StoreChoice::Valkey(url), Ok(folder)) => {
                let store = crc32fast::hash(url.to_string().as_bytes());
                Some(folder.join(format!("store-blocks-1-{store:08x}.json")))
            }
            _ => None,
        };
        let saved = file.as_ref().and_then(|file| fs::read(file).ok());
        let orders: Orders = saved
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default();
        Self {
            in_force: watch::Sender::new(orders.in_force(Timestamp::now()).into()),
            orders,
            agreed: None,
            looked_at: None,
            file,
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<Blocks>> {
        self.in_force.subscribe()
    }

    /// Learns the store's orders, and puts back those that it lacks. After a failure it stays due.
    pub(super) fn sync_if_due(&mut self, backend: &mut dyn Backend) -> Result<(), StoreError> {
        if self.looked_at.is_some_and(|at| at.elapsed() < LOOK_EVERY) {
            return Ok(());
        }
        // A block ends on time while the store is down too.
        if self.in_force().is_outdated(Timestamp::now()) {
            self.publish();
        }
        let asked = Instant::now();
        let text = backend.peek(KEY)?.unwrap_or_else(|| "{}".into());
        if self.agreed.as_ref() != Some(&text) {
            let stored = serde_json::from_str(&text).unwrap_or_else(|error| {
                tracing::error!("the store's blocks cannot be read ({error}); check that crawlgate block lists them all");
                Orders::default()
            });
            let mut merged = self.orders.clone();
            merged.merge(&stored, Timestamp::now());
            self.adopt(merged);
            self.agreed = (self.orders == stored).then_some(text);
            if self.agreed.is_none() {
                self.store(backend, |_, _| {})?;
            }
        }
        self.looked_at = Some(asked);
        Ok(())
    }

    /// Merges the orders into the store's, and applies `change` with the store's clock, all in one step.
    fn store(
        &mut self,
        backend: &mut dyn Backend,
        change: impl Fn(&mut Orders, Duration),
    ) -> Result<(), StoreError> {
        let mut orders = Orders::default();
        backend.transact(&[vec![KEY.into()]], &mut |_, moment, documents| {
            orders = documents[0].read().unwrap_or_default();
            orders.merge(&self.orders, Timestamp::now());
            change(&mut orders, moment.now);
            documents[0].replace(&orders, KEPT);
        })?;
        self.adopt(orders);
        Ok(())
    }

    fn adopt(&mut self, orders: Orders) {
        if orders == self.orders {
            return;
        }
        self.orders = orders;
        self.publish();
        if let Some(file) = &self.file {
            // Without the file, a running process still puts them back.
            let _ = save(file, &self.orders);
        }
    }

    fn in_force(&self) -> Arc<Blocks> {
        self.in_force.borrow().clone()
    }

    fn publish(&self) {
        let blocks = self.orders.in_force(Timestamp::now());
        if blocks != *self.in_force() {
            self.in_force.send_replace(blocks.into());
        }
    }
}

/// Other processes read the file, so it is replaced whole.
fn save(path: &Path, orders: &Orders) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(orders)?)?;
    file.persist(path)?;
    Ok(())
}
