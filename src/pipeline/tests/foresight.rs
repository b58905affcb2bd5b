//! Report mode's foreseen waits, against those that the same job meets when it is enforced.

use std::time::Duration;

use futures_util::future::join_all;

use super::world::{Visit, World, ms};

/// Runs a job of seeded, uneven answers and pauses, and returns its longest wait, real or foreseen.
async fn longest_wait(settings: &str, job: [usize; 3], seed: u64) -> Duration {
    let [workers, rounds, at_once] = job;
    let world = World::new(settings, "Crawl-delay: 2");
    world.site().dialling = 400;
    let work = async |worker: usize| {
        let mut random = fastrand::Rng::with_seed(seed * 1000 + worker as u64);
        for _ in 0..rounds {
            let visit = |_| Visit {
                thinking: random.u64(200..600),
                ..Visit::to("/page")
            };
            let visits: Vec<_> = (0..at_once).map(visit).collect();
            assert!(world.play(&visits).await.iter().all(|it| it == "200"));
            tokio::time::sleep(ms(random.u64(0..50))).await;
        }
    };
    join_all((0..workers).map(work)).await;
    world.longest_wait()
}

#[tokio::test(start_paused = true)]
async fn the_longest_foreseen_wait_is_within_a_tenth_of_the_enforced_one() {
    for (kind, job) in [
        ("sequential", [1, 20, 1]),
        ("all at once", [1, 1, 40]),
        ("in batches", [1, 5, 10]),
        ("a pool of workers", [8, 10, 1]),
    ] {
        for (concurrency, seed) in [(1, 1), (1, 2), (1, 3), (4, 4)] {
            let pace = format!("pace.concurrency = {concurrency}");
            let enforced = longest_wait(&pace, job, seed).await;
            let foreseen = longest_wait(&format!("mode = 'report'\n{pace}"), job, seed).await;
            assert!(
                enforced > ms(1000) && foreseen.abs_diff(enforced) < enforced / 10,
                "{kind}, {pace}: {foreseen:?} were foreseen, and {enforced:?} met"
            );
        }
    }
}
