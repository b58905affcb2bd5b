use futures_util::future::join_all;
use proptest::prelude::*;
use tokio::time::{sleep, timeout};

use super::*;
use crate::rules::answer::SiteAnswer;
use crate::rules::pace::Terms;
use crate::rules::refusal::Reason;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// One request and its site's behaviour. All times are in milliseconds.
#[derive(Clone, Debug, Default)]
struct Visit {
    host: u8,
    port: u8,
    client: u8,
    arrives: u64,
    /// How long robots.txt keeps it from asking to go.
    judging: u64,
    gap: u64,
    patience: Option<u64>,
    connecting: u64,
    upload_stalls: bool,
    thinking: u64,
    retry_after: Option<u64>,
    /// How long the response's body stands still.
    body: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum End {
    Served {
        granted: u64,
        sent: u64,
        head: u64,
        done: u64,
    },
    Refused(Reason, u64),
    Left,
}

struct Scenario {
    pacer: Pacer,
    config: Config,
    start: Instant,
}

impl Scenario {
    fn new(concurrency: usize, max_wait: u64, max_queue: usize) -> Self {
        let mut config = Config::from_text("").unwrap();
        config.pace.concurrency = concurrency;
        config.pace.max_wait = ms(max_wait);
        config.pace.max_queue = max_queue;
        Self {
            pacer: Pacer::default(),
            config,
            start: now(),
        }
    }

    fn clock(&self) -> u64 {
        (now() - self.start).as_millis() as u64
    }

    async fn play(&self, visits: &[Visit]) -> Vec<End> {
        join_all(visits.iter().map(|visit| self.visit(visit))).await
    }

    async fn visit(&self, visit: &Visit) -> End {
        sleep(ms(visit.arrives)).await;
        let mut slot = match timeout(ms(visit.patience.unwrap_or(1 << 30)), self.queue(visit)).await
        {
            Ok(Ok(slot)) => slot,
            Ok(Err(refusal)) => return End::Refused(refusal.reason, self.clock()),
            Err(_) => return End::Left,
        };
        let granted = self.clock();
        sleep(ms(visit.connecting)).await;
        slot.sent();
        let sent = self.clock();
        sleep(ms(visit.thinking)).await;
        let status = visit.retry_after.map_or(200, |_| 503);
        slot.answered(SiteAnswer {
            retry_after: visit.retry_after.map(ms),
            ..SiteAnswer::plain(status, 0)
        });
        let head = self.clock();
        sleep(ms(visit.body)).await;
        End::Served {
            granted,
            sent,
            head,
            done: self.clock(),
        }
    }

