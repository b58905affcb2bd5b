//! The few changes that a head undergoes on its way through.

use foldhash::HashSet;
use http::header::{self, HeaderName};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Uri, Version, request, response};

use crate::config::Config;
use crate::rules::decision::Decision;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::target::Target;

const VIA: HeaderValue = HeaderValue::from_static("1.1 crawlgate");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
const WOULD_REFUSE: HeaderName = HeaderName::from_static("crawlgate-would-refuse");

/// The User-Agent that the site would get from the request itself.
pub struct OwnUserAgent {
    pub first: Option<HeaderValue>,
    /// Whether another, different one follows.
    pub is_ambiguous: bool,
}

/// Makes the head fit for the site, in all that does not depend on the config.
pub fn prepare_request(
    head: &mut request::Parts,
    target: &Target,
) -> Result<OwnUserAgent, Refusal> {
    let unsendable = || Reason::BadRequest.because("the request's target cannot be sent on");
    if head.uri.authority().is_some() {
        head.uri =
            Uri::from(PathAndQuery::try_from(target.path_and_query()).map_err(|_| unsendable())?);
    }
    head.version = Version::HTTP_11;
    let headers = &mut head.headers;
    remove_hop_by_hop(headers, |name| name.starts_with("proxy-"));
    let host = only(headers, &header::HOST).and_then(|host| host.to_str().ok());
    if !host.is_some_and(|host| target.origin.is_written_as(host)) {
        headers
            .insert(header::HOST, target.origin.authority().try_into().map_err(|_| unsendable())?);
    }
    let mut user_agents = headers.get_all(header::USER_AGENT).iter();
    let first = user_agents.next();
    Ok(OwnUserAgent {
        first: first.cloned(),
        is_ambiguous: user_agents.any(|other| Some(other) != first),
    })
}

pub fn add_via(headers: &mut HeaderMap, config: &Config) {
    if config.network.via {
        headers.append(header::VIA, VIA);
    }
}

pub fn prepare_response(head: &mut response::Parts, config: &Config, decision: &Decision) {
    head.version = Version::HTTP_11;
    let headers = &mut head.headers;
    // hyper frames the body anew. A coding beneath the chunks is still the client's to undo.
    let is_just_chunked = tokens(headers, header::TRANSFER_ENCODING).all(|coding| {
        coding.eq_ignore_ascii_case(b"chunked") || coding.eq_ignore_ascii_case(b"identity")
    });
    // `remove` moves the last header into the gap. If that is our own Via, the site's keep their order.
    let is_via_added = config.network.via
        && !headers.contains_key(header::VIA)
        && only(headers, &header::CONNECTION)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"keep-alive"));
    if is_via_added {
        add_via(headers, config);
        headers.remove(header::CONNECTION);
    }
    remove_hop_by_hop(headers, |name| match name {
        "transfer-encoding" => is_just_chunked,
        "proxy-connection" | "proxy-authenticate" => true,
        other => is_ours(other),
    });
    if !is_via_added {
        add_via(headers, config);
    }
    mark_would_refuse(headers, decision);
    if !decision.wait.is_zero()
        && let Ok(timing) = format!("crawlgate-wait;dur={}", decision.wait.as_millis()).try_into()
    {
        headers.append(SERVER_TIMING, timing);
    }
}

pub fn mark_would_refuse(headers: &mut HeaderMap, decision: &Decision) {
    if let Some(refusal) = &decision.would_refuse {
        headers.insert(WOULD_REFUSE, HeaderValue::from_static(refusal.reason.code()));
    }
}

pub fn upgrades_to_websocket(headers: &HeaderMap) -> bool {
    tokens(headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

/// Puts back the two hop-by-hop headers that a WebSocket's handshake needs.
pub fn keep_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

pub fn prepare_trailers(trailers: &mut HeaderMap) {
    remove_where(trailers, |name| is_ours(name.as_str()));
}

/// A site must not be able to speak as crawlgate.
fn is_ours(name: &str) -> bool {
    name.starts_with("crawlgate-")
}

/// RFC 9110 §7.6.1. The headers that frame a body stay, whatever Connection lists.
fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let listed: HashSet<HeaderName> = tokens(headers, header::CONNECTION)
        .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|token| HeaderName::from_bytes(token).ok())
        .collect();
    remove_where(headers, |name| match name.as_str() {
        "connection" | "keep-alive" | "te" | "upgrade" => true,
        framing @ ("content-length" | "transfer-encoding") => also(framing),
        other => also(other) || listed.contains(name),
    });
}

/// Keeps the order of the rest, which `HeaderMap::remove` does not.
fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    if !headers.keys().any(&unwanted) {
        return;
    }
    let mut kept_name = None;
    for (name, value) in
        std::mem::replace(headers, HeaderMap::with_capacity(headers.keys_len() + 2))
    {
        if let Some(name) = name {
            kept_name = Some(name).filter(|name| !unwanted(name));
        }
        if let Some(name) = &kept_name {
            headers.append(name, value);
        }
    }
}

/// The items of a comma-separated list, across all of its lines.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a HeaderValue> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())
}
