//! The purposes that a response declines in its headers.

use super::normalise::for_display;
use super::values;
use crate::http::{Fields, is_any, is_name_byte};
use crate::rules::purpose::Purpose;

/// The rules of X-Robots-Tag that have a colon of their own, and so look like an agent's name.
const RULES_WITH_VALUES: [&str; 4] = [
    "max-image-preview",
    "max-snippet",
    "max-video-preview",
    "unavailable_after",
];

/// A header that declines a purpose.
#[derive(Debug, Eq, PartialEq)]
pub struct Reservation {
    pub purpose: Purpose,
    /// Its name and value, short and in visible ASCII.
    pub header: String,
}

/// The first of these purposes that any header declines for the agent of this name.
pub fn reservation(
    fields: &Fields,
    agent: Option<&str>,
    purposes: &[Purpose],
) -> Option<Reservation> {
    purposes.iter().find_map(|&purpose| {
        let find = |name: &str, declines: &dyn Fn(&[u8]) -> bool| {
            let value = fields.all(name).find(|value| declines(value))?;
            Some(format!("{name}: {}", for_display(value)))
        };
        let by_signal =
            |value: &[u8]| values::signal(value).declines[purpose as usize] == Some(true);
        let header = find("Content-Usage", &by_signal)
            .or_else(|| find("Content-Signal", &by_signal))
            .or_else(|| find("X-Robots-Tag", &|value| tag_declines(value, agent, purpose)))
            .or_else(|| find("TDM-Reservation", &|value| tdm_declines(value, purpose)))?;
        Some(Reservation { purpose, header })
    })
}

/// Whether a response's own Content-Signal wants no copy of it kept.
pub fn is_for_immediate_use(fields: &Fields) -> bool {
    fields
        .all("Content-Signal")
        .any(|value| values::signal(value).is_immediate)
}

/// A name and a colon address the rules that follow, up to the next name or the line's end.
fn tag_declines(value: &[u8], agent: Option<&str>, purpose: Purpose) -> bool {
    let declining: &[&str] = match purpose {
        // `none` is short for `noindex, nofollow`.
        Purpose::Search => &["noindex", "none"],
        Purpose::AiInput | Purpose::AiTrain => &["noai", "noimageai"],
    };
    let mut is_addressed = true;
    value.split(|byte| b",;".contains(byte)).any(|mut item| {
        if let Some((name, rest)) = split_agent(item) {
            is_addressed = is_any(name, &["*", "robots", agent.unwrap_or("*")]);
            item = rest;
        }
        // What follows another colon is a value, as in `max-image-preview: none`.
        let rules = item.split(|&byte| byte == b':').next().unwrap_or_default();
        let mut rules = rules.split(u8::is_ascii_whitespace);
        is_addressed && rules.any(|rule| is_any(rule, declining))
    })
}

fn split_agent(item: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = memchr::memchr(b':', item)?;
    let name = item[..colon].trim_ascii();
    let is_name = name == b"*" || (!name.is_empty() && name.iter().copied().all(is_name_byte));
    (is_name && !is_any(name, &RULES_WITH_VALUES)).then(|| (name, &item[colon + 1..]))
}

fn tdm_declines(value: &[u8], purpose: Purpose) -> bool {
    let mut items = value.split(|&byte| byte == b',');
    purpose != Purpose::Search && items.any(|item| item.trim_ascii() == b"1")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::purpose::PURPOSES;

    const AI: &str = "ai-input ai-train";

    fn fields(lines: &str) -> Fields {
        let mut fields = Fields::default();
        for (name, value) in lines.lines().filter_map(|line| line.split_once(": ")) {
            fields.append(name, value);
        }
        fields
    }

    #[test]
    fn each_header_declines_its_own_purposes() {
        for (lines, expected) in [
            ("Content-Usage: train-ai=n, ai-use=y", "ai-train"),
            ("content-signal: search=no,use=reference", "search"),
            (
                "Content-Usage: ai-use=y\nContent-Usage: ai-use=n",
                "ai-input",
            ),
            ("Content-Signal: ai-train=yes\nTDM-Reservation: 1", AI),
            ("TDM-Reservation: 0, 1", AI),
            ("TDM-Reservation: 10", ""),
            ("X-Robots-Tag: NoImageAI", AI),
            ("X-Robots-Tag: nofollow noindex", "search"),
            ("X-Robots-Tag: none", "search"),
            ("X-Robots-Tag: noimageindex, max-image-preview: none", ""),
            ("X-Robots-Tag: max-snippet: 0, noai", AI),
            (
                "X-Robots-Tag: unavailable_after: Fri, 25 Jun 2027 15:00:00 GMT, noai",
                AI,
            ),
            ("X-Robots-Tag: ACMEBOT: nofollow, noindex", "search"),
            ("X-Robots-Tag: *: noindex", "search"),
            ("X-Robots-Tag: acme: noindex, noai", ""),
            ("X-Robots-Tag: noai, other: noindex", AI),
            ("X-Robots-Tag: other: noai, acmebot:noindex", "search"),
            ("X-Robots-Tag: other: noindex\nX-Robots-Tag: noai", AI),
        ] {
            let fields = fields(lines);
            let declined: Vec<_> = PURPOSES
                .iter()
                .filter(|(_, purpose)| reservation(&fields, Some("AcmeBot"), &[*purpose]).is_some())
                .map(|(name, _)| *name)
                .collect();
            assert_eq!(declined.join(" "), expected, "{lines}");
        }
    }

    #[test]
    fn the_header_is_cited_in_visible_ascii() {
        let fields = fields("x-robots-tag: noai, \u{1b}é");
        let expected = Reservation {
            purpose: Purpose::AiTrain,
            header: "X-Robots-Tag: noai, %1B%C3%A9".into(),
        };
        let purposes = [Purpose::Search, Purpose::AiTrain];
        assert_eq!(reservation(&fields, None, &purposes), Some(expected));
        assert_eq!(reservation(&fields, None, &[]), None);
    }
}
