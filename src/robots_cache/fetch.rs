//! Fetches one robots.txt, through its redirects and retries (RFC 9309 §2.3.1).

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::Method;
use tokio::time::{Instant, sleep, timeout_at};
use url::{Position, Url};

use super::body::{self, Text};
use crate::config::Config;
use crate::http::{Fields, Origin, Target};
use crate::http1::{Framing, Request, Response};
use crate::rules::decision::FetchResult;
use crate::rules::host_policy::Action;
use crate::rules::identity::{Agent, OWN_USER_AGENT};
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::retry_after::retry_after;
use crate::rules::robots::Robots;
use crate::text::duration;
use crate::upstream::{Connection, Upstream};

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
            let attempt = timeout_at(deadline, follow_redirects(self, config, origin, agent)).await;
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
    config: &Arc<Config>,
    origin: &Origin,
    agent: &Agent,
) -> Result<Fetched, Miss> {
    let mut target = Target::new(origin.clone(), "/robots.txt");
    for _ in 0..=MAX_REDIRECTS {
        if config.entry(&target.origin.host).action == Action::Block {
            return Err(Miss::new(format!(
                "it redirects to {}, which is blocked",
                target.origin.host
            )));
        }
        let (connection, response, framing) = get(upstream, config, &target, agent).await?;
        let _ = TRAIL.try_with(|trail| {
            let (origin, path, status) = (&target.origin, target.path_and_query(), response.status);
            trail
                .borrow_mut()
                .push(format!("{origin}{path} answered {status}"));
        });
        match (response.status.as_u16(), response.fields.get("Location")) {
            (200..300, _) => {
                let (robots, text) = body::read(connection, response, framing)
                    .await
                    .map_err(Miss::new)?;
                return Ok(Fetched::Rules(robots.into(), text));
            }
            (300..400, Some(location)) => {
                target = redirected(&target, location)
                    .ok_or(Miss::new("it redirects to what is no http(s) URL"))?;
            }
            (status @ (401 | 403), _) => return Ok(Fetched::AuthError(status)),
            (status @ 300..500, _) if status != 429 => break,
            (status, _) => {
                let retry_after = retry_after(&response.fields, SystemTime::now());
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

/// Each hop has its own connection: a pooled one that died would pass for a site that is down.
async fn get(
    upstream: &Upstream,
    config: &Arc<Config>,
    target: &Target,
    agent: &Agent,
) -> Result<(Box<Connection>, Response, Framing), Miss> {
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
    let request = Request {
        method: Method::GET,
        target: target.path_and_query().into(),
        is_http_10: false,
        fields,
    };
    let mut connection = upstream.connect(config, &target.origin).await?;
    match connection.ask(request).await {
        Ok((response, framing)) => Ok((connection, response, framing)),
        Err(refusal) => Err(Miss {
            may_pass: !connection.was_answered(),
            ..refusal.into()
        }),
    }
}

/// The URL library encodes whatever a request line cannot hold.
fn redirected(from: &Target, location: &[u8]) -> Option<Target> {
    let base = Url::parse(&format!("{}{}", from.origin, from.path_and_query())).ok()?;
    let url = base.join(&String::from_utf8_lossy(location)).ok()?;
    Target::parse(&url[..Position::AfterQuery]).ok()
}
