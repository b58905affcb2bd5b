//! What an alert says.

use std::fmt;
use std::sync::Arc;

use serde_json::json;

use crate::http::Host;
use crate::record::{now, show_time};
use crate::rules::decision::Decision;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::stop::Counted;
use crate::text::{printable, shorten};

const MAX_NAME: usize = 260;
const MAX_QUOTE: usize = 500;

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Event {
    SiteRefusing,
    BudgetSpent,
    RulesChanged,
    ReloadFailed,
    StoreDown,
    RecordFailing,
}

/// What is said at most once an hour: one event, at one host if it has one.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Topic {
    pub event: Event,
    pub host: Option<Host>,
}

pub struct Alert {
    pub(super) topic: Topic,
    client: Option<Arc<str>>,
    /// In milliseconds since 1970.
    time: i64,
    text: String,
}

impl Event {
    pub fn code(self) -> &'static str {
        match self {
            Self::SiteRefusing => "site-refusing",
            Self::BudgetSpent => "budget-spent",
            Self::RulesChanged => "rules-changed",
            Self::ReloadFailed => "reload-failed",
            Self::StoreDown => "store-down",
            Self::RecordFailing => "record-failing",
        }
    }
}

impl Topic {
    pub fn at(event: Event, host: &Host) -> Self {
        let host = Some(host.clone());
        Self { event, host }
    }

    /// The topic of a decision that met a stop or a budget, or whose answer began a stop.
    pub fn of(decision: &Decision) -> Option<Self> {
        let streak = decision.streak.as_ref();
        let event = match decision.refusal().map(|refusal| refusal.reason) {
            // The job may end here, and never meet the stop itself.
            _ if streak.is_some_and(|it| matches!(it.counted, Counted::BeganStop { .. })) => {
                Event::SiteRefusing
            }
            Some(Reason::SiteRefusing) => Event::SiteRefusing,
            Some(Reason::BudgetSpent) => Event::BudgetSpent,
            _ => return None,
        };
        Some(Self::at(event, &decision.target.as_ref()?.origin.host))
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.event.code())?;
        match &self.host {
            Some(host) => write!(f, " for {host}"),
            None => Ok(()),
        }
    }
}

impl Alert {
    /// The alert for the topic that [`Topic::of`] found in this decision.
    pub(super) fn of(topic: Topic, decision: &Decision) -> Self {
        let host = topic.host.as_ref().map(Host::to_string);
        let host = quote(&host.unwrap_or_default(), MAX_NAME);
        let client = quote(&decision.client, MAX_NAME);
        let (news, reason) = match topic.event {
            Event::BudgetSpent => (
                format!("{client} has no budget left for {host}"),
                Reason::BudgetSpent,
            ),
            _ => (
                format!("{host} keeps refusing {client}"),
                Reason::SiteRefusing,
            ),
        };
        let text = match decision.refusal().filter(|it| it.reason == reason) {
            Some(refusal) => format!("{news}: {}", explain(refusal, decision)),
            None => {
                let status = decision.site_status().unwrap_or_default();
                let kind = decision.challenge().map_or("refusal", |_| "challenge");
                let cure = reason.cure();
                format!("{news}, last with a {kind} ({status}), which began a stop. {cure}.")
            }
        };
        Self::new(topic, Some(decision), &text)
    }

    pub(super) fn rules_changed(host: &Host, decision: &Decision) -> Self {
        // A chat would fetch a whole URL for its preview, and this one is disallowed.
        let url = decision.url().unwrap_or_default();
        let path = url.match_indices('/').nth(2);
        let path = path.map_or("a URL".into(), |(at, _)| quote(&url[at..], MAX_QUOTE));
        let why = decision.refusal().map(|refusal| explain(refusal, decision));
        let text = format!(
            "{} has changed its rules, and {} may no longer fetch {path}: {}",
            quote(&host.to_string(), MAX_NAME),
            quote(&decision.client, MAX_NAME),
            why.unwrap_or_default()
        );
        Self::new(Topic::at(Event::RulesChanged, host), Some(decision), &text)
    }

    pub fn reload_failed(error: &str) -> Self {
        let news = "the config was not reloaded, and the old one stays";
        Self::about_the_process(Event::ReloadFailed, news, error)
    }

    pub fn store_unopened(error: &str) -> Self {
        let news = "a process could not start without its pace store";
        Self::about_the_process(Event::StoreDown, news, error)
    }

    pub(super) fn store_down(fault: &str, refuses: bool) -> Self {
        let news = if refuses {
            "the pace store is down, so paced requests are refused"
        } else {
            "the pace store is down, so each process paces alone"
        };
        Self::about_the_process(Event::StoreDown, news, fault)
    }

    pub(super) fn record_failing(fault: &str) -> Self {
        let news = "decisions are not being recorded, though requests are still checked and paced";
        Self::about_the_process(Event::RecordFailing, news, fault)
    }

    fn about_the_process(event: Event, news: &str, cause: &str) -> Self {
        let text = format!("{news}: {}.", quote(cause, MAX_QUOTE));
        Self::new(Topic { event, host: None }, None, &text)
    }

    fn new(topic: Topic, decision: Option<&Decision>, text: &str) -> Self {
        Self {
            topic,
            client: decision.map(|decision| decision.client.clone()),
            time: now(),
            text: format!("crawlgate: {text}"),
        }
    }

    pub(super) fn to_json(&self) -> String {
        let object = json!({
            "event": self.topic.event.code(),
            "host": self.topic.host.as_ref().map(Host::to_string),
            "client": self.client.as_deref(),
            "time": show_time(self.time),
            "text": self.text,
        });
        object.to_string()
    }
}

/// A refusal's cause and cure, as the end of a sentence and one more.
fn explain(refusal: &Refusal, decision: &Decision) -> String {
    let note = match decision.reported() {
        Some(_) => " Report mode still forwards such requests.",
        None => "",
    };
    let cause = quote(&refusal.cause, MAX_QUOTE);
    format!("{cause}. {}.{note}", refusal.cure)
}

/// Makes text from outside a code span, in which no chat finds markup, a mention or a link.
fn quote(text: &str, limit: usize) -> String {
    let text = printable(&shorten(text, limit)).replace('`', "'");
    // Slack reads these three even in a code span.
    let text = text.replace('&', "&amp;");
    let text = text.replace('<', "&lt;").replace('>', "&gt;");
    // A space of no width breaks what chats find by themselves.
    let text = text.replace('@', "@\u{200b}").replace("://", ":\u{200b}//");
    format!("`{text}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_can_neither_leave_its_span_nor_mention_nor_link() {
        for (text, quoted) in [
            ("<!channel> &lt;", "`&lt;!channel&gt; &amp;lt;`"),
            ("` *bold* `", "`' *bold* '`"),
            ("@everyone", "`@\u{200b}everyone`"),
            ("[a](https://b.test)", "`[a](https:\u{200b}//b.test)`"),
            ("a\n\n# b\u{202e}", r"`a\n\n# b\u{202e}`"),
        ] {
            assert_eq!(quote(text, MAX_QUOTE), quoted);
        }
        assert_eq!(quote("abcé", 4), "`abc...`");
    }
}
