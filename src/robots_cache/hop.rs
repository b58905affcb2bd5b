//! One request of a fetch: its turn, its permit, and its response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::body::{self, Text};
use super::fetch::{Fetcher, Job};
use super::{Wanted, too_many_fetches, trail};
use crate::config::Config;
use crate::http::{Body, Origin, RequestHead, ResponseHead, Target};
use crate::pacing::{Slot, Turn};
use crate::progress::{Progress, now};
use crate::rules::answer::SiteAnswer;
use crate::rules::clients::Mode;
use crate::rules::host_policy::Action;
use crate::rules::identity::Agent;
use crate::rules::observer::{Observer, RobotsRequest};
use crate::rules::pace::{LONGEST_ASKED, Terms};
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::robots::Robots;
use crate::rules::robots_fetch::{self, Answer, Fault, Setback, asks_for_a_page};
use crate::signing::Signer;
use crate::text::{duration, shorten};
use crate::upstream::{Outgoing, Permit, Settings};

/// The client in whose name a redirect to a page takes its turn.
const CLIENT: &str = "robots.txt redirects";

/// Judges a page by the rules that are held for its origin, and gives its pace. The gate provides it.
pub type JudgePage =
    fn(&Arc<Config>, &Target, &Agent, Option<Arc<Robots>>) -> Result<Terms, Refusal>;

pub struct Hop<'a> {
    pub fetcher: &'a Fetcher,
    pub job: &'a Job<'a>,
    pub target: &'a Target,
}

pub struct Reply {
    pub head: ResponseHead,
    /// The body, if the head says that it is the file.
    pub file: Option<(Robots, Text)>,
}

/// One failed attempt.
pub enum Miss {
    Sites {
        setback: Setback,
        /// Whether trying again in a moment could help.
        may_pass: bool,
    },
    /// crawlgate's own trouble, which is not remembered against the site.
    Ours(Refusal),
}

/// The permit for robots.txt, which needs no rules and no turn unless it has led to a page.
struct RobotsPermit<'a> {
    hop: &'a Hop<'a>,
    settings: Arc<Settings>,
    page: Option<PageTurn>,
}

/// What a redirect to a page was judged by, and its turn if it is paced.
struct PageTurn {
    /// The rules in the store, for an origin of which this process holds none.
    stored: Option<Arc<Robots>>,
    slot: Option<Slot>,
}

