//! Speaks HTTP/1.1 with a client, and frees the buffers for that while it is idle.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use hyper::body::{Body, Frame, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{Instant, sleep, timeout};

use super::bodies::Answer;
use super::client_io::InHand;
use super::pipeline;
use super::session::Session;
use crate::rules::text::error_chain;

const MAX_HEAD: usize = 64 * 1024;
const MAX_HEADERS: usize = 1000;
/// Also how long a connection may be idle between requests.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds what is buffered of a body in either direction.
const MAX_BUFFER: usize = 256 * 1024;
/// hyper's buffers are most of what an idle connection takes.
const REST_AFTER: Duration = Duration::from_millis(100);

enum Pause {
    Ended,
    Idle,
}

/// Serves until the connection is to be closed, or has become a tunnel.
pub async fn speak_http(session: &Session) -> hyper::Result<()> {
    while let Pause::Idle = Box::pin(serve_until_idle(session)).await? {
        let next_byte = timeout(HEAD_TIMEOUT, session.io.peek());
        if !matches!(session.stopping.run_until_cancelled(next_byte).await, Some(Ok(Some(_)))) {
            break;
        }
    }
    Ok(())
}

async fn serve_until_idle(session: &Session) -> hyper::Result<Pause> {
    let service = service_fn(|request| {
        let in_hand = session.io.take_in_hand();
        let answer = pipeline::answer(session, request)
            .map_ok(|response| response.map(|body| Answering { body, _in_hand: in_hand }));
        Handler { answer: Box::pin(answer), unpolled: Some(session) }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_BUFFER)
        .preserve_header_case(true)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(session.io.clone()), service);
    let pause = tokio::select! {
        biased;
        result = poll_fn(|cx| and_report(session, connection.poll_without_shutdown(cx))) => result.map(|()| Pause::Ended)?,
        () = session.stopping.cancelled() => {
            Pin::new(&mut connection).graceful_shutdown();
            poll_fn(|cx| and_report(session, connection.poll_without_shutdown(cx))).await.map(|()| Pause::Ended)?
        }
        () = until_idle(session) => Pause::Idle,
    };
    // A client need not wait for an answer, even to its CONNECT, before it sends more.
    session.io.unread(&connection.into_parts().read_buf);
    Ok(pause)
}

/// By now hyper has written what it could of an answer, so its decision can be reported.
fn and_report<T>(session: &Session, polled: T) -> T {
    session.sequel().journal = None;
    polled
}

/// It relies on the connection's own wake-ups, so it must be polled after the connection.
async fn until_idle(session: &Session) {
    let (mut timer, mut is_set) = (pin!(sleep(REST_AFTER)), false);
    poll_fn(|cx| {
        let mut sequel = session.sequel();
        // An upload may outlast its answer, and only hyper knows where it ends.
        if sequel.may_be_sending || !session.io.is_quiet() {
            return Poll::Pending;
        }
        if std::mem::take(&mut sequel.has_new_request) {
            timer.as_mut().reset(Instant::now() + REST_AFTER);
            is_set = true;
        }
        if is_set { timer.as_mut().poll(cx) } else { Poll::Pending }
    })
    .await;
}

/// hyper drops it unpolled if the stream ends right behind the request, which still needs its decision.
struct Handler<'a, F: Future> {
    answer: Pin<Box<F>>,
    unpolled: Option<&'a Session>,
}

impl<F: Future> Future for Handler<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.unpolled = None;
        self.answer.as_mut().poll(cx)
    }
}

impl<F: Future> Drop for Handler<'_, F> {
    fn drop(&mut self) {
        if let Some(session) = self.unpolled {
            session.sequel().is_deserted = true;
            self.answer.as_mut().now_or_never();
        }
    }
}

/// hyper drops it as soon as it has buffered the last of it.
struct Answering {
    body: Answer,
    _in_hand: InHand,
}

impl Body for Answering {
    type Data = <Answer as Body>::Data;
    type Error = <Answer as Body>::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub fn log_error(session: &Session, error: &hyper::Error) {
    let client = &*session.client;
    if error.is_parse_too_large() {
        tracing::warn!(
            client,
            "turned away a request whose head passes 64 KiB or {MAX_HEADERS} headers; send a smaller one"
        );
    } else if error.is_parse() {
        tracing::warn!(
            client,
            "turned away what is not valid HTTP/1 ({error}); percent-encode any space, \", <, > or ` in a URL, \
                 write its host in ASCII, give the proxy's address as http://, and set action = \"tunnel\" for hosts with other protocols"
        );
    } else {
        tracing::debug!(client, "the connection ended: {}", error_chain(error));
    }
}
