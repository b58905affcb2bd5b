//! A message's body, as an owned stream of frames.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::Fields;
use crate::text::duration;

/// A body of a request or a response. Dropping it gives up whatever it comes from.
///
/// It ends in [`Frame::End`] or in an error, so one that was cut never passes for a whole one.
#[derive(Default)]
pub struct Body {
    size: Size,
    state: State,
}

#[derive(Default)]
enum State {
    Open(Box<dyn BodySource>),
    #[default]
    Ended,
    Failed(Box<BodyError>),
}

/// Where a body's frames come from: a connection, or a wrapper around another body.
pub trait BodySource: Send + 'static {
    /// The next frame. After the end or an error, the source is dropped and not polled again.
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>>;
}

/// What a head says of its body's length.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Size {
    /// There is no body, and a length in the head is that of another message.
    #[default]
    Absent,
    Known(u64),
    Unknown,
}

/// One step of a body.
pub enum Frame {
    /// Some of its bytes, and never none.
    Data(Bytes),
    /// Its end, with the trailers.
    End(Fields),
}

/// Why a body did not arrive whole.
#[derive(Clone, Debug)]
pub enum BodyError {
    /// Its sender broke it off, or framed it wrongly.
    Broken(String),
    /// Its sender was silent for this long.
    Silent(Duration),
    /// Its site was blocked meanwhile.
    Blocked(String),
}

impl Body {
    pub fn new(size: Size, source: impl BodySource) -> Self {
        let state = State::Open(Box::new(source));
        Self { size, state }
    }

    /// A body with no bytes. `size` tells one that is absent from one of length 0.
    pub fn empty(size: Size) -> Self {
        let state = State::Ended;
        Self { size, state }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Puts a wrapper around the body. An empty one has nothing to watch, and stays as it is.
    pub fn wrap<S: BodySource>(self, wrapper: impl FnOnce(Self) -> S) -> Self {
        if self.size.is_empty() {
            return self;
        }
        Self::new(self.size, wrapper(self))
    }

    /// Passes the trailers through `edit`. A body of known length has none.
    pub fn edit_trailers(self, edit: fn(&mut Fields)) -> Self {
        match self.size {
            Size::Unknown => self.wrap(|body| EditTrailers { body, edit }),
            _ => self,
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let frame = match &mut self.state {
            State::Open(source) => ready!(source.poll_frame(cx)),
            State::Ended => Ok(Frame::End(Fields::default())),
            State::Failed(error) => Err((**error).clone()),
        };
        match &frame {
            Ok(Frame::Data(_)) => {}
            Ok(Frame::End(_)) => self.state = State::Ended,
            Err(error) => self.state = State::Failed(error.clone().into()),
        }
        Poll::Ready(frame)
    }

    pub async fn frame(&mut self) -> Result<Frame, BodyError> {
        std::future::poll_fn(|cx| self.poll_frame(cx)).await
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Self::new(Size::Known(text.len() as u64), Bytes::from(text))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<http_body::Frame<Bytes>, BodyError>>> {
        let frame = match ready!(self.get_mut().poll_frame(cx))? {
            Frame::Data(data) => Some(http_body::Frame::data(data)),
            Frame::End(trailers) => trailers
                .to_map()
                .filter(|map| !map.is_empty())
                .map(http_body::Frame::trailers),
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Ended)
    }
}

impl BodySource for Bytes {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        Poll::Ready(Ok(match std::mem::take(self) {
            data if data.is_empty() => Frame::End(Fields::default()),
            data => Frame::Data(data),
        }))
    }
}

struct EditTrailers {
    body: Body,
    edit: fn(&mut Fields),
}

impl BodySource for EditTrailers {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let mut frame = ready!(self.body.poll_frame(cx))?;
        if let Frame::End(trailers) = &mut frame {
            (self.edit)(trailers);
        }
        Poll::Ready(Ok(frame))
    }
}

impl Size {
    pub fn is_empty(self) -> bool {
        matches!(self, Self::Absent | Self::Known(0))
    }
}

impl fmt::Display for BodyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(cause) | Self::Blocked(cause) => f.write_str(cause),
            Self::Silent(limit) => write!(f, "nothing came for {}", duration(*limit)),
        }
    }
}

impl std::error::Error for BodyError {}
