//! Fetches one robots.txt, through its redirects and retries (RFC 9309 §2.3.1).

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::Method;
use tokio::time::sleep;
use url::{Position, Url};

use super::body::Text;
use super::cookies::Cookies;
use super::hop::{Hop, JudgePage, Miss, Reply};
use super::line::Lines;
use super::validators::Validators;
use super::{Copies, Wanted, trail};
use crate::http::{Fields, RequestHead, Target};
use crate::pacing::Pacer;
use crate::rules::challenge::challenge;
use crate::rules::clients::Mode;
use crate::rules::identity::OWN_USER_AGENT;
use crate::rules::observer::Observer;
use crate::rules::refusal::Refusal;
use crate::rules::robots::Robots;
use crate::rules::robots_fetch::{Answer, Fault, Setback, is_nginx};
use crate::text::shorten;
use crate::upstream::Upstream;

const MAX_REDIRECTS: usize = 10;

/// The network, which the cache's tests replace so that they can run on a paused clock.
pub trait Fetch: Send + Sync + 'static {
    /// An error is crawlgate's own trouble, and says nothing about the site.
    fn fetch(&self, job: &Job) -> impl Future<Output = Result<Fetched, Refusal>> + Send;

    /// How long a fetch would have to wait for a pause to end.
    fn pause_left(&self, _: Wanted) -> impl Future<Output = Duration> + Send {
        std::future::ready(Duration::ZERO)
    }
}

/// One fetch that is to be made.
pub struct Job<'a> {
    pub wanted: Wanted<'a>,
    /// Those of the copy that has expired.
    pub validators: Validators,
    /// When waiting for turns ends.
    pub deadline: Instant,
    /// The rules by which a redirect to a page is judged.
    pub copies: &'a Copies,
    pub observer: &'a dyn Observer,
}

pub struct Fetched {
    pub outcome: Outcome,
    /// Whether the origin itself named nginx as its server.
    pub is_nginx: bool,
}

pub enum Outcome {
    File(Robots, Text, Validators),
    /// The site answered 304 to the job's validators.
    Unchanged,
    Setback(Setback),
}

impl Outcome {
    pub fn no_rules() -> Self {
        let robots = Robots::parse_with_digest(b"");
        Self::File(robots, Text::default(), Validators::default())
    }
}

/// Fetches from the sites themselves.
pub struct Fetcher {
    pub(super) upstream: Arc<Upstream>,
    pub(super) pacer: Arc<Pacer>,
    pub(super) judge_page: JudgePage,
    pub(super) lines: Lines,
}

impl Fetcher {
    pub fn new(upstream: Arc<Upstream>, pacer: Arc<Pacer>, judge_page: JudgePage) -> Self {
        Self {
            upstream,
            pacer,
            judge_page,
            lines: Lines::default(),
        }
    }
}

impl Fetch for Fetcher {
    async fn fetch(&self, job: &Job<'_>) -> Result<Fetched, Refusal> {
        let mut session = Session {
            fetcher: self,
            job,
            time_left: job.wanted.config.robots.timeout,
            cookies: Cookies::default(),
            is_nginx: false,
        };
        Ok(Fetched {
            outcome: session.try_with_retries().await?,
            is_nginx: session.is_nginx,
        })
    }

    async fn pause_left(&self, wanted: Wanted<'_>) -> Duration {
        match wanted.mode {
            Mode::Enforce => {
                self.pacer
                    .pause_left(wanted.config, &wanted.origin.host)
                    .await
            }
            Mode::Report => Duration::ZERO,
        }
    }
}

/// What lasts through all the attempts and redirects of one fetch.
struct Session<'a> {
    fetcher: &'a Fetcher,
    job: &'a Job<'a>,
    /// What is left of `timeout`. Waiting for a turn does not use it up.
    time_left: Duration,
    cookies: Cookies,
    is_nginx: bool,
}

