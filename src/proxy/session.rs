//! One client connection: its requests, and those inside the tunnel that it may become.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use http::header::PROXY_AUTHORIZATION;
use http::request::Parts;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::client_io::ClientIo;
use super::http1::{log_error, speak_http};
use super::journal::Journal;
use super::pipeline::Stop;
use super::tunnel::{Tunnel, warn_of_distrust};
use crate::config::Config;
use crate::rules::clients::{self, Credentials, Mode};
use crate::rules::identity::Agent;
use crate::rules::purpose::Purpose;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::target::{Origin, Scheme};
use crate::socket::Socket;

/// Closing with bytes unread resets the connection, and the client would lose the answer.
const DISCARD_FOR: Duration = Duration::from_secs(5);

/// A client that rejects a certificate hangs up at once. A browser's spare connection lasts longer.
const HANG_UP_WITHIN: Duration = Duration::from_millis(250);

pub struct Session {
    pub proxy: Arc<Proxy>,
    address: IpAddr,
    /// The name until a `[[clients]]` entry gives another.
    pub client: Arc<str>,
    pub io: ClientIo,
    /// Where the CONNECT led, for requests inside one.
    pub tunnel: Option<Origin>,
    tunnel_credentials: Option<Credentials>,
    pub is_past_the_limit: bool,
    /// This connection's own, so that connections do not contend for one lock.
    pub stopping: CancellationToken,
    sequel: Mutex<Sequel>,
    last_agent: Mutex<Arc<Agent>>,
}

/// Whose a request is, and what follows from that.
pub struct Caller<'a> {
    pub name: &'a Arc<str>,
    pub mode: Mode,
    /// Replaces the request's own.
    pub agent: Option<&'a Agent>,
    pub purposes: &'a [Purpose],
}

/// What the last request means for the end of the connection.
#[derive(Default)]
pub struct Sequel {
    pub tunnel: Option<Tunnel>,
    /// Kept until the answer's head is on its way, so that the client does not wait for the observers.
    pub journal: Option<Journal>,
    pub has_had_a_request: bool,
    /// Set by each request, and cleared once its connection's rest is timed.
    pub has_new_request: bool,
    /// The client left before its request was looked at.
    pub is_deserted: bool,
    pub may_be_sending: bool,
    /// An HTTP/1.0 client takes an orderly close for the end of the body.
    pub reads_until_close: bool,
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, stream: TcpStream, peer: SocketAddr) -> Self {
        let _ = stream.set_nodelay(true);
        Self {
            stopping: proxy.stopping.child_token(),
            client: proxy.job.as_ref().map_or_else(
                || peer.ip().to_canonical().to_string().into(),
                |job| job.name.clone(),
            ),
            proxy,
            io: ClientIo::new(Socket::new(stream)),
            tunnel: None,
            tunnel_credentials: None,
            address: peer.ip().to_canonical(),
            is_past_the_limit: false,
            sequel: Mutex::default(),
            last_agent: Mutex::default(),
        }
    }

    pub fn past_the_limit(self) -> Self {
        Self { is_past_the_limit: true, ..self }
    }

    pub async fn run(mut self) {
        while let Some(tunnel) = self.serve_requests().await {
            self.tunnel_credentials.clone_from(&tunnel.credentials);
            match Box::pin(tunnel.enter(&self)).await {
                Some((io, origin)) => (self.io, self.tunnel) = (io, Some(origin)),
                None => return,
            }
        }
    }

    pub fn check_limit(&self) -> Result<(), Refusal> {
        if !self.is_past_the_limit {
            return Ok(());
        }
        let limit = self.proxy.config().network.max_connections;
        let cause =
            format!("all {limit} connections that [network] max_connections allows are in use");
        Err(Reason::Overloaded.because(cause).retry_after(Duration::from_secs(1)))
    }

    pub fn credentials(&self, head: &Parts) -> Option<Credentials> {
        match self.tunnel {
            Some(_) => self.tunnel_credentials.clone(),
            None => head.headers.get(PROXY_AUTHORIZATION).map(Credentials::read),
        }
    }

    pub fn identify<'a>(
        &'a self,
        config: &'a Config,
        credentials: Option<&Credentials>,
    ) -> Result<Caller<'a>, Refusal> {
        let client = clients::identify(&config.clients, self.address, credentials)?;
        Ok(Caller {
            name: client.map_or(&self.client, |client| &client.name),
            mode: config.mode_of(client),
            agent: config.agent_of(client),
            purposes: config.purposes_of(client),
        })
    }

    /// A connection's requests nearly always share their User-Agent, so it is read only once.
    pub fn agent_of(&self, user_agent: Option<&HeaderValue>) -> Arc<Agent> {
        let mut last = self.last_agent.lock().unwrap_or_else(PoisonError::into_inner);
        if last.user_agent.as_ref() != user_agent {
            // A clone would keep all of hyper's buffer alive.
            let copy = user_agent.and_then(|value| HeaderValue::from_bytes(value.as_bytes()).ok());
            *last = copy.map(Agent::new).unwrap_or_default().into();
        }
        last.clone()
    }

    pub fn sequel(&self) -> MutexGuard<'_, Sequel> {
        self.sequel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a step that comes before the request is sent, unless the client or the proxy stops.
    pub async fn while_wanted<T>(
        &self,
        step: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Stop> {
        let (mut step, mut stopping) = (pin!(step), pin!(self.stopping.cancelled()));
        let mut poll_stop = |cx: &mut Context<'_>| {
            if stopping.as_mut().poll(cx).is_ready() {
                let refusal = Reason::ShuttingDown.because("crawlgate is shutting down");
                return Poll::Ready(Err(refusal.retry_after(Duration::from_secs(10)).into()));
            }
            self.io.poll_gone(cx).map(|()| Err(Stop::ClientLeft))
        };
        let mut has_waited = false;
        poll_fn(|cx| {
            // After a wait, leaving beats a turn that came at the same moment.
            if has_waited && let stopped @ Poll::Ready(_) = poll_stop(cx) {
                return stopped;
            }
            match step.as_mut().poll(cx) {
                Poll::Ready(result) => Poll::Ready(result.map_err(Stop::from)),
                Poll::Pending if std::mem::replace(&mut has_waited, true) => Poll::Pending,
                Poll::Pending => poll_stop(cx),
            }
        })
        .await
    }

    /// Serves until the connection is closed, or has become a tunnel.
    async fn serve_requests(&self) -> Option<Tunnel> {
        let start = Instant::now();
        let result = speak_http(self).await;
        let sequel = std::mem::take(&mut *self.sequel());
        if let Some(origin) = self.tunnel.as_ref().filter(|origin| origin.scheme == Scheme::Https)
            && !(sequel.has_had_a_request
                || self.stopping.is_cancelled()
                || start.elapsed() > HANG_UP_WITHIN)
        {
            warn_of_distrust(self, &origin.host, "was followed by no request");
        }
        match &result {
            Ok(()) if sequel.tunnel.is_some() => return sequel.tunnel,
            Ok(()) => {}
            Err(error) => log_error(self, error),
        }
        if result.as_ref().is_err_and(|error| error.is_user() && sequel.reads_until_close) {
            self.io.reset_on_close();
            return None;
        }
        let mut io = self.io.clone();
        let close = async {
            io.shutdown().await?;
            if sequel.may_be_sending || result.is_err_and(|error| error.is_parse()) {
                tokio::io::copy(&mut io, &mut tokio::io::sink()).await?;
            }
            std::io::Result::Ok(())
        };
        let _ = timeout(DISCARD_FOR, close).await;
        None
    }
}
