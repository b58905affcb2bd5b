//! [`answer`] on a paused clock, against a site in memory.

mod foresight;
mod grants;
mod promises;
mod waiting;
mod world;

use self::world::{Visit, World, ms};
use crate::rules::refusal::Reason;

const PRIVATE: &str = "Disallow: /private";

#[tokio::test(start_paused = true)]
async fn pages_are_checked_and_then_paced_from_head_to_write() {
    let world = World::new("", "Disallow: /private\nCrawl-delay: 2");
    let slow = Visit {
        thinking: 300,
        ..Visit::to("/a")
    };
    let visits = [slow, Visit::to("/private").at(1), Visit::to("/b").at(2)];
    assert_eq!(world.play(&visits).await, ["200", "robots-disallow", "200"]);
    assert_eq!(world.pages(), [(0, "/a".into()), (2300, "/b".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_block_that_comes_during_a_dial_stops_a_page_and_robots_txt_alike() {
    for (reload_at, outcome, fetches) in [(500, "host-blocked", 0), (1500, "host-blocked", 1)] {
        let world = World::new("", "");
        world.site().dialling = 1000;
        let visits = [Visit::to("/a")];
        let block = world.reload_at(reload_at, "hosts = [{match = 'a.test', action = 'block'}]");
        assert_eq!(tokio::join!(world.play(&visits), block).0, [outcome]);
        assert_eq!(world.site().served.len(), fetches);
        assert_eq!(world.pages(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn rules_that_come_during_a_dial_stop_the_request_and_cost_no_turn() {
    let world = World::new("robots.ttl = '100ms'", "");
    world.site().dials = [0, 1000].into();
    let visits = [Visit::to("/private"), Visit::to("/open").at(500)];
    let (outcomes, ()) = tokio::join!(world.play(&visits), world.change_rules_at(200, PRIVATE));
    assert_eq!(outcomes, ["robots-disallow", "200"]);
    assert_eq!(world.pages(), [(1000, "/open".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_budget_is_not_spent_by_a_voided_turn_and_comes_back_at_midnight() {
    const BUDGET: &str = "pace.max_per_day = 1";
    const MIDNIGHT: u64 = 5000 + 12 * 3_600_000;
    let world = World::new(BUDGET, "");
    world.site().dials = [0, 1000].into();
    let visits = [0, MIDNIGHT - 1, MIDNIGHT, MIDNIGHT + 2000].map(|time| Visit::to("/a").at(time));
    let (outcomes, ()) = tokio::join!(world.play(&visits), world.reload_at(500, BUDGET));
    assert_eq!(outcomes, ["200", "budget-spent", "200", "budget-spent"]);
}

#[tokio::test(start_paused = true)]
async fn hours_that_close_during_a_dial_stop_the_request() {
    let world = World::new("pace.hours = '11:00-12:00'", "");
    world.site().dials = [0, 6000].into();
    assert_eq!(world.play(&[Visit::to("/a")]).await, ["outside-hours"]);
    assert_eq!(world.pages(), []);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_comes_during_a_dial_is_waited_out() {
    let world = World::new("pace = {concurrency = 2, delay = 0}", "");
    world.site().dials = [0, 0, 1000].into();
    let refused = Visit {
        thinking: 500,
        retry_after: Some(7),
        ..Visit::to("/a")
    };
    assert_eq!(
        world.play(&[refused, Visit::to("/b").at(1)]).await,
        ["429", "200"]
    );
    assert_eq!(world.pages()[1], (7500, "/b".into()));
}

#[tokio::test(start_paused = true)]
async fn a_written_request_keeps_its_slot_and_is_heard_for_30_s_after_its_client_has_left() {
    for (thinking, next) in [(5000, 65_000), (99_000, 31_100)] {
        let world = World::new("", "");
        let left = Visit {
            thinking,
            retry_after: Some(60),
            patience: Some(100),
            ..Visit::to("/a")
        };
        assert_eq!(
            world.play(&[left, Visit::to("/b").at(200)]).await,
            ["left", "200"]
        );
        assert_eq!(world.pages()[1], (next, "/b".into()));
        assert_eq!(world.decisions(), ["abandoned", "allowed"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_client_leaves_before_it_is_written_is_never_sent() {
    let world = World::new("", "");
    world.site().dials = [0, 1000].into();
    let left = Visit {
        patience: Some(900),
        ..Visit::to("/a")
    };
    world.play(&[left, Visit::to("/b").at(1)]).await;
    assert_eq!(world.pages(), [(900, "/b".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_the_site_cuts_or_stalls_amends_its_one_decision() {
    for (path, reason) in [
        ("/cut", Reason::UpstreamProtocol),
        ("/stall", Reason::UpstreamTimeout),
    ] {
        let world = World::new("network.response_timeout = '9s'", "");
        assert_eq!(world.play(&[Visit::to(path)]).await, ["cut"]);
        assert_eq!(world.decisions(), ["allowed", reason.code()]);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_turns_away_those_that_wait_or_dial_and_lets_a_written_request_end() {
    let world = World::new("pace = {concurrency = 2, delay = 0}", "");
    world.site().dials = [0, 0, 9000].into();
    let slow = Visit {
        thinking: 5000,
        ..Visit::to("/a")
    };
    let visits = [slow, Visit::to("/dials").at(1), Visit::to("/waits").at(2)];
    let stop = async {
        tokio::time::sleep(ms(1000)).await;
        world.stopping.cancel();
    };
    let (outcomes, ()) = tokio::join!(world.play(&visits), stop);
    assert_eq!(outcomes, ["200", "shutting-down", "shutting-down"]);
}
