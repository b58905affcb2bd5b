use std::time::Duration;

use rusqlite::Connection;

use super::stream::StreamEntry;
use super::*;
use crate::http::Target;
use crate::record::Omission;
use crate::record::earlier_writes::EarlierWrite;
use crate::record::entry::Entry;
use crate::record::fetches::Fetch;
use crate::record::fixture::{Fixture, START};
use crate::record::open_requests::OpenRequest;
use crate::record::robots::Sighting;
use crate::record::{Filter, HOUR, insert};
use crate::rules::caching::Saving;
use crate::rules::decision::{Delivery, Ending};
use crate::rules::refusal::Reason;

fn page(path: &str, sent: i64) -> Decision {
    Decision {
        target: Target::parse(&format!("http://a.test{path}")).ok(),
        sent: Some(START + sent),
        ending: Ending::Allowed(Some(200)),
        delivery: Delivery::Whole(5),
        ..Decision::new("job".into(), None, http::Method::GET)
    }
}

fn entry_of(decision: &Decision) -> Entry {
    Entry::new(decision, decision.sent.unwrap_or(START) + 1).map_text(|text| text.to_string())
}

fn batch_of(decisions: &[Decision]) -> Batch {
    let mut batch = Batch::default();
    for decision in decisions {
        batch.entries.push(&entry_of(decision));
    }
    batch
}

fn sighting(time: i64, digest: i64) -> Sighting {
    Sighting {
        host: "a.test".into(),
        origin: "http://a.test".into(),
        name: "bot".into(),
        digest,
        body: Some(format!("User-agent: *\nDisallow: /{digest}\n\u{ff}").into()),
        time: START + time,
    }
}

/// The stream's entries, as `append.lua` numbers them.
#[derive(Default)]
struct Stream {
    entries: Vec<StreamEntry>,
    decisions: i64,
}

impl Stream {
    fn append(&mut self, process: i64, number: i64, batch: &Batch) -> &mut StreamEntry {
        let decisions = batch.entries.len() as i64;
        self.entries.push(StreamEntry {
            id: format!("{}-{number}", self.decisions),
            label: Label { process, number },
            decisions,
            before: self.decisions,
            dropped: 0,
            shift: 0,
            body: message::encode(batch),
        });
        self.decisions += decisions;
        self.entries.last_mut().unwrap()
    }

    fn excerpt(&mut self, db: &Connection) -> Excerpt {
        Excerpt {
            after: import::position(db).unwrap(),
            entries: std::mem::take(&mut self.entries),
        }
    }

    /// Returns how many decisions were missed.
    fn read_into(&mut self, record: &mut Fixture) -> u64 {
        let excerpt = self.excerpt(&record.db);
        import::store(&mut record.db, &excerpt, Kept::All, START).unwrap()
    }
}

fn paths(record: &Fixture, filter: Filter) -> Vec<String> {
    let urls = record.rows(&filter).into_iter().filter_map(|row| row.url);
    urls.map(|url| url.replace("http://a.test", "")).collect()
}

/// Every table, but for what is particular to reading the stream.
fn dump(db: &Connection) -> Vec<String> {
    let names = "SELECT name FROM sqlite_schema WHERE type = 'table'
        AND name NOT IN ('stream_position', 'last_batches', 'foreign_runs')";
    let mut names = db.prepare(names).unwrap();
    let mut lines = Vec::new();
    for name in names.query_map([], |row| row.get(0)).unwrap() {
        let name: String = name.unwrap();
        let mut query = db.prepare(&format!("SELECT * FROM {name}")).unwrap();
        let rows = query.query_map([], |row| Ok(format!("{name} {row:?}")));
        lines.extend(rows.unwrap().map(Result::unwrap));
    }
    lines
}

