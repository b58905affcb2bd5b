//! Finds the rule that decides, without looking at the rules that cannot match.
//!
//! A group's rules are sorted by their prefix, the literal text before any `*` or `$`. Each links
//! to the nearest earlier rule whose prefix starts its own. Every prefix of a path then lies on
//! the chain of links from the path's place in that order.

use std::cmp::Reverse;

use super::Span;
use super::wildcard::{self, Budget, TooCostly};

const NO_PARENT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub pattern: Span,
    pub line: u32,
    prefix_end: u32,
    /// Twice the pattern's length, plus one for Allow: the longest wins, and Allow wins a tie.
    rank: u32,
    parent: u32,
}

impl Rule {
    pub fn new(text: &[u8], pattern: Span, length: usize, allows: bool, line: u32) -> Self {
        let special = memchr::memchr2(b'*', b'$', &text[pattern.range()]);
        let prefix_end = special.map_or(pattern.end, |at| pattern.start + at as u32);
        Self {
            pattern,
            line,
            prefix_end,
            rank: length as u32 * 2 + u32::from(allows),
            parent: NO_PARENT,
        }
    }

    pub fn allows(&self) -> bool {
        self.rank % 2 == 1
    }

    /// Among equals the first line is cited.
    fn beats(&self, other: &Self) -> bool {
        (self.rank, Reverse(self.line)) > (other.rank, Reverse(other.line))
    }

    fn prefix<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[self.pattern.start as usize..self.prefix_end as usize]
    }

    fn after_prefix<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[self.prefix_end as usize..self.pattern.end as usize]
    }
}

/// Sorts and links one group's rules.
pub fn arrange(text: &[u8], rules: &mut [Rule]) {
    sort_by_prefix(text, rules);
    for at in 1..rules.len() {
        let prefix = rules[at].prefix(text);
        let mut parent = at as u32 - 1;
        while let Some(rule) = rules.get(parent as usize)
            && !prefix.starts_with(rule.prefix(text))
        {
            parent = rule.parent;
        }
        rules[at].parent = parent;
    }
}

/// Sorts on eight bytes at a time. Large files have long shared prefixes, which a plain
/// comparison would read again and again.
fn sort_by_prefix(text: &[u8], rules: &mut [Rule]) {
    if rules.len() < 2 {
        return;
    }
    let mut keyed: Vec<(u64, Rule)> = rules.iter().map(|&rule| (0, rule)).collect();
    let mut unsorted = vec![(&mut keyed[..], 0)];
    while let Some((stretch, depth)) = unsorted.pop() {
        for (key, rule) in stretch.iter_mut() {
            *key = first_eight(&rule.prefix(text)[depth..]);
        }
        stretch.sort_unstable_by_key(|&(key, _)| key);
        // A prefix holds no zero byte, so a key that ends in one has reached the prefix's end.
        let ties = stretch
            .chunk_by_mut(|a, b| a.0 == b.0)
            .filter(|tie| tie.len() > 1 && tie[0].0 & 0xff != 0);
        unsorted.extend(ties.map(|tie| (tie, depth + 8)));
    }
    for (rule, (_, sorted)) in rules.iter_mut().zip(keyed) {
        *rule = sorted;
    }
}

fn first_eight(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&eight) => u64::from_be_bytes(eight),
        None => bytes
            .iter()
            .zip((0..8).rev())
            .fold(0, |key, (&byte, place)| key | u64::from(byte) << (8 * place)),
    }
}

/// The better of `best` and this group's best match.
pub fn best_match<'a>(
    text: &[u8],
    rules: &'a [Rule],
    path: &[u8],
    mut best: Option<&'a Rule>,
    budget: &mut Budget,
) -> Result<Option<&'a Rule>, TooCostly> {
    budget.spend_on_group(rules.len())?;
    let Some(nearest) = rules.partition_point(|rule| rule.prefix(text) <= path).checked_sub(1)
    else {
        return Ok(best);
    };
    let shared = rules[nearest].prefix(text).iter().zip(path).take_while(|(a, b)| a == b).count();
    let mut next = rules.get(nearest);
    while let Some(rule) = next {
        budget.spend(1)?;
        let prefix_length = rule.prefix(text).len();
        if prefix_length <= shared
            && best.is_none_or(|best| rule.beats(best))
            && wildcard::matches(rule.after_prefix(text), &path[prefix_length..], budget)?
        {
            best = Some(rule);
        }
        next = rules.get(rule.parent as usize);
    }
    Ok(best)
}
