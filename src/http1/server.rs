//! The server's side of an HTTP/1 connection: requests out of it, and responses into it.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout};

use super::codec::{Decoder, Framing, HeadReader, write_response_head};
use super::pump::Pump;
use super::read_ahead::ReadAhead;
use super::upload::{self, Feeder};
use super::wire::{ReadError, Wire};
use crate::alarm::Alarm;
use crate::http::{
    Body, BodyError, Frame, Request, RequestHead, Response, ResponseHead, Size, Stream,
};

/// The time for a head to arrive, and also how long a connection may be idle between requests.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Closing with bytes unread resets the connection, and the client would lose the answer.
const DISCARD_FOR: Duration = Duration::from_secs(5);

/// The stream beneath a client's requests.
pub trait Transport: Stream {
    /// Makes closing look like a failure, and not like the end of a body.
    fn reset_on_close(&self, resets: bool);
}

/// A client's stream after its last HTTP message, which starts with what was read ahead.
pub type Upgraded = Wire<Box<dyn Transport>>;

impl Transport for Upgraded {
    fn reset_on_close(&self, resets: bool) {
        self.stream.reset_on_close(resets);
    }
}

/// A connection from a client. It takes one request at a time.
pub struct ServerConnection {
    wire: Wire<Box<dyn Transport>>,
    alarm: Alarm,
    ahead: ReadAhead,
    current: Current,
    /// `None` while the connection can take another request.
    ending: Option<Ending>,
}

/// What the current request means for the connection and for the form of its answer.
#[derive(Default)]
struct Current {
    is_head: bool,
    is_http_10: bool,
    /// Whether bytes may follow that are not the next request.
    may_be_sending: bool,
    upload: Option<Box<Upload>>,
    has_malformed_body: bool,
}

/// A request's body that has not been read to its end.
struct Upload {
    feeder: Feeder,
    decoder: Decoder,
    has_begun: bool,
    expects_continue: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Ending {
    Close,
    Reset,
}

impl ServerConnection {
    pub fn new(stream: impl Transport) -> Self {
        Self {
            wire: Wire::new(Box::new(stream)),
            alarm: Alarm::default(),
            ahead: ReadAhead::default(),
            current: Current::default(),
            ending: None,
        }
    }

    /// Reads a request's head. Its body arrives during [`Self::while_connected`] and [`Self::respond`].
    pub async fn next_request(&mut self) -> Result<Request, ReadError> {
        self.ahead.settle(&mut self.wire.inbox);
        self.current = Current::default();
        let read = self.read_head().await;
        self.current.may_be_sending = matches!(read, Err(ReadError::Malformed(_)));
        let (head, framing) = read?;
        let is_last = !head.keeps_alive() || framing.is_in_doubt(&head.fields);
        self.ending = is_last.then_some(Ending::Close);
        self.current.is_head = head.method == Method::HEAD;
        self.current.is_http_10 = head.is_http_10;
        self.current.may_be_sending = !framing.is_empty() || head.method == Method::CONNECT;
        let body = self.open_body(&head, framing);
        Ok(Request { head, body })
    }

    /// Whether the client is already known to have closed, or half-closed, the stream.
    pub async fn has_hung_up(&mut self) -> bool {
        poll_fn(|cx| Poll::Ready(self.poll_client_gone(cx).is_ready())).await
    }

    /// Runs the work on the current request, and gives up on it if the client leaves.
    pub async fn while_connected<F: Future>(&mut self, mut work: Pin<Box<F>>) -> Option<F::Output> {
        let mut has_waited = false;
        let output = poll_fn(|cx| {
            // After a wait, leaving beats a turn that came at the same moment.
            if has_waited && self.poll_left(cx, work.as_mut()).is_ready() {
                return Poll::Ready(None);
            }
            match work.as_mut().poll(cx) {
                Poll::Ready(output) => Poll::Ready(Some(output)),
                Poll::Pending if std::mem::replace(&mut has_waited, true) => Poll::Pending,
                Poll::Pending => self.poll_left(cx, work.as_mut()).map(|()| None),
            }
        })
        .await;
        if output.is_none() {
            self.close_after_answer();
        }
        output
    }

