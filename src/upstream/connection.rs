//! One connection to a site, in either protocol.

use std::task::{Context, Poll, ready};

use tokio::time::Instant;

use super::keep_alive::IdleLimits;
use super::parent::address_to_parent;
use crate::alarm::Alarm;
use crate::http::{
    BodyError, Frame, NoAnswer, Origin, Request, ResponseHead, Scheme, Size, Stream,
};
use crate::rules::proxy_url::ProxyUrl;
use crate::{http1, http2};

/// A connection that carries one request at a time.
pub struct Connection {
    pub origin: Origin,
    /// The other end, if that is an HTTP parent and not the origin itself.
    pub parent: Option<Box<ProxyUrl>>,
    /// Times the silences of all its requests.
    pub alarm: Alarm,
    pub idle_limits: IdleLimits,
    was_offered_http2: bool,
    protocol: Protocol,
}

pub enum Protocol {
    Http1(http1::ClientConnection),
    Http2(http2::ClientConnection),
}

impl Protocol {
    pub fn http1(stream: Box<dyn Stream>, origin: &Origin) -> Self {
        let is_tls = origin.scheme == Scheme::Https;
        Self::Http1(http1::ClientConnection::new(stream, is_tls))
    }
}

impl Connection {
    pub fn new(
        protocol: Protocol,
        origin: &Origin,
        was_offered_http2: bool,
        parent: Option<&ProxyUrl>,
    ) -> Box<Self> {
        Box::new(Self {
            origin: origin.clone(),
            parent: parent.cloned().map(Box::new),
            alarm: Alarm::default(),
            idle_limits: IdleLimits::new(Instant::now()),
            was_offered_http2,
            protocol,
        })
    }

    /// Whether a new connection with this offer would speak the same protocol.
    pub fn suits(&self, offers_http2: bool) -> bool {
        match self.protocol {
            Protocol::Http1(_) => !offers_http2 || self.was_offered_http2,
            Protocol::Http2(_) => offers_http2,
        }
    }

    /// Takes a request, which is written as the connection is polled.
    pub fn start(&mut self, mut request: Request) {
        if let Some(parent) = &self.parent {
            address_to_parent(&mut request.head, parent, &self.origin);
        }
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.start(request),
            Protocol::Http2(connection) => connection.start(request),
        }
    }

    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Size), NoAnswer>> {
        let (head, size) = ready!(match &mut self.protocol {
            Protocol::Http1(connection) => connection.poll_head(cx),
            Protocol::Http2(connection) => connection.poll_head(cx),
        })?;
        self.idle_limits.hear(Instant::now(), &head.fields);
        Poll::Ready(Ok((head, size)))
    }

    /// The next frame of the response's body.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.poll_frame(cx),
            Protocol::Http2(connection) => connection.poll_frame(cx),
        }
    }

    /// Whether a body that has ended may yet have been cut short.
    pub fn is_end_in_doubt(&self) -> bool {
        matches!(&self.protocol, Protocol::Http1(connection) if connection.is_end_in_doubt())
    }

    /// After the response, ready once the upload is over or the site shows that it wants no more.
    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.poll_upload(cx),
            Protocol::Http2(connection) => connection.poll_upload(cx),
        }
    }

    /// Whether it is open, and can take another request.
    pub fn is_idle(&mut self) -> bool {
        match &mut self.protocol {
            Protocol::Http1(connection) => connection.is_idle(),
            Protocol::Http2(connection) => connection.is_idle(),
        }
    }

    /// The stream that follows a 101, which only HTTP/1 has.
    pub fn into_upgraded(self) -> Option<Box<dyn Stream>> {
        match self.protocol {
            Protocol::Http1(connection) => Some(connection.into_upgraded()),
            Protocol::Http2(_) => None,
        }
    }
}
