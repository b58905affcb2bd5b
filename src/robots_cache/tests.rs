use std::collections::VecDeque;
use std::sync::Mutex;

use futures_util::future::join_all;
use tokio::time::{advance, sleep};

use super::fetch::Fetched;
use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Gives each answer in turn after a second, and remembers who asked.
#[derive(Default)]
struct Scripted {
    answers: Mutex<VecDeque<Fetched>>,
    askers: Mutex<Vec<String>>,
}

impl Fetch for Scripted {
    async fn fetch(&self, _: &Arc<Config>, _: &Origin, agent: &Agent) -> Fetched {
        self.askers
            .lock()
            .unwrap()
            .push(agent.name.clone().unwrap());
        sleep(Duration::from_secs(1)).await;
        self.answers
            .lock()
            .unwrap()
            .pop_front()
            .expect("no fetch was due")
    }
}

struct Fixture {
    cache: Arc<RobotsCache>,
    fetcher: Arc<Scripted>,
    config: Arc<Config>,
}

impl Fixture {
    fn new(config: &str, answers: impl IntoIterator<Item = Fetched>) -> Self {
        let fetcher = Scripted {
            answers: Mutex::new(answers.into_iter().collect()),
            ..Default::default()
        };
        Self {
            cache: RobotsCache::new(Arc::new(Vec::new()), None),
            fetcher: Arc::new(fetcher),
            config: Arc::new(Config::from_text(config).unwrap()),
        }
    }

    async fn standing(&self, agent: &str) -> Standing {
        self.cache
            .standing(
                &self.fetcher,
                &self.config,
                &origin(0),
                &Agent::parse(agent).unwrap(),
            )
            .await
    }

    /// What becomes of a request for `/private`.
    async fn ask(&self, agent: &str) -> &'static str {
        match self.standing(agent).await {
            Ok(robots) if robots.check(None, "/private").is_allowed() => "allowed",
            Ok(_) => "disallowed",
            Err(refusal) => refusal.reason.code(),
        }
    }

    fn askers(&self) -> Vec<String> {
        self.fetcher.askers.lock().unwrap().clone()
    }
}

fn origin(number: usize) -> Origin {
    Origin::parse("http", &format!("s{number}.test")).unwrap()
}

fn strict() -> Fetched {
    Fetched::rules("User-agent: *\nDisallow: /private".into())
}

fn lax() -> Fetched {
    Fetched::rules(Vec::new())
}

fn down(retry_after: Option<Duration>) -> Fetched {
    Fetched::Failed {
        cause: "down".into(),
        retry_after,
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_arrive_together_share_one_fetch_even_with_no_ttl() {
    let site = Fixture::new("[robots]\nttl = 0", [strict()]);
    assert_eq!(
        join_all(["a", "b", "a"].map(|agent| site.ask(agent))).await,
        ["disallowed"; 3]
    );
    assert_eq!(site.askers(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_outlives_the_request_that_started_it() {
    let site = Fixture::new("", [strict()]);
    let quitter = tokio::time::timeout(Duration::from_millis(10), site.ask("a"));
    let (left, stayed) = tokio::join!(biased; quitter, site.ask("b"));
    assert_eq!((left.is_err(), stayed), (true, "disallowed"));
    assert_eq!(site.askers(), ["a"]);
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
async fn a_403_binds_the_agent_that_met_it_until_its_own_fetch_succeeds() {
    let site = Fixture::new(
        "",
        [
            Fetched::AuthError(403),
            strict(),
            Fetched::AuthError(403),
            strict(),
        ],
    );
    let together = join_all(["a/1", "b", "A/2"].map(|agent| site.ask(agent))).await;
    assert_eq!(
        together,
        ["robots-auth-error", "disallowed", "robots-auth-error"]
    );
    for expected in ["robots-auth-error", "disallowed"] {
        advance(MINUTE).await;
        assert_eq!(
            (site.ask("a").await, site.ask("b").await),
            (expected, "disallowed")
        );
    }
    assert_eq!(site.askers(), ["a", "b", "a", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_fetch_does_not_let_in_an_agent_that_was_shut_out() {
    let site = Fixture::new(
        "",
        [
            Fetched::AuthError(403),
            lax(),
            down(None),
            Fetched::AuthError(403),
        ],
    );
    for expected in [
        "robots-auth-error",
        "robots-unreachable",
        "robots-auth-error",
    ] {
        assert_eq!(
            (site.ask("a").await, site.ask("b").await),
            (expected, "allowed")
        );
        advance(MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_allowed_auth_error_means_no_rules_for_ttl() {
    let site = Fixture::new(
        "[robots]\non_auth_error = \"allow\"",
        [Fetched::AuthError(401), strict()],
    );
    for expected in ["allowed", "allowed", "disallowed"] {
        assert_eq!(site.ask("a").await, expected);
        advance(HOUR / 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_cache_is_bounded_by_bytes_and_by_count() {
    const BYTES: u64 = 400_000;
    let large = format!("User-agent: *\nDisallow: /{}", "x".repeat(20_000));
    for (file, most) in [
        (&*large, BYTES / 20_000),
        ("", BYTES / (MAX_BYTES / MAX_ORIGINS)),
    ] {
        let site = Fixture::new("", (0..600).map(|_| Fetched::rules(file.into())));
        let cache = RobotsCache::with_capacity(Arc::new(Vec::new()), None, BYTES);
        for number in 0..600 {
            cache
                .standing(
                    &site.fetcher,
                    &site.config,
                    &origin(number),
                    &Agent::parse("a").unwrap(),
                )
                .await
                .unwrap();
        }
        assert!(
            (most / 2..=most).contains(&(cache.entries.len() as u64)),
            "{}",
            cache.entries.len()
        );
        assert!(cache.flights.is_empty());
    }
}
