//! The way to the sites. A request gets there only through [`Upstream::send`], with a [`Permit`].

mod connect;
mod connection;
mod dial;
mod exchange;
mod keep_alive;
mod lookups;
mod parent;
mod pool;
mod resolve;
mod send;
mod settings;

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use self::dial::{Network, keep_alive, within};
pub use self::exchange::{Exchange, Unanswered};
pub use self::parent::open_tunnel;
pub use self::resolve::judge_without_dns;
pub use self::send::{Outgoing, Permit};
pub use self::settings::Settings;
use crate::config::Config;
use crate::socket::Descriptor;

/// A process's way to the sites, under the config that is in force.
pub struct Upstream {
    settings: ArcSwap<Settings>,
    /// Held while the settings are replaced, so that no change undoes another.
    revising: Mutex<()>,
    network: Box<dyn Network>,
}

impl Upstream {
    pub fn new(config: Arc<Config>) -> Self {
        Self::on_network(config, dial::Tcp)
    }

    pub fn on_network(config: Arc<Config>, network: impl Network) -> Self {
        Self {
            settings: ArcSwap::new(Settings::new(config, Arc::default())),
            revising: Mutex::default(),
            network: Box::new(network),
        }
    }

    /// The settings that are in force.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub fn config(&self) -> Arc<Config> {
        self.settings.load().config.clone()
    }

    /// Puts a new config in force, which voids every permit that was given under the old one.
    pub fn revise(&self, change: impl FnOnce(&Config) -> Config) {
        let _revising = self.revising.lock();
        let old = self.settings();
        let new = Settings::new(change(&old.config).into(), old.latest_blocks.clone());
        self.settings.store(new);
        old.retire();
    }

    /// Closes the idle connections that are too old, or that their site has closed.
    pub fn sweep(&self) {
        self.settings().pool.sweep();
    }

    /// Leaves idle connections only the file descriptors that nothing else needs.
    pub fn make_room(&self) {
        if let excess @ 1.. = Descriptor::excess() {
            self.settings().pool.close(excess);
        }
    }
}
