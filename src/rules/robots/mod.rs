//! robots.txt as RFC 9309 defines it, and as Google's parser reads it where the RFC is silent.

mod asks;
mod index;
mod lines;
#[cfg(test)]
mod naive;
mod normalise;
mod outline;
mod parse;
mod paths;
mod reservation;
mod rule;
#[cfg(test)]
mod tests;
mod unpack;
mod values;
mod wildcard;

use std::ops::Range;
use std::time::Duration;

use self::asks::Asks;
pub use self::lines::{Field, content_of, plain_text, read_line};
pub use self::outline::Outline;
pub use self::paths::Paths;
pub use self::reservation::{Reservation, is_for_immediate_use, reservation};
use self::rule::{Rule, Rules};
pub use self::unpack::{MAX_BODY, decode, may_exceed, unpack};
use self::wildcard::{Budget, TooCostly};
use crate::http::{Host, Target};

/// How much of a file counts. RFC 9309 §2.5 asks for 500 KiB; real files pass 1 MiB.
const MAX_TEXT: usize = 2 * 1024 * 1024;

/// How long a copy may be used (RFC 9309 §2.4).
pub const MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// How many agent names have a copy of their own at one origin.
pub const MAX_NAMES: usize = 32;

/// A parsed robots.txt. The default has no rules.
///
/// ```
/// use crawlgate::Robots;
///
/// let robots = Robots::parse(b"User-agent: *\nDisallow: /private/\n");
/// let verdict = robots.check(Some("AcmeBot"), "/private/a");
/// assert!(!verdict.is_allowed());
/// assert_eq!(verdict.line(), Some(2));
/// ```
#[derive(Debug, Default)]
pub struct Robots {
    /// Every name and pattern, back to back.
    text: Box<[u8]>,
    /// Sorted by name.
    members: Box<[Member]>,
    /// Each group's rules are one sorted stretch.
    rules: Rules,
    /// By line, the patterns that were written otherwise than in normal form.
    spellings: Box<[(u32, Span)]>,
    /// Few files have any.
    asks: Option<Box<Asks>>,
    longest_delay: Option<Duration>,
    /// Identifies the text in the record.
    pub(crate) digest: i64,
}

/// One name's place in one group.
#[derive(Clone, Debug)]
struct Member {
    /// In lower case.
    name: Span,
    rules: Span,
    delay: Option<Duration>,
}

/// A stretch of one of the buffers, which `MAX_TEXT` keeps far below 4 GiB.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
struct Span {
    start: u32,
    end: u32,
}

impl Span {
    fn new(range: Range<usize>) -> Self {
        Self {
            start: range.start as u32,
            end: range.end as u32,
        }
    }

    fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Robots {
    /// Reads the first 2 MiB of a file. This cannot fail: lines that make no sense are skipped.
    pub fn parse(file: &[u8]) -> Self {
        parse::parse(&lines::text_of(file))
    }

    pub(crate) fn parse_with_digest(file: &[u8]) -> Self {
        Self {
            digest: digest_of(file),
            ..Self::parse(file)
        }
    }

    /// Judges a path with its query for the agent of this name, in bounded time.
    ///
    /// A path with dot segments or doubled slashes must also be allowed as servers tidy it. No
    /// host is given, so a Disallow that is a full URL does not count.
    pub fn check(&self, agent: Option<&str>, path_and_query: &str) -> Verdict<'_> {
        self.judge(agent, None, path_and_query)
    }

