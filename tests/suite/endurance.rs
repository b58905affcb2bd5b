//! Hostile peers and a failing machine, with the process under a cap on its memory.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::net::TcpListener;
use std::ops::Deref;
use std::{fs, thread};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::harness::*;

const DELAYED: &str = "User-agent: *\nDisallow: /private/\nCrawl-delay: 0.3\n";

/// Stacks and the allocator's reserves count against `ulimit -d`, though they take no memory.
const RESERVED_MEGABYTES: u64 = 512;

struct Capped {
    proxy: Proxy,
    megabytes: u64,
}

impl Deref for Capped {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

/// An allocation far past the cap fails, which ends the process. The exact peak is checked later.
fn capped(megabytes: u64, prelude: &str, settings: &str) -> Capped {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let kibibytes = (megabytes + RESERVED_MEGABYTES) * 1024;
    let line = format!("export TOKIO_WORKER_THREADS=2; ulimit -d {kibibytes}; {prelude}");
    Capped {
        proxy: Proxy::start_after(&line, settings),
        megabytes,
    }
}

#[track_caller]
fn assert_enforcing(proxy: &Capped, site: &Site) {
    assert_eq!(
        proxy.outcomes(site, ["/a", "/private/a"]),
        ["200", "robots-disallow"]
    );
    let peak = proxy.process.bytes("VmHWM") / 1_000_000;
    println!("at most {peak} MB");
    assert!(peak <= proxy.megabytes, "it took {peak} MB");
}

#[test]
fn a_thousand_unfinished_heads_hold_up_nobody() {
    let proxy = capped(300, "exec", "");
    let start_a_head = |_| {
        let mut wire = proxy.connect();
        wire.write(format!(
            "GET http://a.test/ HTTP/1.1\r\nX-Slow: {}",
            "x".repeat(60_000)
        ))
        .unwrap();
        wire
    };
    let _slow: Vec<_> = (0..1000).map(start_a_head).collect();
    settle();
    assert_enforcing(&proxy, &Site::https("a.test", PRIVATE));
}

#[test]
fn hundreds_of_endless_or_inflating_robots_txt_at_once_still_give_their_rules() {
    let text = [PRIVATE.as_bytes(), &vec![b'#'; 3 << 20]].concat();
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    packer.write_all(&text).unwrap();
    let bomb = vec![reply(200, &[], packer.finish().unwrap())];
    let endless = vec![
        raw("HTTP/1.1 200 OK\r\n\r\n"),
        raw(PRIVATE),
        Step::Repeat(vec![b'#'; 65_536]),
    ];
    for script in [bomb, endless] {
        let (proxy, site) = (
            capped(1024, "exec", "robots.timeout = '10m'"),
            Site::http("a.test", ""),
        );
        site.on("/robots.txt", script);
        let ask = |n| {
            let mut wire = proxy.connect();
            wire.send(
                &format!("GET http://h{n}.test:{}/private/a", site.port),
                &[],
            );
            wire.wait_up_to(20 * PATIENCE);
            wire
        };
        for mut wire in (0..600).map(ask).collect::<Vec<_>>() {
            assert_eq!(wire.response().outcome(), "robots-disallow");
        }
        assert_enforcing(&proxy, &site);
    }
}

#[test]
fn five_gigabytes_go_up_and_come_down_in_constant_memory() {
    const MEGABYTES: usize = 5000;
    let length = format!("Content-Length: {MEGABYTES}000000");
    // Each megabyte starts elsewhere in a pattern whose period is a prime.
    let pattern: Vec<u8> = (0..1_000_000 + MEGABYTES)
        .map(|at| (at % 251) as u8)
        .collect();
    let megabytes = || pattern.windows(1_000_000).take(MEGABYTES);
    let pour = |wire: &mut Wire| megabytes().for_each(|bytes| wire.write(bytes).unwrap());
    let drain = |wire: &mut Wire| {
        assert!(megabytes().all(|bytes| wire.take(bytes.len()).unwrap() == bytes))
    };
    let proxy = capped(
        80,
        "exec",
        "hosts = [{match = 'big.test', action = 'exempt', reason = 'ours'}]",
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://big.test:{}/", listener.local_addr().unwrap().port());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut site = Wire::new(listener.accept().unwrap().0);
            site.head().unwrap();
            drain(&mut site);
            site.write(format!("HTTP/1.1 200 OK\r\n{length}\r\n\r\n"))
                .unwrap();
            pour(&mut site);
        });
        let mut client = proxy.connect();
        pour(client.send(&format!("PUT {url}"), &[&length]));
        assert_eq!(client.head().unwrap().outcome(), "200");
        drain(&mut client);
    });
    assert_enforcing(&proxy, &Site::http("a.test", PRIVATE));
}

