//! Sites that say no, on a paused clock.

use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;
use crate::rules::answer::SiteAnswer;
use crate::rules::pace::Terms;
use crate::rules::refusal::Reason;

const SECOND: Duration = Duration::from_secs(1);
const CHALLENGE: u16 = 430;

struct Job {
    pacer: Pacer,
    config: Config,
    start: Instant,
}

impl Job {
    fn new(config: &str) -> Self {
        Self {
            pacer: Pacer::default(),
            config: Config::from_text(config).unwrap(),
            start: now(),
        }
    }

    async fn turn(&self, client: &str, host: &str) -> Result<Slot, Refusal> {
        let origin = Origin::parse("http", host).unwrap();
        let pace = &self.config.pace;
        let deadline = now() + pace.max_wait;
        let mut entry = self
            .pacer
            .arrive(&self.config, &origin, &client.into(), deadline)?;
        let terms = Terms {
            gap: pace.delay,
            longest_gap: pace.delay,
            concurrency: pace.concurrency,
            is_with_page: false,
        };
        loop {
            match entry.try_go(terms, &Progress::new(false)).await? {
                Turn::Now(slot) => return Ok(slot),
                Turn::Later(_) => entry.wait(terms).await?,
            }
        }
    }

    /// The second at which the site got the request, or at which it was refused.
    async fn fetch(&self, client: &str, host: &str, status: u16) -> Result<u64, u64> {
        let second = || (now() - self.start).as_secs();
        let mut slot = self.turn(client, host).await.map_err(|refusal| {
            assert_eq!(refusal.reason, Reason::SiteRefusing);
            second()
        })?;
        slot.sent();
        slot.answered(SiteAnswer::plain(status, second() as u32));
        Ok(second())
    }

    async fn stop(&self, client: &str) {
        for _ in 0..3 {
            self.fetch(client, "a.test", CHALLENGE).await.unwrap();
        }
    }
}

/// Sends 100 requests, with `delay = "1s"`, to a site that wants `limit` between two.
///
/// Returns the number of 429s, and the share of the site's rate that was used.
async fn against_a_limit(
    limit: Duration,
    counts_refused: bool,
    hint: Option<Duration>,
) -> (u32, f64) {
    let job = Job::new("");
    let mut free_at = now();
    let mut refused = 0;
    for _ in 0..100 {
        let mut slot = job.turn("job", "a.test").await.unwrap();
        slot.sent();
        let is_early = now() < free_at;
        if !is_early || counts_refused {
            free_at = now() + limit;
        }
        refused += u32::from(is_early);
        slot.answered(SiteAnswer {
            retry_after: hint.filter(|_| is_early),
            ..SiteAnswer::plain(if is_early { 429 } else { 200 }, 0)
        });
    }
    let least = limit * (100 - refused - 1);
    (refused, least.div_duration_f64(now() - job.start))
}

