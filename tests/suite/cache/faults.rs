//! Whatever happens to the cache's files costs a fetch, and never a wrong or partial body.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use super::{LASTING, ON, json, noise, page, status};
use crate::harness::*;

const INDEX: &str = "state/cache/current/index.db";

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .map(|found| found.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Keeps a page, and lets the tidying that the first copy starts open the index, which makes its folders.
fn keep_first(proxy: &Proxy, site: &Site, path: &str) {
    proxy.get(site, path);
    settle();
}

/// A proxy on the state of another.
fn beside(proxy: &Proxy) -> Proxy {
    let state = toml::Value::from(proxy.home.path("state").to_str().unwrap());
    Proxy::start(&format!("{ON}state_dir = {state}\npace.store = 'memory'"))
}

/// Keeps a page, does the damage, and shows that the page costs one fetch and is then kept again.
fn assert_costs_one_fetch(what: &str, is_running: bool, damage: impl Fn(&Home)) {
    let mut first = Proxy::start(ON);
    let site = Site::http("a.test", "");
    let body = noise(300_000);
    keep_first(&first, site.on("/", [page(&body)]), "/");
    if !is_running {
        first.process.0.kill().unwrap();
        first.process.exit_code();
    }
    damage(&first.home);
    let second = (!is_running).then(|| beside(&first));
    for expected in ["crawlgate; fwd=miss", "crawlgate; hit"] {
        let response = second.as_ref().unwrap_or(&first).get(&site, "/");
        assert!(response.body == body, "{what}");
        assert_eq!(status(&response), expected, "{what}");
    }
    assert_eq!(json(&first.home, "cache")["entries"], 1, "{what}");
}

fn change_files(folder: PathBuf, change: impl Fn(&mut Vec<u8>)) {
    for path in files_under(&folder) {
        let mut content = fs::read(&path).unwrap();
        change(&mut content);
        fs::write(path, content).unwrap();
    }
}

#[test]
fn a_damaged_body_costs_a_fetch() {
    let bodies = |home: &Home| home.path("state/cache/current/bodies");
    assert_costs_one_fetch("cut", true, |home| {
        change_files(bodies(home), |content| content.truncate(1000));
    });
    assert_costs_one_fetch("a bit of its end", true, |home| {
        change_files(bodies(home), |content| {
            if let Some(last) = content.last_mut() {
                *last ^= 1;
            }
        });
    });
}

#[test]
fn a_damaged_index_costs_a_fetch() {
    assert_costs_one_fetch("noise", false, |home| {
        change_files(home.path("state/cache"), |content| {
            *content = noise(content.len())
        });
    });
    assert_costs_one_fetch("empty", false, |home| home.write(INDEX, ""));
    assert_costs_one_fetch("cleared", false, |home| {
        change_files(home.path("state/cache"), |content| content.fill(7));
        let said = home.call(&["cache", "clear", "b.test"]);
        assert!(said.ok().starts_with("Dropped the whole cache"));
    });
}

/// SQLite has no checksums, so a changed byte may leave a file that it finds sound.
#[cfg(unix)]
#[test]
fn an_index_that_is_sound_but_wrong_does_not_keep_the_cache_from_working() {
    for change in [
        "ALTER TABLE copies RENAME seal TO seam",
        "ALTER TABLE totals RENAME TO totems",
        "UPDATE totals SET bytes = 1 << 60",
        "DELETE FROM totals",
    ] {
        let proxy = Proxy::start(ON);
        let site = Site::http("a.test", "");
        site.on(ANY_PAGE, [page("kept")]);
        let damage = || {
            let index = rusqlite::Connection::open(proxy.home.path(INDEX)).unwrap();
            index.execute_batch(change).unwrap();
        };
        keep_first(&proxy, &site, "/");
        damage();
        let answers = [(); 3].map(|()| proxy.get(&site, "/other"));
        assert_eq!(answers.each_ref().map(Message::text), ["kept"; 3]);
        assert_eq!(status(&answers[2]), "crawlgate; hit", "{change}");
        damage();
        proxy.home.call(&["cache", "clear"]).ok();
    }
}

#[cfg(unix)]
#[test]
fn clearing_or_deleting_it_under_a_running_proxy_costs_a_fetch() {
    assert_costs_one_fetch("clear", true, |home| {
        assert!(
            home.call(&["cache", "clear"])
                .ok()
                .starts_with("Dropped 1 page (")
        );
        assert_eq!(files_under(&home.path("state/cache")), [] as [PathBuf; 0]);
    });
    assert_costs_one_fetch("clear one host", true, |home| {
        assert_eq!(
            home.call(&["cache", "clear", "b.test"]).ok(),
            "Dropped 0 pages (0 B).\n"
        );
        home.call(&["cache", "clear", "A.test"]).ok();
    });
    assert_costs_one_fetch("one host, with no index", true, |home| {
        fs::remove_file(home.path(INDEX)).unwrap();
        home.call(&["cache", "clear", "a.test"]).ok();
    });
    assert_costs_one_fetch("the folders in it", true, |home| {
        for name in ["bodies", "incoming"] {
            fs::remove_dir_all(home.path("state/cache/current").join(name)).unwrap();
        }
    });
    assert_costs_one_fetch("the folder", true, |home| {
        fs::remove_dir_all(home.path("state/cache")).unwrap();
    });
}

#[cfg(unix)]
#[test]
fn a_running_proxy_starts_afresh_at_its_first_miss_after_the_index_is_deleted() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    keep_first(&proxy, site.on(ANY_PAGE, [page("kept")]), "/old");
    fs::remove_file(proxy.home.path(INDEX)).unwrap();
    for path in ["/new", "/old", "/new", "/old"] {
        assert_eq!(proxy.get(&site, path).text(), "kept");
    }
    assert_eq!(site.paths(), ["/old", "/new", "/old"]);
    assert_eq!(json(&proxy.home, "cache")["entries"], 2);
}

