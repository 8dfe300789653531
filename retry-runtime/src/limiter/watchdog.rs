//! The task that keeps a line moving when its first waiter is no longer polled.
//!
//! Any waiter could be the only one that is still polled, and having each check on the first would
//! take quadratic time. So one task checks, for as long as there is a line.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio::runtime::Handle;
use tokio::time::Instant;

use super::{Limiter, Shared};
use crate::alarm::Alarm;

struct Task {
    /// Empty once the task has ended.
    limiter: Weak<Shared>,
    alarm: Alarm,
}

/// Call it after filling in the queue's `watchdog`, and without holding the queue.
pub(super) fn spawn(limiter: &Limiter) {
    let task = Task { limiter: Arc::downgrade(&limiter.0), alarm: Alarm::default() };
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(limiter) = self.limiter.upgrade().map(Limiter) {
            let now = Instant::now();
            limiter.queue().advance(now);
            limiter.give_back_spare_leases(now);

            let mut queue = limiter.queue();
            if queue.len() == 0 {
                (queue.watchdog, self.limiter) = (None, Weak::new());
                break;
            }
            let late = queue.first_is_late_at();
            let watchdog = queue.watchdog.get_or_insert_default();
            (watchdog.waker, watchdog.wakes_at) = (Some(cx.waker().clone()), late);
            drop(queue);
            let Some(late) = late else { return Poll::Pending };
            ready!(self.alarm.poll(late, cx));
        }
        Poll::Ready(())
    }
}

impl Drop for Task {
    /// If the task's runtime shuts down, let the next waiter start another watchdog.
    fn drop(&mut self) {
        if let Some(limiter) = self.limiter.upgrade() {
            Limiter(limiter).queue().watchdog = None;
        }
    }
}
