//! A request that has been written, until the last of its response has been read.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use http::StatusCode;
use tokio::time::Instant;

use super::Settings;
use super::connection::Connection;
use super::parent::own_error;
use crate::http::{Body, BodyError, BodySource, Frame, NoAnswer, Response, ResponseHead, Size};
use crate::progress::Progress;
use crate::rules::refusal::{Reason, Refusal};
use crate::text::duration;

/// How often an exchange in which nothing moves looks for a block.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// A request on its connection. It borrows nothing, so it can outlive its client.
pub struct Exchange {
    pub(super) connection: Box<Connection>,
    pub(super) progress: Arc<Progress>,
    pub(super) response_timeout: Duration,
    pub(super) settings: Arc<Settings>,
    /// Whether the settings' pool may have the connection afterwards.
    pub(super) may_pool: bool,
    pub(super) may_repeat: bool,
}

/// The failure of an exchange before its response's head.
pub struct Unanswered {
    pub refusal: Refusal,
    /// Whether the connection ended before any answer began.
    pub has_died: bool,
    /// Whether it was a reused one that died, under a request that is safe to send again.
    pub may_repeat: bool,
}

impl Unanswered {
    /// A failure that is not the connection's.
    fn for_good(refusal: Refusal) -> Self {
        Self {
            refusal,
            has_died: false,
            may_repeat: false,
        }
    }
}

impl Exchange {
    /// Writes the request and waits for the head. The response's body owns the connection.
    pub async fn response(mut self) -> Result<Response, Unanswered> {
        let (head, size) = poll_fn(|cx| self.poll_head(cx)).await?;
        if head.status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Response {
                upgraded: self.connection.into_upgraded(),
                ..Response::new(head, Body::default())
            });
        }
        if size.is_empty() {
            self.finish();
            return Ok(Response::new(head, Body::empty(size)));
        }
        let download = Download {
            exchange: Some(self),
            is_event_stream: head.is_event_stream(),
            is_waiting: true,
        };
        Ok(Response::new(head, Body::new(size, download)))
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Size), Unanswered>> {
        if let Some(refusal) = self.block() {
            return Poll::Ready(Err(Unanswered::for_good(refusal)));
        }
        let refusal = match self.connection.poll_head(cx) {
            Poll::Ready(Ok((head, size))) => match self.error_of_parent(&head) {
                Some(refusal) => refusal,
                None => {
                    self.progress.touch();
                    return Poll::Ready(Ok((head, size)));
                }
            },
            _ if let Some(error) = self.progress.upload_error() => {
                Reason::BadRequest.because(format!("the request is not valid: {error}"))
            }
            Poll::Ready(Err(no_answer)) => return Poll::Ready(Err(self.unanswered(no_answer))),
            Poll::Pending => {
                ready!(self.poll_silence(cx));
                self.timed_out()
            }
        };
        Poll::Ready(Err(Unanswered::for_good(refusal)))
    }

    /// The refusal for a site that has been blocked since the request was written.
    fn block(&self) -> Option<Refusal> {
        let blocks = self.settings.latest_blocks.load();
        blocks.refusal(&self.connection.origin.host)
    }

    /// Passed on, a parent's own error would read as the site's, and as a robots.txt with no rules.
    fn error_of_parent(&self, head: &ResponseHead) -> Option<Refusal> {
        let Connection { origin, parent, .. } = &*self.connection;
        let cause = parent.as_ref().and_then(|_| own_error(head))?;
        let cause = format!("upstream_proxy gave no way to {origin}: {cause}");
        Some(Reason::UpstreamConnect.because(cause))
    }

    fn unanswered(&self, NoAnswer { cause, has_died }: NoAnswer) -> Unanswered {
        let origin = &self.connection.origin;
        let cause = format!("{origin} gave no valid HTTP answer: {cause}");
        Unanswered {
            refusal: Reason::UpstreamProtocol.because(cause),
            has_died,
            may_repeat: has_died && self.may_repeat,
        }
    }

    fn timed_out(&self) -> Refusal {
        let origin = &self.connection.origin;
        let limit = duration(self.response_timeout);
        Reason::UpstreamTimeout.because(if self.progress.is_uploading() {
            format!("the upload to {origin} stood still for {limit}")
        } else {
            format!("{origin} did not answer within {limit}")
        })
    }

    /// Ready once neither body has moved for `response_timeout`.
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.progress.last_moved() + self.response_timeout;
        if Instant::now() + LOOK_EVERY < deadline.into() {
            self.look_again(cx);
            return Poll::Pending;
        }
        self.connection.alarm.poll_until(cx, deadline.into())
    }

    /// Wakes the task in time to find a block. That costs a request less than to listen for one.
    fn look_again(&mut self, cx: &mut Context<'_>) {
        let soon = Instant::now() + LOOK_EVERY;
        if self.connection.alarm.poll_until(cx, soon).is_ready() {
            cx.waker().wake_by_ref();
        }
    }

    /// Pools the connection, once the response has been read to its end.
    fn finish(mut self) {
        if poll_fn(|cx| self.connection.poll_upload(cx))
            .now_or_never()
            .is_some()
        {
            return self.release();
        }
        // The site answered before the upload was over, and may still want the rest.
        tokio::spawn(async move {
            let is_over = poll_fn(|cx| match self.connection.poll_upload(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending if self.block().is_some() => Poll::Ready(false),
                Poll::Pending if self.progress.upload_error().is_some() => Poll::Ready(false),
                Poll::Pending => self.poll_silence(cx).map(|()| false),
            });
            if is_over.await {
                self.release();
            }
        });
    }

    fn release(self) {
        if self.may_pool {
            self.settings.keep(self.connection);
        }
    }
}

/// The source of a response's body. It times the site's silence.
struct Download {
    /// `None` once the body has ended.
    exchange: Option<Exchange>,
    is_event_stream: bool,
    /// Whether the last poll found nothing.
    is_waiting: bool,
}

impl BodySource for Download {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let Some(exchange) = &mut self.exchange else {
            return Poll::Ready(Ok(Frame::End(Default::default())));
        };
        if let Some(refusal) = exchange.block() {
            return Poll::Ready(Err(BodyError::Blocked(refusal.cause)));
        }
        let polled = exchange.connection.poll_frame(cx)?;
        // The time that the reader took over the last frame is not the site's silence.
        let was_waiting = std::mem::replace(&mut self.is_waiting, polled.is_pending());
        if polled.is_ready() || !was_waiting {
            exchange.progress.touch();
        }
        let Poll::Ready(frame) = polled else {
            // An event stream may be quiet for ever, unless a stuck upload hides its client's leaving.
            if self.is_event_stream && !exchange.progress.upload_awaits_site() {
                exchange.look_again(cx);
                return Poll::Pending;
            }
            ready!(exchange.poll_silence(cx));
            return Poll::Ready(Err(BodyError::Silent(exchange.response_timeout)));
        };
        if let Frame::End(_) = frame
            && let Some(exchange) = self.exchange.take()
        {
            if exchange.connection.is_end_in_doubt() {
                exchange.progress.doubt_the_end();
            }
            exchange.finish();
        }
        Poll::Ready(Ok(frame))
    }
}
