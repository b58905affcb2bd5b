//! How a request ended, in the form that is safe to log.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::Method;

use super::answer::SiteAnswer;
use super::caching::Saving;
use super::foresight::Foreseen;
use super::grant::Grant;
use super::host_policy::{Action, HostEntry};
use super::identity::Agent;
use super::loss::SiteLoss;
use super::pace::Forecast;
use super::redact::push_redacted;
use super::refusal::{Reason, Refusal};
use super::robots::Citation;
use super::stop::Counted;
use super::streaks::InStreak;
use super::visit::Part;
use crate::http::Target;
use crate::text::duration;

/// Room for an origin, which spares most URLs a second allocation.
const USUAL_ORIGIN: usize = 48;

/// Every value of a decision's `decision` field.
pub const WORDS: [&str; 10] = [
    "allowed",
    "cached",
    "permitted",
    "api",
    "refused",
    "would-refuse",
    "exempt",
    "tunnel",
    "failed",
    "abandoned",
];

#[derive(Debug)]
pub struct Decision {
    /// Tells this decision from all others of this process.
    pub id: u64,
    pub client: Arc<str>,
    /// The id of the `run` that made the request.
    pub run: Option<Arc<str>>,
    /// The name that `Crawlgate-Job` gave to a part of the client's work.
    pub job: Option<Arc<str>>,
    /// The request's `Crawlgate-Timeout`.
    pub timeout: Option<Duration>,
    /// Its part in a browser's visit.
    pub visit: Option<Part>,
    pub method: Method,
    /// `None` if the request named no valid target.
    pub target: Option<Target>,
    pub action: Action,
    /// The reason in the host's entry, if that exempts or tunnels it.
    pub exemption: Option<String>,
    /// Set if robots.txt may not refuse it, though its host is checked.
    pub grant: Option<Grant>,
    /// Whether its host has a pace. One that has none is the user's own affair.
    pub is_paced: bool,
    /// Whether a browser wants it as a page's image, style, script or font.
    pub is_asset: bool,
    pub agent: Option<String>,
    pub has_contact: bool,
    /// Identifies the robots.txt that was consulted.
    pub robots_digest: Option<i64>,
    /// By the site's Crawl-delay or Request-rate for this agent.
    pub asked_gap: Option<Duration>,
    /// What report mode let pass.
    pub would_refuse: Option<Refusal>,
    /// The Allow line that let the request through.
    pub allowed_by: Option<Citation>,
    pub wait: Duration,
    /// What pacing would have done to it. `None` unless its client is in report mode.
    pub foreseen: Option<Foreseen>,
    /// From the request's arrival, which is what its client's time-out counts.
    pub elapsed: Duration,
    pub forecast: Option<Forecast>,
    /// When the request was last written to the site, in milliseconds since 1970.
    pub sent: Option<i64>,
    /// The User-Agent that it was sent with.
    pub user_agent: Option<Box<str>>,
    /// How long the site had the request before this decision. `None` if it was never sent.
    pub with_site: Option<Duration>,
    /// The head of the site's response, if one came.
    pub answer: Option<SiteAnswer>,
    /// `None` unless that answer counts towards a stop.
    pub streak: Option<InStreak>,
    /// Set if the response's body is a copy from the cache.
    pub saving: Option<Saving>,
    pub ending: Ending,
    pub delivery: Delivery,
    /// Why the body of an allowed request's response did not arrive whole.
    pub cut: Option<Refusal>,
    pub recorded: OnceLock<Recorded>,
}

/// How much of the response's body has been passed on to the client, in bytes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Delivery {
    /// There is no response from a site or the cache, or it opens a tunnel.
    None,
    Open,
    Whole(u64),
    /// The site or the client broke it off.
    Part(u64),
}

/// What the record made of a decision, and when.
#[derive(Clone, Copy, Debug)]
pub enum Recorded {
    /// `index` is its place in the batch that it joined.
    Row { time: i64, index: u32 },
    /// The record keeps only refusals.
    PassedOver { time: i64 },
}

impl Delivery {
    /// Whether the client lacks some of the body, so far or for good.
    pub fn is_partial(self) -> bool {
        matches!(self, Self::Open | Self::Part(_))
    }

    /// `None` until the body has ended.
    pub fn bytes(self) -> Option<u64> {
        match self {
            Self::None | Self::Open => None,
            Self::Whole(bytes) | Self::Part(bytes) => Some(bytes),
        }
    }
}

