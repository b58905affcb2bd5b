//! Atomic changes to single documents that are no part of a queue's state.

use std::time::Duration;

use tokio::sync::oneshot;

use super::worker::Message;
use super::{Document, Store};

/// A change that waits for the next commit.
pub trait PendingEdit: Send {
    fn key(&self) -> &str;

    /// It is called again if another process got in between.
    fn apply(&mut self, now: Duration, document: &mut Document);

    /// Hands over the last result, once it has been committed.
    fn finish(self: Box<Self>);
}

struct Awaited<F, T> {
    key: String,
    change: F,
    result: Option<T>,
    reply: oneshot::Sender<T>,
}

impl Store {
    /// Changes one document atomically, and returns what `change` did, or why the store is down.
    ///
    /// `change` gets the store's clock, and may be called more than once. The key must have a colon
    /// after a letter, which no host's name has.
    pub async fn edit<T: Send + 'static>(
        &self,
        key: String,
        change: impl FnMut(Duration, &mut Document) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (reply, result) = oneshot::channel();
        let edit = Awaited {
            key,
            change,
            result: None,
            reply,
        };
        self.request(Message::Edit(Box::new(edit)), result).await
    }
}

impl<F, T> PendingEdit for Awaited<F, T>
where
    F: FnMut(Duration, &mut Document) -> T + Send,
    T: Send,
{
    fn key(&self) -> &str {
        &self.key
    }

    fn apply(&mut self, now: Duration, document: &mut Document) {
        self.result = Some((self.change)(now, document));
    }

    fn finish(self: Box<Self>) {
        if let Some(result) = self.result {
            let _ = self.reply.send(result);
        }
    }
}
