//! What a site's answer means for the pace and for stops.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};

use super::challenge::challenge;
use super::pace::Feedback;
use super::quota::until_reset;
use super::retry_after::retry_after;
use crate::http::{Fields, Target};

/// All that crawlgate learns from the head of a site's response.
#[derive(Clone, Copy, Debug, Default)]
pub struct SiteAnswer {
    /// `None` if the site was silent for `response_timeout`.
    pub status: Option<u16>,
    /// What shows that it is a challenge.
    pub challenge: Option<&'static str>,
    /// Only with a 4xx or 5xx, and never zero.
    pub retry_after: Option<Duration>,
    /// The wait until a quota that is spent is reset. Never zero.
    pub quota_reset: Option<Duration>,
    /// Tells URLs apart without storing them. Zero for a good answer, which has no need of it.
    pub url_hash: u32,
}

impl SiteAnswer {
    /// A request that `has_authorization` has a quota of its own, which says nothing of the host's.
    pub fn read(
        target: &Target,
        has_authorization: bool,
        status: u16,
        fields: &Fields,
        now: SystemTime,
    ) -> Self {
        let is_a_wait = |wait: &Duration| !wait.is_zero();
        let retry_after = (status >= 400).then(|| retry_after(fields, now));
        let quota_reset = (!has_authorization).then(|| until_reset(fields, now));
        let mut answer = Self {
            status: Some(status),
            challenge: challenge(status, fields),
            retry_after: retry_after.flatten().filter(is_a_wait),
            quota_reset: quota_reset.flatten().filter(is_a_wait),
            url_hash: 0,
        };
        if !answer.is_good() {
            answer.url_hash = hash(target);
        }
        answer
    }

    pub fn silence(target: &Target) -> Self {
        Self {
            url_hash: hash(target),
            ..Self::default()
        }
    }

    /// Whether the site neither refused nor failed. A 404 is a good answer.
    pub fn is_good(&self) -> bool {
        self.challenge.is_none() && !matches!(self.status, None | Some(402 | 403 | 429 | 500..))
    }

    /// Whether the server, or the one behind it, broke down. That may be one page's fault alone.
    pub fn is_failure(&self) -> bool {
        matches!(self.status, None | Some(500 | 502 | 504))
    }

    pub fn asks_to_slow_down(&self) -> bool {
        matches!(self.status, Some(429 | 503)) || self.pause().is_some()
    }

    /// What it does to the pace. With `is_overloaded`, a failure counts as a 503.
    pub fn feedback(&self, is_overloaded: bool) -> impl Iterator<Item = Feedback> + Clone + use<> {
        let backoff = if is_overloaded || matches!(self.status, Some(429 | 503)) {
            self.retry_after
                .is_none()
                .then_some(Feedback::SlowDown(None))
        } else {
            (!self.is_failure()).then_some(Feedback::Fine)
        };
        let pause = self.pause().map(|pause| Feedback::SlowDown(Some(pause)));
        backoff.into_iter().chain(pause)
    }

    fn pause(&self) -> Option<Duration> {
        self.retry_after.max(self.quota_reset)
    }

    /// An answer with no headers, to the page of this number.
    #[cfg(test)]
    pub fn plain(status: u16, page: u32) -> Self {
        Self {
            status: Some(status),
            challenge: challenge(status, &Fields::default()),
            url_hash: page,
            ..Self::default()
        }
    }
}

/// The same in every process and version, since they compare it through the store.
fn hash(target: &Target) -> u32 {
    let digest = digest(&SHA256, target.url().as_bytes());
    u32::from_be_bytes(digest.as_ref().first_chunk().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::pace::{HostPace, LONGEST_ASKED, Terms};

    fn read(status: u16, header: &str, has_authorization: bool) -> SiteAnswer {
        let mut fields = Fields::default();
        if let Some((name, value)) = header.split_once(": ") {
            fields.append(name, value);
        }
        let target = Target::parse("http://a.test/").unwrap();
        SiteAnswer::read(
            &target,
            has_authorization,
            status,
            &fields,
            SystemTime::now(),
        )
    }

    fn effects(answer: SiteAnswer) -> String {
        let words = answer.feedback(false).map(|feedback| match feedback {
            Feedback::Fine => "halve".into(),
            Feedback::SlowDown(None) => "double".into(),
            Feedback::SlowDown(Some(pause)) => format!("pause {}", pause.as_secs()),
        });
        words.collect::<Vec<String>>().join(", ")
    }

    #[test]
    fn each_answer_has_its_effect_on_the_pace() {
        const SPENT: &str = r#"RateLimit: "x";r=0;t=9"#;
        for (status, header, is_good, expected) in [
            (200, "", true, "halve"),
            (302, "Retry-After: 9", true, "halve"),
            (404, "Retry-After: 9", true, "halve, pause 9"),
            (404, "Retry-After: 0", true, "halve"),
            (200, SPENT, true, "halve, pause 9"),
            (202, "x-amzn-waf-action: challenge", false, "halve"),
            (402, "", false, "halve"),
            (403, "Retry-After: 9", false, "halve, pause 9"),
            (429, "", false, "double"),
            (429, "Retry-After: 9", false, "pause 9"),
            (429, "Retry-After: 0", false, "double"),
            (429, SPENT, false, "double, pause 9"),
            (503, "Retry-After: 2001-01-01T00:00:00Z", false, "double"),
            (503, "Retry-After: -3", false, "double"),
            (500, "", false, ""),
            (504, "Retry-After: 9", false, "pause 9"),
        ] {
            let answer = read(status, header, false);
            let found = (answer.is_good(), effects(answer));
            assert_eq!(found, (is_good, expected.into()), "{status} {header}");
        }
        assert_eq!(effects(read(200, SPENT, true)), "halve");
        assert_eq!(effects(read(429, "Retry-After: 9", true)), "pause 9");
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_header_pauses_for_over_a_day_or_shortens_a_gap(
            status in 200..600u16,
            value in prop_oneof![
                "-?[0-9]{1,30}(\\.[0-9]{0,9})?(e-?[0-9]{1,3})?",
                "[-+]?[0-9]{4,6}-[01][0-9]-[0-3][0-9](T[0-2][0-9]:[0-6][0-9](Z|[-+][0-9]{2})?)?",
                "\\PC{0,30}",
            ],
        ) {
            let mut fields = Fields::default();
            fields.append("X-RateLimit-Remaining", "0");
            fields.append("RateLimit", format!("a;r=0;t={value}"));
            for name in ["Retry-After", "X-RateLimit-Reset", "Date"] {
                fields.append(name, &value);
            }
            let target = Target::parse("http://a.test/").unwrap();
            let answer = SiteAnswer::read(&target, false, status, &fields, SystemTime::now());

            let gap = Duration::from_secs(5);
            let mut pace = HostPace::default();
            let terms = Terms { gap, longest_gap: gap, concurrency: 1, is_with_page: false };
            pace.start_gap(Duration::ZERO, terms);
            for feedback in answer.feedback(false) {
                pace.hear(Duration::ZERO, gap, feedback);
            }
            let next = pace.next_turn(Duration::ZERO, terms, [].into_iter()).earliest;
            prop_assert!((gap..=LONGEST_ASKED).contains(&next), "{next:?}");
        }
    }
}
