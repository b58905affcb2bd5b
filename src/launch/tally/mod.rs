//! Counts a run's requests, and above all the pages that the job silently went without.

mod summary;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;

pub use self::summary::Summary;
use super::patience::{AnswerTime, Patience, ShownTimeout};
use super::site_errors::SiteErrors;
use crate::http::Host;
use crate::rules::decision::{Decision, Delivery, Ending};
use crate::rules::loss::SiteLoss;
use crate::rules::observer::{Observer, Unfinished};
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::streaks::Streaks;

const MAX_GROUPS: usize = 1000;
const MAX_LOST_URLS: usize = 1_000_000;
const MAX_TIMED_HOSTS: usize = 100_000;
const RECENT_URLS: u64 = 4096;
/// Set in the hash of a HEAD's URL, which brings no page and so cannot make good the loss of one.
const HEAD_BIT: u64 = 1 << 63;
const MAX_LINES: usize = 20;
const OTHER_HOSTS: &str = "other hosts";

#[derive(Default)]
pub struct Tally {
    counts: Mutex<Counts>,
    hasher: RandomState,
}

#[derive(Default)]
struct Counts {
    requests: u64,
    allowed: u64,
    hits: u64,
    refused: u64,
    pages: u64,
    /// The pages that were the job's own requests for robots.txt.
    robots_files: u64,
    wants_more_than_robots_txt: bool,
    groups: Vec<Group>,
    group_numbers: HashMap<(String, Cause), usize>,
    /// From a lost URL's hash to its group, until the URL is fetched after all.
    lost_urls: HashMap<u64, usize>,
    /// Recent URLs' hashes, each with the id of its last decision, unless that one's body is still
    /// coming. A URL's slot is its hash modulo [`RECENT_URLS`].
    recent: HashMap<u64, (u64, u64)>,
    /// Each refusal's host and URL's hash, or `None` if a stop would not make it lost.
    streaks: Streaks<Option<(String, u64)>>,
    site_errors: SiteErrors,
    shown_timeout: ShownTimeout,
    answer_times: HashMap<Host, AnswerTime>,
    unfinished: HashMap<(Option<Host>, Unfinished), u64>,
}

/// The requests to one host that ended in one way.
#[derive(Default)]
struct Group {
    host: String,
    cause: Cause,
    refused: u64,
    lost: u64,
    last_cause: String,
    last_cure: &'static str,
    patience: Patience,
}

#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
enum Cause {
    #[default]
    Abandoned,
    /// crawlgate answered, or the site cut its body short.
    Reason(Reason),
    Site(SiteLoss),
}

impl Observer for Tally {
    fn decided(&self, decision: &Decision) {
        let url = self.hash_url(decision);
        let mut counts = self.counts.lock();
        counts.requests += 1;
        counts.wants_more_than_robots_txt |= !is_for_robots_txt(decision);
        counts.shown_timeout.add(decision);
        match url {
            Some(url) if awaits_its_body(decision) => {
                counts.recent.remove(&(url % RECENT_URLS));
            }
            Some(url) => counts.settle(url, decision),
            None => {}
        }
        if matches!(decision.ending, Ending::Allowed(_)) || decision.reported().is_some() {
            counts.allowed += 1;
            if decision.is_hit() {
                counts.hits += 1;
                counts.add_page(decision, matches!(decision.status(), Some(200..400)));
            } else if let Some(target) = &decision.target {
                counts.add_answer(&target.origin.host, decision.with_site.unwrap_or_default());
            }
        } else {
            counts.add_miss(decision, url);
        }
        counts.add_site_answer(decision, url);
    }

    fn ended(&self, decision: &Decision) {
        if matches!(decision.delivery, Delivery::Whole(_))
            && !decision.is_loss()
            && decision.streak.is_none()
            && let Some(url) = self.hash_url(decision)
        {
            let mut counts = self.counts.lock();
            if counts.last_decision(url) <= Some(decision.id) {
                counts.settle(url, decision);
            }
        }
    }

    fn amended(&self, decision: &Decision) {
        if let Some(target) = &decision.target {
            self.unfinished(&target.origin.host, Unfinished::Body);
        }
        if let Some(url) = self.hash_url(decision)
            && let Some(cut) = &decision.cut
            && decision.is_loss()
        {
            self.counts.lock().add_cut(decision, cut, url);
        }
    }

    fn unfinished(&self, host: &Host, what: Unfinished) {
        let unfinished = &mut self.counts.lock().unfinished;
        let key = (Some(host.clone()), what);
        let has_room = unfinished.len() < MAX_LINES || unfinished.contains_key(&key);
        *unfinished
            .entry(if has_room { key } else { (None, what) })
            .or_default() += 1;
    }
}

