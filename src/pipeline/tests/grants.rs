//! The timing of API calls and permits.

use super::world::{Visit, World};

const PASS: &str = "api_calls = 'pass'\n";

fn call(path: &str, arrives: u64) -> Visit {
    Visit::to(path).with(("X-Api-Key", "1")).at(arrives)
}

fn permit(keys: &str) -> String {
    format!("[[permits]]\nmatch = 'a.test'\nreason = 'a mail'\n{keys}")
}

fn times(world: &World) -> Vec<u64> {
    world.pages().into_iter().map(|(time, _)| time).collect()
}

#[tokio::test(start_paused = true)]
async fn an_api_call_waits_for_no_page_and_holds_none_up() {
    let world = World::new(PASS, "Disallow: /v");
    let slow = Visit {
        thinking: 500,
        ..Visit::to("/1")
    };
    let visits = [slow, Visit::to("/2").at(1), call("/v", 9), call("/v", 1400)];
    assert_eq!(world.play(&visits).await, ["200"; 4]);
    assert_eq!(times(&world), [0, 9, 1400, 1500]);
    assert_eq!(world.decisions(), ["api", "allowed", "api", "allowed"]);
}

#[tokio::test(start_paused = true)]
async fn an_api_call_keeps_a_crawl_delay_only_while_that_copy_is_fresh() {
    let world = World::new(&format!("{PASS}robots.ttl = '5s'"), "Crawl-delay: 2");
    let other_name = call("/v", 1000).with(("User-Agent", "Other/1"));
    let visits = [
        call("/v", 0),
        Visit::to("/page").at(100),
        other_name,
        call("/v", 1001),
        call("/v", 9000),
        call("/v", 9001),
    ];
    world.play(&visits).await;
    assert_eq!(times(&world), [0, 100, 2100, 4100, 9000, 9001]);
    assert_eq!(world.site().served.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_api_call_waits_out_a_pause_and_not_the_pages_gap() {
    let world = World::new(&format!("{PASS}pace.delay = '1m'"), "");
    let refused = Visit {
        retry_after: Some(3),
        ..Visit::to("/1")
    };
    let visits = [refused, Visit::to("/2").at(1), call("/v", 9), call("/v", 9)];
    world.play(&visits).await;
    assert_eq!(times(&world), [0, 3000, 3000, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_begins_while_an_api_call_dials_holds_it_back() {
    let world = World::new(PASS, "");
    let refused = Visit {
        thinking: 100,
        retry_after: Some(3),
        ..Visit::to("/1")
    };
    world.site().dials = [0, 0, 500].into();
    world.play(&[refused, call("/v", 50)]).await;
    assert_eq!(times(&world), [0, 3100]);
}

#[tokio::test(start_paused = true)]
async fn an_api_call_keeps_the_pace_of_its_hosts_entry_or_of_a_permit() {
    for settings in [
        "hosts = [{match = 'a.test', delay = '300ms'}]".into(),
        permit("delay = '300ms'"),
    ] {
        let world = World::new(&format!("{PASS}{settings}"), "Disallow: /");
        world.play(&[call("/v", 0), call("/v", 0)]).await;
        assert_eq!(times(&world), [0, 300], "{settings}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_permits_delay_never_shortens_the_gap_beside_another_request() {
    let settings = permit("paths = '/feed'\ndelay = '200ms'");
    let world = World::new(&settings, "Disallow: /feed\nCrawl-delay: 5");
    let paths = ["/feed", "/feed", "/other", "/feed", "/feed"];
    world.play(&paths.map(Visit::to)).await;
    assert_eq!(times(&world), [0, 200, 5200, 10_200, 10_400]);
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_ends_in_the_queue_or_during_the_dial_sends_nothing() {
    let settings = permit("until = 2030-01-01T12:00:00Z");
    let world = World::new(&settings, "Disallow: /\nCrawl-delay: 3");
    let outcomes = world.play(&["/1", "/2", "/3"].map(Visit::to)).await;
    assert_eq!(outcomes, ["200", "200", "robots-disallow"]);

    let world = World::new(&settings, "Disallow: /");
    let cut = Visit::to("/cut");
    world.site().dials = [0, 0, 500].into();
    let outcomes = world.play(&[cut, Visit::to("/late").at(4900)]).await;
    assert_eq!(outcomes, ["cut", "robots-disallow"]);
}
