//! Requests and responses, whichever protocol carries them.

use std::borrow::Cow;

use http::{Method, StatusCode};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Body, Fields, starts_with};

/// A two-way stream of bytes: a socket, TLS on one, or a tunnel.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// A request that owns its body.
pub struct Request {
    pub head: RequestHead,
    pub body: Body,
}

/// A response that owns its body.
pub struct Response {
    pub head: ResponseHead,
    pub body: Body,
    /// The connection to the site, if it carries something other than HTTP from here on.
    pub upgraded: Option<Box<dyn Stream>>,
}

/// A request's first line and headers.
#[derive(Clone, Debug)]
pub struct RequestHead {
    pub method: Method,
    /// The target as it was sent, without a fragment. It holds no space or ASCII control character.
    pub target: String,
    pub is_http_10: bool,
    pub fields: Fields,
}

/// A response's status line and headers.
#[derive(Clone, Debug)]
pub struct ResponseHead {
    pub status: StatusCode,
    pub phrase: Cow<'static, str>,
    pub is_http_10: bool,
    pub fields: Fields,
}

/// The failure of a connection to bring a response's head.
#[derive(Debug)]
pub struct NoAnswer {
    pub cause: String,
    /// Whether the connection ended before any answer began, as one does that was idle too long.
    pub has_died: bool,
}

impl RequestHead {
    /// The User-Agent as text. Several are joined, as a site would read them (RFC 9110 §5.3).
    pub fn user_agent(&self) -> Option<Box<str>> {
        let values = self.fields.all("User-Agent").map(String::from_utf8_lossy);
        let joined = values.reduce(|joined, next| (joined.into_owned() + ", " + &next).into());
        joined.map(Into::into)
    }

    /// Whether the client means to send another request on this connection.
    pub fn keeps_alive(&self) -> bool {
        keeps_alive(&self.fields, self.is_http_10)
    }
}

impl Response {
    pub fn new(head: ResponseHead, body: Body) -> Self {
        Self {
            head,
            body,
            upgraded: None,
        }
    }
}

impl ResponseHead {
    /// A head with the status's usual phrase, and no headers.
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            phrase: status.canonical_reason().unwrap_or("Unknown").into(),
            is_http_10: false,
            fields: Fields::default(),
        }
    }

    /// Whether the site will take another request on this connection.
    pub fn keeps_alive(&self) -> bool {
        keeps_alive(&self.fields, self.is_http_10)
    }

    /// Whether no body follows, whatever the headers say (RFC 9110 §6.4.1).
    pub fn is_bodiless(&self, method: &Method) -> bool {
        method == Method::HEAD || matches!(self.status.as_u16(), ..200 | 204 | 304)
    }

    pub fn is_event_stream(&self) -> bool {
        let content_type = self.fields.get("Content-Type");
        content_type.is_some_and(|value| starts_with(value, "text/event-stream"))
    }
}

fn keeps_alive(fields: &Fields, is_http_10: bool) -> bool {
    !fields.lists("Connection", "close")
        && (!is_http_10 || fields.lists("Connection", "keep-alive"))
}
