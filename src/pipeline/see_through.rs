//! Keeps a written request going after its client has left.
//!
//! The site is still at work on it, so it keeps its slot, and a late 429 must pause the host.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::progress::Progress;

/// The longest that a request outlives its client.
const LIMIT: Duration = Duration::from_secs(30);
/// Slots bound the paced requests that outlive their clients, and this the others.
static UNPACED: Semaphore = Semaphore::const_new(1000);

/// The wait for a response. If it is dropped, it goes on in a task of its own.
pub struct SeeThrough<'a, F: Future + Send + 'static> {
    /// `None` once it has ended.
    response: Option<Pin<Box<F>>>,
    progress: &'a Progress,
    is_paced: bool,
}

impl<'a, F: Future + Send + 'static> SeeThrough<'a, F> {
    pub fn new(response: F, progress: &'a Progress, is_paced: bool) -> Self {
        Self {
            response: Some(Box::pin(response)),
            progress,
            is_paced,
        }
    }
}

impl<F: Future + Send + 'static> Future for SeeThrough<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let response = self
            .response
            .as_mut()
            .expect("it is not polled after its end");
        let output = ready!(response.as_mut().poll(cx));
        self.response = None;
        Poll::Ready(output)
    }
}

impl<F: Future + Send + 'static> Drop for SeeThrough<'_, F> {
    fn drop(&mut self) {
        // No answer will come to an upload that cannot be finished.
        let Some(response) = self
            .response
            .take()
            .filter(|_| !self.progress.is_uploading())
        else {
            return;
        };
        let Ok(room) = (!self.is_paced).then(|| UNPACED.try_acquire()).transpose() else {
            return;
        };
        // Nothing waits for this task, so it holds up no shutdown.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                let _room = room;
                let _ = timeout(LIMIT, response).await;
            });
        }
    }
}
