//! Finds the rule that decides, without looking at the rules that cannot match.
//!
//! A group's rules are sorted by their prefix, the literal text before any `*` or `$`. Each links
//! to the nearest earlier rule whose prefix starts its own. Every prefix of a path then lies on
//! the chain of links from the path's place in that order.

use std::iter::successors;

use super::rule::Rule;
use super::wildcard::{self, Budget, TooCostly};

/// A path in normal form.
pub struct Path<'a> {
    bytes: &'a [u8],
    /// Which bytes occur in it. That rules out most patterns such as `/*?sort=` at a glance.
    holds: [bool; 256],
}

impl<'a> Path<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut holds = [false; 256];
        bytes
            .iter()
            .for_each(|&byte| holds[usize::from(byte)] = true);
        Self { bytes, holds }
    }
}

/// Sorts and links one group's rules.
pub fn arrange(text: &[u8], rules: &mut [Rule]) {
    sort_by_prefix(text, rules);
    for at in 1..rules.len() {
        let prefix = rules[at].prefix(text);
        let mut chain = successors(Some(at - 1), |&earlier| rules[earlier].parent());
        let parent = chain.find(|&earlier| prefix.starts_with(rules[earlier].prefix(text)));
        rules[at].set_parent(parent);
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
            .fold(0, |key, (&byte, place)| {
                key | u64::from(byte) << (8 * place)
            }),
    }
}

/// The better of `best` and this group's best match.
pub fn best_match<R: Copy + Into<Rule>>(
    text: &[u8],
    rules: &[R],
    path: &Path,
    mut best: Option<Rule>,
    budget: &mut Budget,
) -> Result<Option<Rule>, TooCostly> {
    budget.spend_on_group(rules.len())?;
    let (path, holds) = (path.bytes, &path.holds);
    let rule_at = |index: usize| -> Rule { rules[index].into() };
    let after = rules.partition_point(|&rule| rule.into().prefix(text) <= path);
    let Some(nearest) = after.checked_sub(1).map(rule_at) else {
        return Ok(best);
    };
    let shared = nearest
        .prefix(text)
        .iter()
        .zip(path)
        .take_while(|(a, b)| a == b)
        .count();
    for rule in successors(Some(nearest), |rule| rule.parent().map(rule_at)) {
        budget.spend(1)?;
        if rule.prefix_length() <= shared
            && best.is_none_or(|best| rule.beats(best))
            && rule
                .first_floating_byte(text)
                .is_none_or(|byte| holds[usize::from(byte)])
            && wildcard::matches(
                rule.after_prefix(text),
                &path[rule.prefix_length()..],
                budget,
            )?
        {
            best = Some(rule);
        }
    }
    Ok(best)
}
