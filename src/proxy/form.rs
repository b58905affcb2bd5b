//! Works out from a request's head what it asks for.

use http::header::HOST;
use http::request::Parts;
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Method, Version};

use super::headers::upgrades_to_websocket;
use crate::rules::host::Host;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::target::{Origin, Scheme, Target};
use crate::rules::text::shorten;

/// Inside a tunnel the CONNECT decides the origin. Outside one, the request's target does.
pub fn target(head: &Parts, tunnel: Option<&Origin>) -> Result<Target, Refusal> {
    let named = match (head.uri.scheme_str(), head.uri.authority()) {
        (None, None) => None,
        (scheme, authority) => {
            let scheme = match scheme.unwrap_or("") {
                "ws" => "http",
                "wss" => "https",
                other => other,
            };
            let origin = Origin::parse(scheme, authority.map_or("", Authority::as_str));
            Some(origin.map_err(|fault| Reason::BadRequest.because(fault.to_string()))?)
        }
    };
    let origin = match (tunnel, named) {
        (Some(tunnel), Some(named)) if named.host != tunnel.host => {
            return Err(mismatch(&named.host.to_string(), tunnel));
        }
        (Some(tunnel), _) => tunnel.clone(),
        (None, Some(named)) => named,
        (None, None) => {
            return Err(Reason::BadRequest.because(
                "this is a proxy, not a site: set http_proxy and https_proxy to this address (or use curl -x), and ask for the site's own URL",
            ));
        }
    };
    Ok(Target::new(origin, head.uri.path_and_query().map_or("", PathAndQuery::as_str)))
}

/// A server would answer another Host from a site whose rules were never looked at.
pub fn check_host(head: &Parts, tunnel: Option<&Origin>) -> Result<(), Refusal> {
    let Some(tunnel) = tunnel else { return Ok(()) };
    for value in head.headers.get_all(HOST) {
        let text = String::from_utf8_lossy(value.as_bytes());
        if !tunnel.is_written_as(&text)
            && Host::parse_with_port(&text).is_none_or(|(host, _)| host != tunnel.host)
        {
            return Err(mismatch(text.rsplit('@').next().unwrap_or_default(), tunnel));
        }
    }
    Ok(())
}

/// The scheme is a guess until the tunnel's first byte shows whether it carries TLS.
pub fn connect_target(head: &Parts) -> Result<Origin, Refusal> {
    let authority = head.uri.authority().filter(|_| head.uri.scheme().is_none());
    match authority.and_then(|authority| Host::parse_with_port(authority.as_str())) {
        Some((host, Some(port))) => {
            Ok(Origin { scheme: if port == 80 { Scheme::Http } else { Scheme::Https }, host, port })
        }
        _ => {
            Err(Reason::BadRequest
                .because("CONNECT needs a host and a port, as in shop.example:443"))
        }
    }
}

fn mismatch(named: &str, tunnel: &Origin) -> Refusal {
    Reason::HostMismatch.because(format!(
        "the request names {}, but its tunnel leads to {}",
        shorten(named, 260),
        tunnel.host
    ))
}

/// A browser says what it wants a file for.
pub fn is_asset(head: &Parts) -> bool {
    let destination = head.headers.get("sec-fetch-dest").map(HeaderValue::as_bytes);
    matches!(destination, Some(b"image" | b"style" | b"script" | b"font"))
}

/// No other upgrade passes: after `h2c`, further requests would go by unread.
pub fn is_websocket(head: &Parts) -> bool {
    head.method == Method::GET
        && head.version == Version::HTTP_11
        && upgrades_to_websocket(&head.headers)
}