#[tokio::test(start_paused = true)]
async fn a_site_that_allows_one_request_in_3_s_sees_few_too_many_and_is_used_well() {
    for counts_refused in [false, true] {
        for hint in [None, Some(SECOND * 3)] {
            let (refused, used) = against_a_limit(SECOND * 3, counts_refused, hint).await;
            let case = format!("refused requests count: {counts_refused}, Retry-After: {hint:?}");
            println!(
                "{case}: {refused} of 100 got 429, at {:.0}% of the rate",
                used * 100.0
            );
            assert!(refused <= 10 && used >= 0.6, "{case}: {refused}, {used}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn any_limit_up_to_ten_times_the_delay_is_found_as_cheaply() {
    for tenths in (11..=100).step_by(7) {
        let (refused, used) = against_a_limit(SECOND * tenths / 10, false, None).await;
        assert!(refused <= 12 && used >= 0.6, "{tenths}: {refused}, {used}");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_from_the_third_and_never_shorten_a_backoff() {
    let job = Job::new("");
    let mut times = Vec::new();
    for status in [500, 502, 504, 500, 200, 500, 500, 200] {
        times.push(job.fetch("job", "a.test", status).await.unwrap());
    }
    assert_eq!(times, [0, 1, 2, 4, 8, 10, 12, 14]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_turns_away_all_that_its_client_has_waiting_and_nobody_else() {
    let job = Job::new("");
    let anns = (0..6).map(|_| job.fetch("ann", "a.test", CHALLENGE));
    let bobs = (0..3).map(|_| job.fetch("bob", "www.a.test", 200));
    let (anns, bobs) = tokio::join!(join_all(anns), join_all(bobs));
    let stopped_at = anns[2].unwrap();
    assert_eq!(anns[3..], [Err(stopped_at); 3]);
    assert!(bobs.iter().all(Result::is_ok), "{bobs:?}");
    assert!(job.fetch("ann", "www.a.test", 200).await.is_err());
    assert!(job.fetch("ann", "b.test", 200).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_client_that_keeps_trying_reaches_the_site_once_after_each_rest() {
    let job = Job::new("");
    let mut seen = Vec::new();
    while now() < job.start + SECOND * 500 {
        seen.extend(job.fetch("job", "a.test", CHALLENGE).await);
        sleep(SECOND).await;
    }
    assert_eq!(seen, [0, 1, 2, 62, 182, 422]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_holds_back_all_others_and_costs_a_rest_only_if_it_was_sent() {
    let job = Job::new("[pace]\ndelay = 0\nconcurrency = 4");
    job.stop("job").await;
    sleep(SECOND * 60).await;
    let unsent = job.turn("job", "a.test").await.unwrap();
    assert_eq!(job.fetch("job", "a.test", 200).await, Err(60));
    drop(unsent);
    job.turn("job", "a.test").await.unwrap().sent();
    sleep(SECOND * 59).await;
    assert_eq!(job.fetch("job", "a.test", 200).await, Err(119));
    sleep(SECOND).await;
    for _ in 0..2 {
        assert_eq!(job.fetch("job", "a.test", 200).await, Ok(120));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_that_begins_while_a_request_dials_voids_its_turn() {
    let job = Job::new("[pace]\ndelay = 0\nconcurrency = 2");
    let mut dialling = job.turn("job", "a.test").await.unwrap();
    assert!(dialling.confirm(true).await);
    job.stop("job").await;
    assert!(!dialling.confirm(true).await);
}

#[tokio::test(start_paused = true)]
async fn a_watched_request_is_marked_but_slows_nobody_down() {
    let job = Job::new("");
    let host = Host::parse("a.test").unwrap();
    let mut marks = Vec::new();
    for _ in 0..4 {
        let (mut watch, mark) = job
            .pacer
            .watch(&job.config, &host, &"ann".into())
            .await
            .unwrap();
        marks.push(mark.map(|refusal| refusal.reason));
        watch.answered(SiteAnswer {
            retry_after: Some(SECOND * 100),
            ..SiteAnswer::plain(CHALLENGE, 0)
        });
    }
    assert_eq!(marks, [None, None, None, Some(Reason::SiteRefusing)]);
    assert_eq!(job.fetch("bob", "a.test", 200).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn the_hosts_of_one_queue_share_its_gap_and_its_pause() {
    let job = Job::new("[[hosts]]\nmatch = '*.blog.test'\nshared_pace = true");
    let hosts = ["ann.blog.test", "bob.blog.test", "blog.test", "other.test"];
    let times = join_all(hosts.map(|host| job.fetch("job", host, 200))).await;
    assert_eq!(times, [Ok(0), Ok(1), Ok(2), Ok(0)]);
    job.pacer
        .pause(&job.config, &Host::parse(hosts[0]).unwrap(), SECOND * 10);
    assert_eq!(job.fetch("job", hosts[1], 200).await, Ok(12));
}
