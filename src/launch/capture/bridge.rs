//! Serves the captured network's listeners from outside it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::dead_ends::{DeadEnd, DeadEnds};
use super::dns;
use super::names::Names;
use super::passing::Descriptors;
use crate::http::Host;
use crate::launch::{Forward, WEB_PORTS};
use crate::rules::proxy_url::ProxyUrl;
use crate::upstream::open_tunnel;

/// Often enough for the raw socket's buffer to hold the answers to 2,000 connections a second.
const LOOK_FOR_DEAD_ENDS_EVERY: Duration = Duration::from_millis(100);

/// The way out of one captured network.
pub struct Bridge {
    proxy: ProxyUrl,
    names: Mutex<Names>,
    /// From an address inside to one outside.
    routes: Vec<(SocketAddr, Forward)>,
    dead_ends: Mutex<DeadEnds>,
}

impl Bridge {
    pub(super) fn new(proxy: ProxyUrl, names: Names, routes: Vec<(SocketAddr, Forward)>) -> Self {
        Self {
            proxy,
            names: Mutex::new(names),
            routes,
            dead_ends: Mutex::default(),
        }
    }

    pub(super) fn route_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.routes.iter().map(|&(address, _)| address)
    }

    pub(super) fn spawn(self, descriptors: Descriptors) -> io::Result<Arc<Self>> {
        let Descriptors {
            dns,
            answers,
            counters,
            listeners,
        } = descriptors;
        *self.dead_ends.lock() = DeadEnds::new(answers, counters);
        let bridge = Arc::new(self);
        tokio::spawn(bridge.clone().watch_for_dead_ends());
        dns.set_nonblocking(true)?;
        tokio::spawn(bridge.clone().answer_queries(UdpSocket::from_std(dns)?));
        for listener in listeners {
            listener.set_nonblocking(true)?;
            tokio::spawn(bridge.clone().accept(TcpListener::from_std(listener)?));
        }
        Ok(bridge)
    }

    /// Names the last dead ends, once the command has ended.
    pub fn finish(&self) {
        self.name_dead_ends(true);
    }

    async fn watch_for_dead_ends(self: Arc<Self>) {
        loop {
            tokio::time::sleep(LOOK_FOR_DEAD_ENDS_EVERY).await;
            self.name_dead_ends(false);
        }
    }

    /// Work may have been lost, so even --quiet says it.
    fn name_dead_ends(&self, is_last: bool) {
        for dead_end in self.dead_ends.lock().take(is_last) {
            let (what, flag) = match dead_end {
                DeadEnd::Refused(address) => {
                    let target = match self.names.lock().name_at(*address.ip()) {
                        Some(name) => format!("{name}:{}", address.port()),
                        None => address.to_string(),
                    };
                    (target.clone(), target)
                }
                DeadEnd::NoRoute => ("an IP address".into(), "ADDRESS:PORT".into()),
            };
            tracing::error!(
                "a connection to {what} found no way out of --capture; if the command needs it, add --forward {flag}"
            );
        }
    }

    async fn answer_queries(self: Arc<Self>, socket: UdpSocket) {
        let mut query = [0; 1500];
        loop {
            if let Ok((length, asker)) = socket.recv_from(&mut query).await
                && let Some(answer) =
                    dns::answer(&query[..length], |name| self.names.lock().address_of(name))
            {
                let _ = socket.send_to(&answer, asker).await;
            }
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((inside, _)) = listener.accept().await else {
                // Out of file descriptors, which passes.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            tokio::spawn(self.clone().carry(inside));
        }
    }

    async fn carry(self: Arc<Self>, mut inside: TcpStream) -> io::Result<()> {
        let mut outside = self
            .way_out(inside.local_addr()?)
            .await
            .inspect_err(|error| tracing::warn!("{error}"))?;
        inside.set_nodelay(true)?;
        outside.set_nodelay(true)?;
        tokio::io::copy_bidirectional(&mut inside, &mut outside)
            .await
            .map(drop)
    }

    async fn way_out(&self, dialled: SocketAddr) -> io::Result<TcpStream> {
        let failed = |host: &Host, port, error| {
            io::Error::other(format!(
                "cannot carry a connection to {host}:{port}: {error}"
            ))
        };
        if let Some((_, Forward { host, port })) =
            self.routes.iter().find(|(address, _)| *address == dialled)
        {
            return TcpStream::connect((host.bare(), *port))
                .await
                .map_err(|error| failed(host, *port, error));
        }
        let name = match dialled.ip() {
            IpAddr::V4(address) if WEB_PORTS.contains(&dialled.port()) => {
                self.names.lock().name_at(address)
            }
            _ => None,
        };
        let unknown = || {
            io::Error::other(format!(
                "closed a connection to {dialled}; ask for the site by name, or use --forward"
            ))
        };
        let (host, port) = (Host::Name(name.ok_or_else(unknown)?), dialled.port());
        let tunnel = async {
            let stream = TcpStream::connect((self.proxy.host.bare(), self.proxy.port)).await?;
            open_tunnel(stream, &self.proxy, &host, port).await
        };
        tunnel.await.map_err(|error| failed(&host, port, error))
    }
}
