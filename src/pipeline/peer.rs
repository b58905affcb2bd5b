//! What is known of a client's connection: whose it is, and where its tunnel leads.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Context, form};
use crate::config::Config;
use crate::http::{Origin, RequestHead};
use crate::progress::now;
use crate::rules::clients::{self, Client, Credentials};
use crate::rules::identity::Agent;
use crate::rules::observer::Observer;
use crate::rules::refusal::{Reason, Refusal};

/// The other end of one client's connection.
pub struct Peer {
    pub address: IpAddr,
    /// The client's name, until a `[[clients]]` entry gives another.
    pub name: Arc<str>,
    /// The intercepted CONNECT through which its requests come.
    pub inside: Option<Inside>,
    /// Set if a `run --proxy` has claimed the connection.
    pub run: Option<Box<RemoteRun>>,
    /// Whether the connection is one more than `max_connections` allows.
    pub is_past_the_limit: bool,
    /// Whether it had closed its side by the time that the current request was read.
    pub has_hung_up: bool,
    /// When it connected. `None` once it has had a response.
    pub unused_since: Option<Instant>,
    /// Cancelled at shutdown. Each connection has its own, so that they contend for no lock.
    pub stopping: CancellationToken,
    last_agent: Mutex<Arc<Agent>>,
}

/// A `run` on another machine, which follows its own decisions.
pub struct RemoteRun {
    pub id: Arc<str>,
    pub client: Arc<str>,
    /// Whether the current request is another client's, and so no part of the run.
    pub is_set_aside: bool,
    /// It stands in for the proxy's observer, and tells that one too.
    pub observer: Arc<dyn Observer>,
}

/// What the requests inside a CONNECT inherit from it.
pub struct Inside {
    pub origin: Origin,
    /// A tunnel's requests belong to whoever opened it.
    pub credentials: Option<Credentials>,
    /// Whether the client's TLS hello offered HTTP/2.
    pub offers_http2: bool,
}

impl Peer {
    /// Without a `name`, the client is called by its address.
    pub fn new(address: IpAddr, name: Option<Arc<str>>, stopping: CancellationToken) -> Self {
        let address = address.to_canonical();
        Self {
            address,
            name: name.unwrap_or_else(|| address.to_string().into()),
            inside: None,
            run: None,
            is_past_the_limit: false,
            has_hung_up: false,
            unused_since: Some(now()),
            stopping,
            last_agent: Mutex::default(),
        }
    }

    /// Who learns of this connection's decisions.
    pub fn observer<'a>(&'a self, cx: &'a Context) -> &'a Arc<dyn Observer> {
        self.current_run().map_or(&cx.observer, |run| &run.observer)
    }

    /// The id of the `run` whose connection it is.
    pub fn run_id(&self, cx: &Context) -> Option<Arc<str>> {
        let remote = self.current_run().map(|run| &run.id);
        remote.or(cx.run.as_ref()).cloned()
    }

    fn current_run(&self) -> Option<&RemoteRun> {
        self.run.as_deref().filter(|run| !run.is_set_aside)
    }

    /// Where its CONNECT led.
    pub fn tunnel_origin(&self) -> Option<&Origin> {
        self.inside.as_ref().map(|inside| &inside.origin)
    }

    /// Whether a request is addressed to the proxy itself, as if that were a site.
    pub fn asks_directly(&self, head: &RequestHead) -> bool {
        self.inside.is_none() && form::names_no_host(head)
    }

    pub fn credentials(&self, head: &RequestHead) -> Option<Credentials> {
        match &self.inside {
            Some(inside) => inside.credentials.clone(),
            None => head
                .fields
                .get("Proxy-Authorization")
                .map(Credentials::read),
        }
    }

    /// The `[[clients]]` entry that it belongs to. `None` if the config has no entries.
    pub fn client<'a>(
        &self,
        config: &'a Config,
        credentials: Option<&Credentials>,
    ) -> Result<Option<&'a Client>, Refusal> {
        clients::identify(&config.clients, self.address, credentials)
    }

    /// The name that its requests go by: that of its entry, or else its own.
    pub fn name_as(&self, client: Option<&Client>) -> Arc<str> {
        client.map_or(&self.name, |client| &client.name).clone()
    }

    /// The agent of a User-Agent. A connection's requests nearly always share one, which is read once.
    pub(super) fn agent_of(&self, user_agent: Option<&[u8]>) -> Arc<Agent> {
        let mut last = self.last_agent.lock();
        if last.user_agent.as_ref().map(HeaderValue::as_bytes) != user_agent {
            let copy = user_agent.and_then(|value| HeaderValue::from_bytes(value).ok());
            *last = copy.map(Agent::new).unwrap_or_default().into();
        }
        last.clone()
    }

    /// Runs a step that comes before the request is written, unless the proxy is shutting down.
    pub(super) async fn unless_stopping<T>(
        &self,
        step: Pin<&mut impl Future<Output = Result<T, Refusal>>>,
    ) -> Result<T, Refusal> {
        let ended = self.stopping.run_until_cancelled(step).await;
        ended.unwrap_or_else(|| {
            let refusal = Reason::ShuttingDown.because("crawlgate is shutting down");
            Err(refusal.retry_after(Duration::from_secs(10)))
        })
    }
}
