//! The log on stderr: one line per event, as text or JSON.

mod line;
mod writer;

use std::sync::{PoisonError, RwLock};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

pub use self::writer::flush;
use crate::config::{LogConfig, LogFormat};
use crate::rules::decision::{Decision, Observer};

static CONFIG: RwLock<LogConfig> = RwLock::new(LogConfig {
    level: LevelFilter::OFF,
    format: LogFormat::Text,
});

pub fn init(config: LogConfig) {
    configure(config);
    writer::start();
    // This fails only if a program that embeds crawlgate has a log of its own, which then stays.
    let _ = tracing::subscriber::set_global_default(Log);
}

pub fn configure(config: LogConfig) {
    *CONFIG.write().unwrap_or_else(PoisonError::into_inner) = config;
    tracing::callsite::rebuild_interest_cache();
}

fn config() -> LogConfig {
    *CONFIG.read().unwrap_or_else(PoisonError::into_inner)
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
        tracing::warn!(
            "a response from {url} was cut short: {code} ({})",
            cut.cause
        );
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
                run = decision.run.as_deref(),
                wait_ms = decision.wait.as_millis() as u64,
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

/// crawlgate has events but no spans.
struct Log;

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= config().level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(config().level)
    }

    fn event(&self, event: &Event<'_>) {
        writer::push(&line::of_event(config().format, event));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
