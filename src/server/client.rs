//! Speaks HTTP/1 with a client: reads its requests' heads, and frames the answers to suit it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::alarm::Alarm;
use super::read_ahead::ReadAhead;
use super::respond::Page;
use super::transport::{ClientWire, Transport};
use crate::http1::{Broken, Framing, HeadReader, Request, Response, Wire};

/// Also how long a connection may be idle between requests.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Closing with bytes unread resets the connection, and the client would lose the answer.
const DISCARD_FOR: Duration = Duration::from_secs(5);

pub struct Client {
    pub wire: ClientWire,
    pub alarm: Alarm,
    ahead: ReadAhead,
    asked: Asked,
    ending: Option<Ending>,
}

/// What the request in hand means for the form of its answer.
struct Asked {
    body: Framing,
    is_head: bool,
    is_http_10: bool,
    expects_continue: bool,
    /// Whether bytes may follow its head that are not the next request.
    may_be_sending: bool,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Ending {
    Close,
    Reset,
}

impl Asked {
    const UNKNOWN: Self = Self {
        body: Framing::Absent,
        is_head: false,
        is_http_10: false,
        expects_continue: false,
        may_be_sending: true,
    };
}

impl Client {
    pub fn new(stream: impl Transport) -> Self {
        Self {
            wire: Wire::new(Box::new(stream)),
            alarm: Alarm::default(),
            ahead: ReadAhead::default(),
            asked: Asked::UNKNOWN,
            ending: None,
        }
    }

    /// An idle connection has [`HEAD_TIMEOUT`] to start a head, and as long again to end it.
    pub async fn next_request(&mut self) -> Result<Request, Broken> {
        self.settle_read_ahead();
        self.asked = Asked {
            may_be_sending: false,
            ..Asked::UNKNOWN
        };
        let (mut reader, mut idle_since, mut begun_at) = (HeadReader::default(), None, None);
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
            ready!(
                self.alarm
                    .poll_until(cx, *since.get_or_insert_with(Instant::now) + HEAD_TIMEOUT)
            );
            Poll::Ready(Err(Broken::Failed(std::io::ErrorKind::TimedOut.into())))
        });
        let head = head
            .await
            .and_then(|head| Ok((Framing::of_request(&head).map_err(Broken::Malformed)?, head)));
        let (body, head) = head.inspect_err(|broken| {
            self.asked.may_be_sending = matches!(broken, Broken::Malformed(_))
        })?;
        self.asked = Asked {
            body,
            is_head: head.method == Method::HEAD,
            is_http_10: head.is_http_10,
            expects_continue: !(body.is_empty() || head.is_http_10)
                && head.fields.lists("Expect", "100-continue"),
            may_be_sending: !body.is_empty() || head.method == Method::CONNECT,
        };
        self.ending =
            (!head.keeps_alive() || body.is_in_doubt(&head.fields)).then_some(Ending::Close);
        Ok(head)
    }

    /// That of the request in hand.
    pub fn body(&self) -> Framing {
        self.asked.body
    }

    /// Not before the request is sent, so that a refused one keeps its body to itself.
    pub fn invite_body(&mut self) {
        if std::mem::take(&mut self.asked.expects_continue) {
            Response::new(StatusCode::CONTINUE).write_to(&mut self.wire.outbox);
        }
    }

    /// Ready once the client has closed, or half-closed, the stream.
    pub fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.ahead.poll_gone(cx, &mut self.wire)
    }

    /// Call it once what was read ahead has been passed on.
    pub fn settle_read_ahead(&mut self) {
        self.ahead.settle(&mut self.wire.inbox);
    }

    pub async fn is_gone(&mut self) -> bool {
        poll_fn(|cx| Poll::Ready(self.poll_gone(cx).is_ready())).await
    }

    /// The next byte, left unread. `None` at the end of the stream.
    pub async fn peek(&mut self) -> Option<u8> {
        poll_fn(|cx| self.wire.poll_parse(cx, |inbox| Ok(inbox.first().copied())))
            .await
            .ok()
    }

    /// Puts the head into the outbox, and returns the framing in which the body must follow.
    pub fn start_answer(&mut self, mut head: Response, body: Framing) -> Framing {
        let onward = match body {
            Framing::Chunked | Framing::UntilClose if self.asked.is_http_10 => Framing::UntilClose,
            Framing::UntilClose => Framing::Chunked,
            same => same,
        };
        onward.state_in(&mut head.fields);
        if onward == Framing::Absent && !self.asked.is_head {
            // A careless client would wait for that many bytes.
            head.fields.remove("Content-Length");
        }
        if onward == Framing::UntilClose {
            // However the body is cut short, even by the process's end, that must not pass for its end.
            self.wire.stream.reset_on_close(true);
            self.ending = Some(Ending::Reset);
        }
        match self.ending {
            Some(_) => head.fields.append("Connection", "close"),
            None if self.asked.is_http_10 => head.fields.append("Connection", "keep-alive"),
            None => {}
        }
        self.write_head(head);
        onward
    }

    /// Puts into the outbox the head after which the connection carries something else.
    pub fn start_tunnel(&mut self, mut head: Response) {
        Framing::UntilClose.state_in(&mut head.fields);
        self.ending = None;
        self.write_head(head);
    }

    /// Puts one of crawlgate's own answers into the outbox.
    pub fn start_page(&mut self, Page { head, text }: Page) {
        // Neither an unread body nor what follows a refused CONNECT (RFC 9931) is a request.
        if self.asked.may_be_sending
            || matches!(
                head.status,
                StatusCode::BAD_REQUEST | StatusCode::SERVICE_UNAVAILABLE
            )
        {
            self.close_after_answer();
        }
        self.start_answer(head, Framing::Length(text.len() as u64));
        if !self.asked.is_head {
            self.wire.outbox.extend_from_slice(text.as_bytes());
        }
    }

    pub async fn drain(&mut self) {
        if poll_fn(|cx| self.wire.poll_drain(cx)).await.is_err() {
            self.close_after_answer();
        }
    }

    pub fn close_after_answer(&mut self) {
        self.ending.get_or_insert(Ending::Close);
    }

    /// The whole body of a site's answer has been written.
    pub fn end_answer(&mut self) {
        if self.ending == Some(Ending::Reset) {
            self.wire.stream.reset_on_close(false);
            self.ending = Some(Ending::Close);
        }
    }

    pub fn is_reusable(&self) -> bool {
        self.ending.is_none()
    }

    pub async fn close(mut self) {
        if self.ending == Some(Ending::Reset) {
            return;
        }
        let may_be_sending = self.asked.may_be_sending || !self.wire.inbox.is_empty();
        let close = async {
            self.wire.shutdown().await?;
            if may_be_sending {
                tokio::io::copy(&mut self.wire, &mut tokio::io::sink()).await?;
            }
            std::io::Result::Ok(())
        };
        let _ = timeout(DISCARD_FOR, close).await;
    }

    fn write_head(&mut self, mut head: Response) {
        // Whatever the site spoke.
        head.is_http_10 = self.asked.is_http_10;
        if head.fields.get("Date").is_none() {
            head.fields
                .append("Date", httpdate::fmt_http_date(SystemTime::now()));
        }
        head.write_to(&mut self.wire.outbox);
    }
}
