//! What a team's proxy tells a `run --proxy` of its requests. Its JSON is the format on the wire.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::http::Target;
use crate::rules::answer::SiteAnswer;
use crate::rules::caching::Saving;
use crate::rules::decision::{Decision, Ending};
use crate::rules::pace::Forecast;
use crate::rules::queue::QueueKey;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::digest_of;
use crate::rules::stop::Counted;
use crate::rules::streaks::InStreak;
use crate::text::shorten;

const MAX_URL: usize = 2048;
/// Far more than any release has.
const MAX_CURES: usize = 200;

/// One line of a run's feed.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The feed's first.
    Started {
        max_wait: Duration,
    },
    Decided(Box<Brief>),
    Amended(Box<Brief>),
    /// One decision in words, if the run asked for that.
    Said(String),
    Unfinished {
        host: String,
        is_handshake: bool,
    },
    /// A connection has shown the run's tag, and will be told of until it has ended.
    Opened,
    /// Requests with the run's tag came before this feed began.
    Missed,
    /// One of the run's connections has ended, and nothing more will be told of it.
    Closed,
    /// The run read too slowly, so events were left out.
    Overflow,
}

/// As much of a decision as a run's summary needs. It holds no path, which HTTPS would have hidden.
#[derive(Deserialize, Serialize)]
pub struct Brief {
    id: u64,
    /// The origin, and a hash in place of the path.
    url: Option<String>,
    status: Option<u16>,
    refusal: Option<BriefRefusal>,
    would_refuse: Option<BriefRefusal>,
    cut: Option<BriefRefusal>,
    can_be_lost: bool,
    is_paced: bool,
    is_hit: bool,
    /// The site's status if it gave one, and whether that was a challenge.
    answer: Option<(Option<u16>, bool)>,
    /// The queue, and the refusal's part in a stop.
    streak: Option<(String, Counted)>,
    forecast: Option<Forecast>,
    timeout: Option<Duration>,
    wait: Duration,
    elapsed: Duration,
    with_site: Option<Duration>,
}

#[derive(Deserialize, Serialize)]
struct BriefRefusal {
    reason: String,
    cause: String,
    cure: String,
    retry_after: Option<Duration>,
}

impl Event {
    pub fn said(decision: &Decision) -> Self {
        let url = decision.url().unwrap_or("a request".into());
        Self::Said(decision.in_words(&shorten(&url, MAX_URL)))
    }
}

impl Brief {
    pub fn of(decision: &Decision) -> Box<Self> {
        let hashed = |target: &Target| {
            let hash = digest_of(target.path_and_query().as_bytes());
            format!("{}/{hash:x}", target.origin)
        };
        let refusal = match &decision.ending {
            Ending::Refused(_, refusal) => Some(refusal),
            _ => None,
        };
        let answer = decision.answer.as_ref();
        let streak = decision.streak.as_ref();
        Box::new(Self {
            id: decision.id,
            url: decision.target.as_ref().map(hashed),
            status: decision.status(),
            refusal: refusal.map(BriefRefusal::of),
            would_refuse: decision.would_refuse.as_ref().map(BriefRefusal::of),
            cut: decision.cut.as_ref().map(BriefRefusal::of),
            can_be_lost: decision.can_be_lost(),
            is_paced: decision.is_paced,
            is_hit: decision.is_hit(),
            answer: answer.map(|answer| (answer.status, answer.challenge.is_some())),
            streak: streak.map(|streak| (streak.queue.to_string(), streak.counted)),
            forecast: decision.forecast,
            timeout: decision.timeout,
            wait: decision.wait,
            elapsed: decision.elapsed,
            with_site: decision.with_site,
        })
    }

    /// A decision that a summary counts as it would the original. `None` if a reason is unknown here.
    pub fn into_decision(self) -> Option<Decision> {
        let read = |refusal: Option<BriefRefusal>| match refusal {
            Some(refusal) => refusal.into_refusal().map(Some),
            None => Some(None),
        };
        let ending = match (read(self.refusal)?, self.status) {
            (Some(refusal), status) => Ending::Refused(status, refusal),
            (None, Some(status)) => Ending::Allowed(Some(status)),
            (None, None) => Ending::Abandoned,
        };
        Some(Decision {
            id: self.id,
            target: self.url.and_then(|url| Target::parse(&url).ok()),
            ending,
            would_refuse: read(self.would_refuse)?,
            cut: read(self.cut)?,
            is_asset: !self.can_be_lost,
            is_paced: self.is_paced,
            saving: self.is_hit.then_some(Saving::Hit(0)),
            answer: self.answer.map(|(status, is_challenge)| SiteAnswer {
                status,
                challenge: is_challenge.then_some("a challenge"),
                ..SiteAnswer::default()
            }),
            streak: self.streak.map(|(queue, counted)| InStreak {
                queue: QueueKey::Shared(queue.into()),
                counted,
            }),
            forecast: self.forecast,
            timeout: self.timeout,
            wait: self.wait,
            elapsed: self.elapsed,
            with_site: self.with_site,
            ..Decision::new("".into(), None, http::Method::GET)
        })
    }
}

impl BriefRefusal {
    fn of(refusal: &Refusal) -> Self {
        Self {
            reason: refusal.reason.code().into(),
            cause: refusal.cause.clone(),
            cure: refusal.cure.into(),
            retry_after: refusal.retry_after,
        }
    }

    fn into_refusal(self) -> Option<Refusal> {
        let reason = Reason::from_code(&self.reason)?;
        Some(Refusal {
            cure: intern(self.cure).unwrap_or(reason.cure()),
            retry_after: self.retry_after,
            ..reason.because(self.cause)
        })
    }
}

/// Keeps a cure for the rest of the process, as the proxy's own are kept. `None` past [`MAX_CURES`].
fn intern(cure: String) -> Option<&'static str> {
    static CURES: LazyLock<Mutex<HashSet<&str>>> = LazyLock::new(Mutex::default);
    let mut cures = CURES.lock();
    if !cures.contains(&*cure) && cures.len() < MAX_CURES {
        cures.insert(cure.clone().leak());
    }
    cures.get(&*cure).copied()
}
