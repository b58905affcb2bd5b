//! The admin port's routes, and what all its responses have in common.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, StatusCode};

use super::pages::{self, Page};
use super::query::Query;
use super::{Admin, Problem, access, api, owner};
use crate::record;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub fn router(admin: Arc<Admin>) -> Router {
    let style = asset("text/css; charset=utf-8", include_str!("assets/style.css"));
    let script = asset(
        "text/javascript; charset=utf-8",
        include_str!("assets/refresh.js"),
    );
    let icon = asset("image/svg+xml", include_str!("assets/icon.svg"));
    Router::new()
        .route("/", page(Page::Overview))
        .route("/hosts", page(Page::Hosts))
        .route("/hosts/{host}", get(host_page))
        .route("/hosts/{host}/report", get(owners_page))
        .route("/clients", page(Page::Clients))
        .route("/clients/{client}", get(client_page))
        .route("/decisions", page(Page::Decisions))
        .route("/decisions/{id}", get(decision_page))
        .route("/losses", page(Page::Losses))
        .route("/style.css", style)
        .route("/refresh.js", script)
        .route("/icon.svg", icon)
        .route("/metrics", get(metrics))
        .route("/api/v1/hosts", get(api::hosts))
        .route("/api/v1/decisions", get(api::decisions))
        .fallback(async || not_found())
        // A layer covers only the routes above it.
        .layer(middleware::from_fn_with_state(admin.clone(), access::guard))
        .route("/healthz", get(health))
        .layer(middleware::from_fn(allow_only_reading))
        .layer(middleware::from_fn(finish_response))
        .with_state(admin)
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Admin>> {
    get(([(CONTENT_TYPE, content_type)], text))
}

fn page(page: Page) -> MethodRouter<Arc<Admin>> {
    get(move |State(admin), query| render_page(admin, page, query))
}

async fn host_page(
    State(admin): State<Arc<Admin>>,
    host: Result<Path<String>, PathRejection>,
    query: Query,
) -> Result<Html<String>, Problem> {
    render_page(admin, Page::Host(host_in(host)?), query).await
}

async fn owners_page(
    State(admin): State<Arc<Admin>>,
    host: Result<Path<String>, PathRejection>,
    query: Query,
) -> Result<Response, Problem> {
    owner::respond(admin, host_in(host)?, query).await
}

fn host_in(path: Result<Path<String>, PathRejection>) -> Result<String, Problem> {
    let Path(host) = path.map_err(|_| not_found())?;
    record::parse_host(&host).map_err(|_| not_found())
}

async fn client_page(
    State(admin): State<Arc<Admin>>,
    name: Result<Path<String>, PathRejection>,
    query: Query,
) -> Result<Html<String>, Problem> {
    let Path(name) = name.map_err(|_| not_found())?;
    render_page(admin, Page::Client(name), query).await
}

async fn decision_page(
    State(admin): State<Arc<Admin>>,
    id: Result<Path<i64>, PathRejection>,
    query: Query,
) -> Result<Html<String>, Problem> {
    let Path(id) = id.map_err(|_| not_found())?;
    render_page(admin, Page::Decision(id), query).await
}

async fn render_page(admin: Arc<Admin>, page: Page, query: Query) -> Result<Html<String>, Problem> {
    admin.list_store().await;
    let markup = admin
        .read_record(move |admin, reader| Ok(pages::render(admin, reader, &page, &query)))
        .await?;
    Ok(Html(markup.into_string()))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, Problem> {
    admin.list_store().await;
    let text = admin.metrics.render(&admin.readings());
    let text = text.map_err(Problem::internal)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn health(State(admin): State<Arc<Admin>>) -> Result<String, Problem> {
    match admin.proxy.health() {
        (true, text) => Ok(format!("{text}\n")),
        (false, text) => Err(Problem(StatusCode::SERVICE_UNAVAILABLE, text.into())),
    }
}

fn not_found() -> Problem {
    let cure = "there is no such page; try /, /metrics, /api/v1/hosts or /api/v1/decisions";
    Problem(StatusCode::NOT_FOUND, cure.into())
}

async fn allow_only_reading(request: Request, next: Next) -> Result<Response, Problem> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let cure = "this port is read-only; use GET";
        return Err(Problem(StatusCode::METHOD_NOT_ALLOWED, cure.into()));
    }
    Ok(next.run(request).await)
}

/// Writes out a [`Problem`], as JSON for the API, and adds the headers of every response.
async fn finish_response(request: Request, next: Next) -> impl IntoResponse {
    let is_api = request.uri().path().starts_with("/api/");
    let mut response = next.run(request).await;
    if let Some(Problem(status, message)) = response.extensions_mut().remove() {
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(WWW_AUTHENTICATE, "Basic realm=\"crawlgate\"")]),
            StatusCode::METHOD_NOT_ALLOWED => Some([(ALLOW, "GET, HEAD")]),
            _ => None,
        };
        response = if is_api {
            (status, advice, api::error(&message)).into_response()
        } else {
            (status, advice, format!("crawlgate: {message}\n")).into_response()
        };
    }
    // The owner's page brings a policy of its own.
    let policy = response.headers_mut().entry(CONTENT_SECURITY_POLICY);
    policy.or_insert(HeaderValue::from_static(POLICY));
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, response)
}

impl IntoResponse for Problem {
    /// Leaves the body to [`finish_response`], which knows what was asked for.
    fn into_response(self) -> Response {
        let mut response = self.0.into_response();
        response.extensions_mut().insert(self);
        response
    }
}
