//! One timer for all the deadlines of a connection.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

/// Setting a timer takes a lock that all threads share, and few deadlines are ever reached. So it
/// stays set for an earlier deadline until that has passed.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let timer = self
            .0
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() > deadline || (timer.deadline() < deadline && timer.is_elapsed()) {
            timer.as_mut().reset(deadline);
        }
        // A peer that never stops sending uses up tokio's budget, and must still time out.
        ready!(pin!(unconstrained(timer.as_mut())).poll(cx));
        if timer.deadline() < deadline {
            self.poll_until(cx, deadline)
        } else {
            Poll::Ready(())
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::task::coop::consume_budget;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_rings_at_the_deadline_asked_for_last_whether_earlier_or_later() {
        for (first, last) in [(30, 300), (300, 30), (30, 30)] {
            let (mut alarm, start) = (Alarm::default(), Instant::now());
            let after = |seconds| start + Duration::from_secs(seconds);
            assert!(
                poll_fn(|cx| alarm.poll_until(cx, after(first)))
                    .now_or_never()
                    .is_none()
            );
            poll_fn(|cx| alarm.poll_until(cx, after(last))).await;
            assert_eq!(Instant::now(), after(last));
        }
    }

    #[tokio::test]
    async fn it_rings_in_a_task_whose_budget_is_always_spent() {
        let (mut alarm, deadline) = (Alarm::default(), Instant::now() + Duration::from_millis(5));
        poll_fn(|cx| {
            while pin!(consume_budget()).poll(cx).is_ready() {}
            assert!(deadline.elapsed() < Duration::from_secs(20));
            alarm.poll_until(cx, deadline)
        })
        .await;
        assert!(Instant::now() >= deadline);
    }
}
