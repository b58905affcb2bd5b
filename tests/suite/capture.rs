//! `run --capture`: what the command's own network lets out, and what it leaves as it was.
#![cfg(target_os = "linux")]

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use crate::harness::*;

/// Prints each URL's status, or 000 where no answer came.
const DIRECT: &[&str] = &[
    "sh",
    "-c",
    "for url; do curl -s -m20 --noproxy '*' -opage -w'%{http_code} ' \"$url\"; done; true",
    "sh",
];

#[test]
#[ignore = "needs user namespaces and curl"]
fn only_forwarded_addresses_are_reachable_besides_the_proxy() {
    let (home, database, other) = (
        Home::new(""),
        Site::http("localhost", PRIVATE),
        Site::http("localhost", ""),
    );
    let urls = [
        database.url("/private/x"),
        other.url("/"),
        other.url("/").replace("localhost", "a.test"),
        "http://127.0.0.1/".into(),
    ];
    let ended = finish(
        home.crawlgate(&[
            "run",
            "--capture",
            "--forward",
            &database.port.to_string(),
            "--",
        ])
        .args(DIRECT)
        .args(urls),
    );
    assert_eq!(ended.ok(), "200 000 000 000 ");
    ended.assert_exit(0, &["closed a connection to 127.0.0.1:80", "0 requests"]);
    assert_eq!((database.fetches().len(), other.connections()), (0, 0));
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn captured_connections_can_lead_to_a_teams_proxy() {
    let site = Site::https("a.test", PRIVATE);
    let (team, home) = (
        Proxy::start(&format!(
            "network.resolve.'a.test:443' = '127.0.0.1:{}'",
            site.port
        )),
        Home::new(""),
    );
    home.write("team.pem", team.ca());
    let mut run = home.crawlgate(&[
        "run",
        "--capture",
        "--proxy",
        &team.url(),
        "--ca",
        "team.pem",
        "--",
    ]);
    assert_eq!(
        finish(
            run.args(DIRECT)
                .args(["https://a.test/open", "https://a.test/private/x"])
        )
        .ok(),
        "200 403 "
    );
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn an_ordinary_user_keeps_their_uid_and_their_files() {
    let site = Site::http("a.test", PRIVATE);
    let home = Home::new(&format!(
        "network.resolve.'a.test:80' = '127.0.0.1:{}'",
        site.port
    ));
    // Under root the test becomes another user, who may not be able to reach the build folder.
    let uid = Some(nix::unistd::getuid().as_raw())
        .filter(|&uid| uid != 0)
        .unwrap_or(4321);
    finish(home.program("cp").args([BINARY, "crawlgate"])).ok();
    std::fs::set_permissions(home.path(""), PermissionsExt::from_mode(0o777)).unwrap();
    let script = "touch made; id -u; grep CapEff /proc/self/status; curl -s --noproxy '*' http://a.test/private/x";
    let mut run = home.program(home.path("crawlgate"));
    let ended = finish(run.uid(uid).args([
        "run",
        "--config",
        "crawlgate.toml",
        "--capture",
        "--",
        "sh",
        "-c",
        script,
    ]));
    assert!(
        ended.ok().starts_with(&format!(
            "{uid}\nCapEff:\t0000000000000000\ncrawlgate: robots-disallow"
        )),
        "{ended:?}"
    );
    assert_eq!(
        std::os::unix::fs::MetadataExt::uid(&home.path("made").metadata().unwrap()),
        uid
    );
}

#[test]
#[ignore = "needs user namespaces and unshare"]
fn it_never_falls_back_to_running_uncaptured() {
    let home = Home::new("");
    // These limits belong to the namespace that unshare makes, and end with it.
    let forbid = "for kind in user net; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec \"$0\" run --capture -- touch started";
    let ended = finish(
        home.program("unshare")
            .args(["-Ur", "sh", "-c", forbid, BINARY]),
    );
    ended.assert_exit(
        1,
        &["which this system forbids", "user.max_user_namespaces"],
    );
    assert!(!home.path("started").exists() && !ended.stderr.contains("0 requests"));
    home.call(&["run", "--capture", "--", "gone.py"])
        .assert_exit(127, &["cannot run gone.py"]);
}
