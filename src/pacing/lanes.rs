//! Who is next at one host: each client's requests in order, and clients by turns.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

/// A request's identity in the queue, and the way to wake it.
pub type Ticket = Arc<Notify>;

#[derive(Default)]
pub struct Lanes {
    lanes: VecDeque<Lane>,
    waiting: usize,
}

struct Lane {
    client: Arc<str>,
    requests: VecDeque<Request>,
}

struct Request {
    ticket: Ticket,
    /// False while the request is still being judged.
    is_waiting: bool,
}

impl Lanes {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn join(&mut self, client: &Arc<str>, ticket: &Ticket, at_front: bool) {
        let request = Request { ticket: ticket.clone(), is_waiting: false };
        match self.lanes.iter_mut().find(|lane| lane.client == *client) {
            Some(lane) if at_front => lane.requests.push_front(request),
            Some(lane) => lane.requests.push_back(request),
            None => {
                self.lanes.push_back(Lane { client: client.clone(), requests: [request].into() })
            }
        }
    }

    pub fn start_waiting(&mut self, client: &str, ticket: &Ticket) {
        if let Some((lane, at)) = self.find(client, ticket) {
            let was_waiting =
                std::mem::replace(&mut self.lanes[lane].requests[at].is_waiting, true);
            self.waiting += usize::from(!was_waiting);
        }
    }

    /// Whether no waiting request comes before this one.
    pub fn is_first(&self, ticket: &Ticket) -> bool {
        let first = self
            .fronts()
            .find(|request| request.is_waiting || Arc::ptr_eq(&request.ticket, ticket));
        first.is_some_and(|request| Arc::ptr_eq(&request.ticket, ticket))
    }

    pub fn wake_first(&self) {
        if let Some(first) = self.fronts().find(|request| request.is_waiting) {
            first.ticket.notify_one();
        }
    }

    /// A client that was served goes behind the others. One that merely left keeps its turn.
    pub fn leave(&mut self, client: &str, ticket: &Ticket, was_served: bool) {
        let Some((lane, at)) = self.find(client, ticket) else { return };
        let request = self.lanes[lane].requests.remove(at);
        self.waiting -= usize::from(request.is_some_and(|request| request.is_waiting));
        if self.lanes[lane].requests.is_empty() {
            self.lanes.remove(lane);
        } else if was_served && let Some(served) = self.lanes.remove(lane) {
            self.lanes.push_back(served);
        }
        self.wake_first();
    }

    fn fronts(&self) -> impl Iterator<Item = &Request> {
        self.lanes.iter().filter_map(|lane| lane.requests.front())
    }

    fn find(&self, client: &str, ticket: &Ticket) -> Option<(usize, usize)> {
        let lane = self.lanes.iter().position(|lane| *lane.client == *client)?;
        Some((
            lane,
            self.lanes[lane]
                .requests
                .iter()
                .position(|request| Arc::ptr_eq(&request.ticket, ticket))?,
        ))
    }
}
