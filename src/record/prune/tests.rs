use std::time::Duration;

use crate::config::RecordConfig;
use crate::record::entry::Entry;
use crate::record::fixture::{Fixture, ROOMY, START, entry, sent};
use crate::record::robots::{self, Sighting};
use crate::record::{DAY, Filter, path_in, prune, schema};

#[test]
fn keep_prunes_to_the_millisecond_and_the_totals_follow() {
    let mut record = Fixture::new();
    record.store((0..300).map(|minute| Entry {
        is_loss: Some(true),
        mark: minute as u32,
        ..entry(START + minute * 60_000, "a.test", "failed")
    }));
    record.see(START - 2 * DAY, 1, "old");
    record.see(START, 2, "in use");
    record.prune(
        RecordConfig {
            keep: Duration::from_secs(100 * 60),
            ..ROOMY
        },
        START + 300 * 60_000,
    );
    let host = &record.report(0).hosts[0];
    assert_eq!(
        (
            record.rows(&Filter::default()).len(),
            host.figures.requests,
            host.lost
        ),
        (100, 100, 100)
    );
    assert_eq!(record.reader().versions("a.test", None).unwrap().len(), 1);
}

#[test]
fn max_size_drops_the_oldest_and_huge_robots_files_cannot_push_out_decisions() {
    let (mut record, config) = (
        Fixture::new(),
        RecordConfig {
            max_size: 1 << 20,
            ..ROOMY
        },
    );
    record.store((0..3000).map(|n| entry(START + n, "a.test", "allowed")));
    (0..30).for_each(|n| record.see(START + n, n, &"#".repeat(100_000)));
    record.prune(config, START);
    assert_eq!(
        (
            record.rows(&Filter::default()).len(),
            record.reader().versions("a.test", None).unwrap().len()
        ),
        (3000, 2)
    );

    record.store((3000..30_000).map(|n| entry(START + n, "a.test", "allowed")));
    record.prune(config, START);
    let rows = record.rows(&Filter::default());
    assert!(
        rows.len() > 5000 && rows[0].id == 30_001 - rows.len() as i64,
        "{}",
        rows.len()
    );
    drop(record.db);
    assert!(path_in(record.folder.path()).metadata().unwrap().len() <= 1 << 20);
}

#[test]
fn pruning_takes_no_lock_if_nothing_is_to_go() {
    let mut record = Fixture::new();
    record.store((0..10).map(|n| sent(START + n, START + n, "a.test")));
    record.see(START, 1, "in use");
    let other = schema::open_for_writing(&path_in(record.folder.path())).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    record.prune(ROOMY, START);
}

#[test]
fn processes_that_each_prune_a_little_empty_every_table_between_them() {
    let mut record = Fixture::new();
    record.store((0..300).map(|n| Entry {
        is_loss: Some(true),
        site_status: Some(503),
        ..sent(
            START + n * 60_000,
            START + n * 60_000,
            &format!("h{n}.test"),
        )
    }));
    record.see(START, 1, "old");
    let config = RecordConfig {
        keep: Duration::from_secs(60),
        ..ROOMY
    };
    let mut stage = 0;
    for _ in 0..500 {
        let mut round = prune::Round::new(&record.db, &config, START + 9 * DAY, stage).unwrap();
        let has_more = (0..20).all(|_| round.step(&record.db, 7).unwrap());
        stage = if has_more { round.stage() } else { 0 };
    }
    let tables = "decisions totals answers losses amendable last_sends robots_versions robots_names robots_texts";
    for table in tables.split(' ') {
        let count = format!("SELECT count(*) FROM {table}");
        assert_eq!(
            record.db.query_row(&count, [], |row| row.get(0)),
            Ok(0),
            "{table}"
        );
    }
}

#[test]
fn many_hosts_leave_room_for_decisions_under_max_size() {
    let mut record = Fixture::new();
    let config = RecordConfig {
        max_size: prune::used_bytes(&record.db).unwrap() + 200_000,
        ..ROOMY
    };
    for round in 0..30 {
        let hosts = (round * 100..(round + 1) * 100).map(|n| (START + n, format!("s{n}.test")));
        for (time, host) in hosts.clone() {
            robots::store(
                &record.db,
                &Sighting {
                    origin: format!("http://{host}"),
                    host,
                    name: String::new(),
                    digest: 1,
                    body: Some(Vec::new()),
                    time,
                },
            )
            .unwrap();
        }
        record.store(hosts.map(|(time, host)| sent(time, time, &host)));
        record.prune(config, START + 3000);
    }
    let kept = record.rows(&Filter::default()).len();
    assert!(kept > 400 && record.report(0).hosts.len() == kept, "{kept}");
}

#[test]
fn a_process_with_no_limits_of_its_own_follows_the_records() {
    let record = Fixture::new();
    let defaults = RecordConfig {
        keep: Duration::ZERO,
        sets_limits: false,
        ..ROOMY
    };
    assert_eq!(
        prune::limits::in_force(&record.db, defaults).unwrap(),
        defaults
    );
    prune::limits::store(&record.db, ROOMY).unwrap();
    assert_eq!(
        prune::limits::in_force(&record.db, defaults).unwrap().keep,
        ROOMY.keep
    );
}
