//! Gathers a request's one decision, and reports it however the request ends.

use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use http::Method;
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Answer, Context, Peer, TunnelKind, headers, respond};
use crate::http::{Body, BodyError, BodySource, Frame, Size};
use crate::pacing::ShadowEntry;
use crate::rules::decision::{Decision, Delivery, Ending};
use crate::rules::observer::{LONG_HOLD, Observer, SLOW_ANSWER, Unfinished};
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
    /// In report mode, the place that the request would have had in its queue.
    pub shadow: Option<Box<ShadowEntry>>,
}

impl<'a> DecisionGuard<'a> {
    pub fn open(cx: &'a Context, peer: &'a Peer, method: &Method) -> Self {
        let decision = Decision::new(peer.name.clone(), peer.run_id(cx), method.clone());
        Self {
            observer: peer.observer(cx),
            decision: Some(decision.into()),
            opened: Instant::now(),
            waiting_since: None,
            sent_at: None,
            was_held: false,
            shadow: None,
        }
    }

    /// When the request arrived.
    pub fn opened(&self) -> std::time::Instant {
        self.opened.into_std()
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
    pub fn sent(&mut self, user_agent: Option<Box<str>>) {
        if self.sent_at.replace(Instant::now()).is_some() {
            self.observer.repeating(self);
            self.answer = None;
        }
        self.sent = Some(Timestamp::now().as_millisecond());
        self.user_agent = user_agent;
        self.observer.sent(self);
    }

    /// Waits up to [`SLOW_ANSWER`] for the site, and tells the observers if that was not enough.
    pub async fn prompt_answer<F: Future>(&mut self, answer: Pin<&mut F>) -> Option<F::Output> {
        let answer = timeout(SLOW_ANSWER, answer).await.ok();
        if answer.is_none() {
            self.observer.unanswered(self);
        }
        answer
    }

    /// Reports the decision, so that whoever has the answer finds it in the metrics.
    pub fn close(mut self, answer: Result<Answer, Refusal>) -> Answer {
        match answer {
            Ok(Answer::Response(mut response)) => {
                headers::add_marks(&mut response.head.fields, &self);
                self.ending = Ending::Allowed(Some(response.head.status.as_u16()));
                self.delivery = if response.body.size().is_empty() {
                    Delivery::Whole(0)
                } else {
                    Delivery::Open
                };
                let decision = self.report();
                response.body = response.body.wrap(|body| ReportEnd {
                    body,
                    bytes: 0,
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
        if let Some(shadow) = self.shadow.take() {
            decision.foreseen = Some(shadow.end(decision.with_site));
        }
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

/// A response's body that tells the observers how it ended.
struct ReportEnd {
    body: Body,
    bytes: u64,
    /// `None` once the body has ended, whole or not.
    decision: Option<Box<Decision>>,
    observer: Arc<dyn Observer>,
    is_event_stream: bool,
}

impl ReportEnd {
    /// `error` is how the site cut the body short.
    fn end(&mut self, delivery: Delivery, error: Option<&BodyError>) {
        let Some(mut decision) = self.decision.take() else {
            return;
        };
        decision.delivery = delivery;
        if let Some(error) = error {
            decision.cut = Some(explain_cut(&decision, error));
            self.observer.amended(&decision);
        } else if let Some(target) = decision.target.as_ref().filter(|_| delivery.is_partial()) {
            self.observer
                .unfinished(&target.origin.host, Unfinished::Body);
        }
        self.observer.ended(&decision);
    }
}

impl BodySource for ReportEnd {
    fn poll_frame(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let frame = ready!(self.body.poll_frame(cx));
        match &frame {
            Ok(Frame::Data(data)) => self.bytes += data.len() as u64,
            Ok(Frame::End(_)) => self.end(Delivery::Whole(self.bytes), None),
            Err(error) => self.end(Delivery::Part(self.bytes), Some(error)),
        }
        Poll::Ready(frame)
    }
}

impl Drop for ReportEnd {
    fn drop(&mut self) {
        // The client has left, which is how an event stream normally ends.
        if self.is_event_stream || self.body.size() == Size::Known(self.bytes) {
            self.end(Delivery::Whole(self.bytes), None);
        } else {
            self.end(Delivery::Part(self.bytes), None);
        }
    }
}

fn explain_cut(decision: &Decision, error: &BodyError) -> Refusal {
    let cause = format!("the body was cut short: {error}");
    match *error {
        BodyError::Broken(_) => Reason::UpstreamProtocol.because(cause),
        BodyError::Blocked(_) => Reason::HostBlocked
            .because(cause)
            .cured_by("Skip this site"),
        BodyError::Silent(silence) if decision.timeout.is_some_and(|own| own < silence) => {
            Reason::UpstreamTimeout
                .because(cause)
                .cured_by(RAISE_OWN_TIMEOUT)
        }
        BodyError::Silent(_) => Reason::UpstreamTimeout.because(cause),
    }
}
