//! The options that take a future or a function.
//!
//! Each is checked once, where it is wrapped. The wrapper has no bounds of its own, so a value of
//! the wrong type gives one error.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::Retry;
use crate::call::Fallible;
use crate::error::Failure;

pin_project! {
    pub struct Cancellation<F> {
        #[pin]
        future: F,
        poll: fn(Pin<&mut F>, &mut Context<'_>) -> Poll<()>,
    }
}

pub struct Classifier<F, E>(F, fn(&F, &E) -> Failure);

pub struct Observer<F, E>(F, fn(&mut F, &E, &Retry));

pub fn cancellation<F: Future>(future: F) -> Cancellation<F> {
    Cancellation { future, poll: |future, cx| future.poll(cx).map(drop) }
}

/// The hooks of a function that returns `R`, which gives closures the types of their parameters.
pub struct Hooks<R>(PhantomData<R>);

impl<R: Fallible> Hooks<R> {
    pub fn classify<F: Fn(&R::Error) -> Failure>(classify: F) -> Classifier<F, R::Error> {
        Classifier(classify, |classify, error| classify(error))
    }

    pub fn on_retry<F: FnMut(&R::Error, &Retry)>(on_retry: F) -> Observer<F, R::Error> {
        Observer(on_retry, |on_retry, error, retry| on_retry(error, retry))
    }
}

impl<F> Future for Cancellation<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        (this.poll)(this.future, cx)
    }
}

impl<F, E> Classifier<F, E> {
    pub fn call(&mut self, error: &E) -> Failure {
        (self.1)(&self.0, error)
    }
}

impl<F, E> Observer<F, E> {
    pub fn call(&mut self, error: &E, retry: &Retry) {
        (self.1)(&mut self.0, error, retry);
    }
}
