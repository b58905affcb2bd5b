//! What a client's headers and habits do to its wait.

use futures_util::future::join_all;

use super::world::{Visit, World};

const WILL_WAIT: (&str, &str) = ("Crawlgate-Timeout", "5");
const DOCUMENT: (&str, &str) = ("Sec-Fetch-Dest", "document");
const WITH_PAGE: &str = "pace.assets = 'with-page'";

fn file(path: &str) -> Visit {
    Visit::to(path)
        .with(("Sec-Fetch-Dest", "empty"))
        .with(("Sec-Fetch-Site", "same-origin"))
}

fn taking(thinking: u64, visit: Visit) -> Visit {
    Visit { thinking, ..visit }
}

fn leaving_after(patience: u64, visit: Visit) -> Visit {
    let patience = Some(patience);
    Visit { patience, ..visit }
}

fn from(client: u8, visit: Visit) -> Visit {
    Visit { client, ..visit }
}

/// The pages that the site saw, as `time path`.
fn pages(world: &World) -> Vec<String> {
    let pages = world.pages().into_iter();
    pages.map(|(time, path)| format!("{time} {path}")).collect()
}

fn count(outcomes: &[String], outcome: &str) -> usize {
    outcomes.iter().filter(|found| *found == outcome).count()
}

#[tokio::test(start_paused = true)]
async fn the_clients_timeout_starts_at_its_turn_and_a_late_429_still_pauses_the_host() {
    let world = World::new("", "Crawl-delay: 20");
    let late = Visit {
        retry_after: Some(100),
        ..taking(5001, Visit::to("/late"))
    };
    let visits = [
        Visit::to("/first"),
        taking(4999, Visit::to("/slow")).with(WILL_WAIT).at(1),
        late.with(WILL_WAIT).at(2),
        Visit::to("/last").at(3),
    ];
    let outcomes = world.play(&visits).await;
    assert_eq!(outcomes, ["200", "200", "upstream-timeout", "200"]);
    assert_eq!(pages(&world)[2..], ["44999 /late", "150000 /last"]);
}

