//! A browser's visit: a document, and the files that it fetches for that page.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::http::Fields;

const MAX_REQUESTS: usize = 200;
const LASTS: Duration = Duration::from_secs(30);
const MAX_CLIENTS: usize = 1000;

/// How the files of a page are paced.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Assets {
    /// The site's Crawl-delay holds for each.
    #[default]
    Paced,
    /// Those of a visit keep only `asset_delay`.
    WithPage,
}

/// A request's part in a visit.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Part {
    Document,
    /// A file that [`Assets::WithPage`] makes no difference to, as far as is known.
    File,
    /// A file that went with its page.
    FileWithPage,
    /// A file that was held to this gap, which [`Assets::WithPage`] would have shortened.
    SlowedFile(Duration),
}

/// Each client's latest visit.
#[derive(Default)]
pub struct Visits(HashMap<Arc<str>, Visit>);

struct Visit {
    ends: Instant,
    requests: usize,
}

impl Part {
    /// What a browser's headers say that a request is for.
    pub fn claimed_by(fields: &Fields) -> Option<Self> {
        match fields.get("Sec-Fetch-Dest")? {
            b"document" => Some(Self::Document),
            _ => fields.get("Sec-Fetch-Site").map(|_| Self::File),
        }
    }
}

impl Visits {
    /// Starts a visit, for a client that has been given a document.
    pub fn begin(&mut self, client: &Arc<str>, now: Instant) {
        if self.0.len() >= MAX_CLIENTS {
            self.0.retain(|_, visit| now <= visit.ends);
        }
        if self.0.len() < MAX_CLIENTS || self.0.contains_key(client) {
            let visit = Visit {
                ends: now + LASTS,
                requests: 1,
            };
            self.0.insert(client.clone(), visit);
        }
    }

    /// Counts a file towards its client's visit. False if there is none, or it is used up.
    pub fn admit(&mut self, client: &str, now: Instant) -> bool {
        match self.0.get_mut(client) {
            Some(visit) if now <= visit.ends && visit.requests < MAX_REQUESTS => {
                visit.requests += 1;
                true
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visit_is_one_clients_and_ends_after_200_requests_or_30_s() {
        let (mut visits, start) = (Visits::default(), Instant::now());
        visits.begin(&"ann".into(), start);
        assert!(!visits.admit("bob", start));
        assert_eq!((0..300).filter(|_| visits.admit("ann", start)).count(), 199);
        visits.begin(&"ann".into(), start);
        assert!(visits.admit("ann", start + LASTS));
        assert!(!visits.admit("ann", start + LASTS + Duration::from_millis(1)));
    }

    #[test]
    fn ended_visits_make_room_for_new_clients() {
        let (mut visits, start) = (Visits::default(), Instant::now());
        for client in 0..MAX_CLIENTS * 2 {
            visits.begin(&client.to_string().into(), start);
        }
        assert_eq!(visits.0.len(), MAX_CLIENTS);
        visits.begin(&"ann".into(), start + LASTS * 2);
        assert!(visits.admit("ann", start + LASTS * 2));
    }
}
