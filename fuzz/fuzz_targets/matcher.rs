//! The matcher gives the naive one's verdict, by the same line.
//! That also holds with each Disallow written as a full URL, and invisible spaces around the values.
//!
//! The input's first line is the path. Each other is a rule, whose first character picks its kind.

#![no_main]

use crawlgate_fuzz::http::{Origin, Target};
use crawlgate_fuzz::naive::{self, Group};
use crawlgate_fuzz::rules::robots::{Robots, content_of};
use crawlgate_fuzz::verdict;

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
        let pattern = content_of(characters.as_str());
        groups[last].1.push((kind & 1 != 0, pattern.into()));
    }
    let path = format!("/{path}");
    let (file, expected) = naive::check(&groups, "bot", &path);
    let target = Target::new(Origin::parse("http", "a.test").unwrap(), &path);
    let sloppy = file
        .replace("\nDisallow: /", "\nDisallow:\u{200b} https://A.test:8/")
        .replace('\n', "\u{a0}\n");
    for file in [file, sloppy] {
        let found = verdict(&Robots::parse(file.as_bytes()), "bot", &target);
        // Past its budget the matcher refuses by no line.
        assert!(
            found == expected || found == (false, None),
            "{path}: {found:?} by\n{file}"
        );
    }
});
