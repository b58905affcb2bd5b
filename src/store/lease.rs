//! One request's hold on its host and its queue, as other processes see it.

use std::sync::Arc;
use std::time::Instant;

use super::Store;
use super::ledger::{Answer, FRESH_FOR, Step};
use super::queue_state::{Change, Site};
use crate::rules::pace::Terms;

pub struct Lease {
    store: Arc<Store>,
    site: Site,
    id: u64,
    terms: Terms,
    /// Taken before the question, since the process may be frozen before it reads the answer.
    checked_at: Instant,
    owes_a_gap: bool,
    is_discarded: bool,
}

impl Lease {
    pub(super) fn new(store: Arc<Store>, site: Site, id: u64, terms: Terms) -> Self {
        let checked_at = Instant::now();
        Self {
            store,
            site,
            id,
            terms,
            checked_at,
            owes_a_gap: false,
            is_discarded: false,
        }
    }

    /// Whether the request may still be written. Nothing may be awaited between this and the write.
    ///
    /// After any wait the store is asked, since another process may have been told to pause.
    pub async fn confirm(&mut self, mut has_waited: bool) -> bool {
        while std::mem::take(&mut has_waited) || self.checked_at.elapsed() > FRESH_FOR {
            self.checked_at = Instant::now();
            let confirm = Change::Step(Step::Confirm { lease: self.id });
            match self.store.ask(&self.site, confirm, None).await {
                Ok((Answer::Yes, _)) => {}
                Ok((Answer::No { .. }, _)) => return false,
                Err(_) => return !self.store.refuses_when_down(),
            }
        }
        true
    }

    pub fn sent(&mut self) {
        self.owes_a_gap = true;
        if self.terms.concurrency > 1 {
            self.start_gap();
        }
    }

    /// For a lease that was never granted.
    pub(super) fn discard(mut self) {
        self.is_discarded = true;
    }

    /// Starts the gap of a request that was sent, unless it has started already.
    pub fn start_gap(&mut self) {
        if std::mem::take(&mut self.owes_a_gap) {
            self.tell(Step::StartGap {
                lease: self.id,
                terms: self.terms,
            });
        }
    }

    fn tell(&self, step: Step) {
        self.store.tell(&self.site, Change::Step(step));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !self.is_discarded {
            self.start_gap();
            self.tell(Step::Release { lease: self.id });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::http::Host;
    use crate::rules::stop::Requester;
    use crate::store::Permission;

    #[tokio::test]
    async fn an_old_lease_is_confirmed_only_while_the_store_holds_it() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::from_text(&format!("state_dir = '{}'", folder.path().display()));
        let config = config.unwrap();
        let store = Store::open(&config).unwrap().unwrap();
        let terms = Terms {
            gap: FRESH_FOR,
            longest_gap: FRESH_FOR,
            concurrency: 1,
            is_with_page: false,
        };
        let site = Site::of(&config, &Host::parse("a.test").unwrap());
        let requester = Requester {
            client: "ann".into(),
            id: 1,
            rules: config.stop_rules(&site.host),
        };
        let taken = store.take(&site, &requester, terms, || false).await;
        let Ok((Permission::Granted(mut lease), _)) = taken else {
            panic!("the host is free")
        };
        lease.checked_at -= FRESH_FOR;
        assert!(lease.confirm(false).await);
        lease.tell(Step::Expire { lease: lease.id });
        lease.checked_at -= FRESH_FOR;
        assert!(!lease.confirm(false).await);
    }
}
