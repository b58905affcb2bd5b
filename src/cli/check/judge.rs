//! Puts each URL to the gate, with one fetch per origin and several origins at a time.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use tokio::sync::{AcquireError, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::spool::{Finding, Spool};
use crate::config::Config;
use crate::gate::{FreshLookup, OneOff, Question, Ruling, grant_for};
use crate::http::Origin;
use crate::record::Recorder;
use crate::rules::decision::{Decision, Ending};
use crate::rules::identity::Agent;
use crate::rules::observer::{Observer, Observers};
use crate::rules::purpose::Purpose;
use crate::rules::robots::Robots;

const ORIGINS_AT_A_TIME: usize = 64;
/// An origin whose name takes longer to look up gives its slot to the next one meanwhile.
const SLOW_LOOKUP: Duration = Duration::from_millis(100);
/// Those with a slot, and those that wait for DNS without one.
const MAX_OPEN_ORIGINS: usize = 2500;
/// A short list is done before this, and shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

/// Who would fetch the URLs.
pub struct Asker {
    /// The name that permits know it by. Empty for none.
    pub client: String,
    pub agent: Agent,
    pub purposes: Vec<Purpose>,
}

pub struct Judge {
    config: Arc<Config>,
    asker: Asker,
    /// From `--robots`.
    given: Option<Arc<Robots>>,
    sites: OneOff,
    /// With `--record`.
    recorder: Option<Arc<Recorder>>,
}

impl Judge {
    pub fn new(
        config: Arc<Config>,
        asker: Asker,
        given: Option<Robots>,
        recorder: Option<Arc<Recorder>>,
    ) -> Self {
        let observers: Observers = recorder
            .iter()
            .map(|recorder| recorder.clone() as _)
            .collect();
        Self {
            sites: OneOff::new(config.clone(), Arc::new(observers)),
            config,
            asker,
            given: given.map(Arc::new),
            recorder,
        }
    }

    /// Adds a finding to the spool for each of its URLs.
    pub async fn judge_all(&self, spool: &Spool) -> rusqlite::Result<()> {
        let bar = progress_bar(spool.entries);
        let start = Instant::now();
        let slots = &Semaphore::new(ORIGINS_AT_A_TIME);
        let origins = stream::iter(spool.origins()?)
            .then(|origin| async move { (origin, slots.acquire().await) })
            .map(|(origin, slot)| async move {
                let (key, origin) = origin?;
                let _slot = self.look_up(&origin, slots, slot).await;
                // Boxed, so that the origins that wait for DNS stay small.
                Box::pin(self.judge_origin(spool, &key)).await
            })
            .buffer_unordered(MAX_OPEN_ORIGINS);
        let mut origins = pin!(origins);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        loop {
            tokio::select! {
                judged = origins.next() => match judged {
                    Some(judged) => judged?,
                    None => break,
                },
                _ = ticks.tick() => if start.elapsed() > PROGRESS_AFTER {
                    bar.set_position(spool.findings());
                },
            }
        }
        bar.finish_and_clear();
        Ok(())
    }

    /// Waits for the origin's name, and returns the slot in which to fetch. One that has no
    /// address is tried again without a slot, so that it holds up no other.
    async fn look_up<'a>(
        &self,
        origin: &Origin,
        slots: &'a Semaphore,
        slot: Result<SemaphorePermit<'a>, AcquireError>,
    ) -> Option<SemaphorePermit<'a>> {
        if self.given.is_some() || self.config.block_on(&origin.host).is_some() {
            return slot.ok();
        }
        let mut resolves = pin!(self.sites.resolves(origin));
        if let Ok(has_address) = timeout(SLOW_LOOKUP, &mut resolves).await {
            return slot.ok().filter(|_| has_address);
        }
        drop(slot);
        if !resolves.await {
            return None;
        }
        slots.acquire().await.ok()
    }

    fn record(&self, question: &Question, verdict: &Ruling) {
        let target = question.target;
        let Some(recorder) = &self.recorder else {
            return;
        };
        let mut decision = Decision {
            target: Some(target.clone()),
            ..Decision::new("check".into(), None, Method::GET)
        };
        decision.set_sender(&self.asker.agent, self.config.entry(&target.origin.host));
        decision.set_grant(question.grant);
        decision.ending = verdict
            .enter_in(&mut decision)
            .map_or(Ending::Allowed(None), |refusal| {
                Ending::Refused(None, refusal)
            });
        recorder.wait_for_room();
        recorder.decided(&decision);
    }

    async fn judge_origin(&self, spool: &Spool, origin: &str) -> rusqlite::Result<()> {
        let lookup = FreshLookup::new(&self.sites, self.given.clone());
        for found in spool.targets_of(origin) {
            let (position, target) = &found?;
            let grant = grant_for(
                &self.config,
                target,
                &self.asker.client,
                false,
                Timestamp::now,
            );
            let question = Question {
                grant: grant.as_ref(),
                config: &self.config,
                method: &Method::GET,
                target,
                agent: &self.asker.agent,
                purposes: &self.asker.purposes,
            };
            let verdict = question.judge(&lookup).await;
            self.record(&question, &verdict);
            spool.add_finding(*position, &Finding::of(&verdict))?;
            // A long run of matching must not use up the other origins' time-outs.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

/// indicatif draws nothing unless stderr is a terminal.
fn progress_bar(urls: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "checking {human_pos} of {human_len} URLs {wide_bar} {elapsed}",
    );
    ProgressBar::new(urls).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