    async fn queue(&self, visit: &Visit) -> Result<Slot, Refusal> {
        let origin =
            Origin::parse("http", &format!("h{}.test:8{}", visit.host, visit.port)).unwrap();
        let mut entry = self.pacer.arrive(
            &self.config,
            &origin,
            &visit.client.to_string().into(),
            now() + self.config.pace.max_wait,
        )?;
        sleep(ms(visit.judging)).await;
        let terms = Terms {
            gap: ms(visit.gap),
            longest_gap: ms(visit.gap),
            concurrency: self.config.pace.concurrency,
            is_with_page: false,
        };
        let progress = Progress::new(visit.upload_stalls);
        loop {
            match entry.try_go(terms, &progress).await? {
                Turn::Now(slot) => return Ok(slot),
                Turn::Later(_) => entry.wait(terms).await?,
            }
        }
    }
}

fn at(arrives: u64) -> Visit {
    Visit {
        arrives,
        gap: 1000,
        ..Visit::default()
    }
}

async fn ends(concurrency: usize, max_wait: u64, visits: &[Visit]) -> Vec<End> {
    Scenario::new(concurrency, max_wait, 100).play(visits).await
}

async fn send_times(concurrency: usize, visits: &[Visit]) -> Vec<u64> {
    let sent = |end: End| match end {
        End::Served { sent, .. } => Some(sent),
        _ => None,
    };
    ends(concurrency, 100_000, visits)
        .await
        .into_iter()
        .filter_map(sent)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_gap_counts_from_the_head_and_the_slot_is_held_to_the_bodys_end() {
    let visits = [
        Visit {
            thinking: 300,
            ..at(0)
        },
        Visit {
            body: 2500,
            ..at(1)
        },
        at(2),
    ];
    assert_eq!(send_times(1, &visits).await, [0, 1300, 3800]);
}

#[tokio::test(start_paused = true)]
async fn above_concurrency_one_the_gap_counts_from_the_send_and_not_from_the_grant() {
    let slow = |arrives, connecting| Visit {
        connecting,
        thinking: 9000,
        ..at(arrives)
    };
    assert_eq!(
        send_times(2, &[slow(0, 1500), slow(1, 0), slow(2, 0)]).await,
        [1500, 2500, 10_500]
    );
}

#[tokio::test(start_paused = true)]
async fn hosts_never_wait_for_one_another() {
    assert_eq!(
        send_times(1, &[at(0), at(1), Visit { host: 1, ..at(2) }]).await,
        [0, 1000, 2]
    );
}

#[tokio::test(start_paused = true)]
async fn clients_take_turns() {
    let other = |arrives| Visit {
        client: 1,
        ..at(arrives)
    };
    assert_eq!(
        send_times(1, &[at(0), at(1), at(2), at(3), other(4), other(5)]).await,
        [0, 1000, 3000, 5000, 2000, 4000]
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_slow_to_be_judged_keeps_its_order_but_holds_up_no_other_client_or_origin()
 {
    let visits = [
        Visit {
            judging: 5000,
            ..at(0)
        },
        at(1),
        Visit { client: 1, ..at(2) },
        Visit { port: 1, ..at(3) },
    ];
    assert_eq!(send_times(1, &visits).await, [5000, 6000, 2, 1002]);
}

#[tokio::test(start_paused = true)]
async fn requests_judged_in_reverse_fill_the_slots_and_then_the_queue_in_order() {
    let visits = [0, 1, 2, 3, 4].map(|n| Visit {
        arrives: n,
        judging: 100 - 10 * n,
        thinking: 50,
        ..Visit::default()
    });
    let found = Scenario::new(3, 9000, 1).play(&visits).await;
    assert!(matches!(
        found[2..],
        [
            End::Served { sent: 100, .. },
            End::Served { sent: 150, .. },
            End::Refused(Reason::QueueFull, 100)
        ]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_costs_nobody_a_turn() {
    assert_eq!(
        send_times(
            1,
            &[
                at(0),
                Visit {
                    patience: Some(990),
                    ..at(1)
                },
                at(2)
            ]
        )
        .await,
        [0, 1000]
    );
}

#[tokio::test(start_paused = true)]
async fn a_stalled_body_or_upload_loses_its_slot_after_ten_seconds_but_a_slow_head_does_not() {
    for (first, next) in [
        (
            Visit {
                body: 50_000,
                ..at(0)
            },
            10_000,
        ),
        (
            Visit {
                upload_stalls: true,
                thinking: 50_000,
                ..at(0)
            },
            11_000,
        ),
        (
            Visit {
                thinking: 50_000,
                ..at(0)
            },
            51_000,
        ),
    ] {
        assert_eq!(send_times(1, &[first, at(1)]).await, [0, next]);
    }
}

#[tokio::test(start_paused = true)]
async fn wait_too_long_comes_at_once_only_if_the_very_next_turn_is_too_far() {
    let slow = |arrives| Visit {
        gap: 4000,
        ..at(arrives)
    };
    let found = ends(
        1,
        5000,
        &[slow(0), slow(1), slow(2), Visit { gap: 9000, ..at(3) }],
    )
    .await;
    assert_eq!(
        found[2..],
        [
            End::Refused(Reason::WaitTooLong, 5002),
            End::Refused(Reason::WaitTooLong, 3)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_turns_away_those_already_waiting() {
    let found = ends(
        1,
        5000,
        &[
            Visit {
                thinking: 100,
                retry_after: Some(60_000),
                ..at(0)
            },
            at(1),
            at(2),
        ],
    )
    .await;
    assert_eq!(found[1..], [End::Refused(Reason::WaitTooLong, 100); 2]);
}

#[tokio::test(start_paused = true)]
async fn past_max_queue_a_request_is_refused_until_there_is_room() {
    let found = Scenario::new(1, 9000, 1)
        .play(&[at(0), at(1), at(2), at(1001)])
        .await;
    assert_eq!(found[2], End::Refused(Reason::QueueFull, 2));
    assert!(matches!(found[3], End::Served { sent: 2000, .. }));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_fills_the_queue_leaves_the_others_their_share() {
    let visits: Vec<_> = (0..)
        .zip([0, 0, 0, 0, 0, 0, 1, 1, 1])
        .map(|(n, client)| Visit { client, ..at(n) })
        .collect();
    let found = Scenario::new(1, 100_000, 4).play(&visits).await;
    let refused: Vec<_> = (0..found.len())
        .filter(|&n| matches!(found[n], End::Refused(..)))
        .collect();
    assert_eq!(refused, [5, 8]);
}

#[tokio::test(start_paused = true)]
async fn with_too_many_hosts_only_those_past_their_gap_are_forgotten() {
    let mut scenario = Scenario::new(1, 100_000, 9);
    scenario.pacer.max_hosts = 2;
    let to = |host, arrives, gap| Visit {
        host,
        gap,
        ..at(arrives)
    };
    let found = scenario
        .play(&[
            to(0, 0, 9000),
            to(1, 1, 1000),
            to(2, 2, 0),
            to(2, 2000, 0),
            to(0, 2001, 0),
        ])
        .await;
    assert_eq!(found[2], End::Refused(Reason::Overloaded, 2));
    assert!(matches!(
        found[3..],
        [
            End::Served { sent: 2000, .. },
            End::Served { sent: 9000, .. }
        ]
    ));
}

fn any_visits() -> impl Strategy<Value = Vec<Visit>> {
    let who = (
        0..2_u8,
        0..3_u8,
        1..400_u64,
        prop_oneof![Just(0), 0..300_u64],
    );
    let wants = (
        prop::sample::select(&[0, 50, 400][..]),
        prop::option::weighted(0.3, 0..2000_u64),
    );
    let site = (
        0..80_u64,
        0..300_u64,
        prop::option::weighted(0.15, 0..3000_u64),
        0..500_u64,
    );
    prop::collection::vec((who, wants, site), 1..40).prop_map(|rows| {
        let mut arrives = 0;
        let visit = |(
            (host, client, after, judging),
            (gap, patience),
            (connecting, thinking, retry_after, body),
        )| {
            arrives += after;
            Visit {
                host,
                client,
                arrives,
                judging,
                gap,
                patience,
                connecting,
                upload_stalls: false,
                port: 0,
                thinking,
                retry_after,
                body,
            }
        };
        rows.into_iter().map(visit).collect()
    })
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn the_queues_promises_hold_under_random_arrivals_disconnects_and_pauses(
        visits in any_visits(),
        concurrency in 1..4_usize,
        max_wait in prop::sample::select(&[2500, 1_000_000][..]),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let found = runtime.block_on(ends(concurrency, max_wait, &visits));
        let mut served = Vec::new();
        let mut left = Vec::new();
        for (visit, end) in visits.iter().zip(found) {
            match end {
                End::Served { granted, sent, head, done } => served.push((visit, granted, sent, head, done)),
                End::Refused(_, at) => prop_assert!(max_wait == 2500 && at <= visit.arrives + max_wait, "a lost wake-up"),
                End::Left => left.push((visit, visit.arrives + visit.patience.expect("only the impatient leave"))),
            }
        }
        served.sort_by_key(|&(_, granted, sent, head, done)| (granted, sent, head, done));
        for (position, &(visit, granted, sent, ..)) in served.iter().enumerate() {
            prop_assert!(granted < visit.arrives + max_wait || max_wait == 2500 && granted == visit.arrives + max_wait);
            let earlier: Vec<_> = served[..position].iter().filter(|(other, ..)| other.host == visit.host).collect();
            prop_assert!(earlier.iter().filter(|(.., done)| *done > granted).count() < concurrency, "too many in flight");
            if let Some(&&(last, _, last_sent, last_head, _)) = earlier.last() {
                let (from, gap) = (if concurrency == 1 { last_head } else { last_sent }, last.gap.max(visit.gap));
                prop_assert!(gap == 0 || sent >= from + gap, "a short gap");
            }
            for &&(other, other_granted, _, head, _) in &earlier {
                prop_assert!(granted <= head || granted >= head + other.retry_after.unwrap_or(0), "a pause was cut");
                let overtook = other.client == visit.client && other.arrives > visit.arrives && other_granted < granted;
                let gave_up = |(gone, at): &(&Visit, u64)| (gone.host, gone.client) == (visit.host, visit.client) && *at <= other_granted;
                prop_assert!(!overtook || left.iter().any(gave_up), "out of order");
            }
        }
    }
}
