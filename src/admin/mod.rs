//! The admin port, which only reads: the dashboard, the JSON API and the metrics.

mod access;
mod api;
mod hosts;
mod pages;
mod query;
mod readings;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use self::query::Query;
use crate::metrics::Metrics;
use crate::record::{Reader, RecordError, Recorder};
use crate::server::{self, Proxy};

const MAX_CONNECTIONS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(60);
/// Enforcement comes first, so reading the record gets few threads.
const MAX_QUERIES: usize = 2;
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Admin {
    proxy: Arc<Proxy>,
    proxy_address: SocketAddr,
    metrics: Arc<Metrics>,
    recorder: Arc<Recorder>,
    queries: Arc<Semaphore>,
}

/// A status, and a line that says what to do.
struct Problem(StatusCode, String);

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
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let connections = TaskTracker::new();
        loop {
            let (stream, _) = server::accept(&listener).await;
            let admin = self.clone();
            let service =
                service_fn(move |request: Request<_>| admin.clone().answer(request.into_parts().0));
            if connections.len() < MAX_CONNECTIONS {
                // One request a connection, so that the limit on its age cuts only a stalled one.
                let mut builder = http1::Builder::new();
                builder
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEAD_TIMEOUT)
                    .keep_alive(false);
                connections.spawn(tokio::time::timeout(
                    MAX_CONNECTION_AGE,
                    builder.serve_connection(TokioIo::new(stream), service),
                ));
            }
        }
    }

    async fn answer(self: Arc<Self>, head: Parts) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, (content_type, body)) = match self.route(&head).await {
            Ok(content) => (StatusCode::OK, content),
            Err(Problem(status, message)) if head.uri.path().starts_with("/api/") => {
                (status, api::error(&message))
            }
            Err(Problem(status, message)) => (status, (TEXT, format!("crawlgate: {message}\n"))),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let mut set = |name, value| {
            response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        };
        set(CONTENT_TYPE, content_type);
        set(CACHE_CONTROL, "no-store");
        set(CONTENT_SECURITY_POLICY, POLICY);
        set(X_CONTENT_TYPE_OPTIONS, "nosniff");
        match status {
            StatusCode::UNAUTHORIZED => set(WWW_AUTHENTICATE, "Basic realm=\"crawlgate\""),
            StatusCode::METHOD_NOT_ALLOWED => set(ALLOW, "GET, HEAD"),
            _ => None,
        };
        Ok(response)
    }

    async fn route(self: Arc<Self>, head: &Parts) -> Result<(&'static str, String), Problem> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Err(Problem(
                StatusCode::METHOD_NOT_ALLOWED,
                "this port is read-only; use GET".into(),
            ));
        }
        if head.uri.path() == "/healthz" {
            return match self.proxy.health() {
                (true, text) => Ok((TEXT, format!("{text}\n"))),
                (false, text) => Err(Problem(StatusCode::SERVICE_UNAVAILABLE, text.into())),
            };
        }
        access::check(&self.proxy.config().admin, &head.headers)?;
        let failed = |error: &dyn std::error::Error| {
            Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
        };
        match head.uri.path() {
            "/style.css" => Ok((
                "text/css; charset=utf-8",
                include_str!("assets/style.css").into(),
            )),
            "/refresh.js" => Ok((
                "text/javascript; charset=utf-8",
                include_str!("assets/refresh.js").into(),
            )),
            "/icon.svg" => Ok(("image/svg+xml", include_str!("assets/icon.svg").into())),
            "/metrics" => Ok((
                prometheus::TEXT_FORMAT,
                self.metrics
                    .render(&self.readings())
                    .map_err(|error| failed(&error))?,
            )),
            _ => {
                let (permit, uri) = (self.queries.clone().acquire_owned().await, head.uri.clone());
                let read =
                    tokio::task::spawn_blocking(move || (self.route_to_record(&uri), permit).0);
                read.await.map_err(|error| failed(&error))?
            }
        }
    }

    fn route_to_record(&self, uri: &Uri) -> Result<(&'static str, String), Problem> {
        let (query, reader) = (Query::of(uri), Reader::open(&self.recorder.path));
        match uri.path() {
            "/api/v1/hosts" => api::hosts(self, &reader?, &query),
            "/api/v1/decisions" => api::decisions(&reader?, &query),
            path => pages::render(self, reader, path, &query)
                .map(|page| ("text/html; charset=utf-8", page.into_string())),
        }
    }
}
