//! How far Valkey's clock is ahead of this machine's.

/// An estimate in milliseconds. It moves only when a reading proves it wrong, so a slow answer
/// adds no jitter, and machines whose clocks agree keep an offset of exactly 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offset(pub i64);

impl Offset {
    /// Valkey read `theirs` at some moment between our `before` and `after`.
    pub fn correct(&mut self, before: i64, theirs: i64, after: i64) {
        // Each reading is rounded down.
        let (least, most) = (theirs - after - 1, theirs - before + 1);
        if !(least..=most).contains(&self.0) {
            self.0 = least.midpoint(most);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_moves_only_when_a_reading_rules_it_out() {
        let mut offset = Offset::default();
        for (before, theirs, after, expected, why) in [
            (0, 390, 400, 0, "a slow answer from a clock that agrees"),
            (1000, 8010, 1200, 6910, "7 s ahead, roughly"),
            (2000, 9001, 2002, 7000, "a quick answer tells more"),
            (
                3000,
                10_290,
                3300,
                7000,
                "and a slow one takes nothing back",
            ),
            (64_000, 11_000, 64_000, -53_000, "our clock was set"),
        ] {
            offset.correct(before, theirs, after);
            assert_eq!(offset.0, expected, "{why}");
        }
    }
}
