//! Lets the requests that want one copy wait for one fetch.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::digest::Digest;

/// A body moves at the pace of its own client, which must not hold up the others for long.
const STALL: Duration = Duration::from_secs(3);

/// The copies that requests of this process want, each with the number of those requests.
#[derive(Clone, Default)]
pub struct Flights(Arc<DashMap<Digest, (usize, watch::Sender<State>), RandomState>>);

#[derive(Clone, Copy, Default)]
struct State {
    phase: Phase,
    /// How many fetches have ended in a copy that others could use.
    landings: u64,
}

#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Phase {
    #[default]
    Idle,
    /// Idle, after an answer that was of no use to anybody else.
    InVain,
    AwaitingHead,
    /// With the time at which the body last moved.
    Filling(Instant),
}

/// One request's interest in a copy.
pub struct Interest {
    flights: Flights,
    key: Digest,
    state: watch::Sender<State>,
    landings_seen: u64,
}

/// A fetch that others may be waiting for. Dropping it lets them go on.
pub struct Flight {
    interest: Interest,
    /// False for one that goes beside another, and that nobody waits for.
    is_leading: bool,
}

impl Flights {
    /// Call it before looking for the copy, so that no landing is missed.
    pub fn join(&self, key: Digest) -> Interest {
        let mut entry = self.0.entry(key).or_default();
        entry.0 += 1;
        let state = entry.1.clone();
        let landings_seen = state.borrow().landings;
        Interest {
            flights: self.clone(),
            key,
            state,
            landings_seen,
        }
    }
}

impl Interest {
    /// Whether a fetch is under way, or has landed since the request looked.
    pub fn is_being_served(&self) -> bool {
        self.state.borrow().has_news_for(self)
    }

    /// Starts a fetch. With `gives_way`, it does not if another may serve the request.
    pub fn take_off(&self, gives_way: bool) -> Option<Flight> {
        let mut is_leading = false;
        self.state.send_if_modified(|state| {
            is_leading = !state.has_news_for(self);
            if is_leading {
                state.phase = Phase::AwaitingHead;
            }
            false
        });
        (is_leading || !gives_way).then(|| Flight {
            interest: self.flights.join(self.key),
            is_leading,
        })
    }

    /// Waits until a copy has landed since the request looked.
    pub async fn landing(&self) {
        let has_landed = |state: &State| state.landings != self.landings_seen;
        let _ = self.state.subscribe().wait_for(has_landed).await;
    }

    /// Waits for the fetch that is under way. False if waiting for another would be no use either.
    pub async fn follow(&self, deadline: Instant) -> bool {
        let mut changes = self.state.subscribe();
        loop {
            let state = *changes.borrow_and_update();
            let until = match state.phase {
                _ if state.landings != self.landings_seen => return true,
                Phase::Idle => return true,
                Phase::InVain => return false,
                Phase::AwaitingHead => deadline,
                Phase::Filling(moved_at) => deadline.min(moved_at + STALL),
            };
            if until <= Instant::now() {
                return false;
            }
            let _ = timeout_at(until, changes.changed()).await;
        }
    }
}

impl State {
    fn has_news_for(&self, interest: &Interest) -> bool {
        self.landings != interest.landings_seen
            || !matches!(self.phase, Phase::Idle | Phase::InVain)
    }
}

impl Flight {
    /// Notes that the head or more of the body has come.
    pub fn touch(&self) {
        if self.is_leading {
            // Only the head wakes the followers, who then look again when the body might have stalled.
            self.interest.state.send_if_modified(|state| {
                std::mem::replace(&mut state.phase, Phase::Filling(Instant::now()))
                    == Phase::AwaitingHead
            });
        }
    }

    /// Ends it with an answer, which others may or may not be able to use.
    pub fn end(mut self, has_landed: bool) {
        let was_leading = std::mem::take(&mut self.is_leading);
        self.interest.state.send_modify(|state| {
            state.landings += u64::from(has_landed);
            if was_leading {
                state.phase = if has_landed {
                    Phase::Idle
                } else {
                    Phase::InVain
                };
            }
        });
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if self.is_leading {
            self.interest
                .state
                .send_modify(|state| state.phase = Phase::Idle);
        }
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.flights.0.remove_if_mut(&self.key, |_, (count, _)| {
            *count -= 1;
            *count == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn one_request_leads_and_a_landing_sends_the_others_to_look_again() {
        let flights = Flights::default();
        let [first, second] = [(); 2].map(|()| flights.join([1; 16]));
        let flight = first.take_off(true).unwrap();
        assert!(second.take_off(true).is_none());
        flight.end(true);
        assert!(second.follow(Instant::now() + HOUR).await);
        assert!(second.take_off(true).is_none());
        assert!(flights.join([1; 16]).take_off(true).is_some());
        drop((first, second));
        assert!(flights.0.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_follower_waits_out_a_slow_site_but_not_a_stalled_body() {
        let flights = Flights::default();
        let [first, second] = [(); 2].map(|()| flights.join([1; 16]));
        let flight = first.take_off(true).unwrap();
        let start = Instant::now();
        let lead = async {
            for seconds in [60, 2, 2] {
                tokio::time::sleep(Duration::from_secs(seconds)).await;
                flight.touch();
            }
        };
        let (was_of_use, ()) = tokio::join!(second.follow(start + HOUR), lead);
        assert!(!was_of_use);
        assert_eq!(start.elapsed(), Duration::from_secs(64) + STALL);
    }
}