#[test]
fn a_body_that_ends_with_its_tls_connection_is_kept_only_after_close_notify() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::https("a.test", "");
    site.port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        // The first answer is robots.txt.
        for (body, is_whole) in [("", true), ("half", false), ("whole", true)] {
            let tls = rustls::ServerConnection::new(SITE_ROOT.server("a.test")).unwrap();
            let mut stream = rustls::StreamOwned::new(tls, listener.accept().unwrap().0);
            let mut lines = BufReader::new(&mut stream).lines();
            lines.find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\n{LASTING}\r\n\r\n{body}").unwrap();
            if is_whole {
                stream.conn.send_close_notify();
            }
            stream.flush().unwrap();
        }
    });
    let proxy = Proxy::start(ON);
    let texts = [(); 3].map(|()| proxy.get(&site, "/").text());
    assert_eq!(texts, ["half", "whole", "whole"]);
}

#[test]
fn a_kill_in_the_middle_of_a_fill_leaves_no_copy() {
    let mut proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    let head = "HTTP/1.1 200 OK\r\nCache-Control: max-age=600\r\nContent-Length: 400000\r\n\r\n";
    site.on(
        "/",
        [raw(head), raw(noise(200_000)), Gate::default().step()],
    );
    site.then("/", [page("whole")]);
    let mut wire = proxy.start_get(&site, "/");
    wire.head().unwrap();
    wire.take(200_000).unwrap();
    proxy.process.0.kill().unwrap();
    proxy.process.exit_code();
    assert!(!files_under(&proxy.home.path("state/cache/current/incoming")).is_empty());
    assert_eq!(beside(&proxy).get(&site, "/").text(), "whole");
}

#[test]
fn a_write_drops_its_copy_while_another_process_keeps_the_index_locked() {
    let proxy = Proxy::start(ON);
    let site = Site::http("a.test", "");
    site.on("/", [page("before")]).then("/", [page("after")]);
    proxy.get(&site, "/");
    let other = rusqlite::Connection::open(proxy.home.path(INDEX)).unwrap();
    other.busy_timeout(PATIENCE).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(status(&proxy.get(&site, "/")), "crawlgate; hit");
    proxy.send("DELETE", &site, "/", &[]).response();
    assert_eq!(proxy.get(&site, "/").text(), "after");
    proxy.wait_for_log("another process keeps it locked");
}

#[test]
fn a_newer_format_is_left_untouched() {
    let proxy = Proxy::start(ON);
    proxy.home.write(INDEX, "");
    let newer = rusqlite::Connection::open(proxy.home.path(INDEX)).unwrap();
    newer.execute_batch("PRAGMA user_version = 2").unwrap();
    let before = fs::read(proxy.home.path(INDEX)).unwrap();
    let site = Site::http("a.test", "");
    assert_eq!(
        proxy.outcomes(site.on("/", [page("a")]), ["/"; 2]),
        ["200"; 2]
    );
    proxy.wait_for_log("a newer crawlgate");
    for command in [&["cache"][..], &["cache", "clear"]] {
        proxy
            .home
            .call(command)
            .assert_exit(2, &["a newer crawlgate"]);
    }
    assert!(fs::read(proxy.home.path(INDEX)).unwrap() == before);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs user namespaces"]
fn it_gives_way_before_the_disk_is_full() {
    let home = Home::new(&format!("{ON}pace.store = 'memory'\nlog.record = 'off'"));
    let mut command = home.program("unshare");
    let script = "mkdir state && mount -t tmpfs -o size=20m small state && exec \"$0\" serve --config crawlgate.toml";
    command.args(["-Urm", "sh", "-c", script, BINARY]);
    let proxy = Proxy::start_as(home, command);
    let site = Site::http("a.test", "");
    let body = noise(500_000);
    let get = |number: usize| {
        let path = format!("/{number}");
        let response = proxy.get(site.on(&path, [page(&body)]), &path);
        assert!(response.body == body, "{}", response.head);
        response
    };
    for number in 0..60 {
        get(number);
    }
    assert_eq!(status(&get(59)), "crawlgate; hit");

    // Another program takes all that is left.
    let state = proxy.home.path("state");
    let disk = PathBuf::from(format!(
        "/proc/{}/root{}",
        proxy.process.0.id(),
        state.display()
    ));
    let free = || {
        let disk = nix::sys::statvfs::statvfs(&disk).unwrap();
        disk.blocks_available() * disk.fragment_size()
    };
    assert!(free() > 1 << 20, "{} bytes are free", free());
    fs::write(disk.join("other"), vec![0; free() as usize]).unwrap();
    get(60);
    eventually("the cache to give way", || (free() > 1 << 20).then_some(()));
    proxy.wait_for_log("the disk is nearly full");
    // All that the cache gave back is within the reserve of so small a disk.
    fs::remove_file(disk.join("other")).unwrap();
    eventually("a page to be kept again", || {
        (status(&get(61)) == "crawlgate; hit").then_some(())
    });
}