#[derive(Debug)]
pub enum Ending {
    /// With the site's status. `check` sends nothing, and so has none.
    Allowed(Option<u16>),
    /// With the status that crawlgate answered.
    Refused(Option<u16>, Refusal),
    /// The client left before any answer.
    Abandoned,
}

impl Decision {
    /// A request of which nothing is known yet.
    pub fn new(client: Arc<str>, run: Option<Arc<str>>, method: Method) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            client,
            run,
            job: None,
            visit: None,
            timeout: None,
            method,
            target: None,
            action: Action::Enforce,
            is_paced: true,
            is_asset: false,
            agent: None,
            exemption: None,
            grant: None,
            has_contact: false,
            robots_digest: None,
            asked_gap: None,
            would_refuse: None,
            allowed_by: None,
            wait: Duration::ZERO,
            foreseen: None,
            elapsed: Duration::ZERO,
            forecast: None,
            sent: None,
            user_agent: None,
            with_site: None,
            answer: None,
            streak: None,
            saving: None,
            ending: Ending::Abandoned,
            delivery: Delivery::None,
            cut: None,
            recorded: OnceLock::new(),
        }
    }

    /// A line that tells a person how the request for this URL ended.
    pub fn in_words(&self, url: &str) -> String {
        let (word, wait) = (self.word(), duration(self.wait));
        match (self.refusal(), self.status()) {
            (Some(Refusal { reason, cause, .. }), _) => {
                format!("{word} {url}: {} ({cause})", reason.code())
            }
            (None, Some(status)) => format!("{word} {url}: {status} after waiting {wait}"),
            (None, None) => format!("{word} {url} after waiting {wait}"),
        }
    }

    pub fn set_sender(&mut self, agent: &Agent, entry: &HostEntry) {
        (self.action, self.has_contact) = (entry.action, agent.has_contact);
        self.is_paced = entry.is_paced();
        self.agent.clone_from(&agent.name);
        self.exemption = entry
            .reason
            .as_ref()
            .filter(|_| entry.action.skips_robots_txt())
            .cloned();
    }

    /// Notes the request's grant. It follows [`Self::set_sender`].
    pub fn set_grant(&mut self, grant: Option<&Grant>) {
        self.grant = grant.cloned();
        if let Some(Grant::ApiCall(_)) = grant {
            self.action = Action::Exempt;
        }
    }

    pub fn word(&self) -> &'static str {
        match (&self.ending, self.action) {
            _ if self.reported().is_some() => "would-refuse",
            (Ending::Abandoned, _) => "abandoned",
            (Ending::Refused(_, refusal), _) if refusal.reason.is_failure() => "failed",
            (Ending::Refused(..), _) => "refused",
            (Ending::Allowed(_), _) if self.is_hit() => "cached",
            (Ending::Allowed(_), _) if let Some(grant) = &self.grant => match grant {
                Grant::ApiCall(_) => "api",
                Grant::Permit(_) => "permitted",
            },
            (Ending::Allowed(_), Action::Exempt) => "exempt",
            (Ending::Allowed(_), Action::Tunnel) => "tunnel",
            (Ending::Allowed(_), _) => "allowed",
        }
    }

    /// What report mode let pass. It outweighs a later failure, unless the site was just as
    /// unreachable for the page as for its robots.txt.
    pub fn reported(&self) -> Option<&Refusal> {
        self.would_refuse
            .as_ref()
            .filter(|reported| match &self.ending {
                Ending::Allowed(_) => true,
                Ending::Refused(_, later) if !later.reason.is_failure() => false,
                _ => reported.retry_after.is_none(),
            })
    }

    pub fn would_wait_ms(&self) -> Option<u64> {
        Some(self.foreseen?.wait.as_millis() as u64)
    }

    /// Whether the cache answered, and the site was not asked.
    pub fn is_hit(&self) -> bool {
        matches!(self.saving, Some(Saving::Hit(_)))
    }

    /// Whether the site was asked, and not for a file that goes with its page.
    pub fn counts_for_gaps(&self) -> bool {
        self.sent.is_some() && self.visit != Some(Part::FileWithPage)
    }

    pub fn is_from_a_stranger(&self) -> bool {
        matches!(&self.ending, Ending::Refused(_, refusal) if refusal.reason == Reason::AuthRequired)
    }

    pub fn status(&self) -> Option<u16> {
        match self.ending {
            Ending::Allowed(status) | Ending::Refused(status, _) => status,
            Ending::Abandoned => None,
        }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.ending {
            Ending::Refused(_, refusal) => self.reported().or(Some(refusal)),
            _ => self.reported(),
        }
    }

    /// Why, for people.
    pub fn cause(&self) -> Option<&str> {
        match (&self.ending, self.with_site) {
            (Ending::Abandoned, Some(_)) => Some("the client left before the site answered"),
            (Ending::Abandoned, None) => Some("the client left before the request was sent"),
            _ => self
                .refusal()
                .map(|refusal| &*refusal.cause)
                .or(self.exemption.as_deref())
                .or_else(|| self.permit()),
        }
    }

    /// The reason of the permit that covers it, however it ended.
    pub fn permit(&self) -> Option<&str> {
        Some(&self.grant.as_ref()?.permit()?.reason)
    }

    /// Whether no rule forbade the URL, and yet the client did not get it this time.
    pub fn is_loss(&self) -> bool {
        match &self.ending {
            _ if !self.can_be_lost() => false,
            Ending::Allowed(_) => self.cut.is_some() || self.site_loss().is_some(),
            Ending::Refused(_, refusal) => {
                refusal.reason.is_failure() || refusal.retry_after.is_some()
            }
            Ending::Abandoned => true,
        }
    }

    /// False if a rule forbade the URL, or if only a browser's own chores asked for it.
    pub fn can_be_lost(&self) -> bool {
        let is_favicon = |target: &Target| target.path_and_query() == "/favicon.ico";
        let is_forbidden = |reported: &Refusal| {
            !matches!(reported.reason, Reason::SiteRefusing | Reason::BudgetSpent)
        };
        !self.is_asset
            && !self.target.as_ref().is_some_and(is_favicon)
            && !self.reported().is_some_and(is_forbidden)
    }

    /// The way in which the site's answer is no page. A 402 or 403 may yet turn out to be one.
    pub fn site_loss(&self) -> Option<SiteLoss> {
        let answer = self.answer.as_ref().filter(|_| self.is_paced)?;
        let has_stopped = |streak: &InStreak| streak.counted != Counted::Refusal;
        let is_denial = self.streak.as_ref().is_some_and(has_stopped);
        SiteLoss::of(answer).or(is_denial.then_some(SiteLoss::Denial))
    }

    /// What shows that the site's answer was a challenge.
    pub fn challenge(&self) -> Option<&'static str> {
        self.answer?.challenge
    }

    pub fn site_status(&self) -> Option<u16> {
        self.answer?.status
    }

    /// The robots.txt line that decided.
    pub fn rule(&self) -> Option<&Citation> {
        self.refusal()
            .map_or(self.allowed_by.as_ref(), |refusal| refusal.rule.as_ref())
    }

    /// The URL without its secrets. APIs and webhooks keep them in the path, so they get none.
    pub fn url(&self) -> Option<String> {
        let target = self.target.as_ref()?;
        let mut url = String::with_capacity(USUAL_ORIGIN + target.path_and_query().len());
        let _ = write!(url, "{}", target.origin);
        let is_page = matches!(self.method, Method::GET | Method::HEAD);
        if is_page && !self.action.skips_robots_txt() && !self.is_from_a_stranger() {
            push_redacted(&mut url, target.path_and_query());
        }
        Some(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(method: Method, action: Action, path: &str) -> String {
        let target = Target::parse(&format!("https://ann:hush@a.test{path}")).ok();
        let decision = Decision {
            target,
            action,
            ..Decision::new("job".into(), None, method)
        };
        decision.url().unwrap()
    }

    #[test]
    fn secret_query_values_are_redacted() {
        for (path, expected) in [
            ("/key=1?q=key&keys=2", "/key=1?q=key&keys=2"),
            (
                "/?API_Key=hush&a=1&X-Amz-Signature=hu=sh",
                "/?API_Key=REDACTED&a=1&X-Amz-Signature=REDACTED",
            ),
            ("/?a=1;token=hu;sh&b", "/?a=1;token=REDACTED&b"),
            (
                "/?to%6Ben=hush&key%5B%5D=hush",
                "/?to%6Ben=REDACTED&key%5B%5D=REDACTED",
            ),
            ("/?next=/in?password=hush", "/?next=/in?password=REDACTED"),
        ] {
            assert_eq!(
                logged(Method::GET, Action::Enforce, path),
                format!("https://a.test{expected}")
            );
        }
    }

    #[test]
    fn apis_and_webhooks_are_logged_by_origin_alone() {
        for (method, action) in [
            (Method::POST, Action::Enforce),
            (Method::GET, Action::Exempt),
            (Method::GET, Action::Tunnel),
        ] {
            assert_eq!(logged(method, action, "/hook/hush"), "https://a.test");
        }
    }
}
