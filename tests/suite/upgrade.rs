//! What release 0.1.0 stored opens whole. `tests/fixtures/README.md` describes the files.

use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::Connection;
use serde_json::Value;

use crate::harness::*;

const EVER: [&str; 2] = ["--since", "2001-01-01"];
const PACED_HOSTS: [&str; 4] = ["slow.test", "www.calm.test", "busy.test", "www.full.test"];

/// A home with the release's record, of which nothing is ever old enough to be pruned.
pub fn home_with_released_record(settings: &str) -> Home {
    let home = Home::new(settings);
    home.write("state/record.db", include_bytes!("../fixtures/record-1.db"));
    let file = Connection::open(home.path("state/record.db")).unwrap();
    file.execute("UPDATE limits SET keep_ms = keep_ms * 100", [])
        .unwrap();
    home
}

/// A home with the release's pace store, as if it had just been written. Its hosts lead to `site`.
pub fn home_with_released_pace(site: &Site, settings: &str) -> Home {
    let address = format!("127.0.0.1:{}", site.port);
    let routes = PACED_HOSTS.map(|host| format!("network.resolve.'{host}:80' = '{address}'\n"));
    let home = Home::new(&(routes.concat() + settings));
    home.write("state/pace.db", include_bytes!("../fixtures/pace-1.db"));
    let file = Connection::open(home.path("state/pace.db")).unwrap();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    file.execute("UPDATE clock SET wall = ?", [now.as_nanos() as i64])
        .unwrap();
    let move_copies =
        "UPDATE robots SET origin = substr(origin, 1, instr(origin, ' at ') + 3) || ?";
    file.execute(move_copies, [address]).unwrap();
    home
}

fn serve(home: Home) -> Proxy {
    let command = home.crawlgate(&["serve"]);
    Proxy::start_as(home, command)
}

/// Later releases may add fields, but must keep each one that `released` has.
#[track_caller]
fn assert_keeps(today: &Value, released: &Value) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, value) in released {
                assert!(today.contains_key(name), "{name} is missing from {today:?}");
                assert_keeps(&today[name], value);
            }
        }
        (Value::Array(today), Value::Array(released)) => {
            assert_eq!(today.len(), released.len(), "{today:?}");
            for (today, released) in today.iter().zip(released) {
                assert_keeps(today, released);
            }
        }
        _ => assert_eq!(today, released),
    }
}

fn assert_has_the_released_history(home: &Home) {
    let shown = |command, filters: &[&str]| {
        let arguments = [&[command, "--format", "json"], &EVER[..], filters].concat();
        home.call(&arguments).ok().to_owned()
    };
    let released = json_lines(include_str!("../fixtures/record-1.log.jsonl"));
    for (filters, rows) in [
        (&[][..], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9][..]),
        (&["--refused"], &[1, 6, 7]),
        (&["--lost"], &[2, 5, 9]),
        (&["--run", "last"], &[8, 9]),
        (&["--host", "own.test"], &[3]),
    ] {
        let expected = rows.iter().map(|&row| released[row].clone()).collect();
        assert_keeps(&json_lines(&shown("log", filters)).into(), &expected);
    }
    let [today, released] = [
        &*shown("report", &[]),
        include_str!("../fixtures/record-1.report.json"),
    ]
    .map(|text| serde_json::from_str(text).unwrap());
    assert_keeps(&today, &released);
}

#[test]
fn a_released_record_reads_the_same_before_and_after_it_is_opened_for_writing() {
    let home = home_with_released_record("");
    assert_has_the_released_history(&home);
    let proxy = serve(home);
    eventually("the record to be opened", || {
        let metrics = proxy.admin("/metrics", &[]).text();
        let mut lines = metrics.lines();
        let bytes = lines.find_map(|line| line.strip_prefix("crawlgate_record_bytes "));
        (bytes.unwrap() != "0").then_some(())
    });
    assert_has_the_released_history(&proxy.home);
    let page = proxy.admin("/hosts/shop.test", &[]).text();
    assert!(page.contains("added &quot;Disallow: /cart&quot;"), "{page}");
}

