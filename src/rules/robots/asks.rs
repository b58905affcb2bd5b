//! What a file asks for beyond the paths and the Crawl-delay of its groups, and of whom.

use std::time::Duration;

use super::index;
use super::normalise::MAX_CITED;
use super::rule::{Pattern, Rule};
use super::values::{self, Signal};
use super::wildcard::{Budget, TooCostly};
use super::{Citation, Member, Robots, Span, normalise};
use crate::http::Host;
use crate::rules::hours::{Hours, Window};
use crate::rules::purpose::{PURPOSES, Purpose};
use crate::text::shorten;

/// Ignoring further windows can only leave a site more alone.
const MAX_WINDOWS: usize = 64;
/// The first kinds of binding are the purposes.
const FULL_URL: usize = PURPOSES.len();
const TIMING: usize = FULL_URL + 1;

#[derive(Debug)]
enum Timing {
    Rate(Duration),
    Visit(Window),
}

/// A stretch of one list that binds one name.
#[derive(Debug, PartialEq)]
struct Binding {
    name: Span,
    kind: usize,
    items: Span,
}

#[derive(Debug, Default)]
pub struct Asks {
    timings: Vec<Timing>,
    /// By kind. For a purpose, a rule that "allows" is a no, because the index lets that win a tie.
    rules: [Vec<Rule>; TIMING],
    /// The Crawl-delay above every User-agent line.
    pub general_delay: Option<Duration>,
    /// Whether any line says `use=immediate`.
    is_immediate: bool,
    /// By line: the field's name and its value.
    spellings: Vec<(u32, &'static str, Span)>,
    /// Sorted by name.
    bindings: Vec<Binding>,
    /// While parsing: by kind, how many items already have their names.
    bound: [usize; TIMING + 1],
}

impl Asks {
    pub fn add_rate(&mut self, value: &[u8]) {
        self.timings
            .extend(values::request_rate(value).map(Timing::Rate));
    }

    pub fn add_visit_time(&mut self, value: &[u8]) {
        self.timings.extend(
            values::visit_time(value)
                .into_iter()
                .flatten()
                .map(Timing::Visit),
        );
    }

    pub fn add_signal(&mut self, text: &mut Vec<u8>, line: u32, field: &'static str, value: &[u8]) {
        let Signal {
            path,
            declines,
            is_immediate,
            ..
        } = values::signal(value);
        self.is_immediate |= is_immediate;
        let pattern = Pattern::push(text, path);
        for (rules, declines) in self.rules.iter_mut().zip(declines) {
            rules.extend(declines.map(|declines| Rule::new(text, pattern, declines, line)));
        }
        let start = text.len();
        text.extend_from_slice(&value[..value.len().min(MAX_CITED)]);
        self.spellings
            .push((line, field, Span::new(start..text.len())));
    }

    pub fn add_full_url(&mut self, text: &mut Vec<u8>, line: u32, host: &Host, path: &[u8]) {
        let pattern = Pattern::push_after_host(text, &host.to_string(), path);
        self.rules[FULL_URL].push(Rule::new(text, pattern, false, line));
    }

    pub fn has_unbound_timings(&self) -> bool {
        self.timings.len() > self.bound[TIMING]
    }

    pub fn end_run(&mut self, members: &[Member]) {
        self.bind(members, TIMING, self.timings.len());
    }

    pub fn end_group(&mut self, text: &[u8], members: &[Member]) {
        for kind in 0..TIMING {
            index::arrange(text, &mut self.rules[kind][self.bound[kind]..]);
            self.bind(members, kind, self.rules[kind].len());
        }
    }

    /// Returns the longest gap that any of it asks for.
    pub fn finish(&mut self, text: &[u8]) -> Option<Duration> {
        let key = |binding: &Binding| {
            (
                &text[binding.name.range()],
                binding.kind,
                binding.items.start,
            )
        };
        self.bindings.sort_by_key(key);
        // A name that is repeated must not make each check read its lists again.
        self.bindings.dedup_by_key(|binding| key(binding));
        let rates = self.timings.iter().filter_map(Timing::gap);
        rates.chain(self.general_delay).max()
    }

