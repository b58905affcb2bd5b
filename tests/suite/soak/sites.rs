//! Sites that misbehave, change their rules, challenge and ban, over HTTP/1.1 and HTTP/2.

use std::future::poll_fn;
use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use h2::server::SendResponse;
use rustls::ServerConfig;

use super::conduct::Conduct;
use crate::harness::*;

/// A page's last segment asks for one of these, so that the clients' seeds decide.
pub const MOODS: [&str; 11] = [
    "pause",
    "slow",
    "slow-pause",
    "busy",
    "large",
    "stall",
    "stall-in-body",
    "reset",
    "cut",
    "close",
    "junk",
];
const SLOWNESS: Duration = Duration::from_millis(300);
/// On a starved machine the proxy may have stopped waiting for an answer that takes longer.
const SURELY_HEARD_WITHIN: Duration = Duration::from_millis(600);
const PAST_THE_TIMEOUTS: Duration = Duration::from_millis(2500);

/// One host name with a plain and a TLS origin, which have rules of their own and one pace.
pub struct Host {
    pub name: String,
    ports: [u16; 2],
    tls: Arc<ServerConfig>,
    speaks_http2: bool,
    /// How it answers every page for 3 s in each 10, if it does.
    refusal: Option<&'static str>,
    started: Instant,
    connections: AtomicUsize,
    conduct: Mutex<Conduct>,
}

/// An answer, in no particular protocol.
struct Answer {
    mood: &'static str,
    status: u16,
    header: (&'static str, &'static str),
    length: usize,
    body: String,
}

impl Host {
    pub fn start(number: usize, random: Rng) -> Arc<Self> {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let name = format!("h{number}.test");
        let speaks_http2 = number % 2 == 1;
        let host = Arc::new(Self {
            ports: listeners
                .each_ref()
                .map(|listener| listener.local_addr().unwrap().port()),
            tls: if speaks_http2 {
                tls_with_http2(&name)
            } else {
                SITE_ROOT.server(&name)
            },
            name,
            speaks_http2,
            refusal: [None, Some("challenge"), Some("ban")][number % 3],
            started: Instant::now(),
            connections: AtomicUsize::new(0),
            conduct: Mutex::new(Conduct::new(random)),
        });
        for (origin, listener) in listeners.into_iter().enumerate() {
            let host = host.clone();
            thread::spawn(move || {
                for socket in listener.incoming().flatten() {
                    let host = host.clone();
                    host.connections.fetch_add(1, SeqCst);
                    thread::spawn(move || {
                        host.serve(socket, origin);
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
        self.conduct.lock().unwrap().pages
    }

    pub fn assert_content(&self) {
        let complaints = self.conduct.lock().unwrap().complaints.clone();
        assert!(complaints.is_empty(), "{}: {complaints:#?}", self.name);
    }

    fn serve(self: &Arc<Self>, socket: TcpStream, origin: usize) {
        let is_tls = origin == 1;
        if is_tls && self.speaks_http2 {
            let host = self.clone();
            let answer = move |request, response| host.clone().answer_http2(request, response);
            return serve_http2(socket, self.tls.clone(), answer);
        }
        let mut wire = Wire::new(socket);
        if is_tls {
            wire.accept_tls(self.tls.clone());
        }
        while let Ok(true) = self.answer_http1(&mut wire, origin) {}
    }

    /// Returns whether the connection stays open.
    fn answer_http1(&self, wire: &mut Wire, origin: usize) -> io::Result<bool> {
        wire.wait_up_to(PATIENCE * 10);
        let mut request = wire.head()?;
        wire.read_body(&mut request)?;
        let Answer {
            mood,
            status,
            header: (name, value),
            length,
            body,
        } = self.answer(&request, origin, wire.has_ended());
        match mood {
            "stall" => {}
            "junk" => wire.write("junk\r\n\r\n")?,
            "reset" => wire.reset_on_close(),
            _ => wire.write(format!(
                "HTTP/1.1 {status} Said\r\n{name}: {value}\r\nContent-Length: {length}\r\n\r\n{body}"
            ))?,
        }
        if mood.starts_with("stall") {
            sleep(PAST_THE_TIMEOUTS);
        }
        Ok(!["stall", "stall-in-body", "junk", "reset", "cut", "close"].contains(&mood))
    }

    /// A stream that is dropped before its end is reset.
    async fn answer_http2(self: Arc<Self>, request: Message, mut response: SendResponse<Bytes>) {
        let reset = poll_fn(|cx| response.poll_reset(cx)).now_or_never();
        let answer = self.answer(&request, 1, reset.is_some());
        let mut stream = None;
        if !["stall", "junk", "reset"].contains(&answer.mood) {
            let head = http::Response::builder()
                .status(answer.status)
                .header(answer.header.0, answer.header.1)
                .header("content-length", answer.length);
            stream = response.send_response(head.body(()).unwrap(), false).ok();
        }
        if let Some(stream) = &mut stream {
            let is_whole = answer.body.len() == answer.length;
            let _ = stream.send_data(answer.body.into(), is_whole);
        }
        match answer.mood {
            "cut" => tokio::time::sleep(ms(50)).await,
            "stall" | "stall-in-body" => tokio::time::sleep(PAST_THE_TIMEOUTS).await,
            _ => {}
        }
    }

    fn answer(&self, request: &Message, origin: usize, was_given_up: bool) -> Answer {
        let conduct = || self.conduct.lock().unwrap();
        if request.target() == "/robots.txt" {
            let (mood, body) = conduct().robots_txt(request, origin);
            return Answer::new(mood, body);
        }
        conduct().check(request, origin, was_given_up);
        let refusal = self
            .refusal
            .filter(|_| self.started.elapsed().as_secs() % 10 >= 7);
        let is_asked_for = |mood: &&str| request.target().contains(&format!("/{mood}?"));
        let mood = refusal.or(MOODS.into_iter().find(is_asked_for));
        let mood = mood.unwrap_or("fine");
        // The request keeps its slot, and its answer counts, even if its client has left.
        if mood.starts_with("slow") && !was_given_up {
            conduct().expect_quiet_for(SLOWNESS);
            sleep(SLOWNESS);
        }
        let is_heard = !was_given_up && request.at.elapsed() < SURELY_HEARD_WITHIN;
        if mood.ends_with("pause") && is_heard {
            conduct().expect_quiet_for(ms(1000));
        }
        conduct().count_answer(refusal.is_some() && is_heard);
        Answer::new(mood, "a page".into())
    }
}

impl Answer {
    fn new(mood: &'static str, body: String) -> Self {
        let plain = ("content-type", "text/plain");
        let (status, header) = match mood {
            "busy" => (503, plain),
            "ban" => (403, plain),
            "challenge" => (403, ("cf-mitigated", "challenge")),
            "pause" | "slow-pause" => (429, ("retry-after", "1")),
            _ => (200, plain),
        };
        let (length, body) = match mood {
            "large" => (2_000_000, "x".repeat(2_000_000)),
            "cut" | "stall-in-body" => (1000, "User-agent: *\n".into()),
            _ => (body.len(), body),
        };
        Self {
            mood,
            status,
            header,
            length,
            body,
        }
    }
}
