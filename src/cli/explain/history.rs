//! What the store knows of a site's answers: a pause, a floor, and the clients that are stopped.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, StoreChoice};
use crate::http::Host;
use crate::rules::refusal::Reason;
use crate::rules::stop::Stopped;
use crate::store::{Site, Store};
use crate::text::duration;

#[derive(Default)]
pub struct Stored {
    pub pause: Duration,
    pub floor: Duration,
    pub stops: Vec<Stopped>,
    /// Why the store could not tell.
    unknown: Option<String>,
}

impl Stored {
    pub async fn look_up(config: &Config, host: &Host, is_offline: bool) -> Self {
        if !config.entry(host).is_paced() {
            return Self::default();
        }
        let found = Self::ask(config, host, is_offline).await;
        found.unwrap_or_else(|why| Self {
            unknown: Some(why),
            ..Self::default()
        })
    }

    async fn ask(config: &Config, host: &Host, is_offline: bool) -> Result<Self, String> {
        let Some(store) = open_store(config, is_offline)? else {
            return Ok(Self::default());
        };
        let (pause, snapshot) = store.look(&Site::of(config, host)).await?;
        let mut stops = snapshot.history.stops.list(snapshot.clock);
        if config.stop_rules(host).stop_after == 0 {
            stops.clear();
        }
        Ok(Self {
            pause,
            floor: snapshot.history.limit.floor(snapshot.clock),
            stops,
            unknown: None,
        })
    }

    pub fn lines(&self) -> Vec<String> {
        if let Some(why) = &self.unknown {
            return vec![format!("pauses and stops are unknown: {why}")];
        }
        let mut lines = Vec::new();
        if !self.pause.is_zero() {
            let pause = duration(self.pause);
            lines.push(format!(
                "paused for another {pause}, as the site asked. Try again then."
            ));
        }
        if !self.floor.is_zero() {
            lines.push(format!(
                "it answered 429 to gaps below {}. Give it a [[hosts]] entry with at least that delay.",
                duration(self.floor)
            ));
        }
        if !self.stops.is_empty() {
            lines.push(format!("it is refusing. {}.", Reason::SiteRefusing.cure()));
        }
        lines.extend(self.stops.iter().map(Stopped::to_string));
        lines
    }
}

/// The store, or why it cannot tell. It creates none, and with `is_offline` connects to none.
pub fn open_store(config: &Config, is_offline: bool) -> Result<Option<Arc<Store>>, String> {
    match &config.pace.store {
        StoreChoice::Local if !Store::exists_locally(config) => Ok(None),
        StoreChoice::Valkey(_) if is_offline => Err("--robots uses no network".into()),
        StoreChoice::Memory => {
            Err("with store = \"memory\", only a running process has them".into())
        }
        _ => Store::open(config).map_err(|error| error.to_string()),
    }
}

/// Which hosts share this one's pace.
pub fn describe_queue(config: &Config, host: &Host) -> Option<String> {
    if !config.entry(host).is_paced() {
        return None;
    }
    Some(config.queue_of(host).describe(config.pace.per))
}
