//! A proxy's pipeline and one site, joined in memory. All times are milliseconds from the start.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use http::Method;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::http::{Body, Fields, Frame, Request, RequestHead, Stream};
use crate::pipeline::{Answer, Context, Peer, answer};
use crate::rules::decision::Decision;
use crate::rules::observer::Observer;
use crate::upstream::{Network, Upstream};

/// The wall clock at the start. Noon comes 5 s later.
const START: &str = "2030-01-01T11:59:55Z";

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// One request, and how the site is to answer it.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub path: String,
    /// Each number is another client.
    pub client: u8,
    pub headers: Vec<(&'static str, &'static str)>,
    pub arrives: u64,
    /// The time after which its client leaves.
    pub patience: Option<u64>,
    pub thinking: u64,
    /// The seconds of a 429's Retry-After.
    pub retry_after: Option<u64>,
}

/// What the site will do, and what it has seen.
#[derive(Default)]
pub struct Site {
    /// The lines of its robots.txt.
    pub rules: String,
    /// How long the next dials take, and then how long all others do.
    pub dials: VecDeque<u64>,
    pub dialling: u64,
    /// Each robots.txt that it served, and when.
    pub served: Vec<(u64, String)>,
    /// Each page that it was asked for, with `arrives` as the site saw it.
    pub seen: Vec<Visit>,
}

pub struct World {
    pub stopping: CancellationToken,
    context: Context,
    site: SiteHandle,
    decisions: Arc<Decisions>,
}

#[derive(Clone)]
struct SiteHandle {
    state: Arc<Mutex<Site>>,
    start: Instant,
}

#[derive(Default)]
struct Decisions {
    words: Mutex<Vec<&'static str>>,
    longest_wait: Mutex<Duration>,
}

impl Visit {
    pub fn to(path: &str) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }

    pub fn with(mut self, header: (&'static str, &'static str)) -> Self {
        self.headers.push(header);
        self
    }

    pub fn at(self, arrives: u64) -> Self {
        Self { arrives, ..self }
    }
}

impl World {
    pub fn new(settings: &str, rules: &str) -> Self {
        let start = Instant::now();
        let site = SiteHandle {
            state: Arc::default(),
            start,
        };
        site.state.lock().rules = rules.into();
        let decisions = Arc::<Decisions>::default();
        let upstream = Upstream::on_network(config(settings), site.clone());
        let mut context = Context::new(upstream, None, decisions.clone(), None);
        let wall_start: Timestamp = START.parse().unwrap();
        context.gate.wall_clock = Box::new(move || wall_start + start.elapsed());
        Self {
            stopping: CancellationToken::new(),
            context,
            site,
            decisions,
        }
    }

