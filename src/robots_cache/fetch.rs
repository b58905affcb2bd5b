//! Fetches one robots.txt, through its redirects and retries (RFC 9309 §2.3.1).

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Method;
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use super::body::{self, Text};
use crate::config::Config;
use crate::http::{Body, Fields, Origin, RequestHead, Response, Target};
use crate::progress::Progress;
use crate::rules::decision::FetchResult;
use crate::rules::host_policy::Action;
use crate::rules::identity::{Agent, OWN_USER_AGENT};
use crate::rules::pace::LONGEST_ASKED;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::retry_after::retry_after;
use crate::rules::robots::Robots;
use crate::text::duration;
use crate::upstream::{Outgoing, Permit, Settings, Upstream};

const MAX_REDIRECTS: usize = 10;

tokio::task_local! {
    static TRAIL: RefCell<Vec<String>>;
}

/// Also returns, in words, each answer that the work's fetches got.
pub async fn with_trail<T>(work: impl Future<Output = T>) -> (T, Vec<String>) {
    TRAIL
        .scope(RefCell::default(), async {
            (work.await, TRAIL.with(RefCell::take))
        })
        .await
}

pub enum Fetched {
    /// With their text. Both are empty where the site has none.
    Rules(Arc<Robots>, Text),
    AuthError(u16),
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

impl Fetched {
    pub fn rules(text: Vec<u8>) -> Self {
        Self::Rules(
            Arc::new(Robots::parse_with_digest(&text)),
            Text::small(text),
        )
    }

    pub fn result(&self) -> FetchResult<'_> {
        match self {
            Self::Rules(robots, text) => FetchResult::Rules {
                digest: robots.digest,
                text: &text.bytes,
            },
            Self::AuthError(_) => FetchResult::AuthError,
            Self::Failed { .. } => FetchResult::Failed,
        }
    }
}

/// The network, which the cache's tests replace so that they can run on a paused clock.
pub trait Fetch: Send + Sync + 'static {
    fn fetch(
        &self,
        config: &Arc<Config>,
        origin: &Origin,
        agent: &Agent,
    ) -> impl Future<Output = Fetched> + Send;
}

impl Fetch for Upstream {
    async fn fetch(&self, config: &Arc<Config>, origin: &Origin, agent: &Agent) -> Fetched {
        let deadline = Instant::now() + config.robots.timeout;
        let mut pauses = (0..config.robots.retries)
            .map(|retry| Duration::from_secs(if retry == 0 { 1 } else { 2 }));
        loop {
            let attempt = timeout_at(deadline, follow_redirects(self, origin, agent)).await;
            let too_slow = |_| {
                Err(Miss::new(format!(
                    "it did not arrive within {}",
                    duration(config.robots.timeout)
                )))
            };
            let miss = match attempt.unwrap_or_else(too_slow) {
                Ok(fetched) => return fetched,
                Err(miss) => miss,
            };
            match pauses.next() {
                Some(pause) if miss.may_pass && Instant::now() + pause < deadline => {
                    sleep(pause).await
                }
                _ => {
                    return Fetched::Failed {
                        cause: miss.cause,
                        retry_after: miss.retry_after,
                    };
                }
            }
        }
    }
}

/// One failed attempt.
struct Miss {
    cause: String,
    retry_after: Option<Duration>,
    /// Whether trying again in a moment could help.
    may_pass: bool,
}

impl Miss {
    fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            retry_after: None,
            may_pass: false,
        }
    }
}

impl From<Refusal> for Miss {
    fn from(refusal: Refusal) -> Self {
        let cure = if refusal.reason == Reason::UpstreamTls {
            " (a private CA belongs in [tls] extra_roots)"
        } else {
            ""
        };
        Self {
            may_pass: refusal.reason == Reason::UpstreamConnect,
            ..Self::new(refusal.cause + cure)
        }
    }
}

