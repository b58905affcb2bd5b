//! `crawlgate run`, with the test itself as the command's HTTP client.
#![cfg(unix)]

mod watching;

use std::fs::File;
use std::process::Stdio;

use crate::harness::*;

fn sh(home: &Home, flags: &[&str], script: &str) -> Ended {
    home.call(&[&["run"], flags, &["--", "sh", "-c", script]].concat())
}

fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn stdio_and_the_exit_code_pass_through() {
    let home = Home::new("");
    home.write("input", "typed");
    let mut run = home.crawlgate(&["run", "sh", "-c", "cat; echo complaint >&2; exit 7"]);
    let ended = finish(run.stdin(File::open(home.path("input")).unwrap()));
    ended.assert_exit(
        7,
        &[
            "complaint\ncrawlgate: 0 requests, 0 allowed, 0 refused, 0 lost; no requests came",
            "--capture",
        ],
    );
    assert_eq!(ended.stdout, "typed");
    assert_eq!(sh(&home, &[], "kill -KILL $$").code, Some(137));
    home.call(&["run", "--", "gone.py"])
        .assert_exit(127, &["cannot run gone.py", "PATH"]);
    home.call(&["run", "--", "./input"])
        .assert_exit(126, &["make it executable"]);
    home.call(&["run"]).assert_exit(2, &["<COMMAND>"]);
}

#[test]
fn a_signal_reaches_the_command_and_an_ignored_one_stays_ignored() {
    let home = Home::new("");
    for signal in ["TERM", "INT", "HUP", "USR1"] {
        let script =
            format!("trap 'exit 9' {signal}; touch {signal}; while :; do sleep 0.05; done");
        let mut run = Running::start(
            home.crawlgate(&["run", "--", "sh", "-c", &script])
                .stderr(Stdio::null()),
        );
        eventually("the command to start", || {
            home.path(signal).exists().then_some(())
        });
        run.signal(signal);
        assert_eq!(run.exit_code(), Some(9), "{signal}");
    }
    let nohup = "trap '' HUP; ulimit -Sn 300; exec \"$0\" run -- sh -c 'kill -HUP $$; ulimit -Sn'";
    assert_eq!(
        finish(home.program("sh").args(["-c", nohup, BINARY])).ok(),
        "300\n"
    );
}

