//! Names whose DNS never answers, in a network of the test's own that has only loopback.
#![cfg(target_os = "linux")]

use std::collections::HashSet;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::sync::Arc;
use std::{env, thread};

use nix::libc;
use parking_lot::Mutex;

use crate::harness::*;

const INSIDE: &str = "CRAWLGATE_TEST_HAS_OWN_NETWORK";
const DEAD: usize = 2000;
/// A longer burst would overflow the name server's socket.
const BURST: usize = 50;

#[test]
#[ignore = "needs user namespaces, unshare and mount"]
fn they_do_not_delay_the_hosts_whose_dns_answers() {
    if env::var_os(INSIDE).is_none() {
        return run_again_inside(
            "robots::dead_names::they_do_not_delay_the_hosts_whose_dns_answers",
        );
    }
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    bring_loopback_up();
    let unanswered = start_name_server();

    // All the names share one queue, and so one line for robots.txt.
    let settings = "pace.per = 'domain'\nrobots.retries = 2\nnetwork.connect_timeout = '2s'";
    let proxy = Proxy::start(settings);
    let mut waiting = Vec::new();
    for number in 1..=DEAD {
        let mut wire = proxy.connect();
        wire.send(&format!("GET http://dead{number}.shop.example/"), &[]);
        waiting.push(wire);
        if number % BURST == 0 {
            eventually("a lookup of each", || {
                (unanswered.lock().len() == number).then_some(())
            });
        }
    }
    // By now the fetches are being tried again.
    thread::sleep(ms(4000));
    let live = Site::http("live.shop.example", "");
    assert_eq!(proxy.get(&live, "/").outcome(), "200");
    drop(proxy);

    let home = Home::new("");
    let live = Site::http("live.example", "");
    let dead = (0..500).map(|number| format!("http://dead{number}.example/\n"));
    home.write("urls", dead.chain([live.url("/")]).collect::<String>());
    let _check = Running::start(home.crawlgate(&["check", "urls"]).stdout(Stdio::null()));
    eventually("check to reach the live host", || live.fetches().pop());
}

fn run_again_inside(test: &str) {
    let home = Home::new("");
    let options = "nameserver 127.0.0.1\noptions timeout:30 attempts:2\n";
    home.write("resolv.conf", options);
    home.write("nsswitch.conf", "hosts: dns\n");
    // nscd would ask the machine's own name server.
    let script = r#"set -e
        for file in resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done
        if [ -d /var/run/nscd ]; then mount -t tmpfs none /var/run/nscd; fi
        exec "$0" --ignored --exact "$1""#;
    let mut command = home.program("unshare");
    command.args(["-Urnm", "sh", "-c", script]).env(INSIDE, "1");
    let ended = command.arg(env::current_exe().unwrap()).arg(test).output();
    let ended = ended.unwrap();
    let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

fn bring_loopback_up() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|byte| byte as _));
    let request = libc::ifreq {
        ifr_name: name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as _,
        },
    };
    // SAFETY: this system call only reads the request, which outlives it.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
    assert_eq!(result, 0);
}

/// Answers with 127.0.0.1, but never for a name that starts with `dead`. Returns those names.
fn start_name_server() -> Arc<Mutex<HashSet<Vec<u8>>>> {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    let unanswered = Arc::<Mutex<HashSet<_>>>::default();
    let names = unanswered.clone();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, sender)) = socket.recv_from(&mut query) {
            let name = query[12..].split(|&byte| byte == 0).next().unwrap();
            if name[1..].starts_with(b"dead") {
                names.lock().insert(name.to_vec());
                continue;
            }
            let mut answer = query[..12 + name.len() + 5].to_vec();
            let is_for_ipv4 = answer.ends_with(&[0, 1, 0, 1]);
            answer[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, is_for_ipv4.into(), 0, 0, 0, 0]);
            if is_for_ipv4 {
                answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1]);
            }
            socket.send_to(&answer, sender).unwrap();
        }
    });
    unanswered
}
