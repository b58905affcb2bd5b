//! A report must not depend on how much of it fits in memory.

use super::full::FullReport;
use crate::record::entry::Entry;
use crate::record::fixture::{Fixture, START};
use crate::record::robots::{self, Sighting};
use crate::record::*;
use crate::rules::caching::Saving;

const HOSTS: u8 = 90;

/// Three days of every kind of decision, and 1,500 changes of rules at twice as many hosts.
fn mixed_record() -> Fixture {
    let mut random = fastrand::Rng::with_seed(7);
    let kinds = [
        ("allowed", None),
        ("cached", None),
        ("exempt", None),
        ("permitted", None),
        ("refused", Some("robots-disallow")),
        ("would-refuse", Some("robots-disallow")),
        ("failed", Some("upstream-dns")),
    ];
    let mut record = Fixture::new();
    record.store((0..3000).map(|number| {
        let host = format!("h{}.test", random.u8(..HOSTS));
        let (decision, reason) = kinds[random.usize(..kinds.len())];
        let row = Row {
            time: START + number * 86_400,
            url: Some(format!("http://{host}/{number}")),
            host,
            client: format!("client-{}", random.u8(..30)),
            decision: decision.into(),
            reason: reason.map(str::to_owned),
            cause: Some(format!("a \"reason\" {number}")),
            status: Some(429),
            gap_ms: Some(random.i64(0..2000)),
            crawl_delay_ms: Some(random.i64(500..1000)),
            would_wait_ms: random.bool().then_some(number),
            ..Row::default()
        };
        Entry {
            row,
            site_status: random.choice([200, 429, 503]),
            lacks_contact: random.bool(),
            saving: (decision == "cached").then_some(Saving::Hit(100)),
            is_loss: (decision == "failed").then_some(true),
            ..Entry::default()
        }
    }));
    for number in 0..1500 {
        let host = format!("h{}.test", random.u8(..2 * HOSTS));
        let sighting = Sighting {
            origin: format!("http://{host}"),
            host,
            name: String::new(),
            digest: number,
            body: Some(format!("User-agent: *\nDisallow: /{number}").into()),
            time: START + HOUR + number,
        };
        robots::store(&record.db, &sighting).unwrap();
    }
    record
}

fn json(report: &FullReport) -> String {
    let mut json = String::new();
    let write = |part: &str| {
        json += part;
        Ok::<_, RecordError>(())
    };
    report.write_json(write).unwrap();
    json
}

#[test]
fn a_report_is_the_same_however_few_hosts_and_clients_are_held() {
    let record = mixed_record();
    let reader = record.reader();
    for client in [None, Some("client-1".into())] {
        let period = Period {
            since: START + HOUR / 3,
            client,
            ..Period::default()
        };
        let [all, some, none] = [1000, 10, 0].map(|room| {
            let report = FullReport::new(&reader, &period, false, room).unwrap();
            (json(&report), report_text(&report, None).unwrap())
        });
        assert!(all == some && all == none);

        let whole = reader.report(&period).unwrap();
        let read: serde_json::Value = serde_json::from_str(&all.0).unwrap();
        assert_eq!(read["hosts"], serde_json::json!(whole.hosts));
        assert_eq!(read["clients"], serde_json::json!(whole.clients));
        let changes: i64 = whole.hosts.iter().map(|host| host.robots_changes).sum();
        assert!(
            changes > 100 && read["robots_changes"].as_array().unwrap().len() as i64 == changes
        );
    }
}

#[test]
fn the_text_has_the_weightiest_items_of_all_hosts_and_counts_the_rest() {
    let record = mixed_record();
    let reader = record.reader();
    let period = Period::default();
    let text = report_text(&reader.full_report(&period).unwrap(), None).unwrap();
    let found = findings(&reader.report(&period).unwrap());
    assert!(found.len() > 8 && text.contains("3000 requests from 30 clients to 90 hosts"));
    for (finding, section) in found.iter().zip(text.split("\n\n").skip(1)) {
        let lines = Vec::from_iter(section.lines().skip(1));
        assert!(section.starts_with(finding.title));
        for (item, line) in finding.items.iter().take(20).zip(&lines) {
            assert_eq!(line.split_whitespace().next(), Some(&*item.subject));
            assert!(line.ends_with(&item.detail), "{line}");
        }
        if let rest @ 1.. = finding.items.len().saturating_sub(20) {
            assert!(lines[20].starts_with(&format!("  and {rest} more")));
        }
    }
}
