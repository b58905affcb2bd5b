//! What the log, the record, the metrics and others are told of requests.

use std::sync::Arc;
use std::time::Duration;

use super::decision::Decision;
use super::identity::Agent;
use crate::http::{Host, Origin, Target};

/// Learns of each decision, on the request's own path, so it must not block.
pub trait Observer: Send + Sync {
    fn decided(&self, decision: &Decision);

    /// The request is being written to its site.
    fn sent(&self, _so_far: &Decision) {}

    /// The site has had the request for [`SLOW_ANSWER`]. It is told only where the record is shared.
    fn unanswered(&self, _so_far: &Decision) {}

    /// The request is about to be written again. The decision still tells of the write before.
    fn repeating(&self, _so_far: &Decision) {}

    /// The body of a decision that was reported has ended, whole or not.
    fn ended(&self, _decision: &Decision) {}

    /// A decision that was reported has gained its [`Decision::cut`]. It is still one request.
    fn amended(&self, _decision: &Decision) {}

    /// The request is still waiting, after [`LONG_HOLD`].
    fn held(&self, _so_far: &Decision) {}

    fn fetched(&self, _origin: &Origin, _agent: &Agent, _result: FetchResult) {}

    /// One request of a fetch has had its answer, or will get none.
    fn asked_for_robots(&self, _request: &RobotsRequest) {}

    /// A `run --proxy` has begun to use this process.
    fn run_started(&self, _id: &str, _client: &str) {}

    /// Something that no decision tells of.
    fn unfinished(&self, _host: &Host, _what: Unfinished) {}
}

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Unfinished {
    /// A response's body was broken off. If the site did it, [`Observer::amended`] tells instead.
    Body,
    /// The client went no further than the certificate.
    Handshake,
}

/// How a fetch of robots.txt ended.
#[derive(Clone, Copy)]
pub enum FetchResult<'a> {
    /// The text is empty where the site has none.
    Rules {
        digest: i64,
        text: &'a [u8],
    },
    /// The site answered 304. The text is given if it is at hand.
    Unchanged {
        digest: i64,
        text: Option<&'a [u8]>,
    },
    AuthError,
    Failed,
}

/// A request for robots.txt that was written to a site.
pub struct RobotsRequest<'a> {
    pub target: &'a Target,
    pub user_agent: Box<str>,
    /// Milliseconds since 1970.
    pub sent: i64,
    pub status: Option<u16>,
}

pub type Observers = Vec<Arc<dyn Observer>>;

impl Observer for Observers {
    fn decided(&self, decision: &Decision) {
        self.iter().for_each(|observer| observer.decided(decision));
    }

    fn sent(&self, so_far: &Decision) {
        self.iter().for_each(|observer| observer.sent(so_far));
    }

    fn unanswered(&self, so_far: &Decision) {
        self.iter().for_each(|observer| observer.unanswered(so_far));
    }

    fn repeating(&self, so_far: &Decision) {
        self.iter().for_each(|observer| observer.repeating(so_far));
    }

    fn ended(&self, decision: &Decision) {
        self.iter().for_each(|observer| observer.ended(decision));
    }

    fn asked_for_robots(&self, request: &RobotsRequest) {
        self.iter()
            .for_each(|observer| observer.asked_for_robots(request));
    }

    fn amended(&self, decision: &Decision) {
        self.iter().for_each(|observer| observer.amended(decision));
    }

    fn held(&self, so_far: &Decision) {
        self.iter().for_each(|observer| observer.held(so_far));
    }

    fn run_started(&self, id: &str, client: &str) {
        for observer in self {
            observer.run_started(id, client);
        }
    }

    fn unfinished(&self, host: &Host, what: Unfinished) {
        self.iter()
            .for_each(|observer| observer.unfinished(host, what));
    }

    fn fetched(&self, origin: &Origin, agent: &Agent, result: FetchResult) {
        self.iter()
            .for_each(|observer| observer.fetched(origin, agent, result));
    }
}

/// Long enough for a script to look hung.
pub const LONG_HOLD: Duration = Duration::from_secs(3);
/// Short enough for the other replicas to learn of a request within a second of its write.
pub const SLOW_ANSWER: Duration = Duration::from_millis(400);