#[test]
fn a_crowd_past_max_connections_takes_no_more_than_its_share() {
    let proxy = capped(80, "exec", "network.max_connections = 100");
    let (site, files) = (Site::http("a.test", PRIVATE), proxy.process.open_files());
    let mut first = proxy.connect();
    let crowd: Vec<_> = (0..2000).map(|_| proxy.connect()).collect();
    settle();
    assert_eq!(first.get(&site.url("/a")).outcome(), "200");
    assert!(proxy.process.open_files() < files + 100 + 256 + 20);
    drop(crowd);
    eventually("room", || {
        (proxy.process.open_files() < files + 20).then_some(())
    });
    assert_enforcing(&proxy, &site);
}

#[test]
fn with_no_file_descriptors_left_nothing_slips_through_and_it_passes() {
    let proxy = capped(80, "ulimit -n 64; exec", "robots.error_ttl = '100ms'");
    // Opening the record and the store takes descriptors for a moment, which would then come free.
    assert_enforcing(&proxy, &Site::http("b.test", PRIVATE));
    proxy.home.recorded(2, &[]);
    let (site, mut first) = (Site::http("a.test", PRIVATE), proxy.connect());
    let crowd: Vec<_> = (0..80).map(|_| proxy.connect()).collect();
    proxy.wait_for_log("cannot accept connections");
    settle();
    let refusal = first.get(&site.url("/private/a"));
    assert!(
        refusal.text().contains("Too many open files"),
        "{refusal:?}"
    );
    drop(crowd);
    settle();
    assert_enforcing(&proxy, &site);
    assert_eq!(site.paths(), ["/a"]);
    proxy.home.recorded(5, &[]);
}

#[test]
fn idle_connections_to_sites_leave_file_descriptors_for_new_ones() {
    let (proxy, site) = (
        capped(80, "ulimit -n 128; exec", ""),
        Site::http("a.test", ""),
    );
    let mut wire = proxy.connect();
    for n in 0..200 {
        assert_eq!(
            wire.get(&format!("http://h{n}.test:{}/", site.port))
                .outcome(),
            "200"
        );
    }
}

#[test]
fn a_stderr_that_nobody_reads_takes_bounded_memory_and_does_not_hold_up_the_exit() {
    // Only the first line is read, since it names the port. The proxy itself keeps the pipe open.
    let clogged = "mkfifo pipe; head -n 1 pipe >&2 & exec 2<>pipe; exec";
    let (mut proxy, site) = (
        capped(80, clogged, "log.record = 'off'"),
        Site::http("a.test", PRIVATE),
    );
    let (mut wire, long) = (
        proxy.connect(),
        site.url(&format!("/private/{}", "x".repeat(60_000))),
    );

    assert!((0..1500).all(|_| wire.get(&long).outcome() == "robots-disallow"));
    assert_enforcing(&proxy, &site);
    proxy.process.signal("TERM");
    assert_eq!(proxy.proxy.process.exit_code(), Some(0));
}