    /// Writes a response. One that says `Connection: close` is the connection's last.
    pub async fn respond(&mut self, response: Response) {
        let Response { head, body, .. } = response;
        let framing = self.queue_answer(head, body.size());
        let mut pump = if self.current.is_head {
            Pump::new(Body::default(), Framing::Absent)
        } else {
            Pump::new(body, framing)
        };
        let is_whole = poll_fn(|cx| match pump.poll(cx, &mut self.wire) {
            Poll::Ready(pumped) => Poll::Ready(pumped.is_ok()),
            Poll::Pending if self.poll_client_gone(cx).is_ready() => Poll::Ready(false),
            Poll::Pending if self.current.has_malformed_body => Poll::Ready(false),
            Poll::Pending => Poll::Pending,
        })
        .await;
        drop(pump);
        if !is_whole {
            self.close_after_answer();
        } else if self.ending == Some(Ending::Reset) {
            self.wire.stream.reset_on_close(false);
            self.ending = Some(Ending::Close);
        } else {
            // The site answered before the upload was over, and may still want the rest.
            poll_fn(|cx| self.poll_upload(cx)).await;
        }
    }

    /// Writes the head after which the connection carries something else. False if that failed.
    pub async fn switch_protocols(&mut self, mut head: ResponseHead) -> bool {
        Framing::UntilClose.state_in(&mut head.fields);
        self.ending = None;
        self.queue_head(head);
        if poll_fn(|cx| self.wire.poll_drain(cx)).await.is_err() {
            self.close_after_answer();
        }
        self.is_reusable()
    }

    /// The next byte, left unread. `None` at the end of the stream.
    pub async fn peek(&mut self) -> Option<u8> {
        let first = poll_fn(|cx| self.wire.poll_parse(cx, |inbox| Ok(inbox.first().copied())));
        first.await.ok()
    }

    pub fn into_upgraded(self) -> Upgraded {
        self.wire
    }

    pub fn close_after_answer(&mut self) {
        self.ending.get_or_insert(Ending::Close);
    }

    pub fn is_reusable(&self) -> bool {
        self.ending.is_none()
    }

    pub async fn close(mut self) {
        self.current.upload = None;
        if self.ending == Some(Ending::Reset) {
            return;
        }
        let may_be_sending = self.current.may_be_sending || !self.wire.inbox.is_empty();
        let close = async {
            self.wire.shutdown().await?;
            if may_be_sending {
                tokio::io::copy(&mut self.wire, &mut tokio::io::sink()).await?;
            }
            io::Result::Ok(())
        };
        let _ = timeout(DISCARD_FOR, close).await;
    }

    /// An idle connection has [`HEAD_TIMEOUT`] to start a head, and as long again to end it.
    async fn read_head(&mut self) -> Result<(RequestHead, Framing), ReadError> {
        let mut reader = HeadReader::default();
        let mut idle_since = None;
        let mut begun_at = None;
        let head = poll_fn(|cx| {
            let head = self.wire.poll_parse(cx, |inbox| reader.request(inbox));
            if head.is_ready() {
                return head;
            }
            let since = if self.wire.inbox.is_empty() {
                &mut idle_since
            } else {
                &mut begun_at
            };
            let deadline = *since.get_or_insert_with(Instant::now) + HEAD_TIMEOUT;
            ready!(self.alarm.poll_until(cx, deadline));
            Poll::Ready(Err(ReadError::Failed(io::ErrorKind::TimedOut.into())))
        })
        .await?;
        let framing = Framing::of_request(&head).map_err(ReadError::Malformed)?;
        Ok((head, framing))
    }

    fn open_body(&mut self, head: &RequestHead, framing: Framing) -> Body {
        if framing.is_empty() {
            return Body::empty(framing.size());
        }
        let (feeder, body) = upload::channel(framing.size());
        self.current.upload = Some(Box::new(Upload {
            feeder,
            decoder: Decoder::strict(framing),
            has_begun: false,
            expects_continue: !head.is_http_10 && head.fields.lists("Expect", "100-continue"),
        }));
        body
    }

