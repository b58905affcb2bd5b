//! Gathers a request's one decision, and reports it however the request ends.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use http::Method;
use tokio::time::{Instant, timeout_at};

use super::{Answer, Context, Peer, TunnelKind, headers, respond};
use crate::http::{Body, BodyError, BodySource, Frame};
use crate::rules::decision::{Decision, Ending, LONG_HOLD, Observer, Unfinished};
use crate::rules::pace::Forecast;
use crate::rules::refusal::{RAISE_OWN_TIMEOUT, Reason, Refusal};

/// A decision in the making. If its request is dropped, it is reported as abandoned.
pub struct DecisionGuard<'a> {
    observer: &'a Arc<dyn Observer>,
    /// `None` once it has been reported.
    decision: Option<Box<Decision>>,
    opened: Instant,
    waiting_since: Option<Instant>,
    sent_at: Option<Instant>,
    was_held: bool,
}

impl<'a> DecisionGuard<'a> {
    pub fn open(cx: &'a Context, peer: &Peer, method: &Method) -> Self {
        let decision = Decision::new(peer.name.clone(), cx.run.clone(), method.clone());
        Self {
            observer: &cx.observer,
            decision: Some(decision.into()),
            opened: Instant::now(),
            waiting_since: None,
            sent_at: None,
            was_held: false,
        }
    }

    /// Times a wait for a turn, and tells the observers if it is a long one.
    pub async fn wait<F: Future>(
        &mut self,
        forecast: Forecast,
        mut turn: Pin<&mut F>,
    ) -> F::Output {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        self.forecast.get_or_insert(forecast);
        if !self.was_held {
            if let Ok(soon) = timeout_at(since + LONG_HOLD, &mut turn).await {
                return soon;
            }
            self.was_held = true;
            self.observer.held(self);
        }
        turn.await
    }

    pub fn stop_waiting(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            self.wait += since.elapsed();
        }
    }

    /// Notes that the request is being written.
    pub fn sent(&mut self) {
        self.sent_at = Some(Instant::now());
    }

    /// Reports the decision, so that whoever has the answer finds it in the metrics.
    pub fn close(mut self, answer: Result<Answer, Refusal>) -> Answer {
        match answer {
            Ok(Answer::Response(mut response)) => {
                headers::add_marks(&mut response.head.fields, &self);
                self.ending = Ending::Allowed(Some(response.head.status.as_u16()));
                let decision = self.report();
                response.body = response.body.wrap(|body| ReportEnd {
                    body,
                    decision,
                    observer: self.observer.clone(),
                    is_event_stream: response.head.is_event_stream(),
                });
                Answer::Response(response)
            }
            Ok(Answer::Tunnel(mut head, tunnel)) => {
                headers::add_marks(&mut head.fields, &self);
                self.ending = Ending::Allowed(Some(head.status.as_u16()));
                if let TunnelKind::Intercepted = tunnel.kind {
                    // It decides nothing: the requests inside it do.
                    self.decision = None;
                }
                Answer::Tunnel(head, tunnel)
            }
            Err(refusal) => {
                let mut response = respond::refusal(&refusal);
                headers::mark_would_refuse(&mut response.head.fields, &self);
                self.ending = Ending::Refused(Some(response.head.status.as_u16()), refusal);
                Answer::Response(response)
            }
        }
    }

    fn report(&mut self) -> Option<Box<Decision>> {
        self.stop_waiting();
        let mut decision = self.decision.take()?;
        let now = Instant::now();
        decision.elapsed = now - self.opened;
        decision.with_site = self.sent_at.map(|sent| now - sent);
        self.observer.decided(&decision);
        Some(decision)
    }
}

impl Drop for DecisionGuard<'_> {
    fn drop(&mut self) {
        self.report();
    }
}

impl Deref for DecisionGuard<'_> {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        self.decision
            .as_ref()
            .expect("only its last step reports it")
    }
}

impl DerefMut for DecisionGuard<'_> {
    fn deref_mut(&mut self) -> &mut Decision {
        self.decision
            .as_mut()
            .expect("only its last step reports it")
    }
}

/// A response's body that amends its decision if the site cuts it short.
struct ReportEnd {
    body: Body,
    /// `None` once the body has ended, whole or not.
    decision: Option<Box<Decision>>,
    observer: Arc<dyn Observer>,
    is_event_stream: bool,
}

impl BodySource for ReportEnd {
    fn poll_frame(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let frame = ready!(self.body.poll_frame(cx));
        if !matches!(frame, Ok(Frame::Data(_)))
            && let Some(mut decision) = self.decision.take()
            && let Err(error) = &frame
        {
            let reason = match error {
                BodyError::Broken(_) => Reason::UpstreamProtocol,
                BodyError::Silent(_) => Reason::UpstreamTimeout,
            };
            let mut cut = reason.because(format!("the body was cut short: {error}"));
            if let BodyError::Silent(silence) = error
                && decision.timeout.is_some_and(|timeout| timeout < *silence)
            {
                cut = cut.cured_by(RAISE_OWN_TIMEOUT);
            }
            decision.cut = Some(cut);
            self.observer.amended(&decision);
        }
        Poll::Ready(frame)
    }
}

impl Drop for ReportEnd {
    fn drop(&mut self) {
        // The client has left, which is how an event stream normally ends.
        if let Some(decision) = self.decision.as_ref().filter(|_| !self.is_event_stream)
            && let Some(target) = &decision.target
        {
            self.observer
                .unfinished(&target.origin.host, Unfinished::Body);
        }
    }
}
