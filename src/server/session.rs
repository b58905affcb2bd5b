//! What is known of a client's connection: whose it is, and where its tunnel leads.

use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::client::Client;
use crate::config::Config;
use crate::http::Origin;
use crate::http1::Request;
use crate::rules::clients::{self, Credentials, Mode};
use crate::rules::identity::Agent;
use crate::rules::purpose::Purpose;
use crate::rules::refusal::{Reason, Refusal};

pub struct Session {
    pub proxy: Arc<Proxy>,
    address: IpAddr,
    /// The name until a `[[clients]]` entry gives another.
    pub client: Arc<str>,

    /// Where the CONNECT led, for requests inside one.
    pub tunnel: Option<Origin>,
    pub tunnel_credentials: Option<Credentials>,
    pub is_past_the_limit: bool,
    /// This connection's own, so that connections do not contend for one lock.
    pub stopping: CancellationToken,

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

/// Why a request gets no answer from its site.
pub enum Stop {
    Refused(Refusal),
    ClientLeft,
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Session {
    pub fn new(proxy: Arc<Proxy>, peer: SocketAddr) -> Self {
        Self {
            stopping: proxy.stopping.child_token(),
            client: proxy.job.as_ref().map_or_else(
                || peer.ip().to_canonical().to_string().into(),
                |job| job.name.clone(),
            ),
            proxy,

            tunnel: None,
            tunnel_credentials: None,
            address: peer.ip().to_canonical(),
            is_past_the_limit: false,

            last_agent: Mutex::default(),
        }
    }

    pub fn past_the_limit(self) -> Self {
        Self {
            is_past_the_limit: true,
            ..self
        }
    }

    pub fn check_limit(&self) -> Result<(), Refusal> {
        if !self.is_past_the_limit {
            return Ok(());
        }
        let limit = self.proxy.config().network.max_connections;
        let cause =
            format!("all {limit} connections that [network] max_connections allows are in use");
        Err(Reason::Overloaded
            .because(cause)
            .retry_after(Duration::from_secs(1)))
    }

    pub fn credentials(&self, request: &Request) -> Option<Credentials> {
        match self.tunnel {
            Some(_) => self.tunnel_credentials.clone(),
            None => request
                .fields
                .get("Proxy-Authorization")
                .map(Credentials::read),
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
    pub fn agent_of(&self, user_agent: Option<&[u8]>) -> Arc<Agent> {
        let mut last = self
            .last_agent
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if last.user_agent.as_ref().map(HeaderValue::as_bytes) != user_agent {
            let copy = user_agent.and_then(|value| HeaderValue::from_bytes(value).ok());
            *last = copy.map(Agent::new).unwrap_or_default().into();
        }
        last.clone()
    }

    /// Runs a step that comes before the request is sent, unless the client or the proxy stops.
    pub async fn while_wanted<T>(
        &self,
        client: &mut Client,
        mut step: impl Future<Output = Result<T, Refusal>> + Unpin,
    ) -> Result<T, Stop> {
        let mut stopping = pin!(self.stopping.cancelled());
        let mut poll_stop = |cx: &mut Context<'_>| {
            if stopping.as_mut().poll(cx).is_ready() {
                let refusal = Reason::ShuttingDown.because("crawlgate is shutting down");
                return Poll::Ready(Err(refusal.retry_after(Duration::from_secs(10)).into()));
            }
            client.poll_gone(cx).map(|()| Err(Stop::ClientLeft))
        };
        let mut has_waited = false;
        poll_fn(|cx| {
            // After a wait, leaving beats a turn that came at the same moment.
            if has_waited && let stopped @ Poll::Ready(_) = poll_stop(cx) {
                return stopped;
            }
            match pin!(&mut step).poll(cx) {
                Poll::Ready(result) => Poll::Ready(result.map_err(Stop::from)),
                Poll::Pending if std::mem::replace(&mut has_waited, true) => Poll::Pending,
                Poll::Pending => poll_stop(cx),
            }
        })
        .await
    }
}
