//! Holds a site to the silence that a request's `Crawlgate-Timeout` allows.
//!
//! The exchange keeps `response_timeout` by itself, so the shorter of the two decides.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::identify::SiteRequest;
use crate::alarm::Alarm;
use crate::http::{Body, BodyError, BodySource, Frame};
use crate::progress::{Progress, now};
use crate::rules::refusal::{RAISE_OWN_TIMEOUT, Reason};
use crate::text::duration;
use crate::upstream::Unanswered;

/// A cut body looks like a broken one. This lets the client's own read timer fire first.
const BODY_GRACE: Duration = Duration::from_secs(1);

/// The response, unless the site is silent for too long. Then the wait for it is dropped.
pub async fn limit<T>(
    request: &SiteRequest<'_>,
    mut response: impl Future<Output = Result<T, Unanswered>> + Unpin,
) -> Result<T, Unanswered> {
    let Some(timeout) = request.timeout else {
        return response.await;
    };
    let mut silence = Silence::new(&request.progress, timeout);
    let answered = poll_fn(|cx| match Pin::new(&mut response).poll(cx) {
        Poll::Ready(answer) => Poll::Ready(Some(answer)),
        Poll::Pending => silence.poll_too_long(cx).map(|()| None),
    });
    answered.await.ok_or_else(|| Unanswered {
        refusal: Reason::UpstreamTimeout
            .because(format!(
                "{} did not answer within the client's own time-out of {}",
                request.target.origin,
                duration(timeout)
            ))
            .cured_by(RAISE_OWN_TIMEOUT),
        has_died: false,
        may_repeat: false,
    })?
}

/// The response's body, which is cut if the site is silent for too long.
pub fn limit_body(request: &SiteRequest<'_>, body: Body) -> Body {
    let Some(timeout) = request.timeout else {
        return body;
    };
    body.wrap(|body| LimitedBody {
        body,
        silence: Silence::new(&request.progress, timeout + BODY_GRACE),
    })
}

/// A timer for the site's silence.
struct Silence {
    progress: Arc<Progress>,
    limit: Duration,
    /// When the site was last found to be waiting for more of the upload.
    excused_at: Instant,
    alarm: Alarm,
}

impl Silence {
    fn new(progress: &Arc<Progress>, limit: Duration) -> Self {
        Self {
            progress: progress.clone(),
            limit,
            excused_at: now(),
            alarm: Alarm::default(),
        }
    }

    fn poll_too_long(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let deadline = self.progress.last_moved().max(self.excused_at) + self.limit;
        ready!(self.alarm.poll_until(cx, deadline.into()));
        if self.progress.is_uploading() && !self.progress.upload_awaits_site() {
            self.excused_at = now();
            let next = self.excused_at + self.limit.max(Duration::from_millis(10));
            return self.alarm.poll_until(cx, next.into());
        }
        Poll::Ready(())
    }
}

struct LimitedBody {
    body: Body,
    silence: Silence,
}

impl BodySource for LimitedBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, BodyError>> {
        let frame = self.body.poll_frame(cx);
        if frame.is_ready() {
            return frame;
        }
        ready!(self.silence.poll_too_long(cx));
        Poll::Ready(Err(BodyError::Silent(self.silence.limit)))
    }
}
