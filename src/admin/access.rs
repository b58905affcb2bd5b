//! Who may read the admin port.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, StatusCode};

use super::{Admin, Problem};
use crate::config::AdminConfig;
use crate::http::Host;
use crate::rules::clients::Credentials;

/// Lets a request through only if it may read this port.
pub async fn guard(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    check(&admin.proxy.config().admin, request.headers())?;
    Ok(next.run(request).await)
}

fn check(config: &AdminConfig, headers: &HeaderMap) -> Result<(), Problem> {
    if !config.secrets.is_empty() {
        let is_right = headers.get(AUTHORIZATION).is_some_and(|offered| {
            Credentials::read(offered.as_bytes()).has_one_of(&config.secrets)
        });
        let cure = "give the admin secret as a Bearer token, or as the password with any name";
        return if is_right {
            Ok(())
        } else {
            Err(Problem(StatusCode::UNAUTHORIZED, cure.into()))
        };
    }
    // A web page could point its own name at 127.0.0.1, and read the record through the browser.
    let host = headers
        .get(HOST)
        .and_then(|host| Host::parse_with_port(host.to_str().ok()?));
    let cure = "ask for this port as localhost or 127.0.0.1, or set [admin] token_sha256";
    if host.is_some_and(|(host, _)| host.is_loopback()) {
        Ok(())
    } else {
        Err(Problem(StatusCode::FORBIDDEN, cure.into()))
    }
}
