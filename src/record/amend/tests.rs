use std::ops::ControlFlow;
use std::time::Duration;

use proptest::prelude::*;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::config::{Kept, RecordConfig};
use crate::http::Target;
use crate::record::entry::Entry;
use crate::record::insert::{self, Batch};
use crate::record::{DAY, Filter, HOUR, Period, Reader, Recorder, Report, Row};
use crate::record::{path_in, prune, schema};
use crate::rules::decision::{Decision, Delivery, Ending};
use crate::rules::host_policy::Action;
use crate::rules::observer::Observer;
use crate::rules::refusal::Reason;

const START: i64 = 20_000 * DAY;
const CONFIG: RecordConfig = RecordConfig {
    kept: Kept::All,
    keep: Duration::from_secs(3600),
    max_size: 1 << 40,
    sets_limits: true,
    is_shared: false,
};

struct Record {
    folder: TempDir,
    db: Connection,
    batch: Batch,
}

impl Record {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            db: schema::open_for_writing(&path_in(folder.path())).unwrap(),
            folder,
            batch: Batch::default(),
        }
    }

    fn decide(&mut self, time: i64, decision: Decision) -> Decision {
        let decision = Decision {
            sent: Some(START + time),
            ..decision
        };
        self.batch
            .entries
            .push(&Entry::new(&decision, START + time));
        decision
    }

    fn cut(&mut self, decision: Decision) {
        self.end(with_cut(decision));
    }

    fn end(&mut self, decision: Decision) {
        let end = Entry::new(&decision, decision.sent.unwrap());
        self.batch.ends.push(&end);
    }

    fn store(&mut self) {
        insert::store(&mut self.db, &std::mem::take(&mut self.batch), START).unwrap();
    }

    fn reader(&self) -> Reader {
        Reader::open(&path_in(self.folder.path())).unwrap()
    }

    fn rows(&self, filter: Filter) -> Vec<Row> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            ControlFlow::<()>::Continue(())
        };
        self.reader().each(&filter, 0, i64::MAX, keep).unwrap();
        rows
    }

    fn lost_ids(&self) -> Vec<i64> {
        let filter = Filter {
            lost: true,
            ..Filter::default()
        };
        self.rows(filter).iter().map(|row| row.id).collect()
    }

    /// From the hourly totals, or row by row.
    fn report(&self, is_fine: bool) -> Report {
        let period = Period {
            is_fine,
            ..Period::default()
        };
        self.reader().report(&period).unwrap()
    }
}

fn allowed(path: &str) -> Decision {
    Decision {
        target: Target::parse(&format!("http://a.test{path}")).ok(),
        ending: Ending::Allowed(Some(200)),
        with_site: Some(Duration::ZERO),
        delivery: Delivery::Open,
        ..Decision::new("job".into(), None, http::Method::GET)
    }
}

fn fetched(path: &str) -> Decision {
    delivered(allowed(path), Delivery::Whole(9))
}

fn delivered(decision: Decision, delivery: Delivery) -> Decision {
    Decision {
        delivery,
        ..decision
    }
}

fn with_cut(decision: Decision) -> Decision {
    Decision {
        delivery: Delivery::Part(4),
        cut: Some(Reason::UpstreamTimeout.because("it stalled")),
        ..decision
    }
}

#[test]
fn a_cut_hours_later_amends_its_own_row_and_the_url_is_lost_until_it_is_fetched() {
    let mut record = Record::new();
    let slow = record.decide(0, allowed("/slow"));
    record.decide(0, allowed("/other"));
    record.decide(3 * HOUR, allowed("/other"));
    record.store();
    record.cut(slow);
    record.store();
    let rows = record.rows(Filter::default());
    let whys: Vec<_> = rows.iter().map(Row::why).collect();
    assert_eq!(whys, ["upstream-timeout (it stalled)", "", ""]);
    assert_eq!((&*rows[0].decision, rows[0].status), ("allowed", Some(200)));
    assert_eq!(record.lost_ids(), [1]);
    record.decide(4 * HOUR, fetched("/slow"));
    record.store();
    assert!(record.lost_ids().is_empty());
}

#[test]
fn a_url_that_was_fetched_again_before_its_cut_was_stored_is_not_lost() {
    for (path, is_one_batch) in [("/", true), ("/", false), ("/?token=hush", true)] {
        let mut record = Record::new();
        let first = record.decide(0, allowed(path));
        record.decide(1, fetched(path));
        if !is_one_batch {
            record.store();
        }
        record.cut(first);
        record.store();
        assert!(record.lost_ids().is_empty(), "{path}");
    }
}

#[test]
fn only_a_whole_page_makes_good_a_cut_whichever_is_stored_first() {
    for (method, delivery, lost) in [
        (http::Method::GET, Delivery::Whole(9), &[][..]),
        (http::Method::GET, Delivery::Part(4), &[1]),
        (http::Method::GET, Delivery::Open, &[1]),
        (http::Method::HEAD, Delivery::Whole(0), &[1]),
    ] {
        // The cut comes before the retry, during its body, or after it.
        for cut_at in 0..3 {
            let mut record = Record::new();
            let mut first = Some(record.decide(0, allowed("/")));
            let mut step = |record: &mut Record, step| {
                if let Some(first) = first.take_if(|_| step == cut_at) {
                    record.cut(first);
                }
                record.store();
            };
            step(&mut record, 0);
            let retry = Decision {
                method: method.clone(),
                ..allowed("/")
            };
            let retry = record.decide(1, retry);
            step(&mut record, 1);
            record.end(delivered(retry, delivery));
            step(&mut record, 2);
            assert_eq!(record.lost_ids(), lost, "{method} {delivery:?} {cut_at}");
        }
    }
}

