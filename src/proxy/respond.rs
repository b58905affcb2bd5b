//! Every response that crawlgate writes itself.

use http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::ext::ReasonPhrase;

use super::bodies::Answer;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::text::printable;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub fn page(content_type: &'static str, text: String) -> Response<Answer> {
    let mut response = Response::new(Either::Left(Full::from(text)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn tunnel_established() -> Response<Answer> {
    Response::new(Either::Left(Full::default()))
}

pub fn refusal(refusal: &Refusal, must_close: bool) -> Response<Answer> {
    let Refusal { reason, cause, rule, retry_after } = refusal;
    let (status, phrase, proxy_error) = presentation(*reason);
    let code = reason.code();
    let mut response =
        page(PLAIN_TEXT, format!("crawlgate: {code}: {}. {}.\n", printable(cause), reason.cure()));
    *response.status_mut() = status;
    response.extensions_mut().insert(ReasonPhrase::from_static(phrase.as_bytes()));
    let mut set = |name: HeaderName, value: String| {
        response.headers_mut().extend(HeaderValue::try_from(value).map(|value| (name, value)))
    };
    set(HeaderName::from_static("crawlgate-reason"), code.into());
    set(
        HeaderName::from_static("proxy-status"),
        format!("crawlgate; error={proxy_error}; details=\"{code}\""),
    );
    set(http::header::X_CONTENT_TYPE_OPTIONS, "nosniff".into());
    if *reason == Reason::AuthRequired {
        set(
            http::header::PROXY_AUTHENTICATE,
            "Basic realm=\"crawlgate\", charset=\"UTF-8\"".into(),
        );
    }
    if let Some(citation) = rule {
        set(HeaderName::from_static("crawlgate-rule"), citation.rule.clone());
        set(HeaderName::from_static("crawlgate-rule-line"), citation.line.to_string());
    }
    if let Some(wait) = retry_after {
        set(RETRY_AFTER, wait.as_millis().div_ceil(1000).max(1).to_string());
    }
    if must_close || matches!(status, StatusCode::BAD_REQUEST | StatusCode::SERVICE_UNAVAILABLE) {
        set(CONNECTION, "close".into());
    }
    response
}

/// The status, a phrase that says why (many clients show nothing else), and RFC 9209's error type.
fn presentation(reason: Reason) -> (StatusCode, &'static str, &'static str) {
    use StatusCode as Status;
    const DENIED: &str = "http_request_denied";
    match reason {
        Reason::AuthRequired => {
            (Status::PROXY_AUTHENTICATION_REQUIRED, "Proxy Authentication Required", DENIED)
        }
        Reason::RobotsDisallow => (Status::FORBIDDEN, "Disallowed by robots.txt", DENIED),
        Reason::RobotsAuthError => {
            (Status::FORBIDDEN, "Site denies access to its robots.txt", DENIED)
        }
        Reason::RobotsUnreachable => (Status::FORBIDDEN, "Cannot fetch robots.txt", DENIED),
        Reason::UsageReserved => (Status::FORBIDDEN, "Site declines this use", DENIED),
        Reason::OutsideHours => {
            (Status::TOO_MANY_REQUESTS, "Outside the hours for this host", DENIED)
        }
        Reason::HostBlocked => (Status::FORBIDDEN, "Host blocked in crawlgate", DENIED),
        Reason::AddressDenied => {
            (Status::FORBIDDEN, "Address denied by crawlgate", "destination_ip_prohibited")
        }
        Reason::IdentityRequired => (Status::FORBIDDEN, "User-Agent needs a contact", DENIED),
        Reason::WaitTooLong => {
            (Status::TOO_MANY_REQUESTS, "Wait for this host is too long", DENIED)
        }
        Reason::QueueFull => (Status::TOO_MANY_REQUESTS, "Queue for this host is full", DENIED),
        Reason::BadRequest => {
            (Status::BAD_REQUEST, "Not a valid proxy request", "http_request_error")
        }
        Reason::HostMismatch => {
            (Status::MISDIRECTED_REQUEST, "Host does not match the tunnel", "http_request_error")
        }
        Reason::UpstreamDns => (Status::BAD_GATEWAY, "Cannot resolve the site", "dns_error"),
        Reason::UpstreamConnect => {
            (Status::BAD_GATEWAY, "Cannot connect to the site", "destination_unavailable")
        }
        Reason::UpstreamTls => {
            (Status::BAD_GATEWAY, "TLS with the site failed", "tls_protocol_error")
        }
        Reason::UpstreamProtocol => {
            (Status::BAD_GATEWAY, "No valid answer from the site", "http_protocol_error")
        }
        Reason::UpstreamTimeout => {
            (Status::GATEWAY_TIMEOUT, "Site did not answer in time", "http_response_timeout")
        }
        Reason::PaceStoreDown => {
            (Status::SERVICE_UNAVAILABLE, "The pace store is down", "proxy_internal_error")
        }
        Reason::Overloaded => {
            (Status::SERVICE_UNAVAILABLE, "crawlgate is overloaded", "connection_limit_reached")
        }
        Reason::ShuttingDown => {
            (Status::SERVICE_UNAVAILABLE, "crawlgate is shutting down", "proxy_internal_response")
        }
    }
}