#[test]
#[ignore = "needs python3"]
fn on_a_terminal_the_command_can_read_it_and_gets_one_ctrl_c() {
    let script = format!(
        "{}/tests/clients/on_a_terminal.py",
        env!("CARGO_MANIFEST_DIR")
    );
    // As npx does, it passes on the Ctrl-C that the terminal has sent to everyone.
    let launcher = "import signal, subprocess, sys, time\n\
        child = subprocess.Popen(sys.argv[1:])\n\
        signal.signal(2, lambda *_: time.sleep(0.05) or child.send_signal(2))\n\
        sys.exit(child.wait())";
    for prefix in [&[][..], &["/usr/bin/env", "python3", "-c", launcher]] {
        let home = Home::new("");
        let mut python = home.program("python3");
        let ended = finish(python.arg(&script).args(prefix).args([BINARY, "run", "--"]));
        assert!(
            ended.ok().contains("read hello, interrupts: 1") && ended.stdout.contains("0 requests"),
            "{ended:?}"
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_is_left_running() {
    let home = Home::new("");
    let ended = sh(&home, &[], "sleep 60 >/dev/null 2>&1 & echo $!");
    ended.assert_exit(0, &["ended a process that the command left running"]);
    assert!(!is_alive(&ended.stdout));

    let run = Running::start(&mut home.crawlgate(&[
        "run",
        "--",
        "sh",
        "-c",
        "echo $$ > new; mv new pid; exec sleep 60",
    ]));
    eventually("the command to start", || {
        home.path("pid").exists().then_some(())
    });
    run.signal("KILL");
    eventually("the command to end", || {
        (!is_alive(&home.read("pid"))).then_some(())
    });
}

#[test]
fn it_prints_refusals_a_note_on_a_long_hold_and_what_was_lost() {
    let (home, site) = (
        Home::new("pace.delay = '1m'"),
        Site::http("a.test", PRIVATE),
    );
    let job = Job::start(&home, &[]);
    let mut wire = job.connect();
    let outcomes = ["/open", "/private/1?key=hush", "/private/2"]
        .map(|path| wire.get(&site.url(path)).outcome().to_owned());
    assert_eq!(outcomes, ["200", "robots-disallow", "robots-disallow"]);
    wire.send(&format!("GET {}", site.url("/late")), &[]);
    eventually("the note", || {
        home.read("job.stderr").contains("waiting").then_some(())
    });
    let ended = job.end();
    let lines: Vec<_> = ended.stderr.lines().collect();
    assert!(lines[0].starts_with(&format!(
        "crawlgate: refused {}: robots-disallow (line 2",
        site.url("/private/1?key=REDACTED")
    )));
    assert_eq!(
        lines[2..4],
        [
            "crawlgate: requests are waiting their turn at a.test, which gets one every 60s",
            "crawlgate: 2 refused at a.test: robots-disallow"
        ]
    );
    assert!(
        lines[4].starts_with("crawlgate: 1 lost at a.test: the client gave up")
            && lines[4].contains("time-out to 73s"),
        "{lines:?}"
    );
    assert_eq!(
        (&lines[5..], ended.code),
        (
            &["crawlgate: 4 requests, 1 allowed, 2 refused, 1 lost"][..],
            Some(0)
        )
    );
}

#[test]
fn fail_on_and_quiet_let_cron_speak_only_of_trouble() {
    let (home, site, down) = (
        Home::new(""),
        Site::http("a.test", PRIVATE),
        Site::http("b.test", ""),
    );
    down.on("/robots.txt", [reply(500, &[], "")]);
    for (listed, url, code, speaks) in [
        ("lost,no-requests", Some(site.url("/private/x")), 0, false),
        ("refused", Some(site.url("/private/x")), 1, false),
        ("lost", Some(down.url("/")), 1, true),
        ("no-requests", None, 1, true),
    ] {
        let job = Job::start(&home, &["--quiet", "--fail-on", listed]);
        url.iter().for_each(|url| drop(job.connect().get(url)));
        let ended = job.end();
        assert_eq!(
            (ended.code, !ended.stderr.is_empty()),
            (Some(code), speaks),
            "{listed}: {ended:?}"
        );
    }
    assert_eq!(
        sh(&home, &["--fail-on", "no-requests"], "exit 7").code,
        Some(7)
    );
}

#[test]
fn an_exemption_needs_a_reason_and_a_host_of_its_own() {
    let (home, site) = (
        Home::new("hosts = [{match = 'b.test', action = 'block'}]"),
        Site::http("a.test", PRIVATE),
    );
    let job = Job::start(&home, &["--exempt", "a.test=ours", "--verbose"]);
    assert_eq!(job.connect().get(&site.url("/private/x")).outcome(), "200");
    job.end().assert_exit(
        0,
        &[
            &format!("exempt {}: 200", site.url("")),
            "1 requests, 1 allowed",
        ],
    );
    for (exemption, saying) in [
        ("a.test", "give a reason"),
        ("*=all", "name the hosts"),
        ("b.test=ours", "keep one"),
    ] {
        sh(&home, &["--exempt", exemption], "true").assert_exit(2, &[saying]);
    }
}

#[test]
fn flags_replace_the_configs_delay_and_its_agent_with_its_name() {
    let home =
        Home::new("pace.delay = '1h'\nidentity = {user_agent = 'Old/1', robots_name = 'Old'}");
    let site = Site::http("a.test", "User-agent: new\nDisallow: /x\n");
    let job = Job::start(&home, &["--delay", "200ms", "--user-agent", "New/2"]);
    let mut wire = job.connect();
    let outcomes = ["/x", "/1", "/2"].map(|path| wire.get(&site.url(path)).outcome().to_owned());
    assert_eq!(outcomes, ["robots-disallow", "200", "200"]);
    assert_eq!(site.pages()[0].header("User-Agent"), Some("New/2"));
    assert_paced(site.pages(), ms(200), 2);
    assert!(!job.end().stderr.contains("max_wait"));
    sh(&home, &["--delay", "soon"], "true").assert_exit(2, &["--delay", "like 500ms"]);
}

#[test]
fn with_json_logs_each_decision_names_the_job_and_the_run() {
    let (home, site) = (Home::new(""), Site::http("a.test", PRIVATE));
    let job = Job::start_as_configured(&home, &["--name", "nightly"]);
    job.connect().get(&site.url("/private/x"));
    let decision: serde_json::Value =
        serde_json::from_str(job.end().stderr.lines().next().unwrap()).unwrap();
    assert!(
        decision["client"] == "nightly" && decision["run"].is_string(),
        "{decision}"
    );
}

#[test]
fn the_environment_replaces_what_would_lead_around_the_proxy() {
    let home = Home::new("");
    let mut run = home.crawlgate(&[
        "run",
        "--",
        "sh",
        "-c",
        "echo $no_proxy $NO_PROXY $KEPT; test $HTTPS_PROXY = $http_proxy",
    ]);
    let ended = finish(run.envs([
        ("no_proxy", "localhost,wiki.test"),
        ("NO_PROXY", "*"),
        ("HTTPS_PROXY", "stale"),
        ("KEPT", "yes"),
    ]));
    assert_eq!(
        ended.ok(),
        "localhost,127.0.0.1,::1 localhost,127.0.0.1,::1 yes\n"
    );
    ended.assert_exit(0, &["dropped wiki.test, * from no_proxy"]);
}

#[test]
fn a_teams_proxy_is_tried_before_the_command_starts() {
    let (team, home, (_socket, closed)) = (Proxy::start(""), Home::new(""), closed_port());
    home.write("team.pem", team.ca());
    let run = |proxy: &str, ca: &str| {
        sh(
            &home,
            &["--proxy", &proxy.replace("//", "//ann:hush@"), "--ca", ca],
            "echo $https_proxy",
        )
    };
    let ended = run(&team.url(), "team.pem");
    // A container that is handed the variable must still reach the proxy.
    let (tag, rest) = ended.ok().trim().rsplit_once(".ann:").unwrap();
    assert!(tag.starts_with("http://cgrun."), "{tag}");
    assert_eq!(
        (&*format!("http://ann:{rest}"), &*ended.stderr),
        (&*team.url().replace("//", "//ann:hush@"), "")
    );
    for (ended, code, saying) in [
        (
            run(&format!("http://127.0.0.1:{closed}"), "team.pem"),
            1,
            "that crawlgate serve runs there",
        ),
        (
            run(&team.url(), "site-root.pem"),
            2,
            "is not the proxy's CA",
        ),
        (
            run(&team.url(), "crawlgate.toml"),
            2,
            "holds no PEM certificate",
        ),
        (run("socks5://a.test", "team.pem"), 2, "write it like"),
    ] {
        ended.assert_exit(code, &[saying]);
        assert!(
            ended.stdout.is_empty() && !ended.stderr.contains("hush"),
            "{ended:?}"
        );
    }
    assert!(!team.log().contains("handshake"), "{}", team.log());
}

#[test]
fn a_body_that_was_broken_off_is_in_the_summary_and_can_fail_the_run() {
    let (home, site) = (Home::new(""), Site::http("a.test", ""));
    site.on(
        "/",
        [
            raw("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"),
            Gate::default().step(),
        ],
    );
    let job = Job::start(&home, &["--quiet", "--fail-on", "unfinished"]);
    job.connect()
        .send(&format!("GET {}", site.url("/")), &[])
        .head()
        .unwrap();
    job.end().assert_exit(
        1,
        &["1 unfinished at a.test: the site or the client broke off the body"],
    );
}

#[test]
#[ignore = "needs python3 and bash"]
fn ctrl_c_ends_a_shells_loop_and_a_command_in_a_process_group_of_its_own() {
    let script = format!(
        "{}/tests/clients/on_a_terminal.py",
        env!("CARGO_MANIFEST_DIR")
    );
    let ready = "sh -c 'echo ready; exec sleep 20'";
    for line in [
        format!("for n in 1 2; do \"$0\" run -- {ready}; echo went on; done"),
        format!("exec \"$0\" run -- timeout 15 {ready}"),
    ] {
        let start = std::time::Instant::now();
        let ended = finish(
            Home::new("")
                .program("python3")
                .args([&script, "bash", "-c", &line, BINARY]),
        );
        assert!(
            !ended.stdout.contains("went on") && start.elapsed() < ms(15_000),
            "{ended:?}"
        );
    }
}
