//! Says in a few words how one robots.txt differs from the one before.

use std::collections::HashSet;

use crate::rules::robots::{Field, content_of, read_line};
use crate::text::shorten;

const MAX_SHOWN: usize = 5;
pub const NO_RULE_CHANGED: &str = "no rule changed";

pub fn describe(before: &str, after: &str) -> String {
    let (before, after) = (rules_by_agent(before), rules_by_agent(after));
    let parts = [
        ("added", only_in(&after, &before)),
        ("removed", only_in(&before, &after)),
    ];
    let part = |(verb, lines): (&str, Vec<String>)| {
        let more = lines
            .len()
            .checked_sub(MAX_SHOWN + 1)
            .map(|more| format!(" and {} more", more + 1));
        let shown = lines[..lines.len().min(MAX_SHOWN)].join(", ");
        (!lines.is_empty()).then(|| format!("{verb} {shown}{}", more.unwrap_or_default()))
    };
    let parts: Vec<_> = parts.into_iter().filter_map(part).collect();
    if parts.is_empty() {
        NO_RULE_CHANGED.into()
    } else {
        parts.join("; ")
    }
}

/// Each rule with the last name above it, and each name on its own.
fn rules_by_agent(text: &str) -> Vec<(&str, &str)> {
    let mut agent = "";
    let lines = text.lines().map(content_of);
    let rule = |line| {
        let (field, value) = read_line(line)?;
        if field == Field::UserAgent {
            agent = value;
            return Some((line, ""));
        }
        Some((line, agent))
    };
    lines.filter_map(rule).collect()
}

fn only_in(these: &[(&str, &str)], others: &[(&str, &str)]) -> Vec<String> {
    let others: HashSet<_> = others.iter().collect();
    let show = |&(line, agent): &(&str, &str)| match agent {
        "" | "*" => format!("\"{}\"", shorten(line, 100)),
        agent => format!("\"{}\" for {}", shorten(line, 100), shorten(agent, 40)),
    };
    these
        .iter()
        .filter(|rule| !others.contains(rule))
        .map(show)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_names_the_rules_and_whom_they_bind_but_not_comments() {
        let before =
            "# Monday\nUser-agent: *\nCrawl-delay: 1\nDisallow: /a\nUser-agent: Bot\nDisallow: /b";
        let after = "User-agent: *\nCrawl-delay: 5\nDisallow: /a\nUser-agent: Bot\nDisallow: /a\nDisallow: /b";
        assert_eq!(
            describe(before, after),
            r#"added "Crawl-delay: 5", "Disallow: /a" for Bot; removed "Crawl-delay: 1""#
        );
        assert_eq!(
            describe(before, &before.replace("Monday", "Tuesday")),
            NO_RULE_CHANGED
        );
        assert!(describe(after, "").ends_with(r#""Disallow: /a" for Bot and 1 more"#));
    }
}
