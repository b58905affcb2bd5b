//! Keeps requests in their order of arrival while they are being judged.
//!
//! Requests that wait for one robots.txt are woken in any order. They pass on from here in the
//! order in which they came, and wait for nobody of another client or origin.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lanes::WaiterId;
use crate::http::Origin;

/// One client's requests to one of the queue's origins.
#[derive(Clone, Eq, PartialEq)]
pub struct Source {
    pub client: Arc<str>,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Arrivals(VecDeque<(Source, WaiterId)>);

impl Arrivals {
    pub fn join(&mut self, source: &Source, id: &WaiterId) {
        self.0.push_back((source.clone(), id.clone()));
    }

    pub fn is_first(&self, source: &Source, id: &WaiterId) -> bool {
        self.first(source)
            .is_some_and(|first| Arc::ptr_eq(first, id))
    }

    pub fn leave(&mut self, source: &Source, id: &WaiterId) {
        if let Some(at) = self.0.iter().position(|(_, other)| Arc::ptr_eq(other, id)) {
            self.0.remove(at);
        }
        if let Some(next) = self.first(source) {
            next.notify_one();
        } else if self.0.is_empty() {
            // A host is remembered long after its last request.
            self.0 = VecDeque::new();
        }
    }

    fn first(&self, source: &Source) -> Option<&WaiterId> {
        self.0
            .iter()
            .find(|(other, _)| other == source)
            .map(|(_, id)| id)
    }
}
