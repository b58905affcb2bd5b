//! The counters that decisions and fetches add to, in Prometheus's text format.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Counter, Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};

use crate::http::Origin;
use crate::rules::caching::Saving;
use crate::rules::decision::{Decision, Ending};
use crate::rules::identity::Agent;
use crate::rules::observer::{FetchResult, Observer};
use crate::rules::refusal::Reason;

/// Without `[[clients]]` a name is an address, of which there is no end.
const MAX_CLIENT_LABELS: usize = 1000;
const WAIT_BUCKETS: [f64; 11] = [0.0, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0];

pub struct Metrics {
    requests: IntCounterVec,
    cuts: IntCounterVec,
    site_responses: IntCounterVec,
    cache_hits: IntCounter,
    cache_revalidations: IntCounter,
    cache_spared_bytes: IntCounter,
    waits: Histogram,
    fetches: IntCounterVec,
    clients: Mutex<HashSet<Arc<str>>>,
}

/// A name, its help text, and its value at this moment. A name ending in `_total` is a counter.
pub type Reading = (&'static str, &'static str, f64);

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let counter =
            |name, help, labels: &[&str]| IntCounterVec::new(Opts::new(name, help), labels);
        let waits = HistogramOpts::new(
            "crawlgate_wait_seconds",
            "How long forwarded requests waited for their turn.",
        );
        Ok(Self {
            requests: counter(
                "crawlgate_requests_total",
                "Requests, by how they ended.",
                &["decision", "reason", "client"],
            )?,
            cuts: counter(
                "crawlgate_bodies_cut_total",
                "Forwarded requests whose response the site then cut short.",
                &["reason"],
            )?,
            site_responses: counter(
                "crawlgate_site_responses_total",
                "The sites' answers to requests, by their class.",
                &["class"],
            )?,
            cache_hits: IntCounter::new(
                "crawlgate_cache_hits_total",
                "Requests that the cache answered, and that no site got.",
            )?,
            cache_revalidations: IntCounter::new(
                "crawlgate_cache_revalidations_total",
                "Requests that were answered from a copy once its site had confirmed it.",
            )?,
            cache_spared_bytes: IntCounter::new(
                "crawlgate_cache_spared_bytes_total",
                "Bytes of bodies that came from the cache, and not from a site.",
            )?,
            waits: Histogram::with_opts(waits.buckets(WAIT_BUCKETS.into()))?,
            fetches: counter(
                "crawlgate_robots_fetches_total",
                "Fetches of robots.txt, by how they ended.",
                &["result"],
            )?,
            clients: Mutex::default(),
        })
    }

    pub fn render(&self, readings: &[Reading]) -> prometheus::Result<String> {
        let mut collectors: Vec<Box<dyn Collector>> = vec![
            Box::new(self.requests.clone()),
            Box::new(self.cuts.clone()),
            Box::new(self.site_responses.clone()),
            Box::new(self.cache_hits.clone()),
            Box::new(self.cache_revalidations.clone()),
            Box::new(self.cache_spared_bytes.clone()),
            Box::new(self.waits.clone()),
            Box::new(self.fetches.clone()),
        ];
        for &(name, help, value) in readings {
            collectors.push(if name.ends_with("_total") {
                Box::new(Counter::new(name, help).inspect(|counter| counter.inc_by(value))?)
            } else {
                Box::new(Gauge::new(name, help).inspect(|gauge| gauge.set(value))?)
            });
        }
        let registry = Registry::new();
        collectors
            .into_iter()
            .try_for_each(|collector| registry.register(collector))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }

    fn has_label_for(&self, client: &Arc<str>) -> bool {
        let mut clients = self.clients.lock();
        clients.contains(client)
            || (clients.len() < MAX_CLIENT_LABELS && clients.insert(client.clone()))
    }
}

impl Observer for Metrics {
    fn decided(&self, decision: &Decision) {
        let reason = decision.refusal().map(|refusal| refusal.reason);
        let client = match reason {
            Some(Reason::AuthRequired) => "",
            _ if self.has_label_for(&decision.client) => &decision.client,
            _ => "other",
        };
        self.requests
            .with_label_values(&[decision.word(), reason.map_or("", Reason::code), client])
            .inc();
        if let Some(class) = class_of_answer(decision) {
            self.site_responses.with_label_values(&[class]).inc();
        }
        if let Some(saving) = decision.saving {
            let (requests, bytes) = match saving {
                Saving::Hit(bytes) => (&self.cache_hits, bytes),
                Saving::Revalidated(bytes) => (&self.cache_revalidations, bytes),
            };
            requests.inc();
            self.cache_spared_bytes.inc_by(bytes);
        }
        if matches!(decision.ending, Ending::Allowed(_)) && !decision.is_hit() {
            self.waits.observe(decision.wait.as_secs_f64());
        }
    }

    /// A counter cannot go down, so the request stays where `decided` counted it.
    fn amended(&self, decision: &Decision) {
        if let Some(cut) = &decision.cut {
            self.cuts.with_label_values(&[cut.reason.code()]).inc();
        }
    }

    fn fetched(&self, _: &Origin, _: &Agent, result: FetchResult) {
        let result = match result {
            FetchResult::Rules { text: [], .. } => "none",
            FetchResult::Rules { .. } => "rules",
            FetchResult::Unchanged { .. } => "unchanged",
            FetchResult::AuthError => "auth-error",
            FetchResult::Failed => "failed",
        };
        self.fetches.with_label_values(&[result]).inc();
    }
}

fn class_of_answer(decision: &Decision) -> Option<&'static str> {
    Some(match decision.site_status()? {
        _ if decision.challenge().is_some() => "challenge",
        ..200 => return None,
        200..300 => "2xx",
        300..400 => "3xx",
        400..500 => "4xx",
        500.. => "5xx",
    })
}
