//! The log on stderr: one line per event, as text or JSON.

mod line;
mod writer;

use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt, reload};

pub use self::writer::flush;
use crate::config::LogConfig;
use crate::rules::decision::Decision;
use crate::rules::observer::Observer;

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn init(config: LogConfig) {
    let (filter, handle) = reload::Layer::new(Targets::new());
    let lines = fmt::layer()
        .event_format(line::Formatter)
        .with_writer(writer::start());
    // This fails only if a program that embeds crawlgate has a log of its own, which then stays.
    if Registry::default()
        .with(filter)
        .with(lines)
        .try_init()
        .is_ok()
    {
        let _ = FILTER.set(handle);
    }
    configure(config);
}

pub fn configure(config: LogConfig) {
    line::set_format(config.format);
    if let Some(filter) = FILTER.get() {
        // Only our own events: those of libraries may quote headers, and so secrets.
        let _ = filter.reload(Targets::new().with_target(env!("CARGO_CRATE_NAME"), config.level));
    }
}

/// Writes each decision as one line.
pub struct DecisionLog;

impl Observer for DecisionLog {
    fn decided(&self, decision: &Decision) {
        log_decision(decision);
    }

    fn amended(&self, decision: &Decision) {
        warn_of_cut(decision);
    }
}

/// Says that a body was cut short. It is a plain message, so that each request has one decision line.
pub fn warn_of_cut(decision: &Decision) {
    if let Some((url, cut)) = decision.url().zip(decision.cut.as_ref()) {
        let code = cut.reason.code();
        tracing::warn!("a response from {url} failed: {code} ({})", cut.cause);
    }
}

fn log_decision(decision: &Decision) {
    // tracing needs each event's level at compile time.
    macro_rules! log_at {
        ($level:expr) => {
            tracing::event!(
                $level,
                decision = decision.word(),
                method = decision.method.as_str(),
                url = decision.url(),
                status = decision.status(),
                reason = decision.refusal().map(|refusal| refusal.reason.code()),
                rule = decision.rule().map(|citation| &*citation.rule),
                line = decision.rule().map(|citation| citation.line),
                agent = decision.agent.as_deref(),
                client = &*decision.client,
                job = decision.job.as_deref(),
                run = decision.run.as_deref(),
                wait_ms = decision.wait.as_millis() as u64,
                would_wait_ms = decision.would_wait_ms(),
                cause = decision.cause(),
            )
        };
    }
    if decision.refusal().is_some() {
        log_at!(Level::WARN)
    } else {
        log_at!(Level::INFO)
    }
}
