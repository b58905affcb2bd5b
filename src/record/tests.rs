//! What is stored in the record can be read back.

use proptest::prelude::*;

use super::entry::Entry;
use super::fixture::{Fixture, START, entry, sent};
use super::robots::Sighting;
use super::*;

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