impl Hop<'_> {
    /// Sends the request when its turn has come, under the config that is in force by then.
    pub async fn ask(&self, request: RequestHead, time_left: &mut Duration) -> Result<Reply, Miss> {
        let Fetcher { pacer, lines, .. } = self.fetcher;
        let progress = Progress::new(false);
        loop {
            // The turn comes first, since the pages that are ahead of it may need the line.
            let permit = self.permit(&progress).await?;
            let config = permit.settings.config.clone();
            let host = &self.target.origin.host;
            self.look_up(&permit.settings, time_left).await?;
            let mut place = None;
            if config.entry(host).is_paced() {
                let wait = lines.wait(
                    config.queue_of(host),
                    pacer.store.as_ref(),
                    self.job.deadline,
                );
                place = Some(wait.await.map_err(Miss::Ours)?);
            }
            if self.obeys_pauses(&config) {
                let pause = pacer.pause_left(&config, host).await;
                if !pause.is_zero() {
                    drop((permit, place));
                    self.wait_out(pause).await?;
                    continue;
                }
            }

            let began = now();
            let was_held_up = AtomicBool::new(false);
            let exchange = self.exchange(permit, request.clone(), &progress, &was_held_up);
            let reply = timeout(*time_left, exchange).await;
            *time_left = time_left.saturating_sub(now() - began);
            match reply {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(reply))) => return Ok(reply),
                Ok(Err(miss)) => return Err(miss),
                Err(_) if was_held_up.load(Ordering::Relaxed) => {
                    return Err(Miss::Ours(too_many_fetches()));
                }
                Err(_) => return Err(self.too_slow()),
            }
        }
    }

    /// Comes before the line, where a name whose DNS is silent would hold up the queue's other hosts.
    async fn look_up(&self, settings: &Settings, time_left: &mut Duration) -> Result<(), Miss> {
        let began = now();
        let found = timeout(*time_left, settings.look_up(&self.target.origin)).await;
        *time_left = time_left.saturating_sub(now() - began);
        let found = found.map_err(|_| self.too_slow())?;
        found.map_err(|refusal| self.not_reached(settings, refusal))
    }

    fn too_slow(&self) -> Miss {
        let limit = duration(self.job.wanted.config.robots.timeout);
        Miss::lasting(Fault::Network, format!("it did not arrive within {limit}"))
    }

    fn not_reached(&self, settings: &Settings, refusal: Refusal) -> Miss {
        if refusal.reason != Reason::UpstreamDns {
            return refusal.into();
        }
        let may_pass = settings.forget_passing_dns_failure(&self.target.origin);
        Miss::of(refusal, may_pass)
    }

    fn obeys_pauses(&self, config: &Config) -> bool {
        self.job.wanted.mode == Mode::Enforce && config.entry(&self.target.origin.host).is_paced()
    }

    async fn wait_out(&self, pause: Duration) -> Result<(), Miss> {
        if now() + pause > self.job.deadline {
            let cause = format!(
                "{} is paused for another {}, and its robots.txt cannot be fetched before then",
                self.target.origin.host,
                duration(pause)
            );
            if self.target.origin != *self.job.wanted.origin {
                // Otherwise each request would ask the origin for the same redirect again.
                let setback = Setback::Failed {
                    cause,
                    retry_after: Some(pause),
                    fault: Fault::Site,
                    follows_auth_error: false,
                };
                return Err(Miss::Sites {
                    setback,
                    may_pass: false,
                });
            }
            let refusal = Reason::WaitTooLong.because(cause).retry_after(pause);
            return Err(Miss::Ours(refusal));
        }
        sleep(pause).await;
        Ok(())
    }

    async fn permit(&self, progress: &Arc<Progress>) -> Result<RobotsPermit<'_>, Miss> {
        let settings = self.fetcher.upstream.settings();
        let host = &self.target.origin.host;
        if let Some(refusal) = settings.config.block_on(host) {
            // Remembered against the site, it would outlast the block.
            if *host == self.job.wanted.origin.host {
                return Err(Miss::Ours(refusal));
            }
            let cause = format!("it leads to {host}, which is blocked");
            return Err(Miss::lasting(Fault::Config, cause));
        }
        let mut page = None;
        if asks_for_a_page(self.job.wanted.origin, self.target) {
            page = Some(self.take_turn(&settings.config, progress).await?);
        }
        Ok(RobotsPermit {
            hop: self,
            settings,
            page,
        })
    }

    async fn take_turn(
        &self,
        config: &Arc<Config>,
        progress: &Arc<Progress>,
    ) -> Result<PageTurn, Miss> {
        let origin = &self.target.origin;
        let mut page = PageTurn {
            stored: self.stored_rules(config).await,
            slot: None,
        };
        let mut terms = self.judge(config, &page)?;
        if !config.entry(&origin.host).is_paced() || self.job.wanted.mode == Mode::Report {
            return Ok(page);
        }
        trail::note(|| {
            format!(
                "the redirect asks for a page, so it takes a turn at {}",
                origin.host
            )
        });
        let pacer = &self.fetcher.pacer;
        let mut entry = pacer.arrive(config, origin, &CLIENT.into(), self.job.deadline)?;
        // The queue's first request may be waiting for this very fetch.
        entry.go_first();
        loop {
            if let Turn::Now(slot) = entry.try_go(terms, progress).await? {
                page.slot = Some(slot);
                return Ok(page);
            }
            entry.wait(terms).await?;
            terms = self.judge(config, &page)?;
        }
    }

    async fn stored_rules(&self, config: &Arc<Config>) -> Option<Arc<Robots>> {
        let wanted = Wanted {
            config,
            origin: &self.target.origin,
            ..self.job.wanted
        };
        let copies = self.job.copies;
        let stored = copies.sharing.as_ref()?.load(wanted, copies, now()).await?;
        Some(stored.copy.file()?.robots.clone())
    }

    /// The pace of the page that this hop asks for, unless the rules that are held forbid it.
    fn judge(&self, config: &Arc<Config>, page: &PageTurn) -> Result<Terms, Miss> {
        let Job { copies, wanted, .. } = self.job;
        let origin = &self.target.origin;
        let terms = match copies.latest(config, origin, wanted.agent) {
            Some(Err(refusal)) if refusal.reason == Reason::RobotsAuthError => Err(refusal),
            own => {
                let robots = own.and_then(Result::ok).or_else(|| page.stored.clone());
                let robots = robots.or_else(|| copies.held(origin, wanted.agent));
                (self.fetcher.judge_page)(config, self.target, wanted.agent, robots)
            }
        };
        terms.map_err(|refusal| {
            let path = self.target.path_and_query().split('?').next();
            let path = shorten(path.unwrap_or_default(), 200);
            let cause = format!(
                "it redirects to the page {origin}{path}, which may not be fetched: {}",
                refusal.cause
            );
            Miss::lasting(Fault::Config, cause)
        })
    }

    /// `None` if the permit no longer held, and nothing was written.
    async fn exchange(
        &self,
        permit: RobotsPermit<'_>,
        request: RequestHead,
        progress: &Arc<Progress>,
        was_held_up: &AtomicBool,
    ) -> Result<Option<Reply>, Miss> {
        let settings = permit.settings.clone();
        let user_agent = request.user_agent().unwrap_or_default();
        let outgoing = Outgoing {
            head: request,
            body: &mut Body::default(),
            progress,
            wants_http2: true,
            // A pooled connection that died would pass for a site that is down.
            may_reuse: false,
            // The fetch as a whole has a deadline.
            response_timeout: LONGEST_ASKED,
        };
        let sent = self.fetcher.upstream.send(permit, outgoing).await;
        let sent = sent.map_err(|refusal| self.not_reached(&settings, refusal));
        let Some((exchange, mut slot)) = sent? else {
            return Ok(None);
        };
        let mut report = ReportRequest {
            observer: self.job.observer,
            request: RobotsRequest {
                target: self.target,
                user_agent,
                sent: Timestamp::now().as_millisecond(),
                status: None,
            },
        };
        let response = exchange.response().await;
        let response = response.map_err(|failed| Miss::of(failed.refusal, failed.has_died))?;

        let head = response.head.clone();
        let status = head.status.as_u16();
        report.request.status = Some(status);
        let time = SystemTime::now();
        if let Some(slot) = &mut slot {
            slot.answered(SiteAnswer::read(
                self.target,
                false,
                status,
                &head.fields,
                time,
            ));
        } else if let Some(pause) = robots_fetch::pause(status, &head.fields, time) {
            self.fetcher
                .pacer
                .pause(&settings.config, &self.target.origin.host, pause);
        }
        let mut file = None;
        if Answer::of(status, &head.fields, time) == Answer::File {
            let read = body::read(response, was_held_up).await;
            file = Some(read.map_err(|cause| Miss::lasting(Fault::Network, cause))?);
        }
        Ok(Some(Reply { head, file }))
    }
}