#[test]
fn a_batch_from_the_stream_fills_every_table_as_it_did_at_home() {
    let rich = Decision {
        run: Some("nightly".into()),
        job: Some("prices \"ü\"".into()),
        agent: Some("Bot".into()),
        user_agent: Some("Bot/1".into()),
        robots_digest: Some(i64::MIN + 1),
        asked_gap: Some(Duration::from_secs(2)),
        wait: Duration::from_millis(30),
        saving: Some(Saving::Revalidated(5)),
        ..page("/?token=hush", 0)
    };
    let open = Decision {
        delivery: Delivery::Open,
        ..page("/cut", 500)
    };
    let decisions = [rich, open];
    let mut batch = batch_of(&decisions);
    let [_, mut cut] = decisions;
    cut.cut = Some(Reason::UpstreamProtocol.because("it broke"));
    cut.delivery = Delivery::Part(2);
    batch.ends.push(&entry_of(&cut));
    batch.sightings.push(sighting(0, i64::MIN + 1));
    let earlier = EarlierWrite::of(entry_of(&page("/cut", 200)));
    batch.earlier_writes.push(earlier);
    batch.omissions.add(Omission::Unrecorded, START);
    batch.fetches.push(Fetch {
        sent: START,
        host: "a.test".into(),
        url: "http://a.test/robots.txt".into(),
        user_agent: "Bot/1".into(),
        status: Some(200),
    });
    batch.runs.push(("nightly".into(), "job".into()));
    batch.dropped = 3;

    let (mut home, mut other) = (Fixture::new(), Fixture::new());
    insert::store(&mut home.db, &batch, START).unwrap();
    let mut stream = Stream::default();
    stream.append(1, 1, &batch);
    stream.read_into(&mut other);
    assert_eq!(dump(&other.db), dump(&home.db));
    assert!(dump(&home.db).concat().contains("it broke"));
}

#[test]
fn a_batch_is_stored_once_whoever_brings_it_and_however_often() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    let mut own = batch_of(&[page("/own", 0)]);
    own.label = Some(Label {
        process: 1,
        number: 1,
    });
    insert::store(&mut record.db, &own, START).unwrap();
    let foreign = batch_of(&[page("/foreign", 1)]);
    for (process, batch) in [(1, &own), (2, &foreign), (2, &foreign)] {
        stream.append(process, 1, batch);
    }
    let excerpt = stream.excerpt(&record.db);
    for _ in 0..2 {
        import::store(&mut record.db, &excerpt, Kept::All, START).unwrap();
    }
    insert::store(&mut record.db, &own, START).unwrap();
    assert_eq!(paths(&record, Filter::default()), ["/own", "/foreign"]);
}

#[test]
fn what_left_the_stream_unread_or_is_unreadable_is_counted_and_blocks_nothing() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    stream.decisions = 1000;
    stream.append(1, 1, &batch_of(&[page("/first", 0)]));
    assert_eq!(stream.read_into(&mut record), 0, "a new record missed none");

    stream.decisions += 40;
    stream.append(1, 2, &batch_of(&[page("/damaged", 1)])).body[9] ^= 1;
    let mut impossible = entry_of(&page("/impossible", 2));
    (impossible.is_loss, impossible.row.url) = (Some(true), None);
    let mut batch = Batch::default();
    batch.entries.push(&impossible);
    stream.append(1, 3, &batch);
    stream.append(1, 9, &batch_of(&[page("/last", 3)])).dropped = 7;
    assert_eq!(stream.read_into(&mut record), 42);
    assert_eq!(record.report(0).dropped, 49);
    assert_eq!(record.rows(&Filter::default()).len(), 2);
}

#[test]
fn another_machines_times_are_put_on_this_ones_clock_and_keep_their_order() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    record.store([page("/1", 0), page("/3", 2000)].iter().map(entry_of));
    let ahead = batch_of(&[page("/2", HOUR + 1200)]);
    stream.append(1, 1, &ahead).shift = -HOUR;
    stream.read_into(&mut record);
    assert_eq!(paths(&record, Filter::default()), ["/1", "/2", "/3"]);
    let gaps = record.rows(&Filter::default()).into_iter();
    assert!(gaps.map(|row| row.gap_ms).eq([None, Some(1200), Some(800)]));
}

#[test]
fn a_loss_that_arrives_after_its_retry_is_no_loss() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    record.store(
        [page("/earlier", 0), page("/retried", 20)]
            .iter()
            .map(entry_of),
    );
    let abandoned = ["/earlier", "/retried"].map(|path| Decision {
        ending: Ending::Abandoned,
        delivery: Delivery::None,
        ..page(path, 10)
    });
    stream.append(1, 1, &batch_of(&abandoned));
    stream.append(2, 1, &batch_of(&[page("/earlier", 5)]));
    stream.read_into(&mut record);
    let lost = Filter {
        lost: true,
        ..Filter::default()
    };
    assert_eq!(paths(&record, lost), ["/earlier"]);
}

