//! A response that streams one JSON value a line.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use http::StatusCode;
use serde::Serialize;

use crate::http::{Body, BodyError, BodySource, Fields, Frame, Response, Size};
use crate::pipeline::page;

pub fn line_of(value: &impl Serialize) -> Bytes {
    let mut line = serde_json::to_vec(value).expect("every key of its maps is text");
    line.push(b'\n');
    line.into()
}

pub fn streaming(lines: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let mut response = page(StatusCode::OK, "application/x-ndjson", String::new());
    response.head.fields.append("Connection", "close");
    response.body = Body::new(Size::Unknown, Lines(lines.boxed()));
    response
}

struct Lines(BoxStream<'static, Bytes>);

impl BodySource for Lines {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let line = self.0.poll_next_unpin(cx);
        line.map(|line| Ok(line.map_or(Frame::End(Fields::default()), Frame::Data)))
    }
}
