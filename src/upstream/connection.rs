//! One HTTP/1.1 connection to a site.
//!
//! It has no task of its own: whoever waits on it drives it. That saves two hand-overs between
//! threads per request, and dropping it stops a request at once.

use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::{Body, Frame, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::task::coop::unconstrained;
use tokio_util::task::AbortOnDropHandle;

use super::parent::{address_to_parent, own_error};
use super::site_io::{SiteIo, Stream};
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::refusal::{Reason, Refusal};
use crate::rules::target::Origin;
use crate::rules::text::error_chain;

const MAX_HEADERS: usize = 1000;
/// Bounds a response's head, and what is buffered of a body in either direction.
const MAX_BUFFER: usize = 256 * 1024;

pub trait RequestBody:
    Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static
{
}
impl<B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static> RequestBody
    for B
{
}

type Driver<B> = http1::Connection<TokioIo<SiteIo>, B>;

pub struct Connection<B: RequestBody> {
    sender: http1::SendRequest<B>,
    /// `None` once the connection has ended, or runs in the background.
    driver: Option<Box<Driver<B>>>,
    background: Option<AbortOnDropHandle<hyper::Result<()>>>,
    /// The stream, and the bytes already read from it, after HTTP has ended on it.
    remains: Option<(SiteIo, Bytes)>,
    has_spoken: Arc<AtomicBool>,
    /// Set if the other end is an HTTP parent, and not the origin itself.
    parent: Option<Box<(ProxyUrl, Origin)>>,
}

/// An idle connection without HTTP's buffers.
pub struct Bare {
    io: SiteIo,
    parent: Option<Box<(ProxyUrl, Origin)>>,
}

pub struct SendError<B> {
    fault: Fault,
    /// The request, if none of it was written.
    pub unsent: Option<Box<Request<B>>>,
    /// Whether any byte of an answer came.
    pub was_answered: bool,
}

enum Fault {
    Http(hyper::Error),
    /// Passed on, a parent's own error would read as the site's, and as a robots.txt with no rules.
    Parent(String),
}

impl Bare {
    pub async fn speak_http<B: RequestBody>(self) -> hyper::Result<Connection<B>> {
        let has_spoken = self.io.has_spoken.clone();
        let (sender, driver) = http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(self.io))
            .await?;
        Ok(Connection {
            sender,
            driver: Some(Box::new(driver)),
            background: None,
            remains: None,
            parent: self.parent,
            has_spoken,
        })
    }

    /// False once the site has closed it, or has spoken out of turn.
    pub fn is_idle(&mut self) -> bool {
        poll_once(|cx| Pin::new(&mut self.io).poll_read(cx, &mut ReadBuf::new(&mut [0])))
            .is_pending()
    }
}

impl<B: RequestBody> Connection<B> {
    pub(super) async fn over(stream: impl Stream, origin: &Origin) -> Result<Self, Refusal> {
        Bare { io: SiteIo::new(stream), parent: None }
            .speak_http()
            .await
            .map_err(|error| no_valid_answer(origin, &error))
    }

    /// Frees the buffers of an idle connection. `None` if the site has spoken out of turn.
    pub(super) fn into_bare(self) -> Option<Bare> {
        let parts = self.driver?.into_parts();
        parts.read_buf.is_empty().then(|| Bare { io: parts.io.into_inner(), parent: self.parent })
    }

    pub(super) fn through(self, parent: &ProxyUrl, origin: &Origin) -> Self {
        Self { parent: Some(Box::new((parent.clone(), origin.clone()))), ..self }
    }

    /// Sends a request and waits for the response's head.
    pub async fn send(
        &mut self,
        mut request: Request<B>,
    ) -> Result<Response<Incoming>, SendError<B>> {
        if let Some((parent, origin)) = self.parent.as_deref() {
            address_to_parent(&mut request, parent, origin);
        }
        self.has_spoken.store(false, Ordering::Relaxed);
        let mut response = pin!(self.sender.try_send_request(request));
        let result = poll_fn(|cx| {
            self.drive(cx);
            self.poll_result(cx, |cx| response.as_mut().poll(cx))
        });
        let (fault, unsent) = match result.await {
            Ok(response) => match self.parent.as_ref().and_then(|_| own_error(&response)) {
                Some(cause) => (Fault::Parent(cause), None),
                None => return Ok(response),
            },
            Err(mut error) => {
                let unsent = error.take_message().map(Box::new);
                (Fault::Http(error.into_error()), unsent)
            }
        };
        Err(SendError { fault, unsent, was_answered: self.has_spoken.load(Ordering::Relaxed) })
    }

