//! The copies of robots.txt that this process holds, in bounded memory.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::copy::{AgentCopy, Standing};
use super::entry::{Entry, NameId};
use super::sharing::Sharing;
use super::{MAX_BYTES, Wanted};
use crate::config::Config;
use crate::http::{Fields, Host, Origin, Scheme};
use crate::progress::now;
use crate::rules::identity::Agent;
use crate::rules::robots::Robots;
use crate::rules::robots_fetch::is_nginx;
use crate::store::Store;

const MAX_ORIGINS: u64 = 320_000;
/// A floor on each entry's weight turns the one capacity into a bound on their count too.
pub const LEAST_WEIGHT: u64 = MAX_BYTES / MAX_ORIGINS;
const MAX_COMMON_TEXTS: usize = 4096;
const MAX_HOSTS_WITH_ODD_PORTS: usize = 4096;
const MAX_ODD_PORTS: usize = 8;

pub struct Copies {
    /// `None` unless the store is the local one.
    pub(super) sharing: Option<Sharing>,
    entries: Cache<Origin, Arc<Entry>, BySize, RandomState>,
    /// An entry is replaced whole, so two changes at once would lose one.
    changing: Mutex<()>,
    /// By digest. Thousands of sites on one platform serve the same text.
    common_texts: Cache<i64, Weak<Robots>>,
    /// A host's origins that have asked for a gap on another port than their scheme's own.
    odd_ports: Cache<Host, Vec<Origin>>,
}

/// What is known of an origin, whichever name asks.
#[derive(Default)]
pub struct OriginSummary {
    /// The longest gap that any name's copy asks of any agent.
    pub longest_delay: Option<Duration>,
    /// Whether one of its answers has named nginx as its server.
    pub is_nginx: bool,
}

impl Copies {
    pub(super) fn new(store: Option<Arc<Store>>, bytes: u64) -> Self {
        // Few shards, because an entry must fit its shard's share of the bytes.
        let options = OptionsBuilder::new()
            .shards(4)
            .estimated_items_capacity(50_000)
            .weight_capacity(bytes)
            .build();
        let entries = Cache::with_options(
            options.expect("all options are set"),
            BySize,
            RandomState::default(),
            DefaultLifecycle::default(),
        );
        Self {
            sharing: store.and_then(Sharing::new),
            entries,
            changing: Mutex::new(()),
            common_texts: Cache::new(MAX_COMMON_TEXTS),
            odd_ports: Cache::new(MAX_HOSTS_WITH_ODD_PORTS),
        }
    }

    /// What this agent's last fetch means, however old it is.
    pub fn latest(&self, config: &Config, origin: &Origin, agent: &Agent) -> Option<Standing> {
        let entry = self.entries.get(origin)?;
        let copy = entry.copy(NameId::of(agent))?;
        copy.last_standing(now(), config, origin)
    }

    /// This agent's last good rules however old they are, or else those that another fetched last.
    pub fn held(&self, origin: &Origin, agent: &Agent) -> Option<Arc<Robots>> {
        self.entries.get(origin)?.held(NameId::of(agent))
    }

    pub fn summary(&self, origin: &Origin) -> OriginSummary {
        let summarise = |entry: Arc<Entry>| OriginSummary {
            longest_delay: entry.longest_delay(),
            is_nginx: entry.is_nginx,
        };
        self.entries.get(origin).map(summarise).unwrap_or_default()
    }

    /// The longest gap that a fresh copy from any of this host's origins asks of this agent.
    pub fn gap_in_force(&self, wanted: Wanted) -> Option<Duration> {
        let host = &wanted.origin.host;
        let odd = self.odd_ports.get(host).unwrap_or_default();
        let name = wanted.agent.name.as_deref();
        let gap_at = |origin: Origin| {
            let entry = self.entries.peek(&origin)?;
            let fresh = |copy: &AgentCopy| copy.standing(now(), wanted.config, &origin)?.ok();
            let gap = |robots: Arc<Robots>| robots.asked_gap(name);
            match entry.copy(NameId::of(wanted.agent)).and_then(fresh) {
                Some(own) => gap(own),
                None => entry.copies().filter_map(fresh).filter_map(gap).max(),
            }
        };
        let origins = usual_origins(host).into_iter().chain(odd);
        origins
            .filter_map(gap_at)
            .max()
            .filter(|gap| !gap.is_zero())
    }