async fn follow_redirects(
    upstream: &Upstream,
    origin: &Origin,
    agent: &Agent,
) -> Result<Fetched, Miss> {
    let mut target = Target::new(origin.clone(), "/robots.txt");
    for _ in 0..=MAX_REDIRECTS {
        let response = get(upstream, &target, agent).await?;
        let head = &response.head;
        let _ = TRAIL.try_with(|trail| {
            let (origin, path, status) = (&target.origin, target.path_and_query(), head.status);
            trail
                .borrow_mut()
                .push(format!("{origin}{path} answered {status}"));
        });
        match (head.status.as_u16(), head.fields.get("Location")) {
            (200..300, _) => {
                let (robots, text) = body::read(response).await.map_err(Miss::new)?;
                return Ok(Fetched::Rules(robots.into(), text));
            }
            (300..400, Some(location)) => {
                target = redirected(&target, location)
                    .ok_or(Miss::new("it redirects to what is no http(s) URL"))?;
            }
            (status @ (401 | 403), _) => return Ok(Fetched::AuthError(status)),
            (status @ 300..500, _) if status != 429 => break,
            (status, _) => {
                let retry_after = retry_after(&head.fields, SystemTime::now());
                let may_pass = status >= 500 && retry_after.is_none();
                return Err(Miss {
                    cause: format!("the site answered {status}"),
                    retry_after,
                    may_pass,
                });
            }
        }
    }
    Ok(Fetched::rules(Vec::new()))
}

/// The permit for robots.txt, which needs no rules and no turn: only a host that is not blocked.
struct RobotsPermit<'a> {
    settings: Arc<Settings>,
    origin: &'a Origin,
}

impl<'a> RobotsPermit<'a> {
    fn new(settings: Arc<Settings>, origin: &'a Origin) -> Result<Self, Miss> {
        if settings.config.entry(&origin.host).action == Action::Block {
            return Err(Miss::new(format!(
                "it leads to {}, which is blocked",
                origin.host
            )));
        }
        Ok(Self { settings, origin })
    }
}

impl Permit for RobotsPermit<'_> {
    type Receipt = ();

    fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    fn origin(&self) -> &Origin {
        self.origin
    }

    async fn confirm(&mut self, _: bool) -> bool {
        true
    }

    fn spend(self) {}
}

/// Asks for one hop, under the config that is in force when it is written.
async fn get(upstream: &Upstream, target: &Target, agent: &Agent) -> Result<Response, Miss> {
    loop {
        let permit = RobotsPermit::new(upstream.settings(), &target.origin)?;
        let outgoing = Outgoing {
            head: request_head(target, agent),
            body: &mut Body::default(),
            progress: &Progress::new(false),
            wants_http2: true,
            // A pooled connection that died would pass for a site that is down.
            may_reuse: false,
            // The fetch as a whole has a deadline.
            response_timeout: LONGEST_ASKED,
        };
        if let Some((exchange, ())) = upstream.send(permit, outgoing).await? {
            return exchange.response().await.map_err(|unanswered| Miss {
                may_pass: unanswered.has_died,
                ..unanswered.refusal.into()
            });
        }
    }
}

fn request_head(target: &Target, agent: &Agent) -> RequestHead {
    let mut fields = Fields::default();
    fields.append("Host", target.origin.authority());
    fields.append(
        "User-Agent",
        agent
            .user_agent
            .clone()
            .filter(|value| !value.is_empty())
            .unwrap_or(OWN_USER_AGENT),
    );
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

/// The URL library encodes whatever a request line cannot hold.
fn redirected(from: &Target, location: &[u8]) -> Option<Target> {
    let base = Url::parse(&format!("{}{}", from.origin, from.path_and_query())).ok()?;
    let url = base.join(&String::from_utf8_lossy(location)).ok()?;
    Target::parse(&url[..Position::AfterQuery]).ok()
}

impl super::RobotsCache {
    /// What the last fetch means for this agent, however old it is. Fetches nothing.
    pub fn latest(
        &self,
        config: &Config,
        origin: &Origin,
        agent: &Agent,
    ) -> Option<super::Standing> {
        let entry = self.entries.get(origin)?;
        let fresh = entry.standing(Instant::now().into_std(), config, origin, agent);
        fresh.or_else(|| entry.last_good().map(Ok))
    }
}
