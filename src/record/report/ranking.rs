//! The names with the largest sums among any number, in bounded memory.

use foldhash::HashMap;

/// Sums amounts by name. They are exact until there are more names than it has room for.
///
/// From then on the smaller half is dropped whenever it is full, and a name that comes in starts from
/// the largest sum that was dropped. So no name is ever underrated, and one that stands out is kept.
pub struct Ranking {
    sums: HashMap<Box<str>, i64>,
    room: usize,
    largest_dropped: Option<i64>,
}

impl Ranking {
    pub fn new(room: usize) -> Self {
        Self {
            sums: HashMap::default(),
            room,
            largest_dropped: None,
        }
    }

    pub fn add(&mut self, name: &str, amount: i64) {
        if let Some(sum) = self.sums.get_mut(name) {
            *sum += amount;
            return;
        }
        if self.sums.len() >= self.room {
            self.drop_smaller_half();
        }
        let start = self.largest_dropped.unwrap_or(0);
        self.sums.insert(name.into(), start + amount);
    }

    /// How many names there are. `None` if there are more than it has room for.
    pub fn count(&self) -> Option<usize> {
        self.largest_dropped.is_none().then_some(self.sums.len())
    }

    /// The largest first, and equal ones by name.
    pub fn top(&self, count: usize) -> Vec<String> {
        let mut all: Vec<_> = self.sums.iter().map(|(name, sum)| (-sum, name)).collect();
        all.sort_unstable();
        all.truncate(count);
        all.into_iter().map(|(_, name)| name.to_string()).collect()
    }

    fn drop_smaller_half(&mut self) {
        let mut sums = Vec::from_iter(self.sums.values().copied());
        let middle = sums.len() / 2;
        let (_, &mut median, larger) = sums.select_nth_unstable(middle);
        let mut equals_to_keep = larger.iter().filter(|&&sum| sum == median).count();
        self.sums.retain(|_, &mut sum| {
            let is_kept_equal = sum == median && equals_to_keep > 0;
            equals_to_keep -= usize::from(is_kept_equal);
            sum > median || is_kept_equal
        });
        self.largest_dropped = self.largest_dropped.max(Some(median));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_while_it_has_room() {
        let mut ranking = Ranking::new(3);
        for (name, amount) in [("c", 1), ("a", 2), ("b", 1), ("c", 2), ("b", 1)] {
            ranking.add(name, amount);
        }
        assert_eq!(ranking.top(9), ["c", "a", "b"]);
        assert_eq!(ranking.count(), Some(3));
    }

    #[test]
    fn a_name_that_comes_seldom_but_steadily_outlasts_a_flood_of_others() {
        let mut ranking = Ranking::new(100);
        for number in 0..100_000 {
            ranking.add(&number.to_string(), 1);
            if number % 20 == 0 && number > 50_000 {
                ranking.add("steady", 1);
            }
            assert!(ranking.sums.len() <= 100);
        }
        assert_eq!(ranking.top(1), ["steady"]);
        assert_eq!(ranking.count(), None);
    }
}
