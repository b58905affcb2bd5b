//! Keeps each topic to one alert an hour: first within this process, and then among all that share a store.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::alert::{Event, Topic};
use crate::config::Config;
use crate::store::Store;

const HOUR: Duration = Duration::from_secs(60 * 60);
/// How long a topic rests after its webhook could not take it.
pub const AFTER_A_FAILURE: Duration = Duration::from_secs(5 * 60);
const MAX_TOPICS: usize = 10_000;
const TIDY_EVERY: Duration = Duration::from_secs(60);
/// Its time of change is that of the last `store-down`, which no store can keep.
const STORE_DOWN_FILE: &str = "store-down-alert";

/// The limit within this process. It is asked on a request's path, and never waits.
#[derive(Default)]
pub struct OwnLimit(Mutex<Topics>);

#[derive(Default)]
struct Topics {
    quiet_until: HashMap<Topic, Instant>,
    /// When the topics whose hour is over were last removed.
    tidied: Option<Instant>,
    has_complained: bool,
}

/// The limit among processes.
pub struct SharedLimit {
    store: Option<Arc<Store>>,
    store_down_file: Option<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub enum Claim {
    Ours,
    /// Another process has sent the alert, and so much of its hour is left.
    Taken {
        left: Duration,
    },
}

impl OwnLimit {
    /// Whether an alert is due and there is room for it. If so, the topic's hour begins.
    pub fn admit(&self, topic: Topic, has_room: bool, now: Instant) -> bool {
        let topics = &mut *self.0.lock();
        let until = topics.quiet_until.get(&topic);
        if until.is_some_and(|until| now < *until) {
            return false;
        }
        if topics.tidied.is_none_or(|then| now >= then + TIDY_EVERY) {
            topics.quiet_until.retain(|_, until| now < *until);
            topics.tidied = Some(now);
            topics.has_complained = false;
        }
        if has_room && (topics.quiet_until.len() < MAX_TOPICS || topic.host.is_none()) {
            topics.quiet_until.insert(topic, now + HOUR);
            return true;
        }
        if !std::mem::replace(&mut topics.has_complained, true) {
            tracing::error!("there are too many alerts, so some are dropped, such as {topic}");
        }
        false
    }

    /// Ends a topic's hour at another time.
    pub fn reopen(&self, topic: &Topic, at: Instant) {
        if let Some(until) = self.0.lock().quiet_until.get_mut(topic) {
            *until = at;
        }
    }
}

impl SharedLimit {
    pub fn new(config: &Config, store: Option<Arc<Store>>) -> Self {
        let folder = config.state_dir().ok();
        Self {
            store,
            store_down_file: folder.map(|folder| folder.join(STORE_DOWN_FILE)),
        }
    }

    /// Begins the topic's hour for everyone. Where they cannot be asked, an alert too many beats none.
    pub async fn claim(&self, topic: &Topic) -> Claim {
        let claim = match (&self.store, &self.store_down_file) {
            (_, Some(file)) if topic.event == Event::StoreDown => {
                claim_by_file(file, SystemTime::now()).ok()
            }
            (Some(store), _) => {
                let edited = store.edit(key_of(topic), |now, document| {
                    let until: Duration = document.read().unwrap_or_default();
                    if now < until {
                        return Claim::Taken { left: until - now };
                    }
                    document.replace(&(now + HOUR), HOUR);
                    Claim::Ours
                });
                edited.await.ok()
            }
            (None, _) => None,
        };
        claim.unwrap_or(Claim::Ours)
    }

    /// Lets the next process that has the same news try the webhook.
    pub async fn give_back(&self, topic: &Topic) {
        match (&self.store, &self.store_down_file) {
            (_, Some(file)) if topic.event == Event::StoreDown => drop(fs::remove_file(file)),
            (Some(store), _) => {
                let edited = store.edit(key_of(topic), |now, document| {
                    document.replace(&now, Duration::from_secs(1));
                });
                let _ = edited.await;
            }
            (None, _) => {}
        }
    }
}

fn key_of(topic: &Topic) -> String {
    let host = topic.host.as_ref().map(ToString::to_string);
    format!("alert:{}:{}", topic.event.code(), host.unwrap_or_default())
}

fn claim_by_file(path: &Path, now: SystemTime) -> io::Result<Claim> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Windows cannot lock a file that is open only for appending.
    let mut options = File::options();
    let mut file = options
        .create(true)
        .write(true)
        .truncate(false)
        .open(path)?;
    match file.try_lock() {
        // Whoever holds it is making the same claim.
        Err(fs::TryLockError::WouldBlock) => {
            let left = AFTER_A_FAILURE;
            return Ok(Claim::Taken { left });
        }
        locked => locked?,
    }
    let metadata = file.metadata()?;
    // The wall clock may have been set back.
    let age = now.duration_since(metadata.modified()?);
    let age = age.unwrap_or_else(|ahead| ahead.duration());
    if metadata.len() == 0 {
        file.write_all(b"This file's time is that of the last store-down alert.\n")?;
    } else if age < HOUR {
        return Ok(Claim::Taken { left: HOUR - age });
    }
    file.set_modified(now)?;
    Ok(Claim::Ours)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Host;

    const SECOND: Duration = Duration::from_secs(1);

    fn topic(event: Event, host: &str) -> Topic {
        Topic::at(event, &Host::parse(host).unwrap())
    }

    #[test]
    fn each_event_at_each_host_is_due_once_an_hour() {
        let (limit, start) = (OwnLimit::default(), Instant::now());
        let admits = |event, host, after| limit.admit(topic(event, host), true, start + after);
        assert!(admits(Event::BudgetSpent, "a.test", Duration::ZERO));
        assert!(admits(Event::BudgetSpent, "b.test", SECOND));
        assert!(admits(Event::SiteRefusing, "a.test", SECOND));
        assert!(!admits(Event::BudgetSpent, "a.test", HOUR - SECOND));
        assert!(admits(Event::BudgetSpent, "a.test", HOUR));
        limit.reopen(&topic(Event::BudgetSpent, "a.test"), start + HOUR + SECOND);
        assert!(admits(Event::BudgetSpent, "a.test", HOUR + SECOND));
    }

    #[test]
    fn a_dropped_alert_stays_due_and_hosts_never_crowd_out_the_process() {
        let (limit, start) = (OwnLimit::default(), Instant::now());
        let host = |number| topic(Event::BudgetSpent, &format!("h{number}.test"));
        assert!(!limit.admit(host(0), false, start));
        let admitted = (0..MAX_TOPICS * 2).filter(|&number| limit.admit(host(number), true, start));
        assert_eq!(admitted.count(), MAX_TOPICS);
        let store_down = Topic {
            event: Event::StoreDown,
            host: None,
        };
        assert!(limit.admit(store_down, true, start));
        assert!(limit.admit(host(MAX_TOPICS), true, start + HOUR));
    }

    #[test]
    fn the_file_gives_one_claim_an_hour_whichever_way_the_clock_moves() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state").join(STORE_DOWN_FILE);
        let start = SystemTime::UNIX_EPOCH + HOUR * 500_000;
        for (now, claim) in [
            (start, Claim::Ours),
            (start + HOUR - SECOND, Claim::Taken { left: SECOND }),
            (start + HOUR, Claim::Ours),
            (start + SECOND, Claim::Taken { left: SECOND }),
            (start - HOUR * 24, Claim::Ours),
        ] {
            assert_eq!(claim_by_file(&path, now).unwrap(), claim);
        }
    }
}
