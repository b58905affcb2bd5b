//! The few changes that a head undergoes on its way through.

use foldhash::HashSet;

use crate::config::Config;
use crate::gate::{Allowed, Case};
use crate::http::{Fields, RequestHead, Target, is_any, starts_with};
use crate::rules::decision::Decision;

const VIA: &str = "1.1 crawlgate";
const HOP_BY_HOP: &[&str] = &["Connection", "Keep-Alive", "TE", "Upgrade"];
const FRAMING: &[&str] = &["Content-Length", "Transfer-Encoding"];

/// Makes a head fit for the site, apart from what [`finish_request`] adds.
pub fn prepare_request(head: &mut RequestHead, target: &Target) {
    if head.target != "*" {
        target.path_and_query().clone_into(&mut head.target);
    }
    let fields = &mut head.fields;
    remove_hop_by_hop(fields, |name| is_ours(name) || is_for_a_proxy(name));
    let host = fields
        .only("Host")
        .and_then(|host| str::from_utf8(host).ok());
    if !host.is_some_and(|host| target.origin.is_written_as(host)) {
        fields.set("Host", target.origin.authority());
    }
}

/// The head as it is sent: with the config's User-Agent and Via.
pub fn finish_request(head: &RequestHead, allowed: &Allowed) -> RequestHead {
    let case = allowed.case();
    let mut head = head.clone();
    set_user_agent(&mut head.fields, case);
    // nginx does not compress for a request that has a Via, which would cost the site its bandwidth.
    if case
        .settings
        .config
        .network
        .via
        .unwrap_or(!allowed.goes_to_nginx())
    {
        head.fields.append("Via", VIA);
    }
    head
}

/// Puts the config's User-Agent, if it has one, in place of the request's.
pub fn set_user_agent(fields: &mut Fields, case: &Case) {
    if let Some(user_agent) = case
        .agent
        .user_agent
        .as_ref()
        .filter(|_| case.replaces_agent)
    {
        fields.set("User-Agent", user_agent);
    }
}

/// Removes from a site's head what is only about its connection, or poses as crawlgate's.
pub fn clean_response(fields: &mut Fields) {
    remove_hop_by_hop(fields, |name| {
        is_ours(name) || is_any(name, &["Proxy-Connection", "Proxy-Authenticate"])
    });
}

/// Makes a site's head fit for the client.
pub fn prepare_response(fields: &mut Fields, config: &Config) {
    clean_response(fields);
    if config.network.via != Some(false) {
        fields.append("Via", VIA);
    }
}

/// Tells the client what report mode would have refused, and how long the request waited.
pub fn add_marks(fields: &mut Fields, decision: &Decision) {
    mark_would_refuse(fields, decision);
    if !decision.wait.is_zero() {
        fields.append(
            "Server-Timing",
            format!("crawlgate-wait;dur={}", decision.wait.as_millis()),
        );
    }
}

/// Cleans the trailers of either direction, which some readers merge into the head.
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

/// These pass between crawlgate and its client. A site neither sees them nor can send them.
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
