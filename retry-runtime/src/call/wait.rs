//! The library's own waits, during which the timeouts of enclosing attempts stand still.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep};

use super::frame;
use super::ledger::Ledger;

/// Stops the clocks of enclosing attempts until it is dropped.
#[derive(Default)]
pub(crate) struct Pause(Vec<Arc<Ledger>>);

impl Pause {
    /// Call it whenever the wait is pending, with the time by which it will be polled again.
    pub(crate) fn until(&mut self, next_poll: Instant) {
        frame::with(|frames| {
            for frame in frames.all() {
                let ledger = frame.ledger();
                let is_new = !self.0.iter().any(|known| frame.has(known));
                ledger.stop_clock(next_poll, is_new);
                self.0.extend(is_new.then_some(ledger));
            }
        });
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        for ledger in &self.0 {
            ledger.remove_waiter();
        }
    }
}

pin_project! {
    /// The wait between two attempts or checks.
    pub(crate) struct Wait {
        #[pin]
        sleep: Sleep,
        pause: Pause,
    }
}

impl Wait {
    pub(crate) fn new(length: Duration) -> Self {
        Self { sleep: sleep(length), pause: Pause::default() }
    }
}

impl Future for Wait {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let polled = this.sleep.as_mut().poll(cx);
        if polled.is_pending() {
            this.pause.until(this.sleep.deadline());
        }
        polled
    }
}