#[tokio::test(start_paused = true)]
async fn it_limits_a_dial_too_and_a_body_after_one_more_second() {
    for (dial, path, patience, outcome) in [
        (9000, "/", 5001, "upstream-timeout"),
        (0, "/stall", 5999, "left"),
        (0, "/stall", 6001, "cut"),
    ] {
        let world = World::new("", "");
        world.site().dials = [0, dial].into();
        let visit = leaving_after(patience, Visit::to(path).with(WILL_WAIT));
        assert_eq!(world.play(&[visit]).await, [outcome]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_with_the_header_waits_for_max_hold_unless_the_next_turn_is_past_max_wait() {
    for (settings, rules, served) in [
        ("", "Crawl-delay: 200", 37),
        ("pace.max_hold = '700s'", "Crawl-delay: 200", 4),
        ("pace.max_wait = '500s'", "Crawl-delay: 200", 3),
        ("", "Crawl-delay: 271", 1),
    ] {
        let world = World::new(settings, rules);
        let visits = vec![Visit::to("/").with(WILL_WAIT); 40];
        let outcomes = world.play(&visits).await;
        let found = ["200", "wait-too-long"].map(|outcome| count(&outcomes, outcome));
        assert_eq!(found, [served, 40 - served], "{settings} {rules}");
    }
}

#[tokio::test(start_paused = true)]
async fn held_requests_share_half_of_the_connections_equally_whoever_came_first() {
    let world = World::new(
        "network.max_connections = 16\nnetwork.response_timeout = '1h'",
        "",
    );
    let held =
        |client, count, time| vec![from(client, Visit::to("/").with(WILL_WAIT).at(time)); count];
    let busy = taking(400_000, Visit::to("/busy"));
    let visits = [
        vec![busy],
        held(1, 10, 1),
        held(2, 10, 9000),
        held(3, 2, 20_000),
    ]
    .concat();
    let outcomes = world.play(&visits).await;
    let served = [1..11, 11..21, 21..23].map(|client| count(&outcomes[client], "200"));
    assert_eq!(served, [3, 3, 2]);
    assert_eq!(count(&outcomes, "wait-too-long"), 14);
}

#[tokio::test(start_paused = true)]
async fn jobs_take_turns_within_their_clients_turns() {
    let world = World::new("", "");
    let job = |name, path| Visit::to(path).with(("Crawlgate-Job", name));
    let visits = [
        Visit::to("/0"),
        job("a", "/a1"),
        job("a", "/a2"),
        job("a", "/a3"),
        job("b", "/b1"),
        from(1, job("a", "/x1")),
        from(1, job("a", "/x2")),
    ];
    let visits: Vec<_> = visits
        .into_iter()
        .zip(0..)
        .map(|(visit, time)| visit.at(time))
        .collect();
    world.play(&visits).await;
    let order: Vec<_> = world.pages().into_iter().map(|(_, path)| path).collect();
    assert_eq!(order, ["/0", "/a1", "/x1", "/b1", "/x2", "/a2", "/a3"]);
}

#[tokio::test(start_paused = true)]
async fn workers_that_retry_at_once_get_nearly_every_page_and_starve_nobody() {
    for (workers, patience, thinking) in [(10, 10_000, 1500), (50, 5000, 300), (30, 5000, 2000)] {
        let world = World::new("", "Crawl-delay: 2");
        let work = async |number: u64| {
            let attempt = leaving_after(patience, taking(thinking, Visit::to("/retried")));
            let attempt = [attempt.at(number * 37)];
            let mut got = 0;
            while world.pages().len() < 100 {
                got += count(&world.play(&attempt).await, "200");
            }
            got
        };
        let patient = [
            leaving_after(patience * 3, Visit::to("/").with(WILL_WAIT).at(60_000)),
            leaving_after(patience * 3, Visit::to("/").at(90_000)),
        ];
        let (got, outcomes) = tokio::join!(join_all((0..workers).map(work)), world.play(&patient));
        let got: usize = got.iter().sum();
        let pages = world.pages();
        assert!(got * 100 >= pages.len() * 90, "{got} of {}", pages.len());
        assert_eq!(outcomes, ["200", "200"]);
        assert!(pages[99].0 <= 99 * (2000 + thinking), "a turn went unused");
    }
}

#[tokio::test(start_paused = true)]
async fn files_pass_a_waiting_page_at_asset_delay_and_do_not_put_it_off() {
    let world = World::new(WITH_PAGE, "Crawl-delay: 10");
    let visits = [
        Visit::to("/1").with(DOCUMENT),
        Visit::to("/2").with(DOCUMENT).at(1),
        file("/a").at(2),
        file("/b").at(3),
        from(1, file("/stranger").at(4)),
        file("/late").at(9950),
    ];
    world.play(&visits).await;
    let expected = [
        "0 /1",
        "100 /a",
        "200 /b",
        "9950 /late",
        "10050 /2",
        "20050 /stranger",
    ];
    assert_eq!(pages(&world), expected);
}

#[tokio::test(start_paused = true)]
async fn files_obey_the_rules_and_a_pause() {
    let world = World::new(WITH_PAGE, "Crawl-delay: 60\nDisallow: /private");
    let refused = Visit {
        retry_after: Some(7),
        ..file("/a").at(1)
    };
    let visits = [
        Visit::to("/").with(DOCUMENT),
        refused,
        file("/private").at(2),
        file("/b").at(3),
    ];
    assert_eq!(
        world.play(&visits).await,
        ["200", "429", "robots-disallow", "200"]
    );
    assert_eq!(pages(&world), ["0 /", "100 /a", "7100 /b"]);
}

#[tokio::test(start_paused = true)]
async fn a_file_is_paced_by_default_by_its_hosts_entry_and_after_its_visit() {
    let paced_here = format!("{WITH_PAGE}\nhosts = [{{match = 'a.test', assets = 'paced'}}]");
    for (settings, arrives, sent) in [
        ("", 1, 60_000),
        (&*paced_here, 1, 60_000),
        (
            "hosts = [{match = 'a.test', assets = 'with-page'}]",
            30_000,
            30_000,
        ),
        (WITH_PAGE, 30_001, 60_000),
    ] {
        let world = World::new(settings, "Crawl-delay: 60");
        let visits = [Visit::to("/").with(DOCUMENT), file("/a").at(arrives)];
        world.play(&visits).await;
        assert_eq!(world.pages()[1].0, sent, "{settings}");
    }
}
