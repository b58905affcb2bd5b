//! The gaps that a site's fresh robots.txt files ask for, small enough to share. Its JSON is a stored format.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::robots::Robots;

const MAX_FILES: usize = 8;
const MAX_NAMES: usize = 32;
const LONGEST_NAME: usize = 64;
/// A file that names more agents is taken to ask its longest gap of all.
const MAX_NAMES_READ: usize = 1024;

/// What one file asks of each agent, by Crawl-delay or Request-rate.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct FileGaps {
    general: Duration,
    /// The names that are asked for another gap.
    named: Vec<(String, Duration)>,
}

/// The files of one host or queue, each with the time until which it is fresh.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct AskedGaps(Vec<(FileGaps, Duration)>);

impl FileGaps {
    /// `None` if it asks nobody for a gap. Where a bound is passed, no name's gap gets shorter.
    pub fn of(robots: &Robots) -> Option<Self> {
        let longest = robots.longest_delay().filter(|gap| !gap.is_zero())?;
        let names = Vec::from_iter(robots.names().take(MAX_NAMES_READ + 1));
        if names.len() > MAX_NAMES_READ {
            return Some(Self {
                general: longest,
                named: Vec::new(),
            });
        }
        let gap_for = |name: Option<&str>| robots.asked_gap(name).unwrap_or_default();
        let mut gaps = Vec::from_iter(names.into_iter().map(|name| (name, gap_for(Some(name)))));
        gaps.sort_by_key(|&(_, gap)| Reverse(gap));
        let usual = gap_for(None);
        let (mut general, mut named) = (usual, Vec::new());
        for (name, gap) in gaps.into_iter().filter(|&(_, gap)| gap != usual) {
            if named.len() < MAX_NAMES && name.len() <= LONGEST_NAME {
                named.push((name.into(), gap));
            } else {
                general = general.max(gap);
            }
        }
        Some(Self { general, named })
    }

    fn gap_for(&self, agent: Option<&str>) -> Duration {
        let is_own = |name: &str| agent.is_some_and(|agent| agent.eq_ignore_ascii_case(name));
        let own = self.named.iter().find(|(name, _)| is_own(name));
        own.map_or(self.general, |&(_, gap)| gap)
    }
}

impl AskedGaps {
    /// Adds a file that is fresh for `left` more. If there are too many, the one that asks least goes.
    pub fn add(&mut self, now: Duration, file: &FileGaps, left: Duration) {
        self.0.retain(|&(_, until)| now < until);
        let until = now.saturating_add(left);
        match self.0.iter_mut().find(|(other, _)| other == file) {
            Some((_, known)) => *known = until.max(*known),
            None => self.0.push((file.clone(), until)),
        }
        self.0.sort_by_key(|(file, _)| Reverse(file.general));
        self.0.truncate(MAX_FILES);
    }

    /// The longest gap that a fresh file asks of the agent of this name.
    pub fn gap_for(&self, now: Duration, agent: Option<&str>) -> Option<Duration> {
        let fresh = self.0.iter().filter(|&&(_, until)| now < until);
        let gaps = fresh.map(|(file, _)| file.gap_for(agent));
        gaps.max().filter(|gap| !gap.is_zero())
    }

    /// How long until none of the files is fresh.
    pub fn keep_for(&self, now: Duration) -> Duration {
        let last = self.0.iter().map(|&(_, until)| until).max();
        last.unwrap_or(now).saturating_sub(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn gaps_of(text: &str) -> FileGaps {
        FileGaps::of(&Robots::parse(text.as_bytes())).unwrap()
    }

    #[test]
    fn each_name_keeps_its_own_gap_while_the_file_is_fresh() {
        let text = "User-agent: *\nCrawl-delay: 5\nDisallow: /a\nUser-agent: Slow\nRequest-rate: 1/9s\nDisallow: /a\nUser-agent: Free\nDisallow: /a";
        let mut asked = AskedGaps::default();
        asked.add(SECOND, &gaps_of(text), SECOND * 10);
        asked.add(SECOND, &gaps_of("User-agent: *\nCrawl-delay: 2"), SECOND);
        let gap = |second: u32, name| Some(asked.gap_for(SECOND * second, name)?.as_secs());
        let names = [None, Some("Other"), Some("SLOW"), Some("Free")];
        assert_eq!(names.map(|name| gap(1, name)), [5, 5, 9, 2].map(Some));
        assert_eq!((gap(2, Some("Free")), gap(11, None)), (None, None));
        assert_eq!(asked.keep_for(SECOND), SECOND * 10);
    }

    #[test]
    fn too_many_names_shorten_nobodys_gap() {
        for count in [100, 2000] {
            let name =
                |n: u32| String::from_iter(n.to_string().bytes().map(|b| char::from(b + 49)));
            let group = |n| format!("User-agent: {}\nCrawl-delay: {n}\nDisallow: /a\n", name(n));
            let gaps = gaps_of(&String::from_iter((1..=count).map(group)));
            assert!(gaps.named.len() <= MAX_NAMES);
            assert!((1..=count).all(|n| gaps.gap_for(Some(&name(n))) >= SECOND * n));
        }
    }
}
