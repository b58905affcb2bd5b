//! Formats one event. Whatever its fields hold, it stays one line of plain text.

use std::fmt::{self, Write};

use parking_lot::RwLock;
use tracing::field::{Field, FieldSet, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::config::LogFormat;
use crate::text::{printable, printable_json};

static FORMAT: RwLock<LogFormat> = RwLock::new(LogFormat::Text);

pub fn set_format(format: LogFormat) {
    *FORMAT.write() = format;
}

/// Writes events in the format that was last set.
pub struct Formatter;

impl<S, N> FormatEvent<S, N> for Formatter
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut visitor = Visitor {
            line: Line::new(*FORMAT.read(), *event.metadata().level()),
            fields: event.metadata().fields(),
            next: 0,
        };
        event.record(&mut visitor);
        visitor.skip_to(usize::MAX);
        writer.write_str(&visitor.line.finish())
    }
}

/// A line for the log's own thread, which cannot wait in its own queue.
pub fn of_warning(message: &str) -> String {
    let mut line = Line::new(*FORMAT.read(), Level::WARN);
    line.text("message", message);
    line.finish()
}

struct Line {
    format: LogFormat,
    out: String,
}

impl Line {
    fn new(format: LogFormat, level: Level) -> Self {
        let time = jiff::Timestamp::now();
        let mut out = String::with_capacity(256);
        let _ = match format {
            LogFormat::Brief => write!(out, "crawlgate:"),
            LogFormat::Text => write!(out, "{time:.3} {:5}", level.as_str()),
            LogFormat::Json => write!(
                out,
                r#"{{"time":"{time:.3}","level":"{}""#,
                level.as_str().to_ascii_lowercase()
            ),
        };
        Self { format, out }
    }

    fn text(&mut self, name: &str, value: &str) {
        let is_one_word = |value: &str| {
            !value.is_empty()
                && value
                    .bytes()
                    .all(|byte| byte.is_ascii_graphic() && byte != b'"')
        };
        match self.format {
            LogFormat::Text | LogFormat::Brief if name == "message" => {
                self.out.extend([" ", &printable(value)])
            }
            LogFormat::Text if is_one_word(value) => self.bare(name, value),
            _ => self.bare(
                name,
                printable_json(&serde_json::to_string(value).unwrap_or_default()),
            ),
        }
    }

    fn bare(&mut self, name: &str, value: impl fmt::Display) {
        let _ = match self.format {
            LogFormat::Text => write!(self.out, " {name}={value}"),
            LogFormat::Brief => Ok(()),
            LogFormat::Json => write!(self.out, ",\"{name}\":{value}"),
        };
    }

    fn finish(self) -> String {
        self.out
            + if self.format == LogFormat::Json {
                "}\n"
            } else {
                "\n"
            }
    }
}

struct Visitor<'a> {
    line: Line,
    fields: &'a FieldSet,
    next: usize,
}

impl Visitor<'_> {
    /// tracing passes over a field that is `None`. JSON shows it, so that the keys never vary.
    fn skip_to(&mut self, index: usize) {
        if self.line.format == LogFormat::Json {
            for absent in self.fields.iter().take(index).skip(self.next) {
                self.line.bare(absent.name(), "null");
            }
        }
        self.next = index.saturating_add(1);
    }
}

impl Visit for Visitor<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.skip_to(field.index());
        self.line.text(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.skip_to(field.index());
        self.line.bare(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_forge_a_field_or_a_line() {
        let forged = "x status=200\n\u{1b}[2J\u{9b}\"";
        let [text, json] = [LogFormat::Text, LogFormat::Json].map(|format| {
            let mut line = Line::new(format, Level::INFO);
            line.text("url", forged);
            line.finish()
        });
        assert!(
            text.ends_with(concat!(
                r#"INFO  url="x status=200\n\u001b[2J\u009b\"""#,
                "\n"
            )),
            "{text}"
        );
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&json).unwrap()["url"],
            forged
        );
    }
}
