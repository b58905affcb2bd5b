//! Works out from a request's head what it asks for.

use http::Method;

use super::headers::upgrades_to_websocket;
use crate::http::{Host, Origin, RequestHead, Scheme, Target, split_url};
use crate::rules::refusal::{Reason, Refusal};
use crate::text::shorten;

/// Inside a tunnel the CONNECT decides the origin. Outside one, the request's target does.
pub fn target(request: &RequestHead, tunnel: Option<&Origin>) -> Result<Target, Refusal> {
    let (named, path_and_query) = if names_no_host(request) {
        (None, &*request.target)
    } else {
        let (scheme, authority, path_and_query) = split_url(&request.target).unwrap_or_default();
        let scheme = match scheme {
            "ws" => "http",
            "wss" => "https",
            other => other,
        };
        let origin = Origin::parse(scheme, authority);
        (
            Some(origin.map_err(|fault| Reason::BadRequest.because(fault.to_string()))?),
            path_and_query,
        )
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
    Ok(Target::new(origin, path_and_query))
}

/// Whether the target is a path, or the `*` that stands for a whole server (RFC 9112 §3.2.4).
pub fn names_no_host(request: &RequestHead) -> bool {
    request.target.starts_with('/') || (request.target == "*" && request.method == Method::OPTIONS)
}

/// A server would answer another Host from a site whose rules were never looked at.
pub fn check_host(request: &RequestHead, tunnel: Option<&Origin>) -> Result<(), Refusal> {
    let Some(tunnel) = tunnel else { return Ok(()) };
    for value in request.fields.all("Host") {
        let text = String::from_utf8_lossy(value);
        if !tunnel.is_written_as(&text)
            && Host::parse_with_port(&text).is_none_or(|(host, _)| host != tunnel.host)
        {
            return Err(mismatch(
                text.rsplit('@').next().unwrap_or_default(),
                tunnel,
            ));
        }
    }
    Ok(())
}

/// Refuses a request of which it is unclear whose rules apply.
pub fn check_user_agent(request: &RequestHead) -> Result<(), Refusal> {
    let mut values = request.fields.all("User-Agent");
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(Reason::BadRequest.because(
            "the request has two different User-Agent headers, so it is unclear whose rules apply",
        ));
    }
    Ok(())
}

/// The scheme is a guess until the tunnel's first byte shows whether it carries TLS.
pub fn connect_target(request: &RequestHead) -> Result<Origin, Refusal> {
    match Host::parse_with_port(&request.target) {
        Some((host, Some(port))) => Ok(Origin {
            scheme: if port == 80 {
                Scheme::Http
            } else {
                Scheme::Https
            },
            host,
            port,
        }),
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
pub fn is_asset(request: &RequestHead) -> bool {
    let destination = request.fields.get("Sec-Fetch-Dest");
    matches!(destination, Some(b"image" | b"style" | b"script" | b"font"))
}

/// No other upgrade passes: after `h2c`, further requests would go by unread.
pub fn is_websocket(request: &RequestHead) -> bool {
    request.method == Method::GET && !request.is_http_10 && upgrades_to_websocket(&request.fields)
}
