//! The shared record of when a request's bodies last moved.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use parking_lot::Mutex;

use crate::http::{Body, BodyError, BodySource, Frame};

/// The progress of one exchange with a site. The next waiter reads it, so a stall needs no timer.
#[derive(Debug)]
pub struct Progress(Mutex<State>);

#[derive(Debug)]
struct State {
    moved_at: Instant,
    upload: Upload,
    is_end_in_doubt: bool,
}

/// Where the request's body stands.
#[derive(Debug)]
enum Upload {
    AwaitingClient,
    AwaitingSite,
    /// It was sent whole, or the site wanted no more of it, or there was none.
    Over,
    Broken(Box<BodyError>),
}

impl Progress {
    pub fn new(has_upload: bool) -> Arc<Self> {
        let upload = if has_upload {
            Upload::AwaitingClient
        } else {
            Upload::Over
        };
        Arc::new(Self(Mutex::new(State {
            moved_at: now(),
            upload,
            is_end_in_doubt: false,
        })))
    }

    /// Wraps the request's body, so that each of its frames counts as progress.
    pub fn track_upload(self: &Arc<Self>, body: Body) -> Body {
        body.wrap(|body| TrackedUpload {
            body,
            progress: self.clone(),
        })
    }

    /// Notes that something has moved, and returns the time.
    pub fn touch(&self) -> Instant {
        let now = now();
        self.0.lock().moved_at = now;
        now
    }

    pub fn last_moved(&self) -> Instant {
        self.0.lock().moved_at
    }

    pub fn is_uploading(&self) -> bool {
        matches!(
            self.0.lock().upload,
            Upload::AwaitingClient | Upload::AwaitingSite
        )
    }

    /// Whether the site has yet to take the last frame of the upload that it was given.
    pub fn upload_awaits_site(&self) -> bool {
        matches!(self.0.lock().upload, Upload::AwaitingSite)
    }

    /// Notes that the response's body passes for a whole one, but may have been cut short.
    pub fn doubt_the_end(&self) {
        self.0.lock().is_end_in_doubt = true;
    }

    pub fn is_end_in_doubt(&self) -> bool {
        self.0.lock().is_end_in_doubt
    }

    /// Why the client's body broke off, if it did.
    pub fn upload_error(&self) -> Option<BodyError> {
        match &self.0.lock().upload {
            Upload::Broken(error) => Some((**error).clone()),
            _ => None,
        }
    }
}

struct TrackedUpload {
    body: Body,
    progress: Arc<Progress>,
}

impl BodySource for TrackedUpload {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let frame = self.body.poll_frame(cx);
        let mut state = self.progress.0.lock();
        if frame.is_ready() || matches!(state.upload, Upload::AwaitingSite) {
            state.moved_at = now();
        }
        state.upload = match &frame {
            Poll::Pending => Upload::AwaitingClient,
            Poll::Ready(Ok(Frame::Data(_))) => Upload::AwaitingSite,
            Poll::Ready(Ok(Frame::End(_))) => Upload::Over,
            Poll::Ready(Err(error)) => Upload::Broken(error.clone().into()),
        };
        frame
    }
}

impl Drop for TrackedUpload {
    fn drop(&mut self) {
        let mut state = self.progress.0.lock();
        if !matches!(state.upload, Upload::Broken(_)) {
            state.upload = Upload::Over;
        }
    }
}

/// Tokio's clock, which tests can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
