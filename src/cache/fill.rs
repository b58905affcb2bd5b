//! Keeps a body while it streams to its client.
//!
//! The body's end is held back until the copy is in the index. So whoever has a whole page will find
//! it there, and a `run` that ends at once loses none.

use std::io::ErrorKind;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::Cache;
use super::entry::Entry;
use super::files::Draft;
use super::flights::Flight;
use super::index::{Index, NewCopy};
use super::miss::Read;
use super::store::Store;
use super::subject::Subject;
use crate::http::{Body, BodyError, BodySource, Frame, Size};
use crate::rules::caching::Stored;

/// How much is gathered for one write.
const BUFFER: usize = 64 * 1024;
/// How long a body is read on after its client has left.
const READ_ON: Duration = Duration::from_secs(30);

/// A body that is being kept. If it is dropped, that goes on in a task of its own.
pub struct Fill(State);

enum State {
    /// The work on the next frame.
    Keeping(BoxFuture<'static, (State, Result<Frame, BodyError>)>),
    /// The copy is complete, or was given up.
    Passing(Body),
}

/// A copy in the making.
struct Writer {
    cache: Arc<Cache>,
    subject: Arc<Subject>,
    stored: Stored,
    /// `None` if the copy will be stale at once, so that nobody waits for it.
    flight: Option<Flight>,
    room: OwnedSemaphorePermit,
    buffer: Vec<u8>,
    draft: Option<Draft>,
    length: u64,
}

impl Fill {
    /// Wraps the body. An empty one is kept at once.
    pub(super) async fn start(
        read: Read,
        stored: Stored,
        room: OwnedSemaphorePermit,
        body: Body,
    ) -> Body {
        let flight = if read.subject.asker.would_reuse(&stored) {
            read.flight.touch();
            Some(read.flight)
        } else {
            read.flight.end(false);
            None
        };
        let writer = Box::new(Writer {
            cache: read.cache,
            subject: read.subject,
            stored,
            flight,
            room,
            buffer: Vec::new(),
            draft: None,
            length: 0,
        });
        if body.size().is_empty() {
            writer.commit().await;
            return body;
        }
        body.wrap(|body| Self(State::Keeping(step(writer, body))))
    }
}

impl BodySource for Fill {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        match &mut self.0 {
            State::Passing(body) => body.poll_frame(cx),
            State::Keeping(step) => {
                let (next, frame) = ready!(step.poll_unpin(cx));
                self.0 = next;
                Poll::Ready(frame)
            }
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        let mut state = std::mem::replace(&mut self.0, State::Passing(Body::default()));
        // Nothing waits for this task, so it holds up no shutdown.
        if matches!(state, State::Keeping(_))
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(timeout(READ_ON, async move {
                while let State::Keeping(step) = state {
                    state = step.await.0;
                    tokio::task::coop::consume_budget().await;
                }
            }));
        }
    }
}

/// Reads a frame and keeps it. Only a body that ends as it should becomes a copy.
fn step(
    mut writer: Box<Writer>,
    mut body: Body,
) -> BoxFuture<'static, (State, Result<Frame, BodyError>)> {
    Box::pin(async move {
        let frame = body.frame().await;
        match &frame {
            Ok(Frame::Data(data)) if writer.append(data).await.is_some() => {
                if body.size() != Size::Known(writer.length) {
                    return (State::Keeping(step(writer, body)), frame);
                }
                // With this frame the client has all that it was promised. The body repeats its end.
                match body.frame().await {
                    Ok(Frame::End(_)) => writer.commit().await,
                    Ok(Frame::Data(_)) => {
                        let error =
                            BodyError::Broken("the body is longer than its head says".into());
                        return (State::Passing(body), Err(error));
                    }
                    Err(_) => {}
                }
            }
            Ok(Frame::Data(_)) => writer.give_up(),
            Ok(Frame::End(_)) if writer.subject.progress.is_end_in_doubt() => writer.give_up(),
            Ok(Frame::End(_)) if body.size() == Size::Unknown => writer.commit().await,
            Ok(Frame::End(_)) | Err(_) => {}
        }
        (State::Passing(body), frame)
    })
}

impl Writer {
    /// `None` if the body is too large, or cannot be written.
    async fn append(&mut self, data: &[u8]) -> Option<()> {
        self.length += data.len() as u64;
        let limits = &self.subject.limits;
        if self.length > limits.max_body.min(limits.max_size) {
            return None;
        }
        if let Some(flight) = &self.flight {
            flight.touch();
        }
        self.buffer.extend_from_slice(data);
        if self.buffer.len() >= BUFFER {
            self.draft = Some(self.write().await?);
        }
        Some(())
    }

    async fn write(&mut self) -> Option<Draft> {
        let (draft, data) = (self.draft.take(), std::mem::take(&mut self.buffer));
        let (cache, max_size) = (self.cache.clone(), self.subject.limits.max_size);
        let write = move |index: &mut Index| {
            let draft = draft.map_or_else(|| Draft::new(&index.folder), Ok);
            let written = draft.and_then(|mut draft| draft.append(&data).map(|()| draft));
            if written
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::StorageFull)
            {
                cache.give_way(max_size);
            }
            Ok(written?)
        };
        let worker = self.cache.worker_for(&self.subject.url);
        worker.ask(|store| store.attempt(write)).await
    }

    async fn commit(mut self: Box<Self>) {
        let Some((body, draft)) = self.write().await.and_then(|draft| draft.finish().ok()) else {
            return self.give_up();
        };
        let copy = NewCopy {
            entry: Entry {
                key: self.subject.key_for(&self.stored.head, false),
                stored: self.stored,
                body,
            },
            host: self.subject.host.clone(),
            is_page: true,
            draft: Some(draft),
        };
        let is_kept = self.cache.put(&self.subject, copy, Some(self.room)).await;
        if let Some(flight) = self.flight {
            flight.end(is_kept);
        }
    }

    fn give_up(self: Box<Self>) {
        if let Some(flight) = self.flight {
            flight.end(false);
        }
    }
}

impl Cache {
    /// Enters a page, and the rules that allowed it. `room` is held until the writer has got to it.
    pub(super) async fn put(
        &self,
        subject: &Subject,
        copy: NewCopy,
        room: Option<OwnedSemaphorePermit>,
    ) -> bool {
        let (max_size, rules) = (subject.limits.max_size, subject.rules);
        let requested = copy.entry.stored.requested;
        let put = move |index: &mut Index| {
            let _room = room;
            let has_rules =
                rules.map_or(Ok(true), |(key, digest)| index.has_rules(&key, digest))?;
            Ok((index.put(copy, max_size)?, has_rules))
        };
        let put = |store: &mut Store| store.catch_up().and_then(|()| store.attempt(put));
        let Some((is_kept, has_rules)) = self.change_index(put).await else {
            return false;
        };
        if is_kept && !has_rules {
            self.keep_shared_rules(subject, requested).await;
        }
        is_kept
    }

    /// Evicts copies until the disk has its reserve again.
    fn give_way(&self, max_size: u64) {
        self.index_writer.tell(move |store| {
            store.attempt(|index| index.make_room(0, max_size));
        });
    }
}
