//! Passes a site's response on to the client.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};

use super::client::Client;
use super::exchange::Exchange;
use super::headers;
use crate::http1::{Framing, Jam, Pump, Response};
use crate::rules::decision::{Observer, Unfinished};
use crate::text::duration;

/// It owns the request's slot and connection, so every way in which it can end frees them.
pub struct Download<'a> {
    /// `None` once the site has played its part.
    exchange: Option<Exchange>,
    pump: Pump,
    /// Whether the client takes the connection's end for the body's.
    ends_at_close: bool,
    is_event_stream: bool,
    observer: &'a dyn Observer,
}

enum Cut {
    BySite(String),
    ByClient,
}

impl<'a> Download<'a> {
    /// Puts the head into the client's outbox.
    pub fn start(
        head: Response,
        body: Framing,
        mut exchange: Exchange,
        client: &mut Client,
        observer: &'a dyn Observer,
    ) -> Self {
        let is_event_stream = headers::is_event_stream(&head.fields);
        if is_event_stream {
            exchange.slot = None;
        }
        let onward = client.start_answer(head, body);
        Self {
            exchange: Some(exchange),
            pump: Pump::new(body, onward, headers::prepare_trailers),
            ends_at_close: onward == Framing::UntilClose,
            is_event_stream,
            observer,
        }
    }

    pub async fn run(&mut self, client: &mut Client) {
        match poll_fn(|cx| self.poll_body(cx, client)).await {
            Ok(()) => {
                client.end_answer();
                return self.finish_upload(client).await;
            }
            Err(Cut::ByClient) => {}
            Err(Cut::BySite(cause)) => {
                if let Some(Exchange { site, .. }) = self.exchange.take() {
                    tracing::warn!("a response from {} was cut short: {cause}", site.origin);
                    self.observer
                        .unfinished(&site.origin.host, Unfinished::Body);
                }
            }
        }
        client.close_after_answer();
    }

    fn poll_body(&mut self, cx: &mut Context<'_>, client: &mut Client) -> Poll<Result<(), Cut>> {
        let Some(exchange) = &mut self.exchange else {
            return client.wire.poll_drain(cx).map_err(|_| Cut::ByClient);
        };
        exchange.drive_upload(cx, client);
        let pumped = self
            .pump
            .poll(cx, &mut exchange.site.wire, &mut client.wire);
        if self.pump.has_read_all() {
            // The site need not wait for a slow client to take the last of it, or to send its own.
            if !exchange.is_uploading() {
                self.exchange.take().into_iter().for_each(Exchange::finish);
                return pumped.map_err(|_| Cut::ByClient);
            }
            exchange.slot = None;
        }
        if std::mem::take(&mut client.wire.has_sent) {
            exchange.progress.touch();
        }
        match pumped {
            Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
            Poll::Ready(Err(Jam::Reading(broken))) => {
                Poll::Ready(Err(Cut::BySite(broken.to_string())))
            }
            Poll::Ready(Err(Jam::Writing)) => Poll::Ready(Err(Cut::ByClient)),
            Poll::Pending if exchange.poll_desertion(cx, client).is_ready() => {
                Poll::Ready(Err(Cut::ByClient))
            }
            // Only while the site is the one being waited for.
            Poll::Pending if !client.wire.is_drained() => Poll::Pending,
            Poll::Pending if self.is_event_stream && exchange.site.wire.is_drained() => {
                Poll::Pending
            }
            Poll::Pending => {
                let limit = ready!(exchange.poll_silence(cx, client));
                Poll::Ready(Err(Cut::BySite(format!(
                    "nothing came for {}",
                    duration(limit)
                ))))
            }
        }
    }

    /// The site answered before the upload was over, and may still want the rest.
    async fn finish_upload(&mut self, client: &mut Client) {
        let Some(mut exchange) = self.exchange.take().filter(|_| !self.ends_at_close) else {
            return;
        };
        poll_fn(|cx| {
            exchange.drive_upload(cx, client);
            if exchange.is_uploading() {
                // Its end, or anything more from it, shows that it does not.
                if exchange.site.wire.poll_fill(cx).is_pending() {
                    ready!(exchange.poll_silence(cx, client));
                }
                client.close_after_answer();
            }
            Poll::Ready(())
        })
        .await;
        exchange.finish();
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        // Leaving is how an event stream normally ends.
        if let Some(exchange) = &self.exchange
            && !(self.is_event_stream || self.pump.has_read_all())
        {
            self.observer
                .unfinished(&exchange.site.origin.host, Unfinished::Body);
        }
    }
}
