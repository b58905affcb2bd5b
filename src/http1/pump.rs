//! Streams one body from a wire to another, no faster than the other takes it.

use std::task::{Context, Poll, ready};

use super::{Broken, Stream, Wire};
use crate::http::Fields;
use crate::http1::{Decoder, Framing, Piece};

/// Tiny chunks must hold up neither other connections nor the head, whose gap has begun.
const PIECES_PER_WRITE: usize = 32;

pub struct Pump {
    decoder: Decoder,
    onward: Framing,
    vet_trailers: fn(&mut Fields),
    /// How the reading ended. What came before is still written out.
    read: Option<Result<(), Broken>>,
}

pub enum Jam {
    Reading(Broken),
    Writing,
}

impl Pump {
    pub fn new(arriving: Framing, onward: Framing, vet_trailers: fn(&mut Fields)) -> Self {
        Self {
            decoder: Decoder::new(arriving),
            onward,
            vet_trailers,
            read: None,
        }
    }

    /// Ready once the body, and whatever was in the outbox before it, has been written.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Wire<impl Stream>,
        to: &mut Wire<impl Stream>,
    ) -> Poll<Result<(), Jam>> {
        loop {
            // What has come goes out in one write, with the head if that is still there.
            for _ in 0..PIECES_PER_WRITE {
                if self.read.is_some() {
                    break;
                }
                let Some(piece) = self.decoder.next(&mut from.inbox).transpose() else {
                    break;
                };
                self.pass(piece.map_err(Broken::Malformed), to);
            }
            ready!(to.poll_drain(cx)).map_err(|_| Jam::Writing)?;
            match &mut self.read {
                Some(Ok(())) => return Poll::Ready(Ok(())),
                Some(Err(broken)) => {
                    return Poll::Ready(Err(Jam::Reading(std::mem::replace(
                        broken,
                        Broken::Closed,
                    ))));
                }
                None => {}
            }
            let piece = ready!(from.poll_piece(cx, &mut self.decoder));
            self.pass(piece, to);
        }
    }

    /// Whether the whole body has arrived, written or not.
    pub fn has_read_all(&self) -> bool {
        matches!(self.read, Some(Ok(())))
    }

    fn pass(&mut self, piece: Result<Piece, Broken>, to: &mut Wire<impl Stream>) {
        match piece {
            Ok(mut piece) => {
                if let Piece::End(trailers) = &mut piece {
                    (self.vet_trailers)(trailers);
                    self.read = Some(Ok(()));
                }
                piece.write_to(&mut to.outbox, self.onward);
            }
            Err(broken) => self.read = Some(Err(broken)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn a_flood_of_tiny_chunks_holds_up_neither_other_tasks_nor_the_head() {
        let (near, mut far) = tokio::io::duplex(1 << 20);
        let (mut from, mut to) = (Wire::new(tokio::io::empty()), Wire::new(near));
        from.inbox
            .extend_from_slice(("1\r\nx\r\n".repeat(100_000) + "0\r\n\r\n").as_bytes());
        to.outbox.extend_from_slice(b"head");
        let (mut pump, mut polls) = (Pump::new(Framing::Chunked, Framing::UntilClose, |_| {}), 0);
        let pumped = poll_fn(|cx| {
            polls += 1;
            let pumped = pump.poll(cx, &mut from, &mut to);
            assert!(to.has_sent);
            pumped
        });
        assert!(pumped.await.is_ok() && polls >= 10);
        drop(to);
        assert_eq!(
            tokio::io::copy(&mut far, &mut tokio::io::sink())
                .await
                .unwrap(),
            100_004
        );
    }
}
