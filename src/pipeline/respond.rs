//! The responses that crawlgate writes itself, and the one place that renders refusals.

use http::StatusCode;

use crate::http::{Response, ResponseHead};
use crate::rules::refusal::{Reason, Refusal};
use crate::text::printable;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// A page that is never to be cached.
pub fn page(status: StatusCode, content_type: &str, text: String) -> Response {
    let mut head = ResponseHead::new(status);
    head.fields.append("Content-Type", content_type);
    head.fields.append("Cache-Control", "no-store");
    if matches!(
        status,
        StatusCode::BAD_REQUEST | StatusCode::SERVICE_UNAVAILABLE
    ) {
        head.fields.append("Connection", "close");
    }
    Response::new(head, text.into())
}

/// The page for a refusal, with its code, its cause and its cure.
pub fn refusal(refusal: &Refusal) -> Response {
    let Refusal {
        reason,
        cause,
        cure,
        rule,
        retry_after,
    } = refusal;
    let (status, phrase, proxy_error) = presentation(*reason);
    let code = reason.code();
    let mut page = page(
        status,
        PLAIN_TEXT,
        format!("crawlgate: {code}: {}. {cure}.\n", printable(cause)),
    );
    page.head.phrase = phrase.into();
    let fields = &mut page.head.fields;
    fields.append("Crawlgate-Reason", code);
    fields.append(
        "Proxy-Status",
        format!("crawlgate; error={proxy_error}; details=\"{code}\""),
    );
    fields.append("X-Content-Type-Options", "nosniff");
    if *reason == Reason::AuthRequired {
        fields.append(
            "Proxy-Authenticate",
            "Basic realm=\"crawlgate\", charset=\"UTF-8\"",
        );
    }
    if let Some(citation) = rule {
        fields.append("Crawlgate-Rule", &citation.rule);
        fields.append("Crawlgate-Rule-Line", citation.line.to_string());
    }
    if let Some(wait) = retry_after {
        fields.append(
            "Retry-After",
            wait.as_millis().div_ceil(1000).max(1).to_string(),
        );
    }
    page
}

/// The status, a phrase that says why (many clients show nothing else), and RFC 9209's error type.
fn presentation(reason: Reason) -> (StatusCode, &'static str, &'static str) {
    use StatusCode as Status;
    const DENIED: &str = "http_request_denied";
    match reason {
        Reason::AuthRequired => (
            Status::PROXY_AUTHENTICATION_REQUIRED,
            "Proxy Authentication Required",
            DENIED,
        ),
        Reason::RobotsDisallow => (Status::FORBIDDEN, "Disallowed by robots.txt", DENIED),
        Reason::RobotsAuthError => (
            Status::FORBIDDEN,
            "Site denies access to its robots.txt",
            DENIED,
        ),
        Reason::RobotsUnreachable => (Status::FORBIDDEN, "Cannot fetch robots.txt", DENIED),
        Reason::UsageReserved => (Status::FORBIDDEN, "Site declines this use", DENIED),
        Reason::OutsideHours => (
            Status::TOO_MANY_REQUESTS,
            "Outside the hours for this host",
            DENIED,
        ),
        Reason::SiteRefusing => (
            Status::FORBIDDEN,
            "Stopped, since the site keeps refusing",
            DENIED,
        ),
        Reason::HostBlocked => (Status::FORBIDDEN, "Host blocked in crawlgate", DENIED),
        Reason::AddressDenied => (
            Status::FORBIDDEN,
            "Address denied by crawlgate",
            "destination_ip_prohibited",
        ),
        Reason::IdentityRequired => (Status::FORBIDDEN, "User-Agent needs a contact", DENIED),
        Reason::WaitTooLong => (
            Status::TOO_MANY_REQUESTS,
            "Wait for this host is too long",
            DENIED,
        ),
        Reason::QueueFull => (
            Status::TOO_MANY_REQUESTS,
            "Queue for this host is full",
            DENIED,
        ),
        Reason::BudgetSpent => (
            Status::TOO_MANY_REQUESTS,
            "Budget of requests is spent",
            DENIED,
        ),
        Reason::BadRequest => (
            Status::BAD_REQUEST,
            "Not a valid proxy request",
            "http_request_error",
        ),
        Reason::HostMismatch => (
            Status::MISDIRECTED_REQUEST,
            "Host does not match the tunnel",
            "http_request_error",
        ),
        Reason::UpstreamDns => (Status::BAD_GATEWAY, "Cannot resolve the site", "dns_error"),
        Reason::UpstreamConnect => (
            Status::BAD_GATEWAY,
            "Cannot connect to the site",
            "destination_unavailable",
        ),
        Reason::UpstreamTls => (
            Status::BAD_GATEWAY,
            "TLS with the site failed",
            "tls_protocol_error",
        ),
        Reason::UpstreamProtocol => (
            Status::BAD_GATEWAY,
            "No valid answer from the site",
            "http_protocol_error",
        ),
        Reason::UpstreamTimeout => (
            Status::GATEWAY_TIMEOUT,
            "Site did not answer in time",
            "http_response_timeout",
        ),
        Reason::NotCached => (
            Status::GATEWAY_TIMEOUT,
            "Not in the cache",
            "proxy_internal_response",
        ),
        Reason::PaceStoreDown => (
            Status::SERVICE_UNAVAILABLE,
            "The pace store is down",
            "proxy_internal_error",
        ),
        Reason::Overloaded => (
            Status::SERVICE_UNAVAILABLE,
            "crawlgate is overloaded",
            "connection_limit_reached",
        ),
        Reason::ShuttingDown => (
            Status::SERVICE_UNAVAILABLE,
            "crawlgate is shutting down",
            "proxy_internal_response",
        ),
    }
}