impl Session<'_> {
    async fn try_with_retries(&mut self) -> Result<Outcome, Refusal> {
        let retries = 0..self.job.wanted.config.robots.retries;
        let mut pauses = retries.map(|retry| Duration::from_secs(if retry == 0 { 1 } else { 2 }));
        loop {
            let (setback, may_pass) = match self.follow_redirects().await {
                Ok(outcome) => return Ok(outcome),
                Err(Miss::Ours(refusal)) => return Err(refusal),
                Err(Miss::Sites { setback, may_pass }) => (setback, may_pass),
            };
            match pauses.next() {
                Some(pause) if may_pass && pause < self.time_left => {
                    self.time_left -= pause;
                    sleep(pause).await;
                }
                _ => return Ok(Outcome::Setback(setback)),
            }
        }
    }

    async fn follow_redirects(&mut self) -> Result<Outcome, Miss> {
        let origin = self.job.wanted.origin;
        let mut target = Target::new(origin.clone(), "/robots.txt");
        for _ in 0..=MAX_REDIRECTS {
            let url = Url::parse(&target.url());
            let url = url.map_err(|_| no_url())?;
            let conditions = self.job.validators.conditions(origin, &target);
            let Reply { head, file } = self.ask(&target, &url, &conditions).await?;
            match Answer::of(head.status.as_u16(), &head.fields, SystemTime::now()) {
                Answer::File | Answer::NoFile => {
                    let validators = Validators::of(origin, &target, &head.fields);
                    let outcome =
                        file.map(|(robots, text)| Outcome::File(robots, text, validators));
                    return Ok(outcome.unwrap_or_else(Outcome::no_rules));
                }
                Answer::NotModified if conditions.is_empty() => {
                    return Err(Miss::lasting(Fault::Site, "the site answered 304 unasked"));
                }
                Answer::NotModified => return Ok(Outcome::Unchanged),
                Answer::Redirect(location) => {
                    self.cookies.take_from(&url, &head.fields);
                    target = redirected(&url, location).ok_or_else(no_url)?;
                }
                Answer::Setback { setback, may_pass } => {
                    return Err(Miss::Sites { setback, may_pass });
                }
            }
        }
        let warning = format!(
            "{origin}/robots.txt redirects in a loop, or more than {MAX_REDIRECTS} times, so it counts as having no rules"
        );
        tracing::warn!("{warning}");
        trail::note(|| warning);
        Ok(Outcome::no_rules())
    }

    async fn ask(
        &mut self,
        target: &Target,
        url: &Url,
        conditions: &[(&str, &str)],
    ) -> Result<Reply, Miss> {
        let mut request = self.request_head(target);
        for (name, value) in conditions {
            request.fields.append(name, value);
        }
        let cookies = self.cookies.header_for(url);
        if let Some(cookies) = &cookies {
            request.fields.append("Cookie", cookies);
        }
        let hop = Hop {
            fetcher: self.fetcher,
            job: self.job,
            target,
        };
        let reply = hop.ask(request, &mut self.time_left).await?;
        let fields = &reply.head.fields;
        self.is_nginx |= target.origin == *self.job.wanted.origin && is_nginx(fields);
        trail::note(|| {
            let status = reply.head.status;
            let mut step = format!("{} answered {status}", shorten(url.as_str(), 200));
            if let Some(marker) = challenge(status.as_u16(), fields) {
                step += &format!(", a challenge ({marker})");
            }
            if cookies.is_some() {
                step += ", when it was sent its cookie back";
            }
            step
        });
        Ok(reply)
    }

    fn request_head(&self, target: &Target) -> RequestHead {
        let user_agent = self.job.wanted.agent.user_agent.clone();
        let user_agent = user_agent.filter(|value| !value.is_empty());
        let mut fields = Fields::default();
        fields.append("Host", target.origin.authority());
        fields.append("User-Agent", user_agent.unwrap_or(OWN_USER_AGENT));
        fields.append("Accept", "*/*");
        fields.append("Accept-Encoding", "gzip");
        fields.append("Connection", "close");
        RequestHead {
            method: Method::GET,
            target: target.path_and_query().into(),
            is_http_10: false,
            fields,
        }
    }
}

/// The URL library encodes whatever a request line cannot hold.
fn redirected(from: &Url, location: &[u8]) -> Option<Target> {
    let url = from.join(&String::from_utf8_lossy(location)).ok()?;
    Target::parse(&url[..Position::AfterQuery]).ok()
}

fn no_url() -> Miss {
    Miss::lasting(Fault::Site, "it redirects to what is no http(s) URL")
}
