use std::time::Duration;

use super::Recorder;
use crate::record::fixture::{Fixture, ROOMY};
use crate::record::{Filter, Reader, findings, path_in};
use crate::rules::decision::{Decision, Ending};
use crate::rules::observer::Observer;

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
