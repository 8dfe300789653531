//! The options that take a future or a function.
//!
//! Each is checked once, where it is wrapped. The wrapper has no bounds of its own, so a value of
//! the wrong type gives one error.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::Retry;
use crate::error::{Failure, KsefApiError};
use crate::fallible::Fallible;
use crate::function::hooks::{Classifying, Converting, Observing};

pin_project! {
    pub struct Cancellation<F> {
        #[pin]
        future: F,
        poll: fn(Pin<&mut F>, &mut Context<'_>) -> Poll<()>,
    }
}

pub fn cancellation<F: Future>(future: F) -> Cancellation<F> {
    Cancellation { future, poll: |future, cx| future.poll(cx).map(drop) }
}

/// The hooks of a function that returns `R`, which gives closures the types of their parameters.
pub struct Hooks<R>(PhantomData<R>);

impl<R: Fallible> Hooks<R> {
    pub fn classify<F: Fn(&R::Error) -> Failure>(classify: F) -> Classifying<F, R::Error> {
        Classifying::new(classify)
    }

    pub fn on_retry<F: FnMut(&R::Error, &Retry)>(on_retry: F) -> Observing<F, R::Error> {
        Observing::new(on_retry)
    }

    pub fn into_error<F: Fn(KsefApiError) -> R::Error>(convert: F) -> Converting<F, R::Error> {
        Converting::new(convert)
    }
}

impl<F> Future for Cancellation<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        (this.poll)(this.future, cx)
    }
}
