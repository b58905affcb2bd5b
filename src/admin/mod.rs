//! The admin port, which only reads: the dashboard, the JSON API and the metrics.

mod access;
mod api;
mod hosts;
mod owner;
mod pages;
mod query;
mod queues;
mod readings;
mod routes;
mod search;
mod show;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

pub use self::owner::{OwnersPage, PageError};
use self::queues::StoreListings;
use crate::http::Stream;
use crate::metrics::Metrics;
use crate::record::{self, Reader, RecordError, Recorder};
use crate::server::{self, Proxy};
use crate::tls::HANDSHAKE_RECORD;

const MAX_CONNECTIONS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);
/// Enforcement comes first, so reading the record gets few threads.
const MAX_QUERIES: usize = 2;

pub struct Admin {
    proxy: Arc<Proxy>,
    proxy_address: SocketAddr,
    metrics: Arc<Metrics>,
    recorder: Arc<Recorder>,
    queries: Arc<Semaphore>,
    /// One owner's page is written at a time.
    owners_pages: Arc<Semaphore>,
    listings: StoreListings,
}

/// A status, and a line that says what to do.
#[derive(Clone)]
pub struct Problem(StatusCode, String);

impl Problem {
    fn internal(error: impl Display) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<RecordError> for Problem {
    fn from(error: RecordError) -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot read the record: {error}"),
        )
    }
}

impl Admin {
    pub fn new(
        proxy: Arc<Proxy>,
        proxy_address: SocketAddr,
        metrics: Arc<Metrics>,
        recorder: Arc<Recorder>,
    ) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            proxy_address,
            metrics,
            recorder,
            queries: Arc::new(Semaphore::new(MAX_QUERIES)),
            owners_pages: Arc::new(Semaphore::new(1)),
            listings: StoreListings::default(),
        })
    }

    /// Accepts connections itself, because `axum::serve` bounds neither their number nor their age.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let service = TowerToHyperService::new(routes::router(self.clone()));
        let mut builder = http1::Builder::new();
        // One request a connection, so that the limit on its age cuts only a stalled one.
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .keep_alive(false);
        let connections = TaskTracker::new();
        loop {
            let (stream, client) = server::accept(&listener).await;
            if connections.len() < MAX_CONNECTIONS {
                let (admin, builder, service) = (self.clone(), builder.clone(), service.clone());
                let connection = async move {
                    let stream = timeout(HEAD_TIMEOUT, admin.open(stream, client))
                        .await
                        .ok()??;
                    builder
                        .serve_connection(TokioIo::new(stream), service)
                        .await
                        .ok()
                };
                connections.spawn(timeout(MAX_CONNECTION_AGE, connection));
            }
        }
    }

    /// The stream on which the request will come, inside TLS or not.
    async fn open(&self, stream: TcpStream, client: SocketAddr) -> Option<Box<dyn Stream>> {
        let mut first = [0];
        stream.peek(&mut first).await.ok()?;
        if first != [HANDSHAKE_RECORD] || !self.proxy.speaks_tls() {
            return Some(Box::new(stream));
        }
        Some(Box::new(
            self.proxy.accept_own_tls(stream, client.ip()).await?,
        ))
    }

    /// Opens the record and runs `read` on a blocking thread, once one of the few is free.
    async fn read_record<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(&Self, record::Result<Reader>) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let permit = self.queries.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // The thread holds it, since it goes on when the client has left.
            let _permit = permit;
            read(&self, Reader::open(&self.recorder.path))
        });
        task.await.map_err(Problem::internal)?
    }
}