#[test]
fn a_released_record_takes_new_decisions_and_its_losses_can_be_made_good() {
    let site = Site::http("shop.test", "");
    let route = format!("network.resolve.'shop.test:80' = '127.0.0.1:{}'", site.port);
    let proxy = serve(home_with_released_record(&route));
    let answer = proxy.connect().get("http://shop.test/broken");
    assert_eq!(answer.outcome(), "200");
    assert_eq!(proxy.home.recorded(11, &EVER).len(), 11);
    let filters = [&EVER[..], &["--lost", "--client", "127.0.0.1"]].concat();
    let lost = proxy.home.recorded(0, &filters);
    assert_eq!(lost.len(), 1, "{lost:?}");
    assert_eq!(lost[0]["url"], "http://shop.test/stalled");
}

#[test]
fn the_gaps_pauses_and_rules_in_a_released_pace_store_hold() {
    let site = Site::http("a.test", "");
    site.on("/robots.txt", [reply(500, &[], "")]);
    let proxy = serve(home_with_released_pace(&site, "pace.delay = '10ms'"));
    for host in PACED_HOSTS {
        let get = |path| proxy.connect().get(&format!("http://{host}{path}"));
        assert_eq!(get("/private/").outcome(), "robots-disallow", "{host}");
        let early = get("/");
        assert_eq!(early.outcome(), "wait-too-long", "{host}");
        let seconds: u32 = early.header("retry-after").unwrap().parse().unwrap();
        assert!((3000..=3600).contains(&seconds), "{host}: {seconds}");
    }
    assert!(site.pages().is_empty());
}

#[test]
fn a_released_copy_of_robots_txt_gives_way_to_what_a_name_is_served_itself() {
    let site = Site::http("a.test", "User-agent: *\nDisallow: /");
    let proxy = serve(home_with_released_pace(&site, ""));
    let answer = proxy.connect().get("http://slow.test/");
    assert_eq!(answer.outcome(), "robots-disallow");
}

/// `MIGRATED_DECISIONS=5000000` is its long form, which the benchmark `record` also times.
#[test]
fn a_large_released_record_is_whole_while_it_migrates_and_requests_flow() {
    let count = setting("MIGRATED_DECISIONS", 70_000) as i64;
    let home = home_with_released_record("log.max_size = '9GiB'");
    let file = Connection::open(home.path("state/record.db")).unwrap();
    let start = jiff::Timestamp::now().as_millisecond() - 86_400_000;
    file.execute_batch(&format!(
        "INSERT INTO decisions (id, time, client, method, host, decision, status, wait_ms, lacks_contact)
            SELECT 100 + value, {start} + value * 9, 'old', 'GET', 'old.test', 'allowed', 200 + value % 2, 0, 0
            FROM (WITH RECURSIVE numbers (value) AS (SELECT 1 UNION ALL SELECT value + 1 FROM numbers LIMIT {count})
                SELECT value FROM numbers);
        INSERT INTO totals SELECT time / 3600000, host, client, decision, '', count(*), 0, 0, 0, NULL, NULL, NULL, min(id), max(id)
            FROM decisions WHERE id > 100 GROUP BY 1;
        UPDATE next_id SET id = 101 + {count};"
    ))
    .unwrap();
    let assert_is_whole = |home: &Home| {
        let report = home.call(&["report", "--host", "old.test", "--format", "json"]);
        let report: Value = serde_json::from_str(report.ok()).unwrap();
        assert_eq!(report["hosts"][0]["requests"], count);
        let statuses = serde_json::json!({"200": count / 2, "201": count - count / 2});
        assert_eq!(report["hosts"][0]["statuses"], statuses);
    };

    // With the lock held here, the migration cannot even begin.
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (proxy, site) = (serve(home), Site::http("new.test", ""));
    assert_eq!(proxy.get(&site, "/").outcome(), "200");
    file.execute_batch("COMMIT").unwrap();
    let mut requests = 1;
    loop {
        assert_is_whole(&proxy.home);
        assert_eq!(proxy.get(&site, "/").outcome(), "200");
        requests += 1;
        if !file
            .prepare("SELECT 1 FROM unsummed")
            .unwrap()
            .exists([])
            .unwrap()
        {
            break;
        }
    }
    assert_is_whole(&proxy.home);
    let new = proxy.home.recorded(requests, &["--host", "new.test"]);
    assert_eq!(new.len(), requests);
    let old = proxy
        .home
        .call(&["log", "--since", "2d", "--host", "old.test"]);
    assert_eq!(old.ok().lines().count() as i64, count);
    assert!(old.ok().lines().is_sorted());
}
