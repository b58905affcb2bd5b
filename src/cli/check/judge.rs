//! Puts each URL to the gate, with one fetch per origin and several origins at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;

use super::list::Entry;
use crate::config::Config;
use crate::gate::{FreshLookup, OneOff, Question, Ruling, grant_for};
use crate::http::{Origin, Target};
use crate::record::Recorder;
use crate::rules::decision::{Decision, Ending, Observer, Observers};
use crate::rules::identity::Agent;
use crate::rules::purpose::Purpose;
use crate::rules::robots::Robots;

const ORIGINS_AT_A_TIME: usize = 64;
/// A short list is done before this, and shows no progress bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

/// The gate's verdict, or why the entry is no URL.
pub type Judged = Result<Ruling, String>;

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

    /// One finding per entry, in order.
    pub async fn judge_all(&self, entries: &[Entry]) -> Vec<Judged> {
        let mut findings = Vec::with_capacity(entries.len());
        let mut by_origin = HashMap::<Origin, Vec<(usize, Target)>>::new();
        for (position, entry) in entries.iter().enumerate() {
            match entry.fault.map_or_else(
                || Target::parse(&entry.url).map_err(|fault| fault.to_string()),
                |fault| Err(fault.into()),
            ) {
                Ok(target) => by_origin
                    .entry(target.origin.clone())
                    .or_default()
                    .push((position, target)),
                Err(fault) => findings.push((position, Err(fault))),
            }
        }
        let (bar, start) = (progress_bar(entries.len()), Instant::now());
        let mut origins = stream::iter(by_origin.into_values())
            .map(|targets| self.judge_origin(targets))
            .buffer_unordered(ORIGINS_AT_A_TIME);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        loop {
            tokio::select! {
                judged = origins.next() => match judged {
                    Some(judged) => findings.extend(judged),
                    None => break,
                },
                _ = ticks.tick() => if start.elapsed() > PROGRESS_AFTER {
                    bar.set_position(findings.len() as u64);
                },
            }
        }
        bar.finish_and_clear();
        findings.sort_unstable_by_key(|&(position, _)| position);
        findings.into_iter().map(|(_, finding)| finding).collect()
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

    async fn judge_origin(&self, targets: Vec<(usize, Target)>) -> Vec<(usize, Judged)> {
        let lookup = FreshLookup::new(&self.sites, self.given.clone());
        let mut findings = Vec::with_capacity(targets.len());
        for (position, target) in &targets {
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
            findings.push((*position, Ok(verdict)));
            // A long run of matching must not use up the other origins' time-outs.
            tokio::task::consume_budget().await;
        }
        findings
    }
}

/// indicatif draws nothing unless stderr is a terminal.
fn progress_bar(urls: usize) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "checking {human_pos} of {human_len} URLs {wide_bar} {elapsed}",
    );
    ProgressBar::new(urls as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