#[test]
fn old_news_of_a_robots_txt_is_no_change_back_to_it() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    for (number, (time, digest)) in (1..).zip([(0, 1), (90, 3), (10, 1), (20, 2), (30, 3), (99, 3)])
    {
        let batch = Batch {
            sightings: vec![sighting(time, digest)],
            ..Batch::default()
        };
        stream.append(1, number, &batch);
    }
    stream.read_into(&mut record);
    let mut versions = record.reader().versions("a.test", None).unwrap();
    versions.sort_by_key(|version| version.first_seen);
    let first_seen =
        |version: &crate::record::Version| (version.digest, version.first_seen - START);
    let found: Vec<_> = versions.iter().map(first_seen).collect();
    assert_eq!(found, [(1, 0), (2, 20), (3, 30)]);
}

#[test]
fn the_last_run_is_this_records_own_if_it_has_one() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    let of_run = |run: &str| Decision {
        run: Some(run.into()),
        ..page("/", 0)
    };
    let last = |record: &Fixture| {
        let filter = Filter {
            run: Some("last".into()),
            ..Filter::default()
        };
        let resolved = record.reader().resolve_run(filter).unwrap();
        resolved.unwrap().run.unwrap()
    };
    stream.append(1, 1, &batch_of(&[of_run("theirs")]));
    stream.read_into(&mut record);
    assert_eq!(last(&record), "theirs");
    record.store([entry_of(&of_run("ours"))]);
    stream.append(2, 1, &batch_of(&[of_run("newer")]));
    stream.read_into(&mut record);
    assert_eq!(last(&record), "ours");
}

#[test]
fn a_record_of_refusals_takes_only_those_of_the_others() {
    let (mut record, mut stream) = (Fixture::new(), Stream::default());
    let refused = Decision {
        ending: Ending::Refused(Some(403), Reason::RobotsDisallow.because("")),
        ..page("/refused", 1)
    };
    stream.append(1, 1, &batch_of(&[page("/allowed", 0), refused]));
    let excerpt = stream.excerpt(&record.db);
    import::store(&mut record.db, &excerpt, Kept::Refused, START).unwrap();
    assert_eq!(paths(&record, Filter::default()), ["/refused"]);
}

#[test]
fn a_stand_in_comes_once_after_silence_and_gives_way_to_what_became_of_its_write() {
    for is_written_again in [false, true] {
        let (mut record, mut stream) = (Fixture::new(), Stream::default());
        let mut slow = page("/slow", 1000);
        (slow.ending, slow.delivery) = (Ending::Abandoned, Delivery::None);
        let mut batch = batch_of(&[page("/first", 0)]);
        batch.open_requests.process = Some(7);
        let open = OpenRequest::new(&slow, START + 1400);
        batch.open_requests.opened.insert(key_of(&slow), open);
        stream.append(7, 1, &batch).shift = 50;
        stream.read_into(&mut record);
        let summary = |record: &Fixture| -> Vec<_> {
            let rows = record.rows(&Filter::default()).into_iter().skip(1);
            rows.map(|row| (row.is_answer_unknown(), row.at() - START, row.gap_ms))
                .collect()
        };
        open_requests::give_up(&mut record.db, START + 9000).unwrap();
        assert_eq!(summary(&record), []);
        for _ in 0..2 {
            open_requests::give_up(&mut record.db, START + 11_000).unwrap();
            assert_eq!(summary(&record), [(true, 1050, Some(1000))]);
        }

        let mut batch = Batch::default();
        batch.open_requests.close(key_of(&slow));
        let mut expected = (false, 1050, Some(1000));
        if is_written_again {
            batch.earlier_writes.push(EarlierWrite::of(entry_of(&slow)));
            slow.sent = Some(START + 13_000);
            expected = (false, 13_050, Some(12_000));
        }
        slow.ending = Ending::Allowed(Some(200));
        batch.entries.push(&entry_of(&slow));
        stream.append(7, 2, &batch).shift = 50;
        stream.read_into(&mut record);
        open_requests::give_up(&mut record.db, START + HOUR).unwrap();
        assert_eq!(summary(&record), [expected]);
        let totals = "SELECT sum(count), max(decision), min(decision) FROM totals";
        let totals: (i64, String, String) = record
            .db
            .query_row(totals, [], |row| row.try_into())
            .unwrap();
        assert_eq!(totals, (2, "allowed".into(), "allowed".into()));
    }
}
