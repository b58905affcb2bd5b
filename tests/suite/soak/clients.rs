//! Clients that keep their connections or not, upload, and leave at any moment.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Instant;

use fastrand::Rng;

use super::conduct::{AGENTS, ZONES};
use super::sites::{Host, MOODS};
use crate::harness::*;

pub struct Client<'a> {
    number: usize,
    random: Rng,
    proxy: &'a Proxy,
    ca: String,
    /// Each request's id, and its outcome if the client stayed for it.
    pub sent: Vec<(String, Option<String>)>,
}

impl<'a> Client<'a> {
    pub fn new(number: usize, random: Rng, proxy: &'a Proxy) -> Self {
        Self {
            number,
            random,
            proxy,
            ca: proxy.ca(),
            sent: Vec::new(),
        }
    }

    pub fn work_until(&mut self, end: Instant, hosts: &[Arc<Host>]) {
        while Instant::now() < end {
            let (host, is_tls) = (&hosts[self.random.usize(..hosts.len())], self.random.bool());
            let authority = host.authority(is_tls);
            let (mut wire, origin) = match (is_tls, self.random.bool()) {
                (true, _) => (
                    self.proxy
                        .open_tunnel(&authority)
                        .start_tls(&host.name, &self.ca)
                        .unwrap(),
                    String::new(),
                ),
                (false, true) => (self.proxy.open_tunnel(&authority), String::new()),
                (false, false) => (self.proxy.connect(), format!("http://{authority}")),
            };
            for _ in 0..self.random.usize(1..8) {
                if Instant::now() >= end || !self.ask(&mut wire, &origin) {
                    break;
                }
                sleep(ms(self.random.u64(..200)));
            }
        }
    }

    /// Returns whether the connection can take another request.
    fn ask(&mut self, wire: &mut Wire, origin: &str) -> bool {
        let id = format!("job-{}-{}", self.number, self.sent.len());
        let folder = match self.random.usize(..ZONES + 2) {
            ZONES => "never".into(),
            zone if zone < ZONES => format!("zone-{zone}"),
            _ => "zone-9/..//never".into(),
        };
        let mood = if self.random.u8(..5) == 0 {
            MOODS[self.random.usize(..MOODS.len())]
        } else {
            "fine"
        };
        // Those who leave a slow answer are likely to do so after the write.
        let one_in = if mood.starts_with("slow") { 2 } else { 8 };
        let leaves = self.random.u8(..one_in) == 0;
        let upload = if !leaves && self.random.u8(..8) == 0 {
            self.random.usize(1..200_000)
        } else {
            0
        };
        let method = if upload > 0 { "POST" } else { "GET" };
        let headers = [
            &format!("User-Agent: {}/1.0", AGENTS[self.number % AGENTS.len()]),
            &format!("Crawlgate-Job: {id}"),
            &format!("Content-Length: {upload}"),
        ];
        wire.send(
            &format!("{method} {origin}/{folder}/{mood}?id={id}"),
            &headers.map(String::as_str),
        );
        if leaves {
            sleep(ms(self.random.u64(..2) * self.random.u64(..300)));
            self.sent.push((id, None));
            return false;
        }
        wire.write(vec![b'x'; upload]).unwrap();
        let mut answer = wire
            .head()
            .unwrap_or_else(|error| panic!("{id} got no answer: {error}"));
        self.sent.push((id, Some(answer.outcome().into())));
        let is_whole = wire.read_body(&mut answer).is_ok();
        let was_cut = answer.outcome() == "200" && ["cut", "stall-in-body"].contains(&mood);
        assert_eq!(is_whole, !was_cut, "{mood}: {}", answer.head);
        is_whole && answer.header("connection") != Some("close")
    }
}
