//! Shares out the connections that requests may take up past `max_wait`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::lanes::WaiterId;

/// All of a process's requests that are held past `max_wait`.
#[derive(Default)]
pub struct Holds(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// Each client's requests by their numbers, so the last is its newest. None is empty.
    by_client: HashMap<Arc<str>, BTreeMap<u64, WaiterId>>,
    count: usize,
    next_number: u64,
}

/// One request's claim to be held past `max_wait`. Dropping it makes room.
pub struct Hold {
    holds: Arc<Holds>,
    client: Arc<str>,
    /// The end of its `max_wait`.
    pub begins: Instant,
    /// The most requests that may be held.
    pub limit: usize,
    /// `None` until it has been taken.
    number: Option<u64>,
}

impl Hold {
    pub fn new(holds: Arc<Holds>, client: Arc<str>, begins: Instant, limit: usize) -> Self {
        Self {
            holds,
            client,
            begins,
            limit,
            number: None,
        }
    }

    /// Whether the request may go on waiting. It is woken through `id` if another takes its room.
    pub fn keep(&mut self, id: &WaiterId) -> bool {
        let mut held = self.holds.0.lock();
        if let Some(number) = self.number {
            let own = held.by_client.get(&self.client);
            return own.is_some_and(|own| own.contains_key(&number));
        }
        if held.count >= self.limit && !held.make_room_for(&self.client) {
            return false;
        }
        self.number = Some(held.add(&self.client, id));
        true
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            self.holds.0.lock().remove(&self.client, number);
        }
    }
}

impl Held {
    fn add(&mut self, client: &Arc<str>, id: &WaiterId) -> u64 {
        self.next_number += 1;
        self.count += 1;
        let own = self.by_client.entry(client.clone()).or_default();
        own.insert(self.next_number, id.clone());
        self.next_number
    }

    /// Turns out the newest request of the client that has most, if that evens the shares.
    fn make_room_for(&mut self, client: &str) -> bool {
        let own = self.by_client.get(client).map_or(0, BTreeMap::len);
        let largest = self.by_client.iter().max_by_key(|(_, held)| held.len());
        let Some((other, held)) = largest.filter(|(_, held)| held.len() > own + 1) else {
            return false;
        };
        if let Some((&number, id)) = held.last_key_value() {
            id.notify_one();
            self.remove(&other.clone(), number);
        }
        true
    }

    fn remove(&mut self, client: &str, number: u64) {
        let Some(own) = self.by_client.get_mut(client) else {
            return;
        };
        self.count -= usize::from(own.remove(&number).is_some());
        if own.is_empty() {
            self.by_client.remove(client);
        }
    }
}
