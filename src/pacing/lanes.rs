//! Who is next at one host: clients by turns, each client's jobs by turns, and each job's requests in order.
//!
//! There are two exceptions. A request passes all those of a lower [`Rank`]. And a request is
//! passed over while its client is about to give up on it, since the site's answer would be wasted.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::give_ups::GiveUps;
use crate::progress::now;

/// The most clients whose giving up one queue remembers.
const MAX_IMPATIENT: usize = 64;

/// A request's identity in the queue, and the way to wake it.
pub type WaiterId = Arc<Notify>;

/// All that decides a request's order.
#[derive(Clone)]
pub struct Place {
    pub client: Arc<str>,
    pub job: Option<Arc<str>>,
    pub arrived: Instant,
    /// Whether it has a `Crawlgate-Timeout`.
    pub will_wait: bool,
    pub rank: Rank,
}

/// The kinds of request, from the last to be served to the first.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub enum Rank {
    Page,
    /// A file that goes with its page.
    WithPage,
    /// A request that the others' verdicts may be waiting for.
    Urgent,
}

#[derive(Default)]
pub struct Lanes {
    lanes: VecDeque<Lane>,
    waiting: usize,
    impatient: Vec<(Arc<str>, GiveUps)>,
}

/// One client's requests of one rank. It is never empty, and nor are its jobs.
struct Lane {
    client: Arc<str>,
    rank: Rank,
    jobs: VecDeque<Job>,
}

struct Job {
    name: Option<Arc<str>>,
    requests: VecDeque<Waiting>,
}

struct Waiting {
    id: WaiterId,
    /// When its client's time-out began to run. `None` if that will wait.
    timed_from: Option<Instant>,
}

impl From<&Arc<str>> for Place {
    /// That of a client's ordinary request, which arrives now.
    fn from(client: &Arc<str>) -> Self {
        Self {
            client: client.clone(),
            job: None,
            arrived: now(),
            will_wait: false,
            rank: Rank::Page,
        }
    }
}

impl Lanes {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// A full queue still takes a client that has less than its share, so none can shut out others.
    pub fn has_room(&self, place: &Place, max_queue: usize) -> bool {
        if self.waiting < max_queue {
            return true;
        }
        let own = self.lanes.iter().find(|lane| lane.is_for(place));
        own.map_or(max_queue > 0, |own| {
            let waiting: usize = own.jobs.iter().map(|job| job.requests.len()).sum();
            waiting < max_queue / self.lanes.len()
        })
    }

    pub fn join(&mut self, place: &Place, id: &WaiterId, at_front: bool) {
        let lane = find_or_add(
            &mut self.lanes,
            |lane| lane.is_for(place),
            || Lane {
                client: place.client.clone(),
                rank: place.rank,
                jobs: VecDeque::with_capacity(1),
            },
        );
        let job = find_or_add(
            &mut lane.jobs,
            |job| job.name == place.job,
            || Job {
                name: place.job.clone(),
                requests: VecDeque::with_capacity(1),
            },
        );
        let waiting = Waiting {
            id: id.clone(),
            timed_from: (!place.will_wait).then_some(place.arrived),
        };
        if at_front {
            job.requests.push_front(waiting);
        } else {
            job.requests.push_back(waiting);
        }
        self.waiting += 1;
    }

    /// Whether no waiting request comes before this one.
    pub fn is_first(&self, place: &Place, id: &WaiterId) -> bool {
        let Some(lane) = self.first_lane() else {
            return true;
        };
        let give_ups = self.give_ups_of(&lane.client);
        let first = lane.next(give_ups);
        if Arc::ptr_eq(first, id) {
            return true;
        }
        // Time alone can put another first, and only the one that was first has a timer.
        if give_ups.is_some() {
            first.notify_one();
        }
        place.rank > lane.rank
    }

    pub fn wake_first(&self) {
        if let Some(lane) = self.first_lane() {
            lane.next(self.give_ups_of(&lane.client)).notify_one();
        }
    }