impl Tally {
    fn hash_url(&self, decision: &Decision) -> Option<u64> {
        let target = decision.target.as_ref()?;
        let hash = self
            .hasher
            .hash_one((&target.origin, target.path_and_query()));
        Some(match decision.method {
            Method::HEAD => hash | HEAD_BIT,
            _ => hash & !HEAD_BIT,
        })
    }
}

/// Whether only the end of its body can tell if the job got the page.
fn awaits_its_body(decision: &Decision) -> bool {
    decision.delivery == Delivery::Open && !decision.is_loss() && decision.streak.is_none()
}

impl Counts {
    /// Gives this decision the last word on its URL. If that is a loss, it is added afterwards.
    fn settle(&mut self, url: u64, decision: &Decision) {
        self.forget_loss(url);
        self.recent.insert(url % RECENT_URLS, (url, decision.id));
    }

    fn last_decision(&self, url: u64) -> Option<u64> {
        let &(other, id) = self.recent.get(&(url % RECENT_URLS))?;
        (other == url).then_some(id)
    }

    fn add_page(&mut self, decision: &Decision, is_page: bool) {
        self.pages += u64::from(is_page);
        self.robots_files += u64::from(is_page && is_for_robots_txt(decision));
    }

    /// robots.txt counts only if it was all that the job wanted, since Scrapy asks for it by itself.
    fn pages(&self) -> u64 {
        if !self.wants_more_than_robots_txt {
            return self.pages;
        }
        self.pages - self.robots_files
    }

    fn add_site_answer(&mut self, decision: &Decision, url: Option<u64>) {
        let (Some(answer), Some(target)) = (&decision.answer, &decision.target) else {
            return;
        };
        self.site_errors.add(&target.origin.host, answer);
        let is_passed_on = matches!(decision.ending, Ending::Allowed(Some(200..400)));
        self.add_page(decision, is_passed_on && answer.challenge.is_none());
        let url = url.filter(|_| decision.can_be_lost());
        let loss = decision.site_loss();
        if let Some((loss, url)) = loss.zip(url) {
            self.add_site_loss(host_of(decision), loss, url);
        }
        let undecided = || Some((host_of(decision), url.filter(|_| loss.is_none())?));
        for (host, url) in self
            .streaks
            .follow(decision, undecided)
            .into_iter()
            .flatten()
        {
            self.add_site_loss(host, SiteLoss::Denial, url);
        }
    }

    fn add_site_loss(&mut self, host: String, loss: SiteLoss, url: u64) {
        self.forget_loss(url);
        let number = self.group_number(host, Cause::Site(loss));
        self.add_loss(number, Some(url));
    }

    fn add_cut(&mut self, decision: &Decision, cut: &Refusal, url: u64) {
        // A later request for the URL, made while this body was still coming, has the last word.
        if self.last_decision(url).is_some_and(|id| id != decision.id) {
            return;
        }
        self.forget_loss(url);
        let number = self.group_number(host_of(decision), Cause::Reason(cut.reason));
        self.add_loss(number, Some(url));
        self.groups[number].explain_by(cut);
    }

    fn add_loss(&mut self, group_number: usize, url: Option<u64>) {
        // The page is counted already, and a HEAD of it is no second URL.
        if url.is_some_and(|url| self.lost_urls.contains_key(&(url & !HEAD_BIT))) {
            return;
        }
        self.groups[group_number].lost += 1;
        if self.lost_urls.len() < MAX_LOST_URLS {
            self.lost_urls.extend(url.map(|url| (url, group_number)));
        }
    }

    fn forget_loss(&mut self, url: u64) {
        for url in [url, url | HEAD_BIT] {
            if let Some(group_number) = self.lost_urls.remove(&url) {
                self.groups[group_number].lost -= 1;
            }
        }
    }

    fn add_miss(&mut self, decision: &Decision, url: Option<u64>) {
        let reason = decision.refusal().map(|refusal| refusal.reason);
        let is_refused = reason.is_some_and(|reason| !reason.is_failure());
        self.refused += u64::from(is_refused);
        self.allowed += u64::from(reason.is_some_and(Reason::is_failure));
        let number = self.group_number(
            host_of(decision),
            reason.map_or(Cause::Abandoned, Cause::Reason),
        );
        if decision.is_loss() {
            self.add_loss(number, url);
        }
        let group = &mut self.groups[number];
        group.refused += u64::from(is_refused);
        match decision.refusal() {
            Some(refusal) => group.explain_by(refusal),
            None => group.patience.add(decision),
        }
    }