    /// Learns from a page's response whether its origin runs nginx.
    pub fn note_server(&self, config: &Config, origin: &Origin, response: &Fields) {
        if is_nginx(response) && !self.summary(origin).is_nginx {
            self.change(origin, |entry| entry.is_nginx = true);
            if let Some(sharing) = &self.sharing {
                sharing.note_nginx(config, origin);
            }
        }
    }

    /// How many origins are cached, and their bytes.
    pub fn size(&self) -> (usize, u64) {
        (self.entries.len(), self.entries.weight())
    }

    /// `None` if it is time to fetch.
    pub(super) fn fresh(&self, wanted: Wanted) -> Option<Standing> {
        let entry = self.entries.get(wanted.origin)?;
        let copy = entry.copy(NameId::of(wanted.agent))?;
        copy.standing(now(), wanted.config, wanted.origin)
    }

    pub(super) fn get(&self, wanted: Wanted) -> AgentCopy {
        let entry = self.entries.peek(wanted.origin);
        let copy = entry.and_then(|entry| entry.copy(NameId::of(wanted.agent)).cloned());
        copy.unwrap_or_default()
    }

    pub(super) fn put(&self, wanted: Wanted, copy: AgentCopy, is_nginx: bool) {
        self.change(wanted.origin, |entry| {
            entry.put(NameId::of(wanted.agent), copy);
            entry.is_nginx |= is_nginx;
            if entry.longest_delay().is_some() {
                self.note_port(wanted.origin);
            }
        });
    }

    fn note_port(&self, origin: &Origin) {
        if usual_origins(&origin.host).contains(origin) {
            return;
        }
        let mut origins = self.odd_ports.get(&origin.host).unwrap_or_default();
        origins.retain(|other| other != origin);
        origins.insert(0, origin.clone());
        origins.truncate(MAX_ODD_PORTS);
        self.odd_ports.insert(origin.host.clone(), origins);
    }

    /// The rules of a text, if they are held already.
    pub(super) fn rules_with(&self, origin: &Origin, digest: i64) -> Option<Arc<Robots>> {
        let entry = self.entries.peek(origin);
        let own = entry.and_then(|entry| entry.rules_with(digest));
        own.or_else(|| self.common_texts.get(&digest)?.upgrade())
    }

    /// These rules, or equal ones that are held already.
    pub(super) fn intern(&self, origin: &Origin, robots: Robots) -> Arc<Robots> {
        self.rules_with(origin, robots.digest).unwrap_or_else(|| {
            let robots = Arc::new(robots);
            self.common_texts
                .insert(robots.digest, Arc::downgrade(&robots));
            robots
        })
    }

    fn change(&self, origin: &Origin, change: impl FnOnce(&mut Entry)) {
        let _changing = self.changing.lock();
        let entry = self.entries.peek(origin).map(Arc::unwrap_or_clone);
        let mut entry = entry.unwrap_or_default();
        change(&mut entry);
        self.entries.insert(origin.clone(), Arc::new(entry));
    }
}

fn usual_origins(host: &Host) -> [Origin; 2] {
    [(Scheme::Http, 80), (Scheme::Https, 443)].map(|(scheme, port)| Origin {
        scheme,
        host: host.clone(),
        port,
    })
}

#[derive(Clone)]
struct BySize;

impl Weighter<Origin, Arc<Entry>> for BySize {
    fn weight(&self, _: &Origin, entry: &Arc<Entry>) -> u64 {
        (entry.bytes_held() as u64).max(LEAST_WEIGHT)
    }
}
