//! Who is next at one host: each client's requests in order, and clients by turns.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::Notify;

/// A request's identity in the queue, and the way to wake it.
pub type WaiterId = Arc<Notify>;

#[derive(Default)]
pub struct Lanes {
    /// None is empty.
    lanes: VecDeque<Lane>,
    waiting: usize,
}

struct Lane {
    client: Arc<str>,
    ids: VecDeque<WaiterId>,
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
            own.ids.len() < max_queue / self.lanes.len()
        })
    }

    pub fn join(&mut self, client: &Arc<str>, id: &WaiterId, at_front: bool) {
        let id = id.clone();
        match self.lanes.iter_mut().find(|lane| lane.client == *client) {
            Some(lane) if at_front => lane.ids.push_front(id),
            Some(lane) => lane.ids.push_back(id),
            None => self.lanes.push_back(Lane {
                client: client.clone(),
                ids: [id].into(),
            }),
        }
        self.waiting += 1;
    }

    pub fn move_to_front(&mut self, client: &str) {
        let position = self.lanes.iter().position(|lane| *lane.client == *client);
        if let Some(lane) = position.and_then(|position| self.lanes.remove(position)) {
            self.lanes.push_front(lane);
        }
    }

    /// Whether no waiting request comes before this one.
    pub fn is_first(&self, id: &WaiterId) -> bool {
        self.first().is_none_or(|first| Arc::ptr_eq(first, id))
    }

    pub fn wake_first(&self) {
        if let Some(first) = self.first() {
            first.notify_one();
        }
    }

    /// Wakes all of one client's requests, wherever they stand.
    pub fn wake_client(&self, client: &str) {
        let own = self.lanes.iter().filter(|lane| *lane.client == *client);
        own.flat_map(|lane| &lane.ids)
            .for_each(|id| id.notify_one());
    }

    /// A client that was served goes behind the others. One that merely left keeps its turn.
    pub fn leave(&mut self, client: &str, id: &WaiterId, was_served: bool) {
        let Some(lane) = self.lanes.iter().position(|lane| *lane.client == *client) else {
            return;
        };
        let ids = &mut self.lanes[lane].ids;
        let Some(at) = ids.iter().position(|other| Arc::ptr_eq(other, id)) else {
            return;
        };
        ids.remove(at);
        self.waiting -= 1;
        if ids.is_empty() {
            self.lanes.remove(lane);
        } else if was_served && let Some(served) = self.lanes.remove(lane) {
            self.lanes.push_back(served);
        }
        if self.lanes.is_empty() {
            self.lanes = VecDeque::new();
        }
        self.wake_first();
    }

    fn first(&self) -> Option<&WaiterId> {
        self.lanes.front()?.ids.front()
    }
}