#[test]
#[ignore = "needs unshare, and user namespaces"]
fn on_a_full_disk_paced_requests_are_refused_until_there_is_room_and_no_decision_is_lost() {
    let small_disk = "mkdir state; exec unshare -rm sh -c 'mount -t tmpfs -o size=2m none state && exec \"$@\"' sh";
    let (proxy, site) = (capped(80, small_disk, ""), Site::http("a.test", DELAYED));
    assert_enforcing(&proxy, &site);
    let filler = format!("/proc/{}/cwd/state/filler", proxy.process.0.id());
    assert!(fs::write(&filler, vec![0; 2 << 20]).is_err());

    // A turn may still fit in a block that the store's files already have.
    let passed = (0..10)
        .position(|_| proxy.get(&site, "/b").outcome() == "pace-store-down")
        .expect("a refusal");
    assert_eq!(proxy.outcomes(&site, ["/private/b"]), ["robots-disallow"]);
    proxy.wait_for_log("Requests are still checked and paced");
    fs::remove_file(&filler).unwrap();
    proxy.wait_for_log("the pace store is back");
    assert_enforcing(&proxy, &site);
    assert_paced(site.pages(), ms(300), 2 + passed);
    let all_stored = format!("\ncrawlgate_record_stored_total {}\n", 6 + passed);
    eventually("every decision", || {
        proxy
            .admin("/metrics", &[])
            .text()
            .contains(&all_stored)
            .then_some(())
    });
}

#[test]
fn a_limit_on_the_size_of_files_is_like_a_full_disk() {
    let (proxy, site) = (
        capped(80, "ulimit -f 1000; exec", ""),
        Site::http("a.test", ""),
    );
    site.on(
        "/robots.txt",
        [ok(&[PRIVATE, &"#".repeat(2_000_000)].concat())],
    );
    assert_enforcing(&proxy, &site);
    proxy.wait_for_log("Requests are still checked and paced");
    assert_enforcing(&proxy, &site);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_jumps_shortens_no_gap_and_freezes_no_host() {
    let library = libfaketime();
    let faked = format!(
        "echo +0 >offset; FAKETIME_TIMESTAMP_FILE=offset FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1 LD_PRELOAD={library} exec"
    );

    let (proxy, site) = (capped(80, &faked, ""), Site::http("a.test", DELAYED));
    let offsets = ["+0", "+400d", "-400d", "+1h", "+0"];
    for offset in offsets {
        proxy.home.write("offset.new", offset);
        fs::rename(proxy.home.path("offset.new"), proxy.home.path("offset")).unwrap();
        assert_enforcing(&proxy, &site);
        assert_enforcing(&proxy, &site);
    }
    assert_paced(site.pages(), ms(300), 2 * offsets.len());
    let decisions = proxy.home.recorded(4 * offsets.len(), &["--since", "500d"]);
    let years: std::collections::BTreeSet<_> = decisions
        .iter()
        .map(|it| &it["time"].as_str().unwrap()[..4])
        .collect();
    assert!(years.len() >= 3, "the clock did not jump");
}

#[test]
fn uploads_that_were_read_ahead_and_sent_leave_room_to_notice_a_disconnect() {
    let (proxy, streams) = (Proxy::start(""), Site::http("a.test", ""));
    let head = raw("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n");
    streams
        .on("/robots.txt", [Step::Sleep(ms(3000)), ok("")])
        .on("/", [head, Gate::default().step()]);
    // Together they pass the budget for reading ahead.
    let mut open: Vec<_> = (0..260)
        .map(|_| proxy.send("PUT", &streams, "/", &["Content-Length: 1048576"]))
        .collect();
    open.iter_mut()
        .for_each(|wire| wire.write(vec![b'x'; 1 << 20]).unwrap());
    open.iter_mut()
        .for_each(|wire| assert_eq!(wire.head().unwrap().outcome(), "200"));

    let site = Site::http("b.test", "");
    let _busy = proxy.occupy(&site);
    let mut leaving = proxy.send("PUT", &site, "/", &["Content-Length: 2"]);
    leaving.write("hi").unwrap();
    leaving.leave();
    proxy.wait_for_log("abandoned");
}
