//! Many hosts, many waiting requests and many origins, on the default store with the record on.
//!
//! Name `paced`, `waiting`, `origins` or `names` to run only that. It needs Linux and 20,000 open files.
//! `TEST_BINARY` is the absolute path of another build to measure, such as the last release.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
#[allow(dead_code, unused_imports)]
#[path = "../load/mod.rs"]
mod load;
mod origins;
mod paced;
mod waiting;

use harness::{Home, Proxy};

fn main() {
    for part in load::chosen(&["paced", "waiting", "origins", "names"]) {
        match part {
            "paced" => paced::run(),
            "waiting" => load::block_on(waiting::run()),
            "origins" => load::block_on(origins::run()),
            _ => load::block_on(origins::run_with_names()),
        }
    }
}

fn start_proxy() -> Proxy {
    let home = Home::new("network.max_connections = 20000\npace.delay = '1ms'");
    let mut command = home.program(harness::binary());
    command.args(["serve", "--config", "crawlgate.toml"]);
    Proxy::start_as(home, command)
}

fn host(number: usize) -> String {
    format!("site-{number}.scale.test")
}

fn number_of(host: &str) -> usize {
    host.trim_matches(|character: char| !character.is_ascii_digit())
        .parse()
        .unwrap()
}
