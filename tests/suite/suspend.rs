//! Ctrl-Z: a process that is stopped holds up only the hosts that it was fetching.
#![cfg(unix)]

use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, sleep};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use rusqlite::Connection;

use crate::harness::*;

/// A `serve` as a shell starts it: in a group of its own, and with the stop signals not ignored.
fn start_job(settings: &str) -> Proxy {
    let home = Home::new(settings);
    let mut serve = home.crawlgate(&["serve"]);
    // SAFETY: between fork and exec, this makes only system calls that are async-signal-safe.
    unsafe {
        serve.process_group(0).pre_exec(|| {
            signal(Signal::SIGTSTP, SigHandler::SigDfl)?;
            signal(Signal::SIGTTIN, SigHandler::SigDfl)?;
            Ok(())
        });
    }
    Proxy::start_as(home, serve)
}

fn pid(proxy: &Proxy) -> Pid {
    Pid::from_raw(proxy.process.0.id() as i32)
}

fn stop(proxy: &Proxy, by: Signal) {
    kill(pid(proxy), by).unwrap();
    let flags = WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG;
    eventually("the process to stop", || {
        let status = waitpid(pid(proxy), Some(flags)).unwrap();
        (status == WaitStatus::Stopped(pid(proxy), by)).then_some(())
    });
}

fn resume(proxy: &Proxy) {
    kill(pid(proxy), Signal::SIGCONT).unwrap();
}

#[test]
fn a_busy_process_stops_with_no_file_locked_and_loses_no_page() {
    let proxy = start_job("pace.delay = '1ms'\ncache.enabled = true");
    let is_over = AtomicBool::new(false);
    let files = ["pace.db", "record.db", "cache/current/index.db"];
    let files = files.map(|name| proxy.home.path("state").join(name));
    let mut locked = Vec::new();
    thread::scope(|scope| {
        for host in 0..8 {
            let site = Site::http(&format!("s{host}.test"), "");
            site.on(ANY_PAGE, [reply(200, &["Cache-Control: max-age=600"], "")]);
            let (mut wire, is_over) = (proxy.connect(), &is_over);
            scope.spawn(move || {
                for page in (0..10_000).take_while(|_| !is_over.load(SeqCst)) {
                    assert_eq!(wire.get(&site.url(&format!("/{page}"))).outcome(), "200");
                }
            });
        }
        proxy.home.recorded(20, &[]);
        let mut random = fastrand::Rng::with_seed(9309);
        for round in 0..60 {
            sleep(ms(random.u64(10..60)));
            stop(&proxy, [Signal::SIGTSTP, Signal::SIGTTIN][round % 2]);
            for file in &files {
                let db = Connection::open(file).unwrap();
                db.busy_timeout(ms(0)).unwrap();
                locked.extend(db.execute_batch("BEGIN IMMEDIATE").err().map(|_| file));
            }
            // For longer than a store may be silent.
            if round == 30 {
                sleep(ms(2500));
            }
            resume(&proxy);
        }
        is_over.store(true, SeqCst);
    });
    assert!(locked.is_empty(), "{locked:?}");
}

#[test]
fn a_stopped_process_has_left_the_lines_that_it_waited_in() {
    let (store, site) = (Store::local(), Site::http("a.test", ""));
    let settings = "pace.delay = '10ms'";
    let stopped = start_job(&format!("{}\n{settings}", store.setting()));
    let other = store.replica(settings);
    let (gate, _busy) = other.occupy(&site);
    let mut waiting = stopped.start_get(&site, "/stopped");
    let Store::Local(home) = &store else { panic!() };
    let file = Connection::open(home.path("state/pace.db")).unwrap();
    let is_in_line = || {
        let count =
            "SELECT json_array_length(ledger, '$.tickets') FROM hosts WHERE host = 'a.test'";
        file.query_row(count, [], |row| row.get(0)).unwrap()
    };
    eventually("a place in line", || Some(is_in_line()).filter(|it| *it));
    stop(&stopped, Signal::SIGTSTP);
    assert!(!is_in_line());
    gate.open();
    assert_eq!(other.outcomes(&site, ["/next"]), ["200"]);
    resume(&stopped);
    assert_eq!(waiting.response().outcome(), "200");
    assert_eq!(site.paths(), ["/busy", "/next", "/stopped"]);
}

#[test]
fn a_process_that_is_resumed_before_it_has_stopped_goes_on() {
    let (proxy, site) = (start_job("pace.delay = '1ms'"), Site::http("a.test", ""));
    let (gate, _busy) = proxy.occupy(&site);
    // The process waits for this lock to store its next renewal, and so cannot stop yet.
    let file = Connection::open(proxy.home.path("state/pace.db")).unwrap();
    file.execute_batch("BEGIN IMMEDIATE").unwrap();
    gate.open();
    settle();
    kill(pid(&proxy), Signal::SIGTSTP).unwrap();
    settle();
    resume(&proxy);
    drop(file);
    eventually("a page", || {
        (proxy.get(&site, "/").outcome() == "200").then_some(())
    });
}
