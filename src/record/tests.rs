use std::ops::ControlFlow;
use std::time::Duration;

use proptest::prelude::*;
use rusqlite::Connection;
use tempfile::TempDir;

use super::entry::Entry;
use super::insert::Batch;
use super::robots::Sighting;
use super::*;
use crate::config::{Kept, RecordConfig};
use crate::rules::decision::{Decision, Ending};
use crate::rules::observer::Observer;

pub const START: i64 = 20_000 * DAY;
const ROOMY: RecordConfig = RecordConfig {
    kept: Kept::All,
    keep: Duration::from_secs(1 << 28),
    max_size: 1 << 40,
    sets_limits: true,
    is_shared: false,
};

pub struct Fixture {
    folder: TempDir,
    pub db: Connection,
}

impl Fixture {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            db: schema::open_for_writing(&path_in(folder.path())).unwrap(),
            folder,
        }
    }

    pub fn store(&mut self, entries: impl IntoIterator<Item = Entry>) {
        let mut batch = Batch::default();
        entries
            .into_iter()
            .for_each(|entry| batch.entries.push(&entry));
        insert::store(&mut self.db, &batch, START).unwrap();
    }

    pub fn see(&mut self, time: i64, digest: i64, body: &str) {
        self.serve("bot", time, digest, body);
    }

    fn serve(&mut self, name: &str, time: i64, digest: i64, body: &str) {
        let sighting = Sighting {
            host: "a.test".into(),
            origin: "http://a.test".into(),
            name: name.into(),
            digest,
            body: Some(body.into()),
            time,
        };
        robots::store(&self.db, &sighting).unwrap();
    }

    fn prune(&mut self, config: RecordConfig, now: i64) {
        prune::fully(&self.db, &config, now);
    }

    pub fn reader(&self) -> Reader {
        Reader::open(&path_in(self.folder.path())).unwrap()
    }

    pub fn rows(&self, filter: &Filter) -> Vec<Row> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            ControlFlow::<()>::Continue(())
        };
        self.reader().each(filter, 0, i64::MAX, keep).unwrap();
        rows
    }

    pub fn report(&self, since: i64) -> Report {
        self.reader()
            .report(&Period {
                since,
                ..Period::default()
            })
            .unwrap()
    }
}

fn entry(time: i64, host: &str, decision: &str) -> Entry {
    let row = Row {
        time,
        host: host.into(),
        client: "job".into(),
        decision: decision.into(),
        url: Some(format!("http://{host}/")),
        ..Row::default()
    };
    Entry {
        row,
        ..Entry::default()
    }
}

pub fn sent(sent: i64, answered: i64, host: &str) -> Entry {
    let mut entry = entry(answered, host, "allowed");
    entry.row.sent = Some(sent);
    entry.counts_for_gaps = true;
    entry
}

#[test]
fn gaps_are_measured_across_batches_and_whatever_order_the_answers_came_in() {
    let mut record = Fixture::new();
    let page = |ms: i64, answered: i64, asked| {
        let mut entry = sent(START + ms, START + answered, "a.test");
        entry.row.crawl_delay_ms = Some(asked);
        entry
    };
    record.store([page(0, 10, 1000), page(5000, 5010, 2000)]);
    record.store([page(4700, 8000, 1000), page(9000, 9010, 3000)]);
    let rows = record.rows(&Filter::default());
    let gaps: Vec<_> = rows.iter().map(|row| row.gap_ms).collect();
    assert_eq!(gaps, [None, Some(4700), Some(300), Some(4000)]);
    let figures = record.report(START).hosts[0].figures;
    assert_eq!(
        (
            figures.min_gap_ms,
            figures.crawl_delay_ms,
            figures.short_gaps
        ),
        (Some(300), Some(2000), 1)
    );
}

#[test]
fn a_url_is_lost_until_the_same_job_gets_it() {
    let mut record = Fixture::new();
    let attempt = |client: &str, mark, is_loss| {
        let mut entry = Entry {
            is_loss: Some(is_loss),
            mark,
            ..entry(START, "a.test", "abandoned")
        };
        entry.row.client = client.into();
        entry
    };
    record.store([
        attempt("ann", 1, false),
        attempt("ann", 1, true),
        attempt("ann", 2, true),
        attempt("ann", 2, true),
        attempt("bob", 2, false),
    ]);
    record.store([attempt("ann", 1, false)]);
    assert_eq!(
        record
            .rows(&Filter {
                lost: true,
                ..Filter::default()
            })
            .iter()
            .map(|row| row.id)
            .collect::<Vec<_>>(),
        [4]
    );
    assert_eq!(record.report(START).hosts[0].lost, 1);
}

