//! The library's own wait, during which no enclosing attempt times out.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::mark::Mark;

pin_project! {
    /// The wait between two attempts or checks.
    pub(crate) struct Wait {
        #[pin]
        sleep: Sleep,
        mark: Mark,
    }
}

impl Wait {
    pub(crate) fn new(length: Duration) -> Self {
        Self { sleep: sleep(length), mark: Mark::default() }
    }
}

impl Future for Wait {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let polled = this.sleep.as_mut().poll(cx);
        if polled.is_pending() {
            this.mark.wait_until(this.sleep.deadline());
        }
        polled
    }
}