    /// Ready once the client has left. If its upload ended just before, the work still gets that end.
    fn poll_left(&mut self, cx: &mut Context<'_>, work: Pin<&mut impl Future>) -> Poll<()> {
        let was_uploading = self.is_uploading();
        ready!(self.poll_client_gone(cx));
        if was_uploading && !self.current.may_be_sending {
            let _ = pin!(unconstrained(work)).poll(cx);
        }
        Poll::Ready(())
    }

    /// Ready once the client has closed, or half-closed, the stream. It also feeds the upload.
    fn poll_client_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // A running upload is read only as fast as the site takes it.
        if self.poll_upload(cx).is_pending() && self.is_uploading() {
            return Poll::Pending;
        }
        self.ahead.poll_gone(cx, &mut self.wire)
    }

    /// Ready once no more of the request's body is to be read.
    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(upload) = &mut self.current.upload else {
            return Poll::Ready(());
        };
        let end = loop {
            if !ready!(upload.feeder.poll_wanted(cx)) {
                break Err(ReadError::Closed);
            }
            // Only now, so that a refused request keeps its body to itself.
            if !std::mem::replace(&mut upload.has_begun, true) && upload.expects_continue {
                let invitation = ResponseHead::new(StatusCode::CONTINUE);
                write_response_head(&invitation, &mut self.wire.outbox);
            }
            if upload.expects_continue && self.wire.poll_drain(cx).is_ready() {
                upload.expects_continue = false;
            }
            self.ahead.settle(&mut self.wire.inbox);
            match ready!(self.wire.poll_frame(cx, &mut upload.decoder)) {
                Ok(data @ Frame::Data(_)) => upload.feeder.feed(Ok(data)),
                end => break end,
            }
        };
        match end {
            Ok(end) => {
                upload.feeder.feed(Ok(end));
                self.current.may_be_sending = false;
            }
            Err(ReadError::Malformed(fault)) => {
                upload
                    .feeder
                    .feed(Err(BodyError::Broken(fault.to_string())));
                self.current.has_malformed_body = true;
            }
            Err(_) => {}
        }
        self.current.upload = None;
        if self.current.may_be_sending {
            // The rest of the body must not be read as a request.
            self.close_after_answer();
        }
        Poll::Ready(())
    }

    fn is_uploading(&self) -> bool {
        let upload = self.current.upload.as_ref();
        upload.is_some_and(|upload| upload.has_begun && !upload.feeder.is_dropped())
    }

    /// Puts the head into the outbox, and returns the framing in which the body must follow.
    fn queue_answer(&mut self, mut head: ResponseHead, size: Size) -> Framing {
        // Neither an unread body nor what follows a refused CONNECT (RFC 9931) is a request.
        if self.current.may_be_sending && !self.is_uploading() {
            self.current.upload = None;
            self.close_after_answer();
        }
        if head.fields.lists("Connection", "close") {
            head.fields.remove("Connection");
            self.close_after_answer();
        }
        let framing = match Framing::for_size(size) {
            Framing::Chunked if self.current.is_http_10 => Framing::UntilClose,
            framing => framing,
        };
        framing.state_in(&mut head.fields);
        if framing == Framing::Absent && !self.current.is_head {
            // A careless client would wait for that many bytes.
            head.fields.remove("Content-Length");
        }
        if framing == Framing::UntilClose {
            // However the body is cut short, even by the process's end, that must not pass for its end.
            self.wire.stream.reset_on_close(true);
            self.ending = Some(Ending::Reset);
        }
        match self.ending {
            Some(_) => head.fields.append("Connection", "close"),
            None if self.current.is_http_10 => head.fields.append("Connection", "keep-alive"),
            None => {}
        }
        self.queue_head(head);
        framing
    }

    fn queue_head(&mut self, mut head: ResponseHead) {
        // The client gets its own version, whatever the site spoke.
        head.is_http_10 = self.current.is_http_10;
        if head.fields.get("Date").is_none() {
            let date = httpdate::fmt_http_date(SystemTime::now());
            head.fields.append("Date", date);
        }
        write_response_head(&head, &mut self.wire.outbox);
    }
}