    /// As [`Self::check`], with each Disallow that is a full URL on the target's host.
    pub(crate) fn check_target(&self, agent: Option<&str>, target: &Target) -> Verdict<'_> {
        self.judge(agent, Some(&target.origin.host), target.path_and_query())
    }

    fn judge(&self, agent: Option<&str>, host: Option<&Host>, path_and_query: &str) -> Verdict<'_> {
        let members = self.members_for(agent);
        let mut budget = Budget::new();
        let mut judge = |path: &[u8]| {
            let mut deciding = self.deciding_rule(members, path, &mut budget);
            if let (Some(host), Ok(best)) = (host, deciding) {
                deciding = self.match_full_urls(agent, host, path, best, &mut budget);
            }
            Verdict {
                robots: self,
                deciding,
            }
        };
        let path = normalise::path(path_and_query.as_bytes());
        let as_sent = judge(&path);
        match normalise::tidied(&path) {
            Some(tidied) if as_sent.is_allowed() => judge(&tidied),
            _ => as_sent,
        }
    }

    /// The Crawl-delay that binds the agent of this name.
    pub fn crawl_delay(&self, agent: Option<&str>) -> Option<Duration> {
        self.members_for(agent)
            .iter()
            .filter_map(|member| member.delay)
            .max()
            .or_else(|| self.asks.as_ref()?.general_delay)
    }

    /// The gap that is asked of the agent of this name, by Crawl-delay or by Request-rate.
    pub(crate) fn asked_gap(&self, agent: Option<&str>) -> Option<Duration> {
        self.crawl_delay(agent).max(self.request_rate(agent))
    }

    /// The longest gap that any agent is asked for.
    pub(crate) fn longest_delay(&self) -> Option<Duration> {
        self.longest_delay
    }

    /// Each name that has a group, once and in lower case.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let name = |member: &Member| &self.text[member.name.range()];
        self.members
            .chunk_by(move |one, other| name(one) == name(other))
            .filter_map(move |same| str::from_utf8(name(&same[0])).ok())
    }

    pub(crate) fn names_nobody(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn bytes_held(&self) -> usize {
        size_of::<Self>()
            + self.text.len()
            + size_of_val(&*self.members)
            + self.rules.bytes_held()
            + size_of_val(&*self.spellings)
            + self.asks.as_deref().map_or(0, Asks::bytes_held)
    }

    /// Groups that name the agent replace the `*` groups wholly (RFC 9309 §2.2.1).
    fn members_for(&self, agent: Option<&str>) -> &[Member] {
        let named = agent
            .map(|name| self.members_named(name))
            .filter(|members| !members.is_empty());
        named.unwrap_or_else(|| self.members_named("*"))
    }

    fn members_named(&self, name: &str) -> &[Member] {
        let order = |member: &Member| {
            let lower_case = name.bytes().map(|byte| byte.to_ascii_lowercase());
            self.text[member.name.range()]
                .iter()
                .copied()
                .cmp(lower_case)
        };
        let from_first =
            &self.members[self.members.partition_point(|member| order(member).is_lt())..];
        &from_first[..from_first.partition_point(|member| order(member).is_eq())]
    }

    fn deciding_rule(
        &self,
        members: &[Member],
        path: &[u8],
        budget: &mut Budget,
    ) -> Result<Option<Rule>, TooCostly> {
        let path = &index::Path::new(path);
        members.iter().try_fold(None, |best, member| {
            let (text, group) = (&self.text, member.rules.range());
            match &self.rules {
                Rules::Packed(rules) => index::best_match(text, &rules[group], path, best, budget),
                Rules::Plain(rules) => index::best_match(text, &rules[group], path, best, budget),
            }
        })
    }
}

/// What identifies a text in the record and the store: the first 8 bytes of its SHA-256.
pub fn digest_of(file: &[u8]) -> i64 {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, file);
    let first = hash.as_ref().first_chunk().copied();
    first.map_or(0, i64::from_be_bytes)
}

/// What a robots.txt says about one URL.
#[derive(Clone, Copy, Debug)]
pub struct Verdict<'a> {
    robots: &'a Robots,
    deciding: Result<Option<Rule>, TooCostly>,
}

impl Verdict<'_> {
    /// A match that would take too long counts as disallowed, by no line.
    pub fn is_allowed(&self) -> bool {
        self.deciding
            .is_ok_and(|rule| rule.is_none_or(Rule::allows))
    }

    /// The number of the line that decided, from 1.
    pub fn line(&self) -> Option<u32> {
        self.deciding.ok().flatten().map(|rule| rule.line)
    }

    pub(crate) fn citation(&self) -> Option<Citation> {
        let rule = self.deciding.ok().flatten()?;
        let Robots {
            text, spellings, ..
        } = self.robots;
        let respelt = spellings.binary_search_by_key(&rule.line, |&(line, _)| line);
        let written =
            respelt.map_or_else(|_| rule.pattern(text), |at| &text[spellings[at].1.range()]);
        let field = if rule.allows() {
            "Allow: "
        } else {
            "Disallow: "
        };
        Some(Citation {
            rule: [field, &normalise::for_display(written)].concat(),
            line: rule.line,
        })
    }
}

/// A line of robots.txt, short and in visible ASCII, so that it fits a header.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Citation {
    pub rule: String,
    pub line: u32,
}
