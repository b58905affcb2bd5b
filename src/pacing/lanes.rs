//! Who is next at one host: each client's requests in order, and clients by turns.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

/// A request's identity in the queue, and the way to wake it.
pub type Ticket = Arc<Notify>;

#[derive(Default)]
pub struct Lanes {
    /// None is empty.
    lanes: VecDeque<Lane>,
    waiting: usize,
}

struct Lane {
    client: Arc<str>,
    tickets: VecDeque<Ticket>,
}

impl Lanes {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// A full queue still takes a client that has less than its share, so none can shut out others.
    pub fn has_room(&self, client: &str, max_queue: usize) -> bool {
        if self.waiting < max_queue {
            return true;
        }
        let own = self.lanes.iter().find(|lane| *lane.client == *client);
        own.map_or(max_queue > 0, |own| {
            own.tickets.len() < max_queue / self.lanes.len()
        })
    }

    pub fn join(&mut self, client: &Arc<str>, ticket: &Ticket, at_front: bool) {
        let ticket = ticket.clone();
        match self.lanes.iter_mut().find(|lane| lane.client == *client) {
            Some(lane) if at_front => lane.tickets.push_front(ticket),
            Some(lane) => lane.tickets.push_back(ticket),
            None => self.lanes.push_back(Lane {
                client: client.clone(),
                tickets: [ticket].into(),
            }),
        }
        self.waiting += 1;
    }

    /// Whether no waiting request comes before this one.
    pub fn is_first(&self, ticket: &Ticket) -> bool {
        self.first().is_none_or(|first| Arc::ptr_eq(first, ticket))
    }

    pub fn wake_first(&self) {
        if let Some(first) = self.first() {
            first.notify_one();
        }
    }

    /// A client that was served goes behind the others. One that merely left keeps its turn.
    pub fn leave(&mut self, client: &str, ticket: &Ticket, was_served: bool) {
        let Some(lane) = self.lanes.iter().position(|lane| *lane.client == *client) else {
            return;
        };
        let tickets = &mut self.lanes[lane].tickets;
        let Some(at) = tickets.iter().position(|other| Arc::ptr_eq(other, ticket)) else {
            return;
        };
        tickets.remove(at);
        self.waiting -= 1;
        if tickets.is_empty() {
            self.lanes.remove(lane);
        } else if was_served && let Some(served) = self.lanes.remove(lane) {
            self.lanes.push_back(served);
        }
        if self.lanes.is_empty() {
            self.lanes = VecDeque::new();
        }
        self.wake_first();
    }

    fn first(&self) -> Option<&Ticket> {
        self.lanes.front()?.tickets.front()
    }
}
