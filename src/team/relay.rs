//! The loopback port through which a command reaches an `https://` proxy, as few clients can themselves.

use std::io;
use std::sync::{Arc, Once};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::{Follower, PATIENCE, TeamProxy};
use crate::http::Stream;
use crate::server::accept;
use crate::upstream::within;

/// How long the command's connections have to end by themselves, once it has.
const DRAIN_WITHIN: Duration = Duration::from_millis(500);

pub struct Relay {
    proxy: Arc<TeamProxy>,
    /// Marks each connection as the run's. `None` if the proxy is too old for that.
    follower: Option<Arc<Follower>>,
    connections: TaskTracker,
    finished: CancellationToken,
    first_failure: Once,
}

impl Relay {
    pub fn start(
        proxy: Arc<TeamProxy>,
        listener: TcpListener,
        follower: Option<Arc<Follower>>,
    ) -> Arc<Self> {
        let relay = Arc::new(Self {
            proxy,
            follower,
            connections: TaskTracker::new(),
            finished: CancellationToken::new(),
            first_failure: Once::new(),
        });
        tokio::spawn(relay.clone().serve(listener));
        relay
    }

    /// Ends the connections that the command has left.
    pub async fn close(&self) {
        self.connections.close();
        let _ = timeout(DRAIN_WITHIN, self.connections.wait()).await;
        self.finished.cancel();
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let (client, _) = accept(&listener).await;
            let carry = self.clone().carry(client);
            let finished = self.finished.clone();
            self.connections
                .spawn(finished.run_until_cancelled_owned(carry));
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) {
        let proxy = match self.open().await {
            Ok(proxy) => proxy,
            Err(error) => {
                let cause = format!("a connection to {} failed: {error}", self.proxy.url);
                self.first_failure.call_once(|| tracing::error!("{cause}"));
                if let Some(follower) = &self.follower {
                    follower.note_blind_spot(cause);
                }
                return;
            }
        };
        let _ = client.set_nodelay(true);
        if splice(&mut client, proxy).await.is_err() {
            // A body that ends with its connection must not pass for a whole one.
            let _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        }
    }

    /// A connection to the proxy, marked as this run's if that can be had.
    async fn open(&self) -> io::Result<Box<dyn Stream>> {
        let Some(follower) = &self.follower else {
            return within(PATIENCE, self.proxy.connect()).await;
        };
        let error = match within(PATIENCE, follower.join()).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        // The command then gets the proxy's own answer, such as a 407 or a 503.
        let stream = within(PATIENCE, self.proxy.connect()).await?;
        follower.note_blind_spot(format!("a connection went without the run's id: {error}"));
        Ok(stream)
    }
}

/// Copies both ways. It fails only if the proxy's side breaks off, or the client stops reading it.
async fn splice(client: &mut TcpStream, proxy: Box<dyn Stream>) -> io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_proxy, mut to_proxy) = split(proxy);
    // A proxy that refuses an upload stops reading it, and its answer must still arrive.
    let up = async {
        let _ = copy(&mut from_client, &mut to_proxy).await;
        let _ = to_proxy.shutdown().await;
        Ok(())
    };
    let down = async {
        copy(&mut from_proxy, &mut to_client).await?;
        to_client.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}