#[test]
fn findings_name_what_to_act_on() {
    let mut record = Fixture::new();
    let with = |day: i64, host, decision, change: fn(&mut Entry)| {
        let mut entry = entry(START + day * DAY, host, decision);
        change(&mut entry);
        entry
    };
    let disallowed = |entry: &mut Entry| entry.row.reason = Some("robots-disallow".into());
    record.store([
        with(0, "a.test", "refused", disallowed),
        with(1, "a.test", "refused", disallowed),
        with(1, "once.test", "refused", |entry| {
            entry.row.status = Some(429)
        }),
        with(1, "busy.test", "allowed", |entry| {
            (entry.row.status, entry.lacks_contact) = (Some(429), true)
        }),
        with(1, "new.test", "would-refuse", disallowed),
        with(1, "api.test", "exempt", |entry| {
            entry.row.cause = Some("our API".into())
        }),
        with(1, "slow.test", "abandoned", |entry| {
            entry.is_loss = Some(true)
        }),
    ]);
    for (digest, body) in [
        (1, "User-agent: *"),
        (1, "User-agent: *"),
        (2, "User-agent: *\nDisallow: /"),
    ] {
        record.see(START, digest, body);
    }
    let line = |finding: &Finding| {
        finding
            .items
            .iter()
            .map(|item| format!("{}: {} {}", finding.title, item.subject, item.detail))
            .collect::<String>()
    };
    assert_eq!(
        findings(&record.report(START))
            .iter()
            .map(line)
            .collect::<Vec<_>>(),
        [
            "Refused day after day: a.test 2 of 2 refused, on 2 days (robots-disallow)",
            "Jobs that lose pages: job 1 URL never fetched: the client left while it waited for its turn. Raise the job's time-out, or send fewer at once.",
            "Sites that answer 429: busy.test 1 of 1 request",
            "robots.txt changed: a.test on 2024-10-04, added \"Disallow: /\"",
            "Report mode would have refused: new.test 1 of 1 request (robots-disallow)",
            "No contact in the User-Agent: job 1 request",
            "Exemptions in use: api.test 1 request: our API",
        ]
    );
}

#[test]
fn an_entry_is_suggested_for_a_refused_api() {
    let mut record = Fixture::new();
    record.store(
        ["api.github.com", "api.shop.example", "www.shop.example"].map(|host| {
            let mut entry = entry(START, host, "refused");
            entry.row.reason = Some("robots-disallow".into());
            entry
        }),
    );
    let details: Vec<_> = findings(&record.report(START))
        .remove(0)
        .items
        .into_iter()
        .map(|item| item.detail)
        .collect();
    assert_eq!(
        details,
        [
            r#"presets = ["apis"]"#,
            r#"[[hosts]] with match = "api.shop.example", action = "exempt", reason = "official API""#
        ]
    );
}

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
fn a_file_that_is_not_ours_to_use_is_refused_untouched() {
    let sqlite = |setup: &str| {
        let record = Fixture::new();
        record.db.execute_batch(setup).unwrap();
        drop(record.db);
        std::fs::read(path_in(record.folder.path())).unwrap()
    };
    for (bytes, fault) in [
        (sqlite("PRAGMA user_version = 3"), "newer crawlgate"),
        (sqlite("PRAGMA application_id = 7"), "another program's"),
        (b"not a database, ".repeat(99), "damaged"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = path_in(folder.path());
        std::fs::write(&path, &bytes).unwrap();
        let recorder = Recorder::start(path.clone(), ROOMY, None, None);
        recorder.decided(&Decision::new("job".into(), None, http::Method::GET));
        let complaint = recorder.close().unwrap_err();
        assert!(
            complaint.starts_with("1 decisions could not be stored") && complaint.contains(fault),
            "{complaint}"
        );
        assert!(Reader::open(&path).is_err() && std::fs::read(&path).unwrap() == bytes);
        std::fs::remove_file(&path).unwrap();
        assert_eq!(Reader::open(&path).unwrap().dropped_since(0).unwrap(), 1);
    }
}

#[test]
fn while_the_record_is_locked_decisions_wait_and_then_are_dropped_and_counted() {
    let record = Fixture::new();
    record.db.execute_batch("BEGIN IMMEDIATE").unwrap();
    let recorder = Recorder::start(path_in(record.folder.path()), ROOMY, None, None);
    let large = Decision {
        exemption: Some("x".repeat(60_000)),
        ending: Ending::Allowed(Some(200)),
        ..Decision::new("job".into(), None, http::Method::GET)
    };
    (0..1200).for_each(|_| recorder.decided(&large));
    record.db.execute_batch("COMMIT").unwrap();
    assert!(recorder.close().is_err());
    // On a slow machine the thread is still writing when `close` stops waiting for it.
    let is_complete = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        let report = record.report(0);
        let stored: i64 = report.clients.iter().map(|client| client.requests).sum();
        report.dropped > 0 && report.dropped + stored == 1200
    });
    assert!(is_complete);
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
fn a_change_is_counted_within_one_name_and_once_for_all_that_see_it() {
    let mut record = Fixture::new();
    for (time, (name, digest, versions, changes, why)) in (START..).zip([
        ("a", 1, 1, 0, "the first"),
        ("b", 1, 1, 0, "the same text"),
        ("c", 2, 2, 0, "another text for another name"),
        ("a", 1, 2, 0, "as before"),
        ("a", 3, 3, 1, "an edit"),
        ("b", 3, 3, 1, "the same edit"),
        ("b", 2, 4, 2, "a change, though the text is known"),
        ("a", 1, 5, 3, "back again"),
    ]) {
        record.serve(name, time, digest, &format!("Disallow: /{digest}"));
        let found = record.reader().versions("a.test", None).unwrap();
        let changed = found.iter().filter(|version| version.change.is_some());
        assert_eq!((found.len(), changed.count()), (versions, changes), "{why}");
    }
    for number in 0..40 {
        record.serve(&number.to_string(), START + 100 + number, 1, "");
    }
    let count = "SELECT count(*) FROM robots_names";
    assert_eq!(record.db.query_row(count, [], |row| row.get(0)), Ok(32));
}

