//! Writes a body to a wire, no faster than the wire takes it.

use std::task::{Context, Poll, ready};

use super::codec::{Framing, write_chunk};
use super::wire::Wire;
use crate::http::{Body, Frame, Stream};

/// Tiny chunks must hold up neither other connections nor the head, whose gap has begun.
const FRAMES_PER_WRITE: usize = 32;

/// A body on its way out, in one framing.
pub struct Pump {
    body: Body,
    /// For a stated length, it counts down what is still to come.
    framing: Framing,
    /// How the body ended. What came before is still written out.
    end: Option<Result<(), Cut>>,
}

/// A body was not written whole, because it failed or the wire did.
#[derive(Clone, Copy, Debug)]
pub struct Cut;

impl Pump {
    pub fn new(body: Body, framing: Framing) -> Self {
        Self {
            body,
            framing,
            end: None,
        }
    }

    /// Ready once the body, and whatever was in the outbox before it, has been written.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        wire: &mut Wire<impl Stream>,
    ) -> Poll<Result<(), Cut>> {
        loop {
            // What has come goes out in one write, with the head if that is still there.
            let filled = self.poll_fill(cx, wire);
            ready!(wire.poll_drain(cx)).map_err(|_| Cut)?;
            if let Some(end) = self.end {
                return Poll::Ready(end);
            }
            ready!(filled);
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>, wire: &mut Wire<impl Stream>) -> Poll<()> {
        for _ in 0..FRAMES_PER_WRITE {
            // The source learns of its end at once, and need not wait for a slow reader.
            if self.end.is_some() || (wire.is_full() && !self.framing.is_empty()) {
                break;
            }
            self.end = match ready!(self.body.poll_frame(cx)) {
                Ok(frame) => self.write(frame, wire),
                Err(_) => Some(Err(Cut)),
            };
        }
        Poll::Ready(())
    }

    /// Returns how the body ended, if it did. One that belies its length is cut.
    fn write(&mut self, frame: Frame, wire: &mut Wire<impl Stream>) -> Option<Result<(), Cut>> {
        let is_end = matches!(frame, Frame::End(_));
        match (&mut self.framing, frame) {
            (Framing::Chunked, frame) => write_chunk(&frame, &mut wire.outbox),
            (Framing::UntilClose, Frame::Data(data)) => wire.queue(data),
            (Framing::Length(left), Frame::Data(data)) if data.len() as u64 <= *left => {
                *left -= data.len() as u64;
                wire.queue(data);
            }
            (Framing::Absent | Framing::Length(0) | Framing::UntilClose, Frame::End(_)) => {}
            _ => return Some(Err(Cut)),
        }
        is_end.then_some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn a_body_that_belies_its_length_is_cut_and_nothing_spills_past_it() {
        for (length, is_whole, written) in [(4, true, "body"), (5, false, "body"), (3, false, "")] {
            let (near, mut far) = tokio::io::duplex(100);
            let mut wire = Wire::new(near);
            let mut pump = Pump::new(String::from("body").into(), Framing::Length(length));
            let pumped = poll_fn(|cx| pump.poll(cx, &mut wire)).await;
            drop(wire);
            let mut text = String::new();
            far.read_to_string(&mut text).await.unwrap();
            assert_eq!((pumped.is_ok(), &*text), (is_whole, written), "{length}");
        }
    }
}
