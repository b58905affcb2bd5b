//! What the store knows of a site's answers: a pause, a floor, and the clients that are stopped.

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
    /// Creates no store, and with `is_offline` connects to none.
    pub async fn look_up(config: &Config, host: &Host, is_offline: bool) -> Self {
        let found = match &config.pace.store {
            _ if !config.entry(host).is_paced() => Ok(Self::default()),
            StoreChoice::Local if !Store::exists_locally(config) => Ok(Self::default()),
            StoreChoice::Valkey(_) if is_offline => Err("--robots uses no network".into()),
            _ => Self::ask(config, host).await,
        };
        found.unwrap_or_else(|why| Self {
            unknown: Some(why),
            ..Self::default()
        })
    }

    async fn ask(config: &Config, host: &Host) -> Result<Self, String> {
        let store = Store::open(config).map_err(|error| error.to_string())?;
        let store = store.ok_or("with store = \"memory\", only a running process has them")?;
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

/// Which hosts share this one's pace.
pub fn describe_queue(config: &Config, host: &Host) -> Option<String> {
    if !config.entry(host).is_paced() {
        return None;
    }
    Some(config.queue_of(host).describe(config.pace.per))
}
