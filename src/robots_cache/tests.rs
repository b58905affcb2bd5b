use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{advance, sleep};

use super::body::Text;
use super::copies::LEAST_WEIGHT;
use super::fetch::{Fetched, Job, Outcome};
use super::validators::Validators;
use super::*;
use crate::rules::refusal::Reason;
use crate::rules::robots::{MAX_NAMES, Robots};
use crate::rules::robots_fetch::{Fault, Setback};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

type Answer = Result<Outcome, Refusal>;

/// Gives each answer in turn after a second, and remembers who asked.
struct Scripted {
    answers: Mutex<VecDeque<Answer>>,
    askers: Mutex<Vec<String>>,
}

impl Fetch for Scripted {
    async fn fetch(&self, job: &Job<'_>) -> Result<Fetched, Refusal> {
        self.askers.lock().push(job.wanted.agent.key());
        let answer = self.answers.lock().pop_front();
        sleep(Duration::from_secs(1)).await;
        Ok(Fetched {
            outcome: answer.expect("no fetch was due")?,
            is_nginx: false,
        })
    }
}

struct Fixture {
    cache: Arc<RobotsCache<Scripted>>,
    config: Arc<Config>,
}

impl Fixture {
    fn new(config: &str, answers: impl IntoIterator<Item = Answer>) -> Self {
        Self::with_capacity(config, answers, MAX_BYTES)
    }

    fn with_capacity(config: &str, answers: impl IntoIterator<Item = Answer>, bytes: u64) -> Self {
        let fetcher = Scripted {
            answers: Mutex::new(answers.into_iter().collect()),
            askers: Mutex::default(),
        };
        Self {
            cache: RobotsCache::with_capacity(fetcher, Arc::new(Vec::new()), None, bytes),
            config: Arc::new(Config::from_text(config).unwrap()),
        }
    }

    async fn standing_at(&self, site: usize, agent: &str) -> Standing {
        let origin = &Origin::parse("http", &format!("s{site}.test")).unwrap();
        let agent = &Agent::parse(agent).unwrap();
        let wanted = Wanted {
            config: &self.config,
            origin,
            agent,
            mode: Mode::Enforce,
        };
        let standing = self.cache.standing(wanted).await;
        // Otherwise the last check before a write could void a verdict for ever.
        if let Ok(robots) = &standing
            && let Some(latest) = self.cache.copies.latest(&self.config, origin, agent)
        {
            assert_eq!(latest.unwrap().digest, robots.digest);
        }
        standing
    }

    async fn standing(&self, agent: &str) -> Standing {
        self.standing_at(0, agent).await
    }

    /// What becomes of a request for `/private`.
    async fn ask(&self, agent: &str) -> &'static str {
        match self.standing(agent).await {
            Ok(robots) if robots.check(None, "/private").is_allowed() => "allowed",
            Ok(_) => "disallowed",
            Err(refusal) => refusal.reason.code(),
        }
    }

    /// Asks once for each expected outcome, with this pause after each.
    async fn assert_course(&self, pause: Duration, expected: &[&str]) {
        for (step, expected) in expected.iter().enumerate() {
            assert_eq!(self.ask("a").await, *expected, "step {step}");
            advance(pause).await;
        }
        assert!(self.cache.fetcher.answers.lock().is_empty());
    }

    fn askers(&self) -> Vec<String> {
        self.cache.fetcher.askers.lock().clone()
    }
}

fn file(text: &str) -> Answer {
    let robots = Robots::parse_with_digest(text.as_bytes());
    Ok(Outcome::File(
        robots,
        Text::default(),
        Validators::default(),
    ))
}

fn strict() -> Answer {
    file("User-agent: *\nDisallow: /private")
}

fn lax() -> Answer {
    file("")
}

fn down(retry_after: Option<Duration>) -> Answer {
    Ok(Outcome::Setback(Setback::Failed {
        cause: "down".into(),
        retry_after,
        fault: Fault::Site,
        follows_auth_error: false,
    }))
}

fn forbidden(is_challenge: bool) -> Answer {
    Ok(Outcome::Setback(Setback::AuthError {
        status: 403,
        is_challenge,
    }))
}

fn not_acceptable() -> Answer {
    Ok(Outcome::Setback(Setback::Unavailable { status: 406 }))
}

