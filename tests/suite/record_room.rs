//! The record when it is short of room, or shared by a crowd.

use std::fs;

use serde_json::Value;

use crate::harness::*;

/// Makes so many decisions of 4 kB each, which need no turn.
fn refuse(proxy: &Proxy, site: &Site, count: usize) {
    let mut wire = proxy.connect();
    let url = site.url(&format!("/private/{}", "x".repeat(4000)));
    for _ in 0..count {
        assert_eq!(wire.get(&url).outcome(), "robots-disallow");
    }
}

fn report(ended: Ended) -> Value {
    json_lines(ended.ok()).remove(0)
}

#[cfg(unix)]
#[test]
fn lowering_max_size_gives_the_disk_back() {
    let (proxy, site) = (Proxy::start(""), Site::http("a.test", PRIVATE));
    let taken = || -> u64 {
        let size = |name| fs::metadata(proxy.home.path(name)).map_or(0, |file| file.len());
        size("state/record.db") + size("state/record.db-wal")
    };
    refuse(&proxy, &site, 1000);
    proxy.home.recorded(1000, &[]);
    assert!(taken() > 4 << 20);
    proxy.reload("log.max_size = '1MiB'");
    eventually("the files to shrink", || {
        (taken() < 1200 << 10).then_some(())
    });
    assert!(proxy.home.recorded(0, &[]).len() > 100);
}

#[cfg(unix)]
#[test]
fn a_crowd_of_runs_that_end_together_drops_nothing() {
    let (home, site) = (Home::new(""), Site::http("a.test", PRIVATE));
    let jobs = Vec::from_iter((0..20).map(|_| Job::start(&home, &[])));
    std::thread::scope(|scope| {
        for job in jobs {
            let url = site.url("/private/x");
            scope.spawn(move || {
                assert_eq!(job.connect().get(&url).outcome(), "robots-disallow");
                job.end().ok();
            });
        }
    });
    let report = report(home.call(&["report", "--format", "json"]));
    assert_eq!(report["hosts"][0]["refused"], 20);
    assert_eq!(report["dropped"], 0);
}

#[cfg(target_os = "linux")]
mod on_a_small_disk {
    use std::path::PathBuf;
    use std::process::Command;

    use super::*;

    const SIZE: u64 = 16 << 20;

    /// A disk of its own, which lasts as long as this process does.
    struct Disk {
        holder: Running,
        home: Home,
    }

    impl Disk {
        fn new() -> Self {
            let home = Home::new("");
            let script = format!(
                "mkdir disk && mount -t tmpfs -o size={SIZE} small disk && touch ready && exec sleep 300"
            );
            let holder =
                Running::start(home.program("unshare").args(["-Urm", "sh", "-c", &script]));
            eventually("the disk", || home.path("ready").exists().then_some(()));
            Self { holder, home }
        }

        /// Where it is for processes outside of its namespace.
        fn path(&self) -> PathBuf {
            let inside = self.home.path("disk");
            format!("/proc/{}/root{}", self.holder.0.id(), inside.display()).into()
        }

        fn free(&self) -> u64 {
            let disk = nix::sys::statvfs::statvfs(&self.path()).unwrap();
            disk.blocks_available() * disk.fragment_size()
        }

        fn crawlgate(&self, home: &Home, args: &[&str]) -> Command {
            let mut command = home.program("nsenter");
            let holder = self.holder.0.id().to_string();
            command.args(["-t", &holder, "-U", "-m", "--preserve-credentials", BINARY]);
            command
                .args(args)
                .env("CRAWLGATE_CONFIG", home.path("crawlgate.toml"));
            command.env("CRAWLGATE_STATE_DIR", self.home.path("disk/state"));
            command
        }

        fn serve(&self) -> Proxy {
            let home = Home::new("");
            let serve = self.crawlgate(&home, &["serve"]);
            Proxy::start_as(home, serve)
        }

        fn report(&self) -> Value {
            report(finish(
                &mut self.crawlgate(&self.home, &["report", "--format", "json"]),
            ))
        }

        /// Does what another program might.
        fn fill(&self) {
            let mut file = fs::File::options();
            let mut file = file
                .append(true)
                .create(true)
                .open(self.path().join("other"))
                .unwrap();
            assert!(std::io::copy(&mut std::io::repeat(0), &mut file).is_err());
        }
    }

    fn stop(mut proxy: Proxy) {
        proxy.process.signal("TERM");
        assert_eq!(proxy.process.exit_code(), Some(0));
    }

    #[test]
    #[ignore = "needs user namespaces"]
    fn the_record_gives_way_so_that_pacing_goes_on_and_serve_restarts() {
        let (disk, site) = (Disk::new(), Site::http("a.test", PRIVATE));
        let proxy = disk.serve();
        // More than the disk holds.
        for _ in 0..40 {
            refuse(&proxy, &site, 100);
            assert_eq!(proxy.get(&site, "/").outcome(), "200");
            assert!(disk.free() > SIZE / 16, "{} bytes are free", disk.free());
            std::thread::sleep(ms(100));
        }
        proxy.wait_for_log("is nearly full, so its oldest decisions are deleted");
        stop(proxy);
        assert!(disk.report()["hosts"][0]["refused"].as_i64() > Some(500));
        assert_eq!(disk.serve().get(&site, "/").outcome(), "200");
    }

    #[test]
    #[ignore = "needs user namespaces"]
    fn report_counts_what_was_dropped_while_the_disk_is_still_full() {
        let (disk, site) = (Disk::new(), Site::http("a.test", PRIVATE));
        let proxy = disk.serve();
        refuse(&proxy, &site, 1);
        let stored = || disk.report()["hosts"][0]["refused"].as_i64();
        eventually("the first decision", stored);
        disk.fill();
        refuse(&proxy, &site, 1000);
        let dropped = || disk.report()["dropped"].as_i64().filter(|&count| count > 0);
        eventually("a count while the proxy runs", dropped);
        stop(proxy);
        disk.fill();
        assert_eq!((stored(), dropped()), (Some(1), Some(1000)));
    }
}
