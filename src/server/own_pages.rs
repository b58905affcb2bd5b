//! The pages that the proxy's port serves to anyone who asks it directly.

use http::{Method, StatusCode};

use super::Proxy;
use crate::http::{RequestHead, Response};
use crate::pipeline::{PLAIN_TEXT, Peer, page};

/// The page that a request asks for, if it is one of these. It makes no decision.
pub fn find(proxy: &Proxy, peer: &Peer, head: &RequestHead) -> Option<Response> {
    if !peer.asks_directly(head)
        || peer.is_past_the_limit
        || !matches!(head.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    match head.target.split('?').next()? {
        "/healthz" => {
            let (is_healthy, text) = proxy.health();
            let status = if is_healthy {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            Some(page(status, PLAIN_TEXT, format!("{text}\n")))
        }
        "/ca.pem" => Some(page(
            StatusCode::OK,
            "application/x-pem-file",
            proxy.authority.pem(),
        )),
        _ => None,
    }
}
