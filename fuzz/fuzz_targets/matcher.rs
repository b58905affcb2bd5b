//! The matcher gives the naive one's verdict, by the same line.
//!
//! The input's first line is the path. Each other is a rule, whose first character picks its kind.

#![no_main]

use crawlgate_fuzz::naive::{self, Group};
use crawlgate_fuzz::rules::robots::Robots;

const NAMES: [&[&str]; 4] = [&["*"], &["bot"], &["other", "bot"], &["other"]];

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (path, rules) = input.split_once('\n').unwrap_or((input, ""));
    let mut groups: Vec<Group> = Vec::new();
    for line in rules.split(['\n', '\r', '#']) {
        let mut characters = line.chars();
        let Some(kind) = characters.next().map(|kind| kind as usize) else {
            continue;
        };
        if groups.is_empty() || kind & 2 != 0 {
            groups.push((NAMES[kind / 4 % NAMES.len()].into(), Vec::new()));
        }
        let last = groups.len() - 1;
        groups[last]
            .1
            .push((kind & 1 != 0, characters.as_str().trim_ascii().into()));
    }
    let path = format!("/{path}");
    let (file, expected) = naive::check(&groups, "bot", &path);
    let robots = Robots::parse(file.as_bytes());
    let verdict = robots.check(Some("bot"), &path);
    // Past its budget the matcher refuses by no line.
    let found = (verdict.is_allowed(), verdict.line());
    assert!(
        found == expected || found == (false, None),
        "{path}: {found:?} by\n{file}"
    );
});
