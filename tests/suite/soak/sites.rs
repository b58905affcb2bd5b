//! Sites that misbehave and change their rules, and note each request that breaks a promise.

use std::io;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::*;

/// One of these folders is disallowed at any time.
pub const ZONES: usize = 8;
pub const PAUSE: &str = "pause";
/// A page's last segment asks for one of these, so that the clients' seeds decide.
pub const MOODS: [&str; 9] = [
    PAUSE,
    "busy",
    "large",
    "stall",
    "stall-in-body",
    "reset",
    "cut",
    "close",
    "junk",
];
/// A request that was judged just before new rules came may arrive a little after them.
const IN_TRANSIT: Duration = Duration::from_secs(3);
/// The ttl, a fetch that times out, and the time in transit.
const STALE_AFTER: Duration = Duration::from_secs(6);
const PAST_THE_TIMEOUTS: Duration = Duration::from_millis(2500);

/// One host name with a plain and a TLS origin, which have rules of their own and one pace.
pub struct Host {
    pub name: String,
    ports: [u16; 2],
    connections: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    random: Rng,
    /// By origin, each set of rules that was served, and when it first was.
    served: [Vec<(Instant, Rules)>; 2],
    last_fetches: [Option<Instant>; 2],
    last_page: Option<Instant>,
    paused_until: Option<Instant>,
    pages: usize,
    complaints: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    zone: usize,
    delay: Duration,
}

impl Host {
    pub fn start(number: usize, random: Rng) -> Arc<Self> {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let state = State {
            random,
            served: Default::default(),
            last_fetches: [None; 2],
            last_page: None,
            paused_until: None,
            pages: 0,
            complaints: Vec::new(),
        };
        let host = Arc::new(Self {
            name: format!("h{number}.test"),
            ports: listeners
                .each_ref()
                .map(|listener| listener.local_addr().unwrap().port()),
            connections: AtomicUsize::new(0),
            state: Mutex::new(state),
        });
        for (origin, listener) in listeners.into_iter().enumerate() {
            let (host, tls) = (
                host.clone(),
                (origin == 1).then(|| SITE_ROOT.server(&host.name)),
            );
            thread::spawn(move || {
                for socket in listener.incoming().flatten() {
                    let (host, mut wire) = (host.clone(), Wire::new(socket));
                    tls.iter()
                        .for_each(|config| wire.accept_tls(config.clone()));
                    host.connections.fetch_add(1, SeqCst);
                    thread::spawn(move || {
                        while let Ok(true) = host.answer(&mut wire, origin) {}
                        host.connections.fetch_sub(1, SeqCst);
                    });
                }
            });
        }
        host
    }

    pub fn authority(&self, is_tls: bool) -> String {
        format!("{}:{}", self.name, self.ports[usize::from(is_tls)])
    }

    pub fn is_left_alone(&self) -> bool {
        self.connections.load(SeqCst) == 0
    }

    pub fn pages(&self) -> usize {
        self.state.lock().unwrap().pages
    }

    pub fn assert_content(&self) {
        let complaints = self.state.lock().unwrap().complaints.clone();
        assert!(complaints.is_empty(), "{}: {complaints:#?}", self.name);
    }

    /// Returns whether the connection stays open.
    fn answer(&self, wire: &mut Wire, origin: usize) -> io::Result<bool> {
        wire.wait_up_to(PATIENCE * 10);
        let mut request = wire.head()?;
        let mut body = String::from("a page");
        let mood = if request.target() == "/robots.txt" {
            let mood;
            (mood, body) = self.state.lock().unwrap().robots_txt(origin);
            mood
        } else {
            wire.read_body(&mut request)?;
            self.state
                .lock()
                .unwrap()
                .check(&request, origin, wire.has_ended());
            request
                .target()
                .rsplit('/')
                .next()
                .unwrap()
                .split('?')
                .next()
                .unwrap()
        };
        let head = |status, more, length| {
            format!("HTTP/1.1 {status} Said\r\n{more}Content-Length: {length}\r\n\r\n")
        };
        match mood {
            "fine" | "close" => wire.write(head(200, "", body.len()) + &body)?,
            "large" => wire.write(head(200, "", 2_000_000) + &"x".repeat(2_000_000))?,
            "busy" => wire.write(head(503, "", 0))?,
            PAUSE => {
                // On a starved machine the proxy may have stopped waiting for this answer.
                if request.at.elapsed() < ms(300) && !wire.has_ended() {
                    self.state.lock().unwrap().paused_until = Some(Instant::now() + ms(1000));
                }
                wire.write(head(429, "Retry-After: 1\r\n", 0))?;
            }
            "cut" | "stall-in-body" => wire.write(head(200, "", 1000) + "User-agent: *\n")?,
            "junk" => wire.write("junk\r\n\r\n")?,
            "reset" => wire.reset_on_close(),
            _ => {}
        }
        if mood.starts_with("stall") {
            sleep(PAST_THE_TIMEOUTS);
        }
        Ok(["fine", "large", "busy", PAUSE].contains(&mood))
    }
}

impl State {
    /// The mood of the answer, and its body.
    fn robots_txt(&mut self, origin: usize) -> (&'static str, String) {
        self.last_fetches[origin] = Some(Instant::now());
        if self.random.u8(..20) == 0 {
            return (
                ["busy", "stall", "reset", "cut"][self.random.usize(..4)],
                String::new(),
            );
        }
        let served = &mut self.served[origin];
        if served
            .last()
            .is_none_or(|(since, _)| since.elapsed() > ms(self.random.u64(5000..20_000)))
        {
            let rules = Rules {
                zone: self.random.usize(..ZONES),
                delay: ms(self.random.u64(50..300)),
            };
            served.push((Instant::now(), rules));
        }
        let Rules { zone, delay } = served[served.len() - 1].1;
        let delay = delay.as_secs_f64();
        (
            "fine",
            format!(
                "User-agent: *\nDisallow: /never/\nDisallow: /zone-{zone}/\nCrawl-delay: {delay}\n"
            ),
        )
    }

    fn check(&mut self, page: &Message, origin: usize, was_given_up: bool) {
        self.pages += 1;
        let (served, target) = (&self.served[origin], page.target());
        let settled = served
            .iter()
            .rposition(|(since, _)| *since + IN_TRANSIT < page.at);
        let in_force: Vec<_> = served[settled.unwrap_or(0)..]
            .iter()
            .map(|(_, rules)| rules)
            .collect();
        if target.contains("/never/")
            || in_force
                .iter()
                .all(|rules| target.starts_with(&format!("/zone-{}/", rules.zone)))
        {
            self.complaints
                .push(format!("{target} came despite {in_force:?}"));
        }
        if self.last_fetches[origin].is_none_or(|fetched| fetched + STALE_AFTER < page.at) {
            self.complaints
                .push(format!("{target} came by stale rules"));
        }
        // The gap began when the proxy gave up, which may be before this thread saw the request.
        if was_given_up {
            return;
        }
        let gap = in_force
            .iter()
            .map(|rules| rules.delay)
            .min()
            .unwrap_or_default();
        let turn = self
            .last_page
            .replace(page.at)
            .map(|last| last + gap)
            .max(self.paused_until);
        if let Some(turn) = turn.filter(|turn| page.at < *turn) {
            self.complaints
                .push(format!("{target} came {:?} early", turn - page.at));
        }
    }
}
