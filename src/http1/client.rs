//! The client's side of an HTTP/1.1 connection to a site.
//!
//! It has no task of its own: whoever waits on it drives it. That saves two hand-overs between
//! threads per request, and dropping it stops a request at once.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker, ready};

use http::Method;
use tokio::task::coop::unconstrained;

use super::codec::{Decoder, Framing, HeadReader, write_request_head};
use super::pump::Pump;
use super::wire::{ReadError, Wire};
use crate::http::{
    BodyError, Frame, NoAnswer, Request, RequestHead, ResponseHead, Size, Stream, is_any,
};

/// A connection to a site. It carries one request at a time, whose two bodies stream at once.
pub struct ClientConnection {
    wire: Wire<Box<dyn Stream>>,
    reader: HeadReader,
    /// The current request's method, on which its response's framing depends.
    method: Method,
    /// The current request, its head too, until it has been written.
    upload: Option<Pump>,
    download: Decoder,
    is_reusable: bool,
}

impl ClientConnection {
    pub fn new(stream: Box<dyn Stream>, is_tls: bool) -> Self {
        let mut wire = Wire::new(stream);
        wire.is_tls = is_tls;
        Self {
            wire,
            reader: HeadReader::default(),
            method: Method::GET,
            upload: None,
            download: Decoder::lenient(Framing::Absent),
            is_reusable: true,
        }
    }

    /// Takes a request. Nothing is written until the connection is polled.
    pub fn start(&mut self, request: Request) {
        let Request { mut head, body } = request;
        let framing = Framing::for_size(body.size());
        framing.state_in(&mut head.fields);
        if !framing.is_empty() && may_go_unread(&head) {
            head.fields.append("Connection", "close");
            self.is_reusable = false;
        }
        write_request_head(&head, &mut self.wire.outbox);
        self.method = head.method;
        self.wire.has_received = false;
        self.upload = Some(Pump::new(body, framing));
    }

    /// Sends the request, until the response's head has come.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(ResponseHead, Size), NoAnswer>> {
        self.drive_upload(cx);
        let read = ready!(
            self.wire
                .poll_parse(cx, |inbox| self.reader.response(inbox))
        );
        let read = match read {
            Err(ReadError::Closed) => self
                .reader
                .response_at_close(&mut self.wire.inbox)
                .ok_or(ReadError::Closed),
            read => read,
        };
        let head = read.map_err(|error| NoAnswer {
            cause: error.to_string(),
            has_died: !self.wire.has_received,
        })?;
        let framing = Framing::of_response(&head, &self.method);
        self.is_reusable &= head.keeps_alive();
        self.download = Decoder::lenient(framing);
        Poll::Ready(Ok((head, framing.size())))
    }

    /// The next frame of the response's body.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        self.drive_upload(cx);
        let frame = self.wire.poll_frame(cx, &mut self.download);
        frame.map_err(|error| BodyError::Broken(error.to_string()))
    }

    /// Whether nothing but a broken-off TLS connection marked the body's end (RFC 9112 §9.8).
    pub fn is_end_in_doubt(&self) -> bool {
        self.wire.lacks_close_notify && self.download.ends_at_close()
    }

    /// After the response, ready once the upload is over or the site shows that it wants no more.
    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.drive_upload(cx);
        if self.upload.is_some() {
            let _ = ready!(self.wire.poll_fill(cx));
            self.is_reusable = false;
        }
        Poll::Ready(())
    }

    /// Whether it can take a request. It cannot once the site has closed it, or spoken out of turn.
    pub fn is_idle(&mut self) -> bool {
        if !self.is_reusable || self.download.was_sloppy() {
            return false;
        }
        // It must not seem so just because the task has used up tokio's budget.
        let read = unconstrained(poll_fn(|cx| Poll::Ready(self.wire.poll_fill(cx))));
        let polled = pin!(read).poll(&mut Context::from_waker(Waker::noop()));
        matches!(polled, Poll::Ready(Poll::Pending)) && self.wire.inbox.is_empty()
    }

    /// The stream that follows a 101.
    pub fn into_upgraded(self) -> Box<dyn Stream> {
        Box::new(self.wire)
    }

    /// A site may answer, say with 413, and close. So only the reading side ends an exchange.
    fn drive_upload(&mut self, cx: &mut Context<'_>) {
        if let Some(upload) = &mut self.upload
            && let Poll::Ready(written) = upload.poll(cx, &mut self.wire)
        {
            self.upload = None;
            self.is_reusable &= written.is_ok();
        }
    }
}

/// Many servers skip such a body, and would then read it as a request that nobody checked.
fn may_go_unread(head: &RequestHead) -> bool {
    let mut codings = head.fields.items("Transfer-Encoding");
    head.method.is_safe()
        || head.method == Method::DELETE
        || codings.any(|coding| !is_any(coding, &["chunked"]))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::task::coop::{consume_budget, has_budget_remaining};

    use super::*;

    fn connected() -> (ClientConnection, DuplexStream) {
        let (near, far) = tokio::io::duplex(1 << 20);
        (ClientConnection::new(Box::new(near), false), far)
    }

    #[tokio::test]
    async fn only_an_open_and_silent_connection_is_idle_even_when_the_budget_is_spent() {
        let (mut silent, _open) = connected();
        let (mut talkative, mut site) = connected();
        let (mut closed, _) = connected();
        site.write_all(b"HTTP/1.1 408 Bye\r\n\r\n").await.unwrap();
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

    #[tokio::test]
    async fn a_flood_of_tiny_chunks_lets_other_tasks_run() {
        let (mut connection, mut site) = connected();
        let chunks = "1\r\nx\r\n".repeat(100_000);
        let response =
            format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n");
        site.write_all(response.as_bytes()).await.unwrap();
        poll_fn(|cx| connection.poll_head(cx)).await.unwrap();
        let mut polls = 0;
        let mut bytes = 0;
        poll_fn(|cx| {
            polls += 1;
            while let Frame::Data(data) = ready!(connection.poll_frame(cx)).unwrap() {
                bytes += data.len();
            }
            Poll::Ready(())
        })
        .await;
        assert!(bytes == 100_000 && polls >= 10);
    }
}