    pub fn site(&self) -> MutexGuard<'_, Site> {
        self.site.state.lock()
    }

    /// The time and the path of each page that reached the site.
    pub fn pages(&self) -> Vec<(u64, String)> {
        let page = |page: &Visit| (page.arrives, page.path.clone());
        self.site().seen.iter().map(page).collect()
    }

    /// Each decision's word, and the reason of each amendment.
    pub fn decisions(&self) -> Vec<&'static str> {
        self.decisions.words.lock().clone()
    }

    /// The longest wait that a request had, or in report mode would have had.
    pub fn longest_wait(&self) -> Duration {
        *self.decisions.longest_wait.lock()
    }

    pub async fn reload_at(&self, time: u64, settings: &str) {
        sleep_until(self.site.start + ms(time)).await;
        self.context
            .upstream
            .revise(|_| (*config(settings)).clone());
    }

    pub async fn change_rules_at(&self, time: u64, rules: &str) {
        sleep_until(self.site.start + ms(time)).await;
        self.site().rules = rules.into();
    }

    /// Makes the visits, and returns for each the status, the reason code, `left` or `cut`.
    pub async fn play(&self, visits: &[Visit]) -> Vec<String> {
        let play = async |visit: &Visit| {
            sleep_until(self.site.start + ms(visit.arrives)).await;
            let patience = ms(visit.patience.unwrap_or(1 << 30));
            timeout(patience, self.ask(visit))
                .await
                .unwrap_or("left".into())
        };
        join_all(visits.iter().map(play)).await
    }

    async fn ask(&self, visit: &Visit) -> String {
        let retry_after = visit.retry_after.map(|seconds| seconds.to_string());
        let query = format!("{}&{}", visit.thinking, retry_after.unwrap_or_default());
        let mut fields = Fields::default();
        for (name, value) in &visit.headers {
            fields.append(name, value);
        }
        let head = RequestHead {
            method: Method::GET,
            target: format!("http://a.test{}?{query}", visit.path),
            is_http_10: false,
            fields,
        };
        let body = Body::default();
        let peer = Peer::new(
            Ipv4Addr::new(127, 0, visit.client, 1).into(),
            None,
            self.stopping.clone(),
        );
        let Answer::Response(mut response) =
            answer(&self.context, &peer, Request { head, body }).await
        else {
            panic!("no tunnel was asked for");
        };
        loop {
            match response.body.frame().await {
                Ok(Frame::Data(_)) => {}
                Ok(Frame::End(_)) => break,
                Err(_) => return "cut".into(),
            }
        }
        let status = response.head.status.as_str().as_bytes();
        let reason = response.head.fields.get("Crawlgate-Reason");
        String::from_utf8_lossy(reason.unwrap_or(status)).into()
    }
}

fn config(settings: &str) -> Arc<Config> {
    let text = format!("network.resolve.'a.test' = '127.0.0.1'\n{settings}");
    Arc::new(Config::from_text(&text).unwrap())
}

impl Observer for Decisions {
    fn decided(&self, decision: &Decision) {
        self.words.lock().push(decision.word());
        let wait = decision.foreseen.map_or(decision.wait, |it| it.wait);
        let mut longest = self.longest_wait.lock();
        *longest = wait.max(*longest);
    }

    fn amended(&self, decision: &Decision) {
        self.words
            .lock()
            .push(decision.cut.as_ref().unwrap().reason.code());
    }
}

impl Network for SiteHandle {
    fn dial<'a>(
        &'a self,
        _: &'a [SocketAddr],
        _: Duration,
    ) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        let dialling = {
            let mut site = self.state.lock();
            site.dials.pop_front().unwrap_or(site.dialling)
        };
        Box::pin(async move {
            sleep(ms(dialling)).await;
            let (near, far) = tokio::io::duplex(4096);
            tokio::spawn(self.clone().serve(far));
            Ok(Box::new(near) as _)
        })
    }
}

impl SiteHandle {
    async fn serve(self, stream: DuplexStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if stream.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let target = head.split(' ').nth(1).unwrap();
            stream
                .write_all(self.answer(target).await.as_bytes())
                .await?;
            if target.starts_with("/cut") {
                return Ok(());
            }
        }
    }

    async fn answer(&self, target: &str) -> String {
        let now = self.start.elapsed().as_millis() as u64;
        let Some((path, query)) = target.split_once('?') else {
            let mut site = self.state.lock();
            let text = format!("User-agent: *\n{}\n", site.rules);
            site.served.push((now, text.clone()));
            return format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{text}",
                text.len()
            );
        };
        let (thinking, retry_after) = query.split_once('&').unwrap();
        let visit = Visit {
            thinking: thinking.parse().unwrap(),
            retry_after: retry_after.parse().ok(),
            ..Visit::to(path).at(now)
        };
        self.state.lock().seen.push(visit.clone());
        sleep(ms(visit.thinking)).await;
        let length = if matches!(path, "/cut" | "/stall") {
            99
        } else {
            4
        };
        let status = match visit.retry_after {
            Some(seconds) => format!("429 Slow\r\nRetry-After: {seconds}"),
            None => "200 OK".into(),
        };
        format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\npage")
    }
}
