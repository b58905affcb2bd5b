//! What `run` notices of its command, and shows while it works.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{Read, Write};

use nix::pty::{Winsize, openpty};

use crate::harness::*;

const AROUND: &str = "around the proxy";

#[test]
#[ignore = "needs user namespaces, python3 and curl"]
fn a_childs_connection_around_the_proxy_is_named_once_unless_no_proxy_allows_it() {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/with_port_80.py");
    let script = "for host; do curl -sm4 --noproxy '*' http://$host/ & done; wait";
    for (flags, hosts, lines) in [
        (&[][..], ["127.0.0.2", "127.0.0.3"], 1),
        (&["--no-proxy", "127.0.0.2"], ["127.0.0.2", "127.0.0.1"], 0),
    ] {
        let ended = finish(
            Home::new("")
                .program("unshare")
                .args(["-Urn", "python3", server, BINARY, "run", "--quiet"])
                .args(flags)
                .args(["--fail-on", "direct", "--", "sh", "-c", script, "sh"])
                .args(hosts),
        );
        assert_eq!(ended.stderr.matches(AROUND).count(), lines, "{ended:?}");
        assert_eq!(ended.stderr.matches("curl connected").count(), lines);
        assert_eq!(ended.code, Some(lines as i32));
    }
}

#[test]
#[ignore = "needs user namespaces and python3"]
fn under_capture_a_dead_end_is_named_but_not_a_server_that_the_command_starts_late() {
    let script = "
import socket
for address in [('localhost', 4444), ('db.test', 5432), ('db.test', 5432), ('192.0.2.1', 5432)]:
    assert socket.socket().connect_ex(address) != 0
with socket.create_server(('localhost', 4444)):
    socket.create_connection(('localhost', 4444))
";
    let ended = Home::new("").call(&["run", "--capture", "--", "python3", "-c", script]);
    ended.assert_exit(0, &["--forward db.test:5432", "--forward ADDRESS:PORT"]);
    assert_eq!(ended.stderr.matches("no way out").count(), 2, "{ended:?}");
}

#[test]
#[ignore = "needs setsid"]
fn progress_is_drawn_on_the_last_row_and_leaves_a_half_written_line_alone() {
    let home = Home::new("");
    home.write("crawlgate.toml", "state_dir = 'state'");
    let size = Winsize {
        ws_row: 24,
        ws_col: 80,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    let terminal = openpty(&size, None).unwrap();
    let script = "stty -echo; printf 'one '; read line; echo line";
    let mut run = Running::start(
        home.program("setsid")
            .args(["--ctty", BINARY, "run", "--", "sh", "-c", script])
            .env("TERM", "xterm")
            .stdin(terminal.slave.try_clone().unwrap())
            .stdout(terminal.slave.try_clone().unwrap())
            .stderr(terminal.slave),
    );
    let mut terminal = File::from(terminal.master);
    let mut keyboard = terminal.try_clone().unwrap();
    let (send, output) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = [0; 1024];
        while let Ok(count @ 1..) = terminal.read(&mut bytes) {
            let _ = send.send(String::from_utf8_lossy(&bytes[..count]).into_owned());
        }
    });
    let mut shown = String::new();
    let mut read_until = |words: &str| {
        while !shown.contains(words) {
            shown += &output.recv_timeout(PATIENCE).expect(words);
        }
    };
    read_until("0 answered, 0 waiting");
    keyboard.write_all(b"\n").unwrap();
    read_until("0 requests");
    assert_eq!(run.exit_code(), Some(0));

    // Each drawing lies between saving the cursor and restoring it.
    let parts = shown.replace("\x1bD\x1bM", "").replace("\x1b8", "\x1b7");
    let rest: String = parts.split("\x1b7").step_by(2).collect();
    assert!(
        rest.starts_with("one line\r\ncrawlgate: 0 requests"),
        "{shown:?}"
    );
    let last_drawing = parts.rsplit("\x1b7").nth(1).unwrap();
    assert_eq!(
        last_drawing, "\x1b[r\x1b[24;1H\x1b[2K",
        "the row is given back"
    );
}