#[tokio::test(start_paused = true)]
async fn requests_of_one_name_that_arrive_together_share_one_fetch_even_with_no_ttl() {
    let site = Fixture::new("[robots]\nttl = 0", [strict(), lax()]);
    assert_eq!(
        join_all(["a/1", "b", "A/2"].map(|agent| site.ask(agent))).await,
        ["disallowed", "allowed", "disallowed"]
    );
    assert_eq!(site.askers(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_outlives_the_request_that_started_it() {
    let site = Fixture::new("", [strict()]);
    let quitter = tokio::time::timeout(Duration::from_millis(10), site.ask("a"));
    let (left, stayed) = tokio::join!(biased; quitter, site.ask("a"));
    assert_eq!((left.is_err(), stayed), (true, "disallowed"));
}

#[tokio::test(start_paused = true)]
async fn a_copy_lasts_for_ttl() {
    let site = Fixture::new("", [lax(), strict()]);
    assert_eq!(site.ask("a").await, "allowed");
    advance(HOUR - Duration::from_millis(1)).await;
    assert_eq!(site.ask("a").await, "allowed");
    advance(Duration::from_millis(1)).await;
    assert_eq!(site.ask("a").await, "disallowed");
}

#[tokio::test(start_paused = true)]
async fn the_last_good_copy_stands_in_until_it_is_a_day_old() {
    let site = Fixture::new("", [strict(), down(Some(3 * HOUR)), lax()]);
    site.ask("a").await;
    advance(23 * HOUR).await;
    assert_eq!(site.ask("a").await, "disallowed");
    advance(HOUR).await;
    let refusal = site.standing("a").await.unwrap_err();
    assert_eq!(
        (refusal.reason, refusal.retry_after),
        (Reason::RobotsUnreachable, Some(2 * HOUR))
    );
    advance(2 * HOUR).await;
    assert_eq!(site.ask("a").await, "allowed");
}

#[tokio::test(start_paused = true)]
async fn a_failure_lasts_for_error_ttl_even_if_retry_after_is_shorter() {
    let site = Fixture::new("", [down(Some(Duration::ZERO)), lax()]);
    for expected in ["robots-unreachable", "robots-unreachable", "allowed"] {
        assert_eq!(site.ask("a").await, expected);
        advance(MINUTE / 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn what_one_name_meets_says_nothing_about_another() {
    let answers = [forbidden(false), strict(), down(None), not_acceptable()];
    let site = Fixture::new("", answers);
    for _ in 0..2 {
        assert_eq!(
            join_all(["a", "b", "c", "d"].map(|agent| site.ask(agent))).await,
            [
                "robots-auth-error",
                "disallowed",
                "robots-unreachable",
                "allowed"
            ]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_fetch_does_not_let_in_an_agent_that_was_shut_out() {
    let site = Fixture::new("", [lax(), forbidden(false), down(None), lax()]);
    let course = [
        "allowed",
        "robots-auth-error",
        "robots-unreachable",
        "allowed",
    ];
    site.assert_course(HOUR, &course).await;
}

#[tokio::test(start_paused = true)]
async fn a_403_erases_no_rules() {
    let answers = [
        strict(),
        forbidden(false),
        down(None),
        down(None),
        not_acceptable(),
    ];
    let course = [
        "disallowed",
        "robots-auth-error",
        "robots-unreachable",
        "robots-unreachable",
        "disallowed",
    ];
    Fixture::new("", answers).assert_course(HOUR, &course).await;
}

#[tokio::test(start_paused = true)]
async fn an_allowed_auth_error_means_no_rules_for_ttl_unless_it_is_a_challenge() {
    let answers = [forbidden(true), forbidden(false), strict()];
    let site = Fixture::new("[robots]\non_auth_error = \"allow\"", answers);
    let course = ["robots-unreachable", "allowed", "allowed", "disallowed"];
    site.assert_course(HOUR / 2, &course).await;
}

#[tokio::test(start_paused = true)]
async fn a_4xx_that_is_no_404_replaces_a_copy_only_once_that_is_a_day_old() {
    for ttl in ["0", "'1h'"] {
        let answers = [
            strict(),
            not_acceptable(),
            not_acceptable(),
            not_acceptable(),
        ];
        let site = Fixture::new(&format!("robots.ttl = {ttl}"), answers);
        let course = ["disallowed", "disallowed", "disallowed", "allowed"];
        site.assert_course(HOUR * 10, &course).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_makes_a_copy_young_again() {
    let site = Fixture::new("", [strict(), Ok(Outcome::Unchanged), down(None)]);
    site.assert_course(HOUR * 20, &["disallowed"; 3]).await;
}

#[tokio::test(start_paused = true)]
async fn our_own_trouble_is_not_remembered_against_the_site() {
    let site = Fixture::new("", [Err(too_many_fetches()), lax()]);
    site.assert_course(Duration::ZERO, &["overloaded", "allowed"])
        .await;
}

#[tokio::test(start_paused = true)]
async fn an_origin_keeps_the_32_names_that_fetched_last() {
    let site = Fixture::new("", (0..MAX_NAMES + 2).map(|_| strict()));
    for number in (0..=MAX_NAMES).chain(1..=MAX_NAMES).chain([0]) {
        assert_eq!(site.ask(&format!("bot{number}")).await, "disallowed");
    }
    assert_eq!(site.askers()[MAX_NAMES..], ["bot32", "bot0"]);
}

#[tokio::test(start_paused = true)]
async fn equal_texts_are_held_once_across_names_and_origins() {
    let text = format!("User-agent: *\nDisallow: /{}", "x".repeat(20_000));
    let site = Fixture::new("", (0..4).map(|_| file(&text)));
    let first = site.standing("a").await.unwrap();
    for (origin, agent) in [(0, "b"), (0, "c"), (1, "a")] {
        let robots = site.standing_at(origin, agent).await.unwrap();
        assert!(Arc::ptr_eq(&first, &robots));
    }
    // Each origin is charged for it, since the other may be evicted.
    assert!(site.cache.copies.size().1 < 42_000);
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bounded_by_bytes_and_by_count() {
    const BYTES: u64 = 400_000;
    let large = format!("User-agent: *\nDisallow: /{}", "x".repeat(20_000));
    for (text, most) in [(&*large, BYTES / 20_000), ("", BYTES / LEAST_WEIGHT)] {
        let site = Fixture::with_capacity("", (0..600).map(|_| file(text)), BYTES);
        for number in 0..600 {
            site.standing_at(number, "a").await.unwrap();
        }
        let (origins, _) = site.cache.copies.size();
        assert!((most / 2..=most).contains(&(origins as u64)), "{origins}");
        assert!(site.cache.flights.is_empty());
    }
}
