//! Accepts connections, up to the limit, until the proxy stops.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::Proxy;
use super::client_socket::ClientSocket;
use super::connection::serve;
use crate::http1::ServerConnection;
use crate::pipeline::Peer;
use crate::socket::Descriptor;

/// How long requests in flight have to end at shutdown.
const GRACE: Duration = Duration::from_secs(10);
const NOTICE_HANG_UPS_WITHIN: Duration = Duration::from_millis(500);
/// How many connections past the limit may be told so at once. Further ones are just closed.
const MAX_TURNED_AWAY: usize = 256;
const TURN_AWAY_WITHIN: Duration = Duration::from_secs(5);
/// File descriptors for what is not a connection, which takes about 25, and for a burst of new ones.
const RESERVED_DESCRIPTORS: u64 = 100;
const SWEEP_EVERY: Duration = Duration::from_secs(5);

impl Proxy {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        tokio::select! {
            () = self.accept_for_ever(listener) => {}
            () = self.sweep_for_ever() => {}
            () = self.follow_blocks() => {}
            () = self.stopping.cancelled() => {}
        }
        let connections = &self.connections;
        connections.close();
        if timeout(GRACE, connections.wait()).await.is_err() {
            tracing::warn!(
                "closing {} connections that did not end within {} s",
                connections.len(),
                GRACE.as_secs()
            );
        }
    }

    /// For when every client is gone. How one hung up may still be unread, and worth a warning.
    pub async fn notice_hang_ups(&self) {
        self.connections.close();
        let _ = timeout(NOTICE_HANG_UPS_WITHIN, self.connections.wait()).await;
    }

    async fn accept_for_ever(self: &Arc<Self>, listener: TcpListener) {
        let turned_away = TaskTracker::new();
        loop {
            let (stream, address) = accept(&listener).await;
            self.context.upstream.make_room();
            let client = ServerConnection::new(ClientSocket::new(stream));
            let name = self.client_name.clone();
            let mut peer = Peer::new(address.ip(), name, self.stopping.child_token());
            if self.connections.len() < self.config().network.max_connections {
                self.connections.spawn(serve(self.clone(), peer, client));
            } else if turned_away.len() < MAX_TURNED_AWAY {
                peer.is_past_the_limit = true;
                turned_away.spawn(timeout(TURN_AWAY_WITHIN, serve(self.clone(), peer, client)));
            }
        }
    }

    async fn sweep_for_ever(&self) {
        loop {
            // Asking for no more only tells the limit, or 0 where there is none. `run` raises it late.
            if let Ok(limit @ 1..) = rlimit::increase_nofile_limit(0) {
                Descriptor::set_limit(limit.saturating_sub(RESERVED_DESCRIPTORS) as usize);
            }
            sleep(SWEEP_EVERY).await;
            self.context.upstream.sweep();
        }
    }
}

/// Running out of file descriptors passes, so no error ends the accepting.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut next_warning = Instant::now();
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset
                ) => {}
            Err(error) => {
                if Instant::now() >= next_warning {
                    tracing::error!(
                        "cannot accept connections: {error}; raise the open-file limit or lower [network] max_connections"
                    );
                    next_warning += Duration::from_secs(10);
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
