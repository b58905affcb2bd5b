//! One request and its response on their way: both bodies stream at once, in the client's task.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::client::Client;
use super::headers;
use super::settings::Settings;
use crate::http1::{Broken, Framing, Jam, Pump, Request, Response};
use crate::pacing::Slot;
use crate::progress::Progress;
use crate::rules::refusal::{Reason, Refusal};
use crate::text::duration;
use crate::upstream::Connection;

pub struct Exchange {
    pub site: Box<Connection>,
    /// `None` for a host that is not paced.
    pub slot: Option<Slot>,
    /// Those under which the site was dialled.
    pub settings: Arc<Settings>,
    pub progress: Arc<Progress>,
    may_pool: bool,
    upload: Upload,
}

/// The request, its head too.
enum Upload {
    Running(Pump),
    Done,
    /// A site may answer, say with 413, and close. So only the reading side ends the exchange.
    Unwanted,
    Broken(Broken),
}

/// Why no response's head came.
pub enum Unanswered {
    /// The connection ended before any byte of one.
    Died(Refusal),
    Failed(Refusal),
    ClientLeft,
}

impl Exchange {
    /// Nothing is written until it is polled.
    pub fn new(
        request: Request,
        body: Framing,
        mut site: Box<Connection>,
        slot: Option<Slot>,
        settings: Arc<Settings>,
        progress: Arc<Progress>,
    ) -> Self {
        let may_pool = !request.fields.lists("Connection", "close")
            && !headers::authenticates_the_connection(&request.fields);
        site.start(request);
        let upload = Upload::Running(Pump::new(body, body, headers::prepare_trailers));
        Self {
            site,
            slot,
            settings,
            progress,
            may_pool,
            upload,
        }
    }

    /// Sends the request, until the response's head has come.
    pub async fn head(&mut self, client: &mut Client) -> Result<(Response, Framing), Unanswered> {
        client.invite_body();
        let (head, body) = poll_fn(|cx| self.poll_head(cx, client)).await?;
        self.may_pool &= head.keeps_alive() && !body.is_in_doubt(&head.fields);
        if self.is_uploading() && !head.keeps_alive() {
            // The site is not going to take the rest.
            client.close_after_answer();
        }
        Ok((head, body))
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        client: &mut Client,
    ) -> Poll<Result<(Response, Framing), Unanswered>> {
        // A client that cannot be written to is found gone below.
        let _ = client.wire.poll_drain(cx);
        self.drive_upload(cx, client);
        if let Poll::Ready(head) = self.site.poll_head(cx) {
            return Poll::Ready(
                head.map_err(|refusal| match self.poll_desertion(cx, client) {
                    Poll::Ready(desertion) => desertion,
                    Poll::Pending if self.site.was_answered() => Unanswered::Failed(refusal),
                    Poll::Pending => Unanswered::Died(refusal),
                }),
            );
        }
        if let Poll::Ready(desertion) = self.poll_desertion(cx, client) {
            return Poll::Ready(Err(desertion));
        }
        let (origin, limit) = (
            &self.site.origin,
            duration(ready!(self.poll_silence(cx, client))),
        );
        Poll::Ready(Err(Unanswered::Failed(Reason::UpstreamTimeout.because(
            if self.progress.is_uploading() {
                format!("the upload to {origin} stood still for {limit}")
            } else {
                format!("{origin} did not answer within {limit}")
            },
        ))))
    }

    pub fn drive_upload(&mut self, cx: &mut Context<'_>, client: &mut Client) {
        let Upload::Running(pump) = &mut self.upload else {
            return;
        };
        let pumped = pump.poll(cx, &mut client.wire, &mut self.site.wire);
        let has_moved = std::mem::take(&mut self.site.wire.has_sent);
        if self.site.wire.is_drained() {
            client.settle_read_ahead();
        }
        self.upload = match pumped {
            Poll::Pending => {
                if has_moved {
                    self.progress.touch();
                }
                return;
            }
            Poll::Ready(Ok(())) => Upload::Done,
            Poll::Ready(Err(Jam::Writing)) => Upload::Unwanted,
            Poll::Ready(Err(Jam::Reading(broken))) => Upload::Broken(broken),
        };
        if !client.body().is_empty() {
            self.progress.end_upload();
            if !matches!(self.upload, Upload::Done) {
                // The rest of the body must not be read as a request.
                client.close_after_answer();
            }
        }
    }

    pub fn is_uploading(&self) -> bool {
        matches!(self.upload, Upload::Running(_))
    }

    /// Ready once the client has left, or has broken off its body.
    pub fn poll_desertion(&self, cx: &mut Context<'_>, client: &mut Client) -> Poll<Unanswered> {
        match &self.upload {
            Upload::Running(pump) if !pump.has_read_all() => Poll::Pending,
            Upload::Broken(Broken::Malformed(fault)) => Poll::Ready(Unanswered::Failed(
                Reason::BadRequest.because(format!("the request is not valid: {fault}")),
            )),
            Upload::Broken(_) => Poll::Ready(Unanswered::ClientLeft),
            _ => client.poll_gone(cx).map(|()| Unanswered::ClientLeft),
        }
    }

    /// Ready, with `response_timeout`, once neither body has moved for that long.
    pub fn poll_silence(&self, cx: &mut Context<'_>, client: &mut Client) -> Poll<Duration> {
        let limit = self.settings.config.network.response_timeout;
        client
            .alarm
            .poll_until(cx, (self.progress.last_moved() + limit).into())
            .map(|()| limit)
    }

    /// The response has been read to its end. The slot is freed last, so that the next request
    /// finds the connection in the pool.
    pub fn finish(mut self) {
        if self.may_pool
            && matches!(self.upload, Upload::Done)
            && !self.settings.is_replaced()
            && self.site.is_idle()
        {
            self.settings.pool.put(self.site);
        }
    }
}