    pub fn binds_anybody(&self) -> bool {
        !self.bindings.is_empty() || self.general_delay.is_some() || self.is_immediate
    }

    pub fn bytes_held(&self) -> usize {
        fn bytes<T>(list: &Vec<T>) -> usize {
            list.capacity() * size_of::<T>()
        }
        size_of::<Self>()
            + bytes(&self.timings)
            + bytes(&self.spellings)
            + bytes(&self.bindings)
            + self.rules.iter().map(bytes).sum::<usize>()
    }

    fn bind(&mut self, members: &[Member], kind: usize, end: usize) {
        let items = Span::new(std::mem::replace(&mut self.bound[kind], end)..end);
        if !items.range().is_empty() {
            self.bindings.extend(members.iter().map(|member| Binding {
                name: member.name,
                kind,
                items,
            }));
        }
    }
}

impl Timing {
    fn gap(&self) -> Option<Duration> {
        if let Self::Rate(gap) = self {
            Some(*gap)
        } else {
            None
        }
    }
}

/// A site's word on one purpose.
pub struct Preference {
    pub declines: bool,
    /// `None` if matching would take too long, which counts as declined.
    pub citation: Option<Citation>,
}

impl Robots {
    /// The gap that Request-rate asks of the agent of this name.
    pub(crate) fn request_rate(&self, agent: Option<&str>) -> Option<Duration> {
        self.timings(agent).filter_map(Timing::gap).max()
    }

    /// Whether the site wants no copies kept. That holds for all of it, whichever group says so.
    pub(crate) fn is_for_immediate_use(&self) -> bool {
        self.asks.as_ref().is_some_and(|asks| asks.is_immediate)
    }

    pub(crate) fn visit_time(&self, agent: Option<&str>) -> Option<Hours> {
        let window = |timing: &Timing| {
            if let Timing::Visit(window) = timing {
                Some(*window)
            } else {
                None
            }
        };
        Hours::in_utc(
            self.timings(agent)
                .filter_map(window)
                .take(MAX_WINDOWS)
                .collect(),
        )
    }

    /// As with Disallow, a path is declined if it is so as sent, or as servers tidy it.
    pub(crate) fn preference(
        &self,
        agent: Option<&str>,
        path_and_query: &str,
        purpose: Purpose,
    ) -> Option<Preference> {
        let (rules, mut budget) = (&self.asks.as_ref()?.rules[purpose as usize], Budget::new());
        let mut judge = |path: &[u8]| {
            let path = &index::Path::new(path);
            self.bound(agent, purpose as usize)
                .try_fold(None, |best, items| {
                    index::best_match(&self.text, &rules[items.range()], path, best, &mut budget)
                })
        };
        let declines = |found: &Result<Option<Rule>, TooCostly>| {
            found.map_or(true, |rule| rule.is_some_and(Rule::allows))
        };
        let path = normalise::path(path_and_query.as_bytes());
        let as_sent = judge(&path);
        let tidied = normalise::tidied(&path)
            .filter(|_| !declines(&as_sent))
            .map(|path| judge(&path));
        let found = tidied.filter(declines).unwrap_or(as_sent);
        let citation = found
            .transpose()?
            .ok()
            .and_then(|rule| self.cite_signal(rule.line));
        Some(Preference {
            declines: declines(&found),
            citation,
        })
    }