#[test]
fn the_last_version_in_a_record_of_format_1_is_what_every_name_was_served() {
    let folder = tempfile::tempdir().unwrap();
    let path = path_in(folder.path());
    std::fs::write(&path, include_bytes!("../../tests/fixtures/record-1.db")).unwrap();
    let reader = Reader::open(&path).unwrap();
    let latest = reader.versions("shop.test", None).unwrap().remove(0);
    let db = schema::open_for_writing(&path).unwrap();
    for (name, digest, versions) in [("a", latest.digest, 2), ("b", 7, 3)] {
        let sighting = Sighting {
            host: latest.host.clone(),
            origin: latest.origin.clone(),
            name: name.into(),
            digest,
            body: Some(Vec::new()),
            time: latest.last_seen + 1,
        };
        robots::store(&db, &sighting).unwrap();
        let found = reader.versions("shop.test", None).unwrap();
        assert!(found.len() == versions && found[0].change.is_some());
    }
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

#[test]
fn a_run_whose_row_was_pruned_is_found_again_once_it_makes_a_request() {
    let (mut record, mut entry) = (Fixture::new(), entry(START, "a.test", "allowed"));
    entry.row.run = Some("quiet".into());
    record.store([entry]);
    let filter = record.reader().resolve_run(Filter {
        run: Some("last".into()),
        ..Filter::default()
    });
    assert_eq!(record.rows(&filter.unwrap().unwrap()).len(), 1);
}

#[test]
fn strangers_can_put_little_into_the_record() {
    let record = Fixture::new();
    let recorder = Recorder::start(path_in(record.folder.path()), ROOMY, None, None);
    let stranger = Decision {
        target: crate::http::Target::parse(&format!("http://a.test/{}", "x".repeat(60_000))).ok(),
        ending: Ending::Refused(
            Some(407),
            crate::rules::refusal::Reason::AuthRequired.because(""),
        ),
        ..Decision::new("192.0.2.1".into(), None, http::Method::GET)
    };
    (0..1000).for_each(|_| recorder.decided(&stranger));
    assert!(recorder.close().is_err());
    let (rows, report) = (record.rows(&Filter::default()), record.report(0));
    assert!(
        rows.len() <= 240 && rows.len() as i64 + report.dropped == 1000 && report.hosts.is_empty()
    );
    assert_eq!(
        (rows[0].url.as_deref(), findings(&report)[0].title),
        (Some("http://a.test"), "Requests of no client")
    );
}

proptest! {
    #![proptest_config(crate::seeded(30))]

    #[test]
    fn pages_and_sums_agree_with_a_plain_scan(
        arrivals in prop::collection::vec((0..4 * HOUR, 0..2_usize, 0..2_usize), 1..60),
        since in 0..4 * HOUR,
    ) {
        let mut record = Fixture::new();
        let entries: Vec<_> = arrivals.iter().map(|&(time, host, word)| entry(START + time, ["a.test", "b.test"][host], ["allowed", "refused"][word])).collect();
        entries.chunks(7).for_each(|batch| record.store(batch.to_vec()));
        let filter = Filter { since: Some(START + since), host: Some("a.test".into()), refused: true, ..Filter::default() };
        let mut expected: Vec<_> = (1..).zip(&arrivals).filter(|&(_, &(time, host, word))| time >= since && (host, word) == (0, 1)).map(|(id, &(time, ..))| (time, id)).collect();
        expected.sort_unstable();
        let mut expected: Vec<i64> = expected.into_iter().map(|(_, id)| id).collect();
        prop_assert_eq!(&record.rows(&filter).iter().map(|row| row.id).collect::<Vec<_>>(), &expected);

        let (mut paged, mut cursor) = (Vec::new(), None);
        loop {
            let (rows, next) = record.reader().page(&filter, cursor, 3).unwrap();
            paged.extend(rows.iter().map(|row| row.id));
            let Some(next) = next else { break };
            cursor = next.to_string().parse().ok();
        }
        paged.sort_unstable();
        expected.sort_unstable();
        prop_assert_eq!(&paged, &expected);
        let report = record.report(START + since);
        prop_assert_eq!(report.hosts.iter().filter(|host| host.host == "a.test").map(|host| host.refused).sum::<i64>(), expected.len() as i64);
    }
}
