//! One HTTP/1.1 connection to a site.
//!
//! It has no task of its own: whoever waits on it drives it. That saves two hand-overs between
//! threads per request, and dropping it stops a request at once.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use http::Method;
use tokio::task::coop::unconstrained;

use super::parent::{address_to_parent, own_error};
use crate::http::{Origin, Scheme};
use crate::http1::{Broken, Framing, HeadReader, Request, Response, Stream, Wire};
use crate::rules::proxy_url::ProxyUrl;
use crate::rules::refusal::{Reason, Refusal};

pub struct Connection {
    pub wire: Wire<Box<dyn Stream>>,
    pub origin: Origin,
    /// Set if the other end is an HTTP parent, and not the origin itself.
    parent: Option<Box<ProxyUrl>>,
    reader: HeadReader,
    /// That of the last request.
    method: Method,
}

impl Connection {
    pub(super) fn over(
        stream: impl Stream,
        origin: &Origin,
        parent: Option<&ProxyUrl>,
    ) -> Box<Self> {
        let mut wire = Wire::<Box<dyn Stream>>::new(Box::new(stream));
        wire.is_tls = origin.scheme == Scheme::Https;
        Box::new(Self {
            wire,
            origin: origin.clone(),
            parent: parent.cloned().map(Box::new),
            reader: HeadReader::default(),
            method: Method::GET,
        })
    }

    /// Puts a request's head into the outbox.
    pub fn start(&mut self, mut request: Request) {
        if let Some(parent) = &self.parent {
            address_to_parent(&mut request, parent, &self.origin);
        }
        request.write_to(&mut self.wire.outbox);
        (self.method, self.wire.has_received) = (request.method, false);
    }

    /// The response's head, and how its body will come.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(Response, Framing), Refusal>> {
        let head = ready!(
            self.wire
                .poll_parse(cx, |inbox| self.reader.response(inbox))
        );
        let origin = &self.origin;
        let invalid = |broken: Broken| {
            Reason::UpstreamProtocol
                .because(format!("{origin} gave no valid HTTP answer: {broken}"))
        };
        let head = head.map_err(invalid)?;
        // Passed on, a parent's own error would read as the site's, and as a robots.txt with no rules.
        if let Some(cause) = self.parent.as_ref().and_then(|_| own_error(&head)) {
            let cause = format!("upstream_proxy gave no way to {origin}: {cause}");
            return Poll::Ready(Err(Reason::UpstreamConnect.because(cause)));
        }
        let framing = Framing::of_response(&head, &self.method)
            .map_err(Broken::Malformed)
            .map_err(invalid)?;
        Poll::Ready(Ok((head, framing)))
    }

    /// Sends a request that has no body, and waits for the response's head.
    pub async fn ask(&mut self, request: Request) -> Result<(Response, Framing), Refusal> {
        self.start(request);
        // If the writing fails, the reading tells why.
        let _ = poll_fn(|cx| self.wire.poll_drain(cx)).await;
        poll_fn(|cx| self.poll_head(cx)).await
    }

    /// Whether any byte has come since the last request.
    pub fn was_answered(&self) -> bool {
        self.wire.has_received
    }

    /// False once the site has closed it, or has spoken out of turn.
    pub fn is_idle(&mut self) -> bool {
        // It must not seem so just because the task has used up tokio's budget.
        let read = unconstrained(poll_fn(|cx| Poll::Ready(self.wire.poll_fill(cx))));
        let polled = pin!(read).poll(&mut Context::from_waker(Waker::noop()));
        matches!(polled, Poll::Ready(Poll::Pending)) && self.wire.inbox.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::task::coop::{consume_budget, has_budget_remaining};

    use super::*;

    #[tokio::test]
    async fn only_an_open_and_silent_connection_is_idle_even_when_the_budget_is_spent() {
        let origin = Origin::parse("http", "a.test").unwrap();
        let [
            (mut silent, _open),
            (mut talkative, mut site),
            (mut closed, gone),
        ] = [(); 3].map(|()| {
            let (near, far) = tokio::io::duplex(100);
            (Connection::over(near, &origin, None), far)
        });
        site.write_all(b"HTTP/1.1 408 Bye\r\n\r\n").await.unwrap();
        drop(gone);
        while has_budget_remaining() {
            consume_budget().await;
        }
        for _ in 0..2 {
            assert_eq!(
                [silent.is_idle(), talkative.is_idle(), closed.is_idle()],
                [true, false, false]
            );
        }
    }
}
