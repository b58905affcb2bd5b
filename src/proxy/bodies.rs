//! Bodies as they stream through, in each direction.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use super::headers;
use super::settings::Settings;
use crate::pacing::{Progress, Slot};
use crate::rules::decision::{Observer, Unfinished};
use crate::rules::target::Origin;
use crate::rules::text::{duration, error_chain};
use crate::upstream::Connection;

/// crawlgate's own text, or a site's body.
pub type Answer = Either<Full<Bytes>, Download>;

/// A request's body, which reports its progress. The default is empty.
#[derive(Default)]
pub struct Upload(Option<(Incoming, Arc<Progress>)>);

impl Upload {
    pub fn new(body: Incoming, progress: &Arc<Progress>) -> Self {
        Self((!body.is_end_stream()).then(|| (body, progress.clone())))
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        progress.touch();
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}

/// hyper drops a body as soon as it has written the last of it.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some((_, progress)) = &self.0 {
            progress.end_upload();
        }
    }
}

/// What a request holds until its response ends.
pub struct Exchange {
    pub settings: Arc<Settings>,
    pub observer: Arc<dyn Observer>,
    pub origin: Origin,
    pub connection: Connection<Upload>,
    pub may_pool: bool,
    pub slot: Option<Slot>,
    pub progress: Arc<Progress>,
}

impl Exchange {
    /// The slot is freed last, so that the next request finds the connection in the pool.
    fn finish(mut self) {
        if self.connection.is_idle() {
            if self.may_pool && !self.settings.is_replaced() {
                self.settings.pool.put(self.origin, self.connection);
            }
        } else if self.connection.is_open()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // The site answered before the upload was over, and may still want the rest.
            let (upload, slot) = (
                timeout(self.settings.config.network.response_timeout, self.connection.finish()),
                self.slot,
            );
            runtime.spawn(async move { drop((upload.await, slot)) });
        }
    }
}

/// A site's body, which owns the request's slot and connection.
pub struct Download {
    body: Incoming,
    /// `None` once the body has failed.
    exchange: Option<Exchange>,
    may_fall_silent: bool,
    silence: Option<Pin<Box<Sleep>>>,
    silent_since: Option<Instant>,
    is_complete: bool,
}

impl Download {
    pub fn new(body: Incoming, exchange: Exchange, may_fall_silent: bool) -> Self {
        let is_complete = body.is_end_stream();
        Self {
            body,
            exchange: Some(exchange),
            may_fall_silent,
            silence: None,
            silent_since: None,
            is_complete,
        }
    }

    /// Ready when neither body has moved for `limit`, and the site is the one being waited for.
    fn poll_silence(
        &mut self,
        limit: Duration,
        last_moved: Instant,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if self.may_fall_silent {
            return Poll::Pending;
        }
        let deadline = last_moved.max(*self.silent_since.get_or_insert_with(Instant::now)) + limit;
        let timer = self.silence.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        timer.as_mut().reset(deadline);
        timer.as_mut().poll(cx)
    }

    /// Yields once before the error, so that hyper writes out what came before it.
    fn fail<T>(&mut self, cause: &str, cx: &mut Context<'_>) -> Poll<T> {
        if let Some(exchange) = self.exchange.take() {
            tracing::warn!("a response from {} was cut short: {cause}", exchange.origin);
            exchange.observer.unfinished(&exchange.origin.host, Unfinished::Body);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        let Some(exchange) = &mut this.exchange else {
            return Poll::Ready(Some(Err(io::Error::other("the site's response was cut short"))));
        };
        match exchange.connection.poll_body(&mut this.body, cx) {
            Poll::Ready(Some(Ok(mut frame))) => {
                exchange.progress.touch();
                if let Some(trailers) = frame.trailers_mut() {
                    headers::prepare_trailers(trailers);
                }
                (this.silent_since, this.is_complete) =
                    (None, frame.is_trailers() || this.body.is_end_stream());
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Ready(None) => {
                this.is_complete = true;
                Poll::Ready(None)
            }
            Poll::Ready(Some(Err(error))) => this.fail(&error_chain(&error), cx),
            Poll::Pending => {
                let (limit, last_moved) = (
                    exchange.settings.config.network.response_timeout,
                    exchange.progress.last_moved(),
                );
                ready!(this.poll_silence(limit, last_moved.into(), cx));
                this.fail(&format!("nothing came for {}", duration(limit)), cx)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        match self.exchange.take() {
            Some(exchange) if self.is_complete => exchange.finish(),
            // Leaving is how an event stream normally ends.
            Some(exchange) if !self.may_fall_silent => {
                exchange.observer.unfinished(&exchange.origin.host, Unfinished::Body)
            }
            _ => {}
        }
    }
}