/// Tells the observer of a request that was written, however its exchange ends.
struct ReportRequest<'a> {
    observer: &'a dyn Observer,
    request: RobotsRequest<'a>,
}

impl Drop for ReportRequest<'_> {
    fn drop(&mut self) {
        self.observer.asked_for_robots(&self.request);
    }
}

impl Permit for RobotsPermit<'_> {
    type Receipt = Option<Slot>;

    fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    fn origin(&self) -> &Origin {
        &self.hop.target.origin
    }

    fn signer(&self) -> Option<&Signer> {
        let entry = self.settings.config.entry(&self.origin().host);
        let signer = self.hop.job.wanted.agent.signer.as_deref();
        signer.filter(|_| entry.action == Action::Enforce)
    }

    async fn confirm(&mut self, has_dialled: bool) -> bool {
        let Some(page) = &mut self.page else {
            let config = &self.settings.config;
            let pause = self
                .hop
                .fetcher
                .pacer
                .pause_left_here(config, &self.hop.target.origin.host);
            return pause.is_zero() || !self.hop.obeys_pauses(config);
        };
        if let Some(slot) = &mut page.slot
            && !slot.confirm(has_dialled).await
        {
            return false;
        }
        self.hop.judge(&self.settings.config, page).is_ok()
    }

    fn spend(self) -> Option<Slot> {
        let mut slot = self.page?.slot?;
        slot.sent();
        Some(slot)
    }
}

impl Miss {
    /// A failure that is not tried again at once.
    pub fn lasting(fault: Fault, cause: impl Into<String>) -> Self {
        Self::Sites {
            setback: Setback::failed(fault, cause),
            may_pass: false,
        }
    }

    fn of(refusal: Refusal, may_pass: bool) -> Self {
        let fault = match refusal.reason {
            Reason::HostBlocked
            | Reason::Overloaded
            | Reason::WaitTooLong
            | Reason::PaceStoreDown => {
                return Self::Ours(refusal);
            }
            Reason::UpstreamDns
            | Reason::UpstreamConnect
            | Reason::UpstreamProtocol
            | Reason::UpstreamTimeout => Fault::Network,
            _ => Fault::Config,
        };
        Self::Sites {
            setback: Setback::failed(fault, refusal.cause),
            may_pass,
        }
    }
}

impl From<Refusal> for Miss {
    fn from(refusal: Refusal) -> Self {
        let may_pass = refusal.reason == Reason::UpstreamConnect;
        Self::of(refusal, may_pass)
    }
}
