//! The pages that the proxy's port serves when it is asked directly.

use http::{Method, StatusCode};

use super::{Proxy, own};
use crate::config::Config;
use crate::http::{RequestHead, Response};
use crate::pipeline::{PLAIN_TEXT, Peer, page};
use crate::rules::host_policy::Action;

/// The page that a request asks for, if it is one of these. It makes no decision.
pub fn find(proxy: &Proxy, peer: &mut Peer, head: &RequestHead) -> Option<Response> {
    if !peer.asks_directly(head)
        || peer.is_past_the_limit
        || !matches!(head.method, Method::GET | Method::HEAD)
    {
        return None;
    }
    // A run's own proxy has one client, whose decisions are in its own record.
    let has_own_pages = proxy.client_name.is_none();
    match head.target.split('?').next()? {
        "/healthz" => {
            let (is_healthy, text) = proxy.health();
            let status = if is_healthy {
                StatusCode::OK
            } else {
                StatusCode::SERVICE_UNAVAILABLE
            };
            let mut page = page(status, PLAIN_TEXT, format!("{text}\n"));
            if has_own_pages {
                page.head.fields.append(own::OFFER, "1");
            }
            Some(page)
        }
        "/ca.pem" => Some(page(
            StatusCode::OK,
            "application/x-pem-file",
            proxy.authority.pem(),
        )),
        "/tunnels" => {
            let config = proxy.config();
            peer.client(&config, peer.credentials(head).as_ref()).ok()?;
            Some(page(StatusCode::OK, PLAIN_TEXT, tunnels(&config)))
        }
        path if has_own_pages && path.starts_with("/own/") => Some(own::answer(proxy, peer, head)),
        _ => None,
    }
}

/// Tells an adapter which hosts crawlgate does not read, and that it knows `Crawlgate-Timeout`.
///
/// The first and last lines set a whole list apart from anything else that a port may answer.
fn tunnels(config: &Config) -> String {
    let mut lines: Vec<_> = config
        .tunnel_patterns()
        .map(|(pattern, action)| match action {
            Action::Tunnel => format!("tunnel {pattern}\n"),
            _ => format!("read {pattern}\n"),
        })
        .collect();
    lines.sort();
    format!("crawlgate tunnels\n{}end\n", lines.concat())
}
