//! A named lock between processes, made of a lease that keeps no gap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Lease, Permission, Site, Store};
use crate::http::Host;
use crate::progress::now;
use crate::rules::pace::Terms;
use crate::rules::queue::QueueKey;
use crate::rules::stop::{Requester, StopRules};

const NO_STOPS: StopRules = StopRules {
    stop_after: 0,
    rest: Duration::ZERO,
    counts_403: false,
};

/// Held until it is dropped, or its process has been silent for as long as a lease lasts.
pub struct Lock {
    /// `None` while the store is down, when each process is on its own.
    _lease: Option<Lease>,
}

impl Store {
    /// Waits for the lock, or returns `None` if another process still holds it at the deadline.
    ///
    /// The name must hold a space, so that no host has it. One task of a process asks at a time.
    pub async fn lock(self: &Arc<Self>, name: &str, deadline: Instant) -> Option<Lock> {
        let host = Host::Name(name.into());
        let site = Site {
            queue: QueueKey::Site(host.clone()),
            host,
        };
        let requester = Requester {
            client: "".into(),
            id: 0,
            rules: NO_STOPS,
        };
        loop {
            match self
                .take(&site, &requester, Terms::ONE_AT_A_TIME, || false)
                .await
            {
                Ok((Permission::Granted(lease), _)) => {
                    return Some(Lock {
                        _lease: Some(lease),
                    });
                }
                Ok((Permission::Later { ask_again, .. }, _)) if now() < deadline => {
                    sleep(ask_again).await;
                }
                Ok(_) => break,
                Err(_) => return Some(Lock { _lease: None }),
            }
        }
        self.withdraw(&site);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[tokio::test]
    async fn a_lock_has_one_holder_and_other_names_are_free() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::from_text(&format!("state_dir = '{}'", folder.path().display()));
        let config = config.unwrap();
        let [first, second] = [(); 2].map(|()| Store::open(&config).unwrap().unwrap());
        let held = first.lock("a b", now()).await.unwrap();
        assert!(second.lock("a b", now()).await.is_none());
        assert!(second.lock("a c", now()).await.is_some());
        drop(held);
        let deadline = now() + Duration::from_secs(10);
        assert!(second.lock("a b", deadline).await.is_some());
    }
}
