//! A file as a person sees it: its groups, its sitemaps, and what probably does not work as meant.
//!
//! It reads the lines again, because a cached file keeps neither its groups nor their line numbers.

use super::lines::{Field, content_of, read_line};
use super::parse::name_of;
use super::values;
use crate::http::Host;
use crate::text::shorten;

#[derive(Default)]
pub struct Outline<'a> {
    /// The User-agent lines that bind the agent.
    pub agent_lines: Vec<u32>,
    pub sitemaps: Vec<&'a str>,
    pub not_understood: Vec<u32>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Group {
    names: Vec<Name>,
    first_rule: Option<u32>,
    has_settings: bool,
}

struct Name {
    line: u32,
    lower_case: String,
    /// Set if settings but no rule stand between this name and the next.
    runs_into: Option<u32>,
}

impl<'a> Outline<'a> {
    /// `text` is from `plain_text`.
    pub fn of(text: &'a str, host: &Host, agent: Option<&str>) -> Self {
        let (mut outline, mut groups) = (Self::default(), vec![Group::default()]);
        if text.trim_start().starts_with('<') {
            outline
                .warnings
                .push("the file looks like a web page, and not like a robots.txt".into());
        }
        for (line, content) in (1..).zip(text.lines()) {
            let content = content_of(content);
            let sitemap = content
                .split_once(':')
                .filter(|(name, _)| name.trim().eq_ignore_ascii_case("sitemap"));
            match (read_line(content), sitemap) {
                (Some((field, value)), _) => {
                    outline.check_value(host, line, field, value);
                    outline.add(&mut groups, line, field, value);
                }
                (_, Some((_, url))) => outline.sitemaps.push(url.trim()),
                _ if content.is_empty() => {}
                _ => outline.not_understood.push(line),
            }
        }
        outline.find_agent(&groups, &agent.unwrap_or("*").to_ascii_lowercase());
        outline
    }

    fn check_value(&mut self, host: &Host, line: u32, field: Field, value: &str) {
        let bytes = value.as_bytes();
        let is_understood = match field {
            Field::UserAgent => !name_of(bytes).is_empty(),
            Field::Disallow if let Some((named, _)) = values::full_url(bytes) => {
                if named != *host {
                    self.warnings.push(format!(
                        "line {line} disallows a URL on {named}, so it does not bind {host}"
                    ));
                }
                true
            }
            Field::Allow | Field::Disallow => value.is_empty() || value.starts_with(['/', '*']),
            Field::CrawlDelay => values::crawl_delay(bytes).is_some(),
            Field::RequestRate => values::request_rate(bytes).is_some(),
            Field::VisitTime => values::visit_time(bytes).is_some(),
            Field::ContentSignal | Field::ContentUsage => !values::signal(bytes).has_more,
        };
        self.not_understood.extend((!is_understood).then_some(line));
    }

    fn add(&mut self, groups: &mut Vec<Group>, line: u32, field: Field, value: &str) {
        if field == Field::UserAgent
            && groups
                .last()
                .is_some_and(|group| group.first_rule.is_some())
        {
            groups.push(Group::default());
        }
        let Some(group) = groups.last_mut() else {
            return;
        };
        match field {
            Field::UserAgent => {
                if std::mem::take(&mut group.has_settings) {
                    let open = group
                        .names
                        .iter_mut()
                        .rev()
                        .take_while(|name| name.runs_into.is_none());
                    for name in open {
                        name.runs_into = Some(line);
                    }
                }
                let lower_case = String::from_utf8_lossy(name_of(value.as_bytes())).to_ascii_lowercase();
                group.names.push(Name {
                    line,
                    lower_case,
                    runs_into: None,
                });
            }
            Field::CrawlDelay if group.names.is_empty() => self.warnings.push(format!(
                "line {line} stands above every User-agent line, so it binds each agent that has no other Crawl-delay"
            )),
            _ if group.names.is_empty() => self.warnings.push(format!(
                "line {line} stands above every User-agent line, so it binds nobody"
            )),
            Field::Allow | Field::Disallow => drop(group.first_rule.get_or_insert(line)),
            _ => group.has_settings = true,
        }
    }

    fn find_agent(&mut self, groups: &[Group], agent: &str) {
        let has = |wanted: &str| {
            groups
                .iter()
                .flat_map(|group| &group.names)
                .any(|name| name.lower_case == wanted)
        };
        let wanted = if has(agent) { agent } else { "*" };
        for group in groups {
            for name in group.names.iter().filter(|name| name.lower_case == wanted) {
                self.agent_lines.push(name.line);
                if let (Some(next), Some(rule)) = (name.runs_into, group.first_rule) {
                    self.warnings.push(format!(
                        "the group of line {} has no Allow or Disallow of its own, so by RFC 9309 it runs into that of line {next} and takes the rules from line {rule} on; the site probably did not mean that",
                        name.line
                    ));
                }
            }
        }
        if wanted != "*" && has("*") {
            self.warnings.push(format!(
                "the file names {}, so nothing in its * group applies",
                shorten(agent, 60)
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_group_the_slips_and_the_sitemaps() {
        let text = "Disallow: /x\nUser-agent: *\nCrawl-delay: 5\n\nUser-agent: Bad\nDisallow: /\nDisallow: x\nRequest-rate: 10\nHost: a\nSITEMAP: http://a/s # map";
        let host = &Host::parse("a").unwrap();
        let outline = Outline::of(text, host, Some("Acme"));
        assert_eq!(
            (outline.agent_lines, outline.sitemaps),
            (vec![2], vec!["http://a/s"])
        );
        assert_eq!(outline.not_understood, [7, 8, 9]);
        assert!(
            outline.warnings[0].contains("binds nobody")
                && outline.warnings[1].contains("runs into that of line 5")
        );
        assert!(
            Outline::of(text, host, Some("bad")).warnings[1].contains("nothing in its * group")
        );
    }

    #[test]
    fn it_understands_what_is_read_leniently_and_says_whom_that_binds() {
        let text = "Crawl-delay: [5]\nUser-agent:\u{200b}*\n\u{a0}\nDisallow: https://a:8/x\nDisallow: http://b/x\nAllow: http://a/y";
        let outline = Outline::of(text, &Host::parse("a").unwrap(), None);
        assert_eq!(outline.not_understood, [6]);
        let [delay, url] = &outline.warnings[..] else {
            panic!("{:?}", outline.warnings);
        };
        assert!(delay.contains("binds each agent") && url.contains("line 5 disallows a URL on b"));
    }
}
