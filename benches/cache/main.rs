//! What the page cache spares a site, and what a hit costs beside Squid's.
//!
//! Name `reruns`, `recrawl` or `hits` to run only those. `hits` needs Linux, two cores and 5 GB of
//! disk; set `COPIES` for another number than a million, and `ROUNDS` for another than 5. Where
//! deleting a million files is slow, set `TMPDIR=/dev/shm`. `TEST_BINARY` names another build.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/suite/harness/mod.rs"]
mod harness;
mod hits;
mod jobs;
#[allow(dead_code, unused_imports)]
#[path = "../load/mod.rs"]
mod load;
#[allow(dead_code)]
#[path = "../side_by_side/proxies.rs"]
mod proxies;
mod seed;
mod site;

fn main() {
    if let Ok(orders) = std::env::var(jobs::SCRIPT) {
        return load::block_on(jobs::script(&orders));
    }
    for part in load::chosen(&["reruns", "recrawl", "hits"]) {
        match part {
            "reruns" => load::block_on(jobs::reruns()),
            "recrawl" => load::block_on(jobs::recrawl()),
            _ => load::block_on(hits::measure()),
        }
    }
}
