//! HTTP/2 (RFC 9113) towards sites, on hyper.
//!
//! A connection carries one stream at a time. A second could be kept waiting for the site's limit
//! on streams after its last check, and a slow reader would use up the window that both share.

mod metered;
mod tasks;
mod translate;

use std::error::Error;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Method;
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, Connection, SendRequest};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::coop::{has_budget_remaining, poll_proceed};

use self::metered::Metered;
use self::tasks::{Spawner, Tasks};
pub use self::translate::can_carry;
use crate::http::{
    Body, BodyError, BodySource, Fields, Frame, NoAnswer, Request, ResponseHead, Size, Stream,
};

/// The protocol's name in a TLS handshake.
pub const ALPN: &[u8] = b"h2";
const MAX_RESPONSE_HEAD: u32 = 256 * 1024;
/// The most that a site may send ahead of the reader.
const WINDOW: u32 = 1024 * 1024;

/// A connection to a site. Whoever waits on it drives it, and dropping it closes it.
pub struct ClientConnection {
    /// `None` once the connection is to close after its current stream.
    sender: Option<SendRequest<Body>>,
    tasks: Tasks,
    /// hyper's end of it, which one of the tasks owns.
    connection: Weak<Mutex<Connection<TokioIo<Metered>, Body, Spawner>>>,
    method: Method,
    /// Whether the current request has yet to be polled.
    is_unwritten: bool,
    /// Alive for as long as hyper holds the request's body.
    upload: Weak<()>,
    response: Option<BoxFuture<'static, hyper::Result<http::Response<Incoming>>>>,
    download: Option<Incoming>,
}

impl ClientConnection {
    pub async fn handshake(stream: impl Stream) -> hyper::Result<Self> {
        let tasks = Tasks::default();
        let (sender, connection) = Builder::new(tasks.spawner())
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_header_list_size(MAX_RESPONSE_HEAD)
            .handshake(TokioIo::new(Metered::new(stream)))
            .await?;
        let owned = Arc::new(Mutex::new(connection));
        let connection = Arc::downgrade(&owned);
        let task = poll_fn(move |cx| owned.lock().poll_unpin(cx));
        tasks.spawner().execute(task);
        Ok(Self {
            sender: Some(sender),
            tasks,
            connection,
            method: Method::GET,
            is_unwritten: false,
            upload: Weak::new(),
            response: None,
            download: None,
        })
    }

    /// Takes a request that it [`can_carry`]. Nothing is written until the connection is polled.
    pub fn start(&mut self, request: Request) {
        let Request { head, body } = request;
        let translated = translate::request(&head, body.size());
        let alive = Arc::new(());
        self.method = head.method;
        self.is_unwritten = true;
        self.upload = Arc::downgrade(&alive);
        let body = body.wrap(|body| Upload {
            body,
            _alive: alive,
        });
        if let (Some(sender), Some(request)) = (&mut self.sender, translated) {
            self.response = Some(Box::pin(sender.send_request(request.map(|()| body))));
        }
    }

    /// Sends the request, until the response's head has come.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Size), NoAnswer>> {
        let Some(response) = &mut self.response else {
            return Poll::Ready(Err(NoAnswer {
                cause: "HTTP/2 cannot carry the request".into(),
                has_died: false,
            }));
        };
        let _ = self.tasks.poll(cx);
        let is_first_poll = std::mem::take(&mut self.is_unwritten);
        let Poll::Ready(response) = response.as_mut().poll(cx) else {
            // h2 would hold the request, and write it long after its last check.
            if is_first_poll && self.allows_no_stream() {
                return Poll::Ready(Err(NoAnswer {
                    cause: "HTTP/2: it allows no stream".into(),
                    has_died: true,
                }));
            }
            return Poll::Pending;
        };
        self.response = None;
        let (parts, body) = response.map_err(no_answer)?.into_parts();
        let head = translate::response(&parts);
        let size = match body.size_hint().exact() {
            _ if head.is_bodiless(&self.method) => Size::Absent,
            Some(length) => Size::Known(length),
            None => Size::Unknown,
        };
        self.download = (!size.is_empty()).then_some(body);
        Poll::Ready(Ok((head, size)))
    }

    /// The next frame of the response's body.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        // The socket is read only when all that came has been taken, which bounds a flood of frames.
        if let Poll::Ready(frame) = self.poll_received(cx) {
            return Poll::Ready(frame);
        }
        let _ = self.tasks.poll(cx);
        self.poll_received(cx)
    }

    /// After the response, ready once the upload is over or the site shows that it wants no more.
    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.upload.strong_count() > 0 {
            // Only the connection's end tells that the last frame has been written.
            self.sender = None;
        }
        match self.sender {
            Some(_) => Poll::Ready(()),
            None => self.tasks.poll(cx),
        }
    }

    /// Whether it can take a request. It cannot once the site has closed it, or sent GOAWAY.
    pub fn is_idle(&mut self) -> bool {
        let has_caught_up = self.tasks.catch_up(&mut Context::from_waker(Waker::noop()));
        // With tokio's budget spent, a GOAWAY may be unread.
        has_caught_up
            && has_budget_remaining()
            && self.sender.as_ref().is_some_and(SendRequest::is_ready)
            && !self.allows_no_stream()
    }

    fn allows_no_stream(&self) -> bool {
        let connection = self.connection.upgrade();
        connection.is_some_and(|connection| connection.lock().current_max_send_streams() == 0)
    }

    fn poll_received(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let mut trailers = Fields::default();
        while let Some(body) = &mut self.download {
            let budget = ready!(poll_proceed(cx));
            let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose();
            budget.made_progress();
            let frame = frame.map_err(|error| BodyError::Broken(describe(&error)))?;
            let bytes_left = body.size_hint().exact();
            match frame.map(http_body::Frame::into_data) {
                Some(Ok(data)) if data.is_empty() => continue,
                Some(Ok(data)) => {
                    // A client that has all of the stated length will not wait for the stream's end.
                    if bytes_left == Some(0) {
                        self.download = None;
                    }
                    return Poll::Ready(Ok(Frame::Data(data)));
                }
                _ if bytes_left.is_some() => {
                    let cause = "it ended before its Content-Length".into();
                    return Poll::Ready(Err(BodyError::Broken(cause)));
                }
                Some(Err(frame)) => {
                    trailers = frame.trailers_ref().map(Fields::from).unwrap_or_default()
                }
                None => {}
            }
            self.download = None;
        }
        Poll::Ready(Ok(Frame::End(trailers)))
    }
}

/// A request's body, with a token by which the connection sees its end.
struct Upload {
    body: Body,
    _alive: Arc<()>,
}

impl BodySource for Upload {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        self.body.poll_frame(cx)
    }
}

fn no_answer(error: hyper::Error) -> NoAnswer {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<h2::Error>());
    let has_died = match cause {
        Some(cause) if cause.is_reset() => cause.reason() == Some(h2::Reason::REFUSED_STREAM),
        Some(cause) if cause.is_go_away() => cause.is_remote(),
        _ => true,
    };
    NoAnswer {
        cause: describe(&error),
        has_died,
    }
}

/// hyper's own text says only which step failed. A GOAWAY's text is the site's, and may be long.
fn describe(error: &hyper::Error) -> String {
    let cause = error.source().unwrap_or(error).to_string();
    format!("HTTP/2: {}", crate::text::shorten(&cause, 200))
}