    fn add_answer(&mut self, host: &Host, time: Duration) {
        if self.answer_times.len() < MAX_TIMED_HOSTS || self.answer_times.contains_key(host) {
            self.answer_times.entry(host.clone()).or_default().add(time);
        }
    }

    fn group_number(&mut self, host: String, cause: Cause) -> usize {
        let mut key = (host, cause);
        if self.groups.len() >= MAX_GROUPS && !self.group_numbers.contains_key(&key) {
            key.0 = OTHER_HOSTS.into();
        }
        *self
            .group_numbers
            .entry(key)
            .or_insert_with_key(|(host, _)| {
                self.groups.push(Group {
                    host: host.clone(),
                    cause,
                    ..Group::default()
                });
                self.groups.len() - 1
            })
    }
}

impl Group {
    fn explain_by(&mut self, refusal: &Refusal) {
        self.last_cause.clone_from(&refusal.cause);
        self.last_cure = refusal.cure;
    }
}

fn is_for_robots_txt(decision: &Decision) -> bool {
    let target = decision.target.as_ref();
    target.is_some_and(|target| target.path_and_query() == "/robots.txt")
}

fn host_of(decision: &Decision) -> String {
    let target = decision.target.as_ref();
    target.map_or("the proxy".into(), |target| target.origin.host.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Target;

    fn decision(url: &str, ending: Ending) -> Decision {
        Decision {
            target: Target::parse(url).ok(),
            ending,
            ..Decision::new("job".into(), None, http::Method::GET)
        }
    }

    fn refused(reason: Reason, for_now: bool) -> Ending {
        let refusal = reason.because("why");
        Ending::Refused(
            None,
            if for_now {
                refusal.retry_after(Duration::ZERO)
            } else {
                refusal
            },
        )
    }

    fn summary(decisions: impl IntoIterator<Item = Decision>) -> Vec<String> {
        let tally = Tally::default();
        decisions
            .into_iter()
            .for_each(|decision| tally.decided(&decision));
        tally.summary(Duration::from_secs(270), false).lines
    }

    #[test]
    fn a_url_is_lost_once_unless_it_is_later_fetched_or_forbidden() {
        let lines = summary([
            decision("http://a.test/twice", refused(Reason::QueueFull, true)),
            decision(
                "http://a.test/twice",
                refused(Reason::UpstreamTimeout, false),
            ),
            decision("http://a.test/later", Ending::Abandoned),
            decision("http://a.test/later", Ending::Allowed(Some(404))),
            decision(
                "http://b.test/private",
                refused(Reason::RobotsUnreachable, true),
            ),
            decision(
                "http://b.test/private",
                refused(Reason::RobotsDisallow, false),
            ),
        ]);
        assert_eq!(lines[0], "1 refused at a.test: queue-full");
        assert!(
            lines[3].starts_with("1 lost at a.test: upstream-timeout (why). Try again"),
            "{lines:?}"
        );
        assert_eq!(lines[4..], ["6 requests, 2 allowed, 3 refused, 1 lost"]);
    }

    #[test]
    fn a_cut_body_is_one_request_whose_url_is_lost_unless_a_later_request_got_it() {
        let tally = Tally::default();
        let start = |path: &str| {
            let decision = decision(&format!("http://a.test{path}"), Ending::Allowed(Some(200)));
            tally.decided(&decision);
            decision
        };
        let cut = |mut decision: Decision| {
            decision.cut = Some(Reason::UpstreamProtocol.because("half"));
            tally.amended(&decision);
        };
        cut(start("/twice"));
        cut(start("/twice"));
        cut(start("/later"));
        start("/later");
        let overtaken = start("/overtaken");
        start("/overtaken");
        cut(overtaken);
        let lines = tally.summary(Duration::from_secs(270), false).lines;
        assert!(
            lines[0].starts_with("1 lost at a.test: upstream-protocol (half)."),
            "{lines:?}"
        );
        assert!(lines[1].starts_with("4 unfinished at a.test"), "{lines:?}");
        assert_eq!(lines[2..], ["6 requests, 6 allowed, 0 refused, 1 lost"]);
    }

    #[test]
    fn many_hosts_make_a_short_summary_with_the_right_total() {
        let lines = summary((0..3000).map(|n| {
            decision(
                &format!("http://s{n}.test/"),
                refused(Reason::RobotsDisallow, false),
            )
        }));
        assert_eq!(lines[0], "2000 refused at other hosts: robots-disallow");
        assert_eq!(
            lines[MAX_LINES..],
            [
                "and 981 at other hosts: robots-disallow",
                "3000 requests, 0 allowed, 3000 refused, 0 lost"
            ]
        );
    }
}