#[test]
fn a_head_makes_good_only_a_head() {
    let head = |ending| Decision {
        method: http::Method::HEAD,
        ending,
        ..fetched("/")
    };
    let mut record = Record::new();
    record.decide(0, head(Ending::Abandoned));
    record.decide(1, head(Ending::Allowed(Some(200))));
    record.store();
    assert!(record.lost_ids().is_empty());
    let page = record.decide(2, allowed("/"));
    record.cut(page);
    record.store();
    record.decide(3, head(Ending::Abandoned));
    record.decide(4, head(Ending::Allowed(Some(200))));
    record.store();
    assert_eq!(record.lost_ids(), [3]);
}

#[test]
fn bytes_are_entered_whether_or_not_the_row_was_written_when_the_body_ended() {
    let record = Record::new();
    let recorder = Recorder::start(path_in(record.folder.path()), CONFIG, None, None);
    let [slow, endless, quick] = ["/slow", "/endless", "/quick"].map(allowed);
    recorder.decided(&slow);
    recorder.decided(&endless);
    while recorder.pending() > 0 {
        std::thread::sleep(Duration::from_millis(10));
    }
    // It takes the place in its batch that the first had in an earlier one.
    recorder.decided(&quick);
    recorder.ended(&delivered(slow, Delivery::Whole(7)));
    recorder.ended(&delivered(quick, Delivery::Part(3)));
    recorder.close().unwrap();
    let rows = record.rows(Filter::default());
    let bytes: Vec<_> = rows.iter().map(|row| row.bytes).collect();
    assert_eq!(bytes, [Some(7), None, Some(3)]);
}

#[test]
fn urls_that_are_recorded_alike_are_lost_apart() {
    let mut record = Record::new();
    let cuts = ["/?key=1", "/?key=2"].map(|path| record.decide(0, allowed(path)));
    record.decide(1, fetched("/?key=3"));
    for decision in cuts {
        record.cut(decision);
    }
    record.store();
    assert_eq!(record.lost_ids(), [1, 2]);
}

#[test]
fn an_exempt_row_keeps_its_exemption() {
    let mut record = Record::new();
    let exempt = Decision {
        action: Action::Exempt,
        exemption: Some("ours".into()),
        ..allowed("/")
    };
    let exempt = record.decide(0, exempt);
    record.cut(exempt);
    record.store();
    for is_fine in [false, true] {
        let host = &record.report(is_fine).hosts[0];
        assert_eq!(host.exemption.as_deref(), Some("ours"));
        assert_eq!((host.lost, host.reasons["upstream-timeout"]), (1, 1));
    }
}

#[test]
fn a_cut_whose_row_was_pruned_changes_nothing() {
    let mut record = Record::new();
    let old = record.decide(0, allowed("/"));
    record.decide(2000, allowed("/"));
    record.store();
    prune::fully(&record.db, &CONFIG, START + HOUR + 1000);
    record.cut(old);
    record.store();
    let host = &record.report(false).hosts[0];
    assert_eq!((host.figures.requests, host.lost), (1, 0));
    assert!(host.reasons.is_empty());
}

#[test]
fn a_cut_is_stored_unless_the_record_is_off_and_replaces_no_reason_of_report_mode() {
    for (kept, reasons, lost) in [
        (Kept::All, &["upstream-timeout", "robots-disallow"][..], 1),
        (Kept::Refused, &["upstream-timeout", "robots-disallow"], 0),
        (Kept::Nothing, &[], 0),
    ] {
        let record = Record::new();
        let config = RecordConfig { kept, ..CONFIG };
        let recorder = Recorder::start(path_in(record.folder.path()), config, None, None);
        let reported = Decision {
            would_refuse: Some(Reason::RobotsDisallow.because("")),
            ..allowed("/private")
        };
        for decision in [allowed("/"), reported] {
            recorder.decided(&decision);
            recorder.ended(&with_cut(decision));
        }
        recorder.ended(&with_cut(allowed("/never-stored")));
        recorder.close().unwrap();
        let rows = record.rows(Filter::default());
        let found: Vec<_> = rows.into_iter().filter_map(|row| row.reason).collect();
        assert_eq!(found, reasons);
        assert_eq!(record.lost_ids().len(), lost);
    }
}

proptest! {
    #![proptest_config(crate::seeded(30))]

    #[test]
    fn totals_agree_with_the_rows_whatever_is_cut_and_whenever(
        steps in prop::collection::vec((0..3_u8, 1..HOUR / 8, 0..3_usize, any::<bool>()), 1..50),
    ) {
        let mut record = Record::new();
        let mut in_progress = Vec::new();
        let mut now = 0;
        let mut cut_count = 0;
        for (step, pause, number, is_429) in steps {
            now += pause;
            match step {
                0 => record.store(),
                1 if !in_progress.is_empty() => {
                    record.cut(in_progress.remove(number % in_progress.len()));
                    cut_count += 1;
                }
                _ => in_progress.push(record.decide(now, Decision {
                    ending: Ending::Allowed(Some(if is_429 { 429 } else { 200 })),
                    asked_gap: Some(Duration::from_secs(300)),
                    ..allowed(&format!("/{number}"))
                })),
            }
        }
        record.store();
        let [totals, rows] = [false, true].map(|is_fine| {
            let report = record.report(is_fine);
            serde_json::json!([report.hosts, report.clients, report.cache])
        });
        prop_assert_eq!(totals, rows);
        let filter = Filter { reason: Some("upstream-timeout".into()), ..Filter::default() };
        prop_assert_eq!(record.rows(filter).len(), cut_count);
        prop_assert_eq!(record.rows(Filter::default()).len(), cut_count + in_progress.len());
    }
}
