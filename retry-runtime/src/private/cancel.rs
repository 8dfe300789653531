//! The `cancel` option.
//!
//! It is checked once, where it is wrapped. The wrapper has no bounds of its own, so a value of the
//! wrong type gives one error.

use std::pin::Pin;
use std::task::{Context, Poll};

pin_project_lite::pin_project! {
    pub struct Cancellation<F> {
        #[pin]
        future: F,
        poll: fn(Pin<&mut F>, &mut Context<'_>) -> Poll<()>,
    }
}

pub fn cancellation<F: Future>(future: F) -> Cancellation<F> {
    Cancellation { future, poll: |future, cx| future.poll(cx).map(drop) }
}

impl<F> Future for Cancellation<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        (this.poll)(this.future, cx)
    }
}