    /// After a 101: the stream, and the first bytes of the new protocol.
    pub async fn into_stream(mut self) -> Option<(impl Stream, Bytes)> {
        poll_fn(|cx| {
            self.drive(cx);
            if self.driver.is_some() { Poll::Pending } else { Poll::Ready(self.remains.take()) }
        })
        .await
    }

    pub fn poll_body(
        &mut self,
        body: &mut Incoming,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = self.poll_result(cx, |cx| Pin::new(&mut *body).poll_frame(cx));
        if frame.is_ready() {
            return frame;
        }
        self.drive(cx);
        self.poll_result(cx, |cx| Pin::new(&mut *body).poll_frame(cx))
    }

    /// Whether the connection is open and could take a request now.
    pub fn is_idle(&mut self) -> bool {
        let _ = poll_once(|cx| {
            self.drive(cx);
            Poll::Ready(())
        });
        self.driver.is_some() && self.sender.is_ready()
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// For an upload that outlasts the response's head: it must go on while nobody reads the body.
    pub fn run_in_background(&mut self) {
        self.background =
            self.driver.take().map(|driver| AbortOnDropHandle::new(tokio::spawn(driver)));
    }

    /// Lets an upload run to its end after the site has answered.
    pub async fn finish(mut self) {
        poll_fn(|cx| {
            self.drive(cx);
            self.sender.poll_ready(cx).map(drop)
        })
        .await;
    }

    /// Results come only from driving, so waking the task that drives would just poll it twice.
    fn poll_result<T>(
        &self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if self.driver.is_some() { poll_once(poll) } else { poll(cx) }
    }

    /// A failure reaches the caller through the response or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        let ended = self.driver.take_if(|driver| driver.poll_without_shutdown(cx).is_ready());
        if let Some(parts) = ended.map(|driver| driver.into_parts()) {
            self.remains = Some((parts.io.into_inner(), parts.read_buf));
        }
    }
}

impl<B> SendError<B> {
    pub fn refusal(&self, origin: &Origin) -> Refusal {
        match &self.fault {
            Fault::Http(error) if error.is_user() => {
                Reason::BadRequest.because("the request's body is malformed or was cut short")
            }
            Fault::Http(error) => no_valid_answer(origin, error),
            Fault::Parent(cause) => Reason::UpstreamConnect
                .because(format!("upstream_proxy gave no way to {origin}: {cause}")),
        }
    }
}

/// Asks for no wake-up. So it must not be pending just because the task has used up tokio's budget.
fn poll_once<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    pin!(unconstrained(poll_fn(poll))).poll(&mut Context::from_waker(Waker::noop()))
}

fn no_valid_answer(origin: &Origin, error: &hyper::Error) -> Refusal {
    Reason::UpstreamProtocol
        .because(format!("{origin} gave no valid HTTP answer: {}", error_chain(error)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http_body_util::Empty;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::task::coop::{consume_budget, has_budget_remaining};
    use tokio::time::{Instant, timeout};

    use super::*;

    async fn connect() -> (Connection<Empty<Bytes>>, tokio::io::DuplexStream) {
        let (near, far) = tokio::io::duplex(1 << 20);
        (Connection::over(near, &Origin::parse("http", "a.test").unwrap()).await.ok().unwrap(), far)
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_noticed_at_once_however_little_of_the_tasks_budget_is_left() {
        for spent in 100..128 {
            let ((mut connection, mut site), start) = (connect().await, Instant::now());
            let site = tokio::spawn(async move {
                site.read_u8().await.unwrap();
                let answer = format!(
                    "HTTP/1.1 200 OK\r\nContent-Length: 900000\r\n\r\n{}",
                    "x".repeat(500_000)
                );
                site.write_all(answer.as_bytes()).await.map(|()| site)
            });
            let mut sending = pin!(connection.send(Request::default()));
            let mut has_written = false;
            let on_a_tight_budget = poll_fn(|cx| {
                if std::mem::replace(&mut has_written, true) {
                    assert!((0..spent).all(|_| pin!(consume_budget()).poll(cx).is_ready()));
                }
                sending.as_mut().poll(cx)
            });
            let answer = timeout(Duration::from_secs(1), on_a_tight_budget).await;
            assert!(
                answer.is_ok_and(|answer| answer.is_ok()) && start.elapsed().is_zero(),
                "{spent}"
            );
            drop(site);
        }
    }

    #[tokio::test]
    async fn a_closed_connection_is_not_idle_even_when_the_budget_is_spent() {
        let (mut ready, mut bare) = (connect().await.0, connect().await.0.into_bare().unwrap());
        while has_budget_remaining() {
            consume_budget().await;
        }
        assert!(!ready.is_idle() && !bare.is_idle());
    }
}
