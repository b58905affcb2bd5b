//! From fields to groups.

use std::time::Duration;

use super::asks::Asks;
use super::lines::{Field, fields};
use super::rule::{Pattern, Rule, Rules};
use super::{Member, Robots, Span, index, values};
use crate::rules::identity::leading_name;

pub fn parse(text: &[u8]) -> Robots {
    let mut builder = Builder::default();
    builder.text.reserve(text.len());
    for (line, field, value) in fields(text) {
        match field {
            Field::UserAgent => builder.add_name(value),
            Field::Allow => builder.add_rule(line, value, true),
            Field::Disallow => builder.add_rule(line, value, false),
            Field::CrawlDelay => builder.add_delay(value),
            Field::RequestRate | Field::VisitTime | Field::ContentSignal | Field::ContentUsage => {
                builder.add_ask(line, field, value)
            }
        }
    }
    builder.finish()
}

/// A group ends at the first name after a rule. A run of names also ends after a Crawl-delay.
#[derive(Default)]
struct Builder {
    text: Vec<u8>,
    members: Vec<Member>,
    rules: Vec<Rule>,
    spellings: Vec<(u32, Span)>,
    asks: Asks,
    has_seen_an_agent_line: bool,
    group_first_member: usize,
    group_first_rule: usize,
    group_has_rules: bool,
    run_first_member: usize,
    run_delay: Option<Duration>,
    /// Request-rate and Visit-time end their own run, but not Crawl-delay's.
    timing_first_member: usize,
}

impl Builder {
    fn add_name(&mut self, value: &[u8]) {
        self.has_seen_an_agent_line = true;
        if self.group_has_rules {
            self.end_group();
        } else if self.run_delay.is_some() {
            self.end_run();
        } else if self.asks.has_unbound_timings() {
            self.end_timing_run();
        }
        let name = name_of(value);
        if !name.is_empty() {
            let name = self.store(name);
            self.text[name.range()].make_ascii_lowercase();
            self.members.push(Member {
                name,
                rules: Span::default(),
                delay: None,
            });
        }
    }

    fn add_delay(&mut self, value: &[u8]) {
        let so_far = if self.has_seen_an_agent_line {
            &mut self.run_delay
        } else {
            &mut self.asks.general_delay
        };
        *so_far = values::crawl_delay(value).max(*so_far);
    }

    fn add_ask(&mut self, line: u32, field: Field, value: &[u8]) {
        let Self {
            asks,
            text,
            members,
            ..
        } = self;
        match field {
            _ if members.len() == self.group_first_member => {}
            Field::RequestRate => asks.add_rate(value),
            Field::VisitTime => asks.add_visit_time(value),
            Field::ContentUsage => asks.add_signal(text, line, "Content-Usage", value),
            _ => asks.add_signal(text, line, "Content-Signal", value),
        }
    }

    fn end_timing_run(&mut self) {
        self.asks.end_run(&self.members[self.timing_first_member..]);
        self.timing_first_member = self.members.len();
    }

    fn add_rule(&mut self, line: u32, written: &[u8], allows: bool) {
        self.group_has_rules = true;
        let binds_somebody = self.members.len() > self.group_first_member;
        if !binds_somebody {
            return;
        }
        if !matches!(written.first(), Some(b'/' | b'*')) {
            if !allows && let Some((host, path)) = values::full_url(written) {
                self.asks.add_full_url(&mut self.text, line, &host, &path);
                self.add_spelling(line, written);
            }
            return;
        }
        let pattern = self.add_pattern(line, written, allows);
        let mut is_respelt = self.text[pattern.range()] != *written;
        if allows && let Some(folder) = folder_of_index_page(written) {
            self.add_pattern(line, &[folder, b"$"].concat(), allows);
            is_respelt = true;
        }
        if is_respelt {
            self.add_spelling(line, written);
        }
    }

    fn add_spelling(&mut self, line: u32, written: &[u8]) {
        let spelling = self.store(written);
        self.spellings.push((line, spelling));
    }

    fn add_pattern(&mut self, line: u32, written: &[u8], allows: bool) -> Span {
        let pattern = Pattern::push(&mut self.text, written);
        self.rules
            .push(Rule::new(&self.text, pattern, allows, line));
        pattern.span
    }

    fn store(&mut self, bytes: &[u8]) -> Span {
        let text = &mut self.text;
        text.extend_from_slice(bytes);
        Span::new(text.len() - bytes.len()..text.len())
    }

    fn end_run(&mut self) {
        self.end_timing_run();
        let delay = self.run_delay.take();
        for member in &mut self.members[self.run_first_member..] {
            member.delay = delay;
        }
        self.run_first_member = self.members.len();
    }

    fn end_group(&mut self) {
        self.end_run();
        let Self {
            text,
            members,
            rules,
            asks,
            ..
        } = self;
        asks.end_group(text, &members[self.group_first_member..]);
        let span = Span::new(self.group_first_rule..rules.len());
        index::arrange(text, &mut rules[span.range()]);
        for member in &mut members[self.group_first_member..] {
            member.rules = span;
        }
        (self.group_first_member, self.group_first_rule) = (members.len(), rules.len());
        self.group_has_rules = false;
    }

    fn finish(mut self) -> Robots {
        self.end_group();
        let Self {
            text,
            mut members,
            rules,
            spellings,
            mut asks,
            ..
        } = self;
        let name = |member: &Member| &text[member.name.range()];
        members.sort_by(|a, b| name(a).cmp(name(b)));
        // A name that one group repeats must not make each check search that group again.
        members.dedup_by(|repeat, first| {
            let is_repeat = repeat.rules == first.rules && name(repeat) == name(first);
            if is_repeat {
                first.delay = first.delay.max(repeat.delay);
            }
            is_repeat
        });
        let longest_delay = members
            .iter()
            .filter_map(|member| member.delay)
            .max()
            .max(asks.finish(&text));
        // Copied, since shrinking in place may keep the whole allocation.
        Robots {
            text: text[..].into(),
            members: members[..].into(),
            rules: Rules::new(&rules),
            spellings: spellings[..].into(),
            asks: asks.binds_anybody().then(|| Box::new(asks)),
            longest_delay,
            digest: 0,
        }
    }
}

/// Empty if the value names nobody.
pub fn name_of(value: &[u8]) -> &[u8] {
    let is_star = value.split(u8::is_ascii_whitespace).next() == Some(b"*");
    if is_star { b"*" } else { leading_name(value) }
}

fn folder_of_index_page(pattern: &[u8]) -> Option<&[u8]> {
    let folder = pattern
        .strip_suffix(b"index.html")
        .or(pattern.strip_suffix(b"index.htm"))?;
    folder.ends_with(b"/").then_some(folder)
}
