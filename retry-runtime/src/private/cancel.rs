use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

pin_project! {
    /// A future whatever `F` is, so that a `cancel` of the wrong type gives only one error.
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