    /// The better of `best` and the best Disallow that is a full URL on this host.
    pub(super) fn match_full_urls(
        &self,
        agent: Option<&str>,
        host: &Host,
        path: &[u8],
        best: Option<Rule>,
        budget: &mut Budget,
    ) -> Result<Option<Rule>, TooCostly> {
        let rules = self.asks.as_ref().map(|asks| &asks.rules[FULL_URL]);
        let Some(rules) = rules.filter(|rules| !rules.is_empty()) else {
            return Ok(best);
        };
        let url = [host.to_string().as_bytes(), path].concat();
        let url = &index::Path::new(&url);
        self.bound(agent, FULL_URL).try_fold(best, |best, items| {
            index::best_match(&self.text, &rules[items.range()], url, best, budget)
        })
    }

    fn cite_signal(&self, line: u32) -> Option<Citation> {
        let spellings = &self.asks.as_ref()?.spellings;
        let (_, field, value) = spellings[spellings.binary_search_by_key(&line, |it| it.0).ok()?];
        let words: Vec<_> = self.text[value.range()]
            .split(u8::is_ascii_whitespace)
            .map(normalise::for_display)
            .collect();
        Some(Citation {
            rule: format!("{field}: {}", shorten(&words.join(" "), MAX_CITED)),
            line,
        })
    }

    fn timings(&self, agent: Option<&str>) -> impl Iterator<Item = &Timing> {
        let all = self.asks.as_ref().map_or(&[][..], |asks| &asks.timings);
        self.bound(agent, TIMING)
            .flat_map(|items| &all[items.range()])
    }

    fn bound(&self, agent: Option<&str>, kind: usize) -> impl Iterator<Item = Span> {
        let bindings = self.asks.as_ref().map_or(&[][..], |asks| &asks.bindings);
        let member = (!bindings.is_empty())
            .then(|| self.members_for(agent).first())
            .flatten();
        let wanted = (
            member.map_or(&[][..], |member| &self.text[member.name.range()]),
            kind,
        );
        let key = |binding: &Binding| (&self.text[binding.name.range()], binding.kind);
        let from_first = &bindings[bindings.partition_point(|binding| key(binding) < wanted)..];
        from_first
            .iter()
            .take_while(move |binding| key(binding) == wanted)
            .map(|binding| binding.items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_binds_the_names_above_it_and_shortens_no_crawl_delay() {
        let robots = Robots::parse(b"Request-rate: 1/99\nUser-agent: a\nRequest-rate: 1/5\nUser-agent: *\nCrawl-delay: 2\nUser-agent: b\nRequest-rate: 1/7\nRequest-rate: x\nVisit-time: 0100-0200\nDisallow: /x");
        let rates =
            ["A", "b", "c"].map(|name| robots.request_rate(Some(name)).map(|gap| gap.as_secs()));
        assert_eq!(rates, [Some(5), Some(7), None]);
        assert_eq!(robots.crawl_delay(Some("a")), Some(Duration::from_secs(2)));
        assert!(robots.visit_time(Some("b")).is_some() && robots.visit_time(None).is_none());
    }

    #[test]
    fn the_longest_path_that_mentions_a_purpose_decides_and_no_wins_a_tie() {
        let robots = Robots::parse(
            b"User-agent: *\nContent-Signal: ai-train=no\nContent-Usage: /a/ train-ai=y\n\
            Content-Signal: /a/*.pdf$ ai-train=no\nContent-Signal: /a/b search=no\nAllow: /\n\
            User-agent: *\nContent-Signal: /t ai-train=yes\nContent-Signal: /t ai-train=no\nAllow: /\n\
            User-agent: friend\nAllow: /",
        );
        for (path, declines, line) in [
            ("/", true, 2),
            ("/a/b", false, 3),
            ("/%61/x.pdf", true, 4),
            ("/t", true, 9),
            ("/a/../x", true, 2),
        ] {
            let found = robots.preference(None, path, Purpose::AiTrain).unwrap();
            assert_eq!(
                (found.declines, found.citation.unwrap().line),
                (declines, line),
                "{path}"
            );
        }
        assert!(
            robots
                .preference(Some("friend"), "/", Purpose::AiTrain)
                .is_none()
        );
        assert!(robots.preference(None, "/", Purpose::Search).is_none());
    }
}
