//! What one queue's site has shown over time: all that outlasts a gap or a pause.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::limit::Limit;
use super::stop::Stops;

/// It is empty for a site that has refused nothing. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct History {
    pub limit: Limit,
    pub stops: Stops,
}

impl History {
    /// When nothing of it is left. `None` if it is empty.
    pub fn expires(&self) -> Option<Duration> {
        self.limit.expires().max(self.stops.expires())
    }

    /// Whether it has a floor, or a client that is resting.
    pub fn restrains(&self, now: Duration) -> bool {
        !self.limit.floor(now).is_zero() || self.stops.has_resting(now)
    }

    /// Takes the floor and the rests that it lacks from a copy, whose own clock reads `copy_now`.
    pub fn restore(&mut self, now: Duration, copy: &Self, copy_now: Duration) {
        self.limit.restore(now, &copy.limit, copy_now);
        self.stops.restore(now, &copy.stops, copy_now);
    }

    pub fn expire(&mut self, now: Duration) {
        self.limit.expire(now);
        self.stops.expire(now);
    }
}
