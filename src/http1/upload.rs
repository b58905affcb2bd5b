//! Hands a request's body from the client's connection to whoever holds its [`Body`].
//!
//! The connection keeps its stream, so that it can write the response meanwhile. It reads a frame
//! only when one is asked for, so the site's speed holds the client back.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::{mpsc, oneshot};

use crate::http::{Body, BodyError, BodySource, Frame, Size};

/// The way back for one frame that has been asked for.
type Demand = oneshot::Sender<Result<Frame, BodyError>>;

/// The connection's end of a request's body.
pub struct Feeder {
    demands: mpsc::UnboundedReceiver<Demand>,
    /// There is at most one, since the reader waits for each frame.
    unmet: Option<Demand>,
}

struct Reader {
    demands: mpsc::UnboundedSender<Demand>,
    awaited: Option<oneshot::Receiver<Result<Frame, BodyError>>>,
}

pub fn channel(size: Size) -> (Feeder, Body) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let feeder = Feeder {
        demands: receiver,
        unmet: None,
    };
    let reader = Reader {
        demands: sender,
        awaited: None,
    };
    (feeder, Body::new(size, reader))
}

impl Feeder {
    /// Ready with true while a frame is wanted, and with false once the body has been dropped.
    pub fn poll_wanted(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.unmet.is_none() {
            self.unmet = ready!(self.demands.poll_recv(cx));
        }
        let unmet = self.unmet.as_mut();
        Poll::Ready(unmet.is_some_and(|demand| demand.poll_closed(cx).is_pending()))
    }

    /// Hands over the frame that is wanted.
    pub fn feed(&mut self, frame: Result<Frame, BodyError>) {
        if let Some(demand) = self.unmet.take() {
            let _ = demand.send(frame);
        }
    }

    pub fn is_dropped(&self) -> bool {
        self.demands.is_closed()
    }
}

impl BodySource for Reader {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let awaited = self.awaited.get_or_insert_with(|| {
            let (demand, awaited) = oneshot::channel();
            let _ = self.demands.send(demand);
            awaited
        });
        let frame = ready!(Pin::new(awaited).poll(cx));
        self.awaited = None;
        Poll::Ready(frame.unwrap_or_else(|_| Err(BodyError::Broken("the client left".into()))))
    }
}
