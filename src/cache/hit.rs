//! Makes a response of a copy, and streams its body from the disk.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;

use super::Cache;
use super::digest::Digest;
use super::files::Reader;
use super::index::{Found, Index};
use super::subject::Subject;
use crate::http::{
    Body, BodyError, BodySource, Fields, Frame, Response, ResponseHead, Size, is_any,
};
use crate::rules::caching::{Part, Stored, select_part};

/// A 304 has no use for these (RFC 9110 §15.4.5).
const OF_A_BODY: &[&str] = &["Content-Encoding", "Content-Language", "Content-Type"];

/// A response from a copy.
pub struct Served {
    pub response: Response,
    /// The length of its body, which the site did not have to send.
    pub bytes: u64,
}

/// A copy whose body was found whole, cut to what one request asks for.
pub struct Opened {
    head: ResponseHead,
    size: Size,
    url: Digest,
    first_piece: Bytes,
    rest: Option<Reader>,
}

/// `None` if the body is gone or damaged. It blocks.
pub fn open(index: &Index, Found { entry, queued }: Found, subject: &Subject) -> Option<Opened> {
    let length = entry.body.length;
    let part = select_part(&subject.asker.fields, &entry.stored.head, length);
    let mut head = with_age(entry.stored);
    let mut wanted = Some(0..length);
    match part {
        Part::NotModified => {
            set_status(&mut head, StatusCode::NOT_MODIFIED);
            head.fields.remove_where(|name| is_any(name, OF_A_BODY));
            wanted = None;
        }
        _ if head.status == StatusCode::NO_CONTENT => wanted = None,
        _ if subject.is_head => {
            head.fields.set("Content-Length", length.to_string());
            wanted = None;
        }
        Part::Range(range) => {
            set_status(&mut head, StatusCode::PARTIAL_CONTENT);
            let stated = format!("bytes {}-{}/{length}", range.start, range.end - 1);
            head.fields.set("Content-Range", stated);
            wanted = Some(range);
        }
        Part::Whole => {}
    }
    let size = wanted
        .as_ref()
        .map_or(Size::Absent, |range| Size::Known(range.end - range.start));
    let (first_piece, rest) = Reader::open(
        &index.folder,
        entry.body,
        wanted.unwrap_or_default(),
        queued,
    )
    .ok()?;
    Some(Opened {
        head,
        size,
        url: subject.url,
        first_piece,
        rest,
    })
}

impl Opened {
    /// `status` holds the parameters for Cache-Status.
    pub fn serve(mut self, cache: &Arc<Cache>, status: &str) -> Served {
        add_status(&mut self.head.fields, status);
        let bytes = match self.size {
            Size::Known(length) => length,
            _ => 0,
        };
        let body = match self.rest {
            _ if bytes == 0 => Body::empty(self.size),
            None => Body::new(self.size, self.first_piece),
            rest => {
                let first = std::future::ready(Some((self.first_piece, rest)));
                let source = FromDisk {
                    cache: cache.clone(),
                    url: self.url,
                    next: Some(first.boxed()),
                };
                Body::new(self.size, source)
            }
        };
        Served {
            response: Response::new(self.head, body),
            bytes,
        }
    }
}

/// Adds crawlgate as the last member of Cache-Status (RFC 9211), on one line with the site's.
pub fn add_status(fields: &mut Fields, parameters: &str) {
    let ours = ["crawlgate; ", parameters].concat();
    let theirs = fields.all("Cache-Status").filter(|line| !line.is_empty());
    let members: Vec<_> = theirs.chain([ours.as_bytes()]).collect();
    let line = members.join(&b", "[..]);
    fields.set("Cache-Status", line);
}

fn with_age(stored: Stored) -> ResponseHead {
    let age = stored.age(SystemTime::now());
    let mut head = stored.head;
    head.fields.set("Age", age.as_secs().to_string());
    head
}

fn set_status(head: &mut ResponseHead, status: StatusCode) {
    head.status = status;
    head.phrase = ResponseHead::new(status).phrase;
}

/// A piece of a body, with the reader unless it is the last. `None` if it could not be read.
type Piece = Option<(Bytes, Option<Reader>)>;

/// A body of several pieces. Each is read when the client is ready for it.
struct FromDisk {
    cache: Arc<Cache>,
    url: Digest,
    /// `None` after the last piece.
    next: Option<BoxFuture<'static, Piece>>,
}

impl BodySource for FromDisk {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let Some(next) = &mut self.next else {
            return Poll::Ready(Ok(Frame::End(Fields::default())));
        };
        let Some((piece, rest)) = ready!(next.poll_unpin(cx)) else {
            return Poll::Ready(Err(BodyError::Broken(
                "the cache's copy could not be read".into(),
            )));
        };
        self.next = rest.map(|reader| {
            let (cache, url) = (self.cache.clone(), self.url);
            async move { cache.worker_for(&url).ask(|_| reader.next().ok()).await }.boxed()
        });
        Poll::Ready(Ok(Frame::Data(piece)))
    }
}
