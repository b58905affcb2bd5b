//! Keeps requests in their order of arrival while they are being judged.
//!
//! Requests that wait for one robots.txt are woken in any order. They pass on from here in the
//! order in which they came, and wait for nobody of another client or origin.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lanes::Ticket;
use crate::http::Scheme;

/// One client's requests to one of the host's origins.
#[derive(Clone, Eq, PartialEq)]
pub struct Source {
    pub client: Arc<str>,
    pub scheme: Scheme,
    pub port: u16,
}

#[derive(Default)]
pub struct Arrivals(VecDeque<(Source, Ticket)>);

impl Arrivals {
    pub fn join(&mut self, source: &Source, ticket: &Ticket) {
        self.0.push_back((source.clone(), ticket.clone()));
    }

    pub fn is_first(&self, source: &Source, ticket: &Ticket) -> bool {
        self.first(source)
            .is_some_and(|first| Arc::ptr_eq(first, ticket))
    }

    pub fn leave(&mut self, source: &Source, ticket: &Ticket) {
        if let Some(at) = self
            .0
            .iter()
            .position(|(_, other)| Arc::ptr_eq(other, ticket))
        {
            self.0.remove(at);
        }
        if let Some(next) = self.first(source) {
            next.notify_one();
        } else if self.0.is_empty() {
            // A host is remembered long after its last request.
            self.0 = VecDeque::new();
        }
    }

    fn first(&self, source: &Source) -> Option<&Ticket> {
        self.0
            .iter()
            .find(|(other, _)| other == source)
            .map(|(_, ticket)| ticket)
    }
}
