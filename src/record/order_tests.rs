//! Decisions are stored in the order of their answers, and read in the order of their sending.

use std::ops::ControlFlow;

use proptest::prelude::*;

use super::fixture::{Fixture, START, sent};
use super::*;

#[test]
fn an_hour_too_busy_to_sort_at_once_is_still_read_in_order() {
    let mut record = Fixture::new();
    // Every 7,000th answer takes so long that 21,000 others overtake it.
    let page = |number: i64| {
        let answered = START + 300_000 + number * 10;
        let wait = if number % 7000 == 0 { 210_005 } else { 0 };
        sent(answered - wait, answered, "a.test")
    };
    record.store((1..=22_000).map(page));
    let rows = record.rows(&Filter::default());
    assert_eq!((rows.len(), rows[2].id), (22_000, 21_000));
    assert!(rows.is_sorted_by_key(Row::at));
}

#[test]
fn a_decision_names_the_version_of_its_own_origin_and_time() {
    let mut record = Fixture::new();
    for (time, digest) in [(0, 1), (100, 2), (200, 1)] {
        record.see(START + time, digest, "");
    }
    for (url, time, digest, version) in [
        ("http://a.test/", 199, 1, Some(1)),
        ("http://a.test/", 150, 2, Some(2)),
        ("http://a.test", 200, 1, Some(3)),
        ("https://a.test/", 200, 1, None),
    ] {
        // Its answer comes when every version has been seen.
        let mut row = sent(START + time, START + 900, "a.test").row;
        (row.url, row.robots) = (Some(url.into()), Some(digest));
        let found = record.reader().version_of(&row).unwrap();
        assert_eq!(found.map(|found| found.id), version, "{url} at {time}");
    }
}

#[test]
fn fetches_of_one_moment_are_all_read_however_many() {
    let record = Fixture::new();
    let fetch = |number: i64| Fetch {
        sent: START + number % 2,
        host: "a.test".into(),
        url: number.to_string(),
        user_agent: String::new(),
        status: None,
    };
    fetches::add(&record.db, &Vec::from_iter((0..2500).map(fetch))).unwrap();
    let filter = Filter {
        since: Some(START + 1),
        ..Filter::default()
    };
    let mut urls = Vec::new();
    let keep = |fetch: Fetch| {
        urls.push(fetch.url);
        ControlFlow::<()>::Continue(())
    };
    record.reader().each_fetch(&filter, keep).unwrap();
    assert!(
        urls.into_iter()
            .eq((1..2500).step_by(2).map(|n| n.to_string()))
    );
}

proptest! {
    #![proptest_config(crate::seeded(30))]

    #[test]
    fn order_gaps_and_sums_are_the_sites_however_long_each_answer_took(
        requests in prop::collection::vec((1..HOUR / 6, 0..HOUR / 2), 2..50),
        batch_size in 1..6_usize,
        since in 0..2 * HOUR,
        length in 0..4 * HOUR,
    ) {
        let mut time = START;
        let mut entries = Vec::new();
        for &(gap, answer_time) in &requests {
            time += gap;
            let mut entry = sent(time, time + answer_time, "a.test");
            entry.row.crawl_delay_ms = Some(HOUR / 12);
            entries.push(entry);
        }
        let mut expected: Vec<_> = entries.iter().map(|entry| entry.row.clone()).collect();
        for (row, &(gap, _)) in expected.iter_mut().zip(&requests).skip(1) {
            row.gap_ms = Some(gap);
        }
        let (since, until) = (START + since, START + since + length);
        expected.retain(|row| (since..=until).contains(&row.at()));
        entries.sort_by_key(|entry| entry.row.time);
        let mut record = Fixture::new();
        for batch in entries.chunks(batch_size) {
            record.store(batch.to_vec());
        }

        let facts = |rows: &[Row]| Vec::from_iter(rows.iter().map(|row| (row.sent, row.gap_ms)));
        let filter = Filter { since: Some(since), until: Some(until), ..Filter::default() };
        prop_assert_eq!(facts(&record.rows(&filter)), facts(&expected));
        let (mut paged, mut cursor) = record.reader().page(&filter, None, 3).unwrap();
        while cursor.is_some() {
            let (rows, next) = record.reader().page(&filter, cursor, 3).unwrap();
            paged.extend(rows);
            cursor = next;
        }
        paged.reverse();
        prop_assert_eq!(facts(&paged), facts(&expected));

        let period = Period { since, until: Some(until), ..Period::default() };
        let report = record.reader().report(&period).unwrap();
        let figures = report.hosts.first().map(|host| host.figures).unwrap_or_default();
        let short = expected.iter().filter(|row| row.has_short_gap());
        prop_assert_eq!(figures.requests, expected.len() as i64);
        prop_assert_eq!(figures.short_gaps, short.count() as i64);
        prop_assert_eq!(figures.min_gap_ms, expected.iter().filter_map(|row| row.gap_ms).min());
    }
}
