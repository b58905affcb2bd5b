//! The few changes that a head undergoes on its way through.

use foldhash::HashSet;
use http::{HeaderValue, Method};

use crate::config::Config;
use crate::http::{Fields, Target, is_any, starts_with};
use crate::http1::{Framing, Request};
use crate::rules::decision::Decision;

const HOP_BY_HOP: &[&str] = &["Connection", "Keep-Alive", "TE", "Upgrade"];
const FRAMING: &[&str] = &["Content-Length", "Transfer-Encoding"];

/// Makes the head fit for the site, in all that does not depend on the config.
pub fn prepare_request(head: &mut Request, body: Framing, target: &Target) {
    if head.target != "*" {
        target.path_and_query().clone_into(&mut head.target);
    }
    let fields = &mut head.fields;
    remove_hop_by_hop(fields, is_for_a_proxy);
    body.state_in(fields);
    if !body.is_empty() && may_go_unread(&head.method, fields) {
        fields.append("Connection", "close");
    }
    let host = fields
        .only("Host")
        .and_then(|host| str::from_utf8(host).ok());
    if !host.is_some_and(|host| target.origin.is_written_as(host)) {
        fields.set("Host", target.origin.authority());
    }
}

/// Adds what does depend on it.
pub fn sign_request(fields: &mut Fields, user_agent: Option<HeaderValue>, config: &Config) {
    if let Some(user_agent) = user_agent {
        fields.set("User-Agent", user_agent);
    }
    add_via(fields, config);
}

pub fn prepare_response(fields: &mut Fields, config: &Config, decision: &Decision) {
    remove_hop_by_hop(fields, |name| {
        is_ours(name) || is_any(name, &["Proxy-Connection", "Proxy-Authenticate"])
    });
    add_via(fields, config);
    mark_would_refuse(fields, decision);
    if !decision.wait.is_zero() {
        fields.append(
            "Server-Timing",
            format!("crawlgate-wait;dur={}", decision.wait.as_millis()),
        );
    }
}

/// In either direction. Some readers merge them into the head, so none may undo what was done to that.
pub fn prepare_trailers(trailers: &mut Fields) {
    trailers.remove_where(|name| {
        is_ours(name)
            || is_for_a_proxy(name)
            || [HOP_BY_HOP, FRAMING, &["Host", "User-Agent"]]
                .iter()
                .any(|names| is_any(name, names))
    });
}

pub fn mark_would_refuse(fields: &mut Fields, decision: &Decision) {
    if let Some(refusal) = &decision.would_refuse {
        fields.append("Crawlgate-Would-Refuse", refusal.reason.code());
    }
}

pub fn upgrades_to_websocket(fields: &Fields) -> bool {
    fields.lists("Upgrade", "websocket")
}

/// Puts back the two hop-by-hop headers that a WebSocket's handshake needs.
pub fn keep_websocket_upgrade(fields: &mut Fields) {
    fields.append("Connection", "Upgrade");
    fields.append("Upgrade", "websocket");
}

/// NTLM and Negotiate log in the connection itself, which another client must not inherit.
pub fn authenticates_the_connection(fields: &Fields) -> bool {
    fields
        .all("Authorization")
        .any(|value| starts_with(value, "ntlm") || starts_with(value, "negotiate"))
}

pub fn is_event_stream(fields: &Fields) -> bool {
    fields
        .get("Content-Type")
        .is_some_and(|value| starts_with(value, "text/event-stream"))
}

/// Many servers skip such a body, and would then read it as a request that nobody checked.
fn may_go_unread(method: &Method, fields: &Fields) -> bool {
    method.is_safe()
        || method == Method::DELETE
        || fields
            .items("Transfer-Encoding")
            .any(|coding| !is_any(coding, &["chunked"]))
}

fn add_via(fields: &mut Fields, config: &Config) {
    if config.network.via {
        fields.append("Via", "1.1 crawlgate");
    }
}

/// A site must not be able to speak as crawlgate.
fn is_ours(name: &[u8]) -> bool {
    starts_with(name, "crawlgate-")
}

fn is_for_a_proxy(name: &[u8]) -> bool {
    starts_with(name, "proxy-")
}

/// RFC 9110 §7.6.1. The headers that frame a body stay, whatever Connection lists.
fn remove_hop_by_hop(fields: &mut Fields, also: impl Fn(&[u8]) -> bool) {
    let listed: HashSet<Vec<u8>> = fields
        .items("Connection")
        .filter(|name| !is_any(name, HOP_BY_HOP) && !is_any(name, FRAMING))
        .map(<[u8]>::to_ascii_lowercase)
        .collect();
    fields.remove_where(|name| {
        is_any(name, HOP_BY_HOP)
            || also(name)
            || (!listed.is_empty() && listed.contains(&name.to_ascii_lowercase()))
    });
}