    /// Wakes all of one client's requests, wherever they stand.
    pub fn wake_client(&self, client: &str) {
        let own = self.lanes.iter().filter(|lane| *lane.client == *client);
        for request in own.flat_map(Lane::requests) {
            request.id.notify_one();
        }
    }

    /// A client and a job that were served go behind the others. If they merely left, they keep their turn.
    pub fn leave(&mut self, place: &Place, id: &WaiterId, was_served: bool) {
        let Some(at) = self.lanes.iter().position(|lane| lane.is_for(place)) else {
            return;
        };
        let lane = &mut self.lanes[at];
        if !lane.remove(place, id, was_served) {
            return;
        }
        self.waiting -= 1;
        let is_empty = lane.jobs.is_empty();
        end_turn(&mut self.lanes, at, is_empty, was_served);
        if self.lanes.is_empty() {
            self.lanes = VecDeque::new();
        }
        self.wake_first();
    }

    /// Learns from a request whose client has left while it waited.
    pub fn note_give_up(&mut self, place: &Place) {
        let now = now();
        let waited = now - place.arrived;
        self.impatient
            .retain(|(_, give_ups)| !give_ups.is_over(now));
        let known = self
            .impatient
            .iter()
            .position(|(client, _)| *client == place.client);
        match known {
            Some(at) => self.impatient[at].1.add(now, waited),
            None if self.impatient.len() < MAX_IMPATIENT => {
                let give_ups = GiveUps::new(now, waited);
                self.impatient.push((place.client.clone(), give_ups));
            }
            None => {}
        }
    }

    /// Learns how long the host took from a turn to its head. The caller then wakes the first.
    pub fn note_answer(&mut self, took: Duration) {
        self.impatient.retain_mut(|(_, give_ups)| {
            give_ups.note_answer(took);
            !give_ups.is_over(now())
        });
    }

    fn first_lane(&self) -> Option<&Lane> {
        self.lanes.iter().min_by_key(|lane| Reverse(lane.rank))
    }

    fn give_ups_of(&self, client: &str) -> Option<&GiveUps> {
        let (_, give_ups) = self.impatient.iter().find(|(own, _)| **own == *client)?;
        Some(give_ups)
    }
}

impl Lane {
    fn is_for(&self, place: &Place) -> bool {
        self.client == place.client && self.rank == place.rank
    }

    fn requests(&self) -> impl Iterator<Item = &Waiting> {
        self.jobs.iter().flat_map(|job| &job.requests)
    }

    /// The request that gets this lane's next turn. If all are doomed, the newest has the best chance.
    fn next(&self, give_ups: Option<&GiveUps>) -> &WaiterId {
        let is_doomed = |request: &Waiting| {
            let timed = give_ups.zip(request.timed_from);
            timed.is_some_and(|(give_ups, from)| give_ups.is_about_to_leave(now() - from))
        };
        let next = self
            .requests()
            .find(|request| !is_doomed(request))
            .or_else(|| self.requests().max_by_key(|request| request.timed_from));
        &next.expect("a lane is never empty").id
    }

    /// False if the request was not in the lane.
    fn remove(&mut self, place: &Place, id: &WaiterId, was_served: bool) -> bool {
        let Some(job) = self.jobs.iter().position(|job| job.name == place.job) else {
            return false;
        };
        let requests = &mut self.jobs[job].requests;
        let Some(at) = requests.iter().position(|other| Arc::ptr_eq(&other.id, id)) else {
            return false;
        };
        requests.remove(at);
        let is_empty = requests.is_empty();
        end_turn(&mut self.jobs, job, is_empty, was_served);
        true
    }
}

fn find_or_add<T>(
    line: &mut VecDeque<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> &mut T {
    let at = line.iter().position(is_it).unwrap_or_else(|| {
        line.push_back(new());
        line.len() - 1
    });
    &mut line[at]
}

/// Takes a lane or a job out of its line if it is empty, and else moves it to the back if it was served.
fn end_turn<T>(line: &mut VecDeque<T>, at: usize, is_empty: bool, was_served: bool) {
    if is_empty {
        line.remove(at);
    } else if was_served && let Some(served) = line.remove(at) {
        line.push_back(served);
    }
}
