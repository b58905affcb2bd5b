//! Many hosts, many waiting requests and many origins, on the default store with the record on.
//!
//! Name `paced`, `waiting` or `origins` to run only that. It needs Linux and 20,000 open files.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
#[allow(dead_code, unused_imports)]
#[path = "../load/mod.rs"]
mod load;
mod origins;
mod paced;
mod waiting;

use harness::Proxy;

fn main() {
    for part in load::chosen(&["paced", "waiting", "origins"]) {
        match part {
            "paced" => paced::run(),
            "waiting" => load::block_on(waiting::run()),
            _ => load::block_on(origins::run()),
        }
    }
}

fn start_proxy() -> Proxy {
    Proxy::start("network.max_connections = 20000\npace.delay = '1ms'")
}

fn host(number: usize) -> String {
    format!("site-{number}.scale.test")
}

fn number_of(host: &str) -> usize {
    host.trim_matches(|character: char| !character.is_ascii_digit())
        .parse()
        .unwrap()
}
