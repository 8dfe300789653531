//! The steps of an annotated function that the library never has to interrupt.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::deadline;
use super::fallible::Fallible;
use super::ledger::{self, Effects};
use super::rules::{self, Course, Plan, Retry};
use crate::failure::Failure;
use crate::policy::Obey;
use crate::telemetry::metrics::Stopwatch;

#[doc(hidden)]
pub struct PlainCall(Course);

/// Boxed, so that a call that succeeds does not carry room for a timer.
type Wait = Pin<Box<Sleep>>;

/// In place of a `bool` where `idempotent` is not written, so that the check compiles away.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Undeclared;

impl From<Undeclared> for Option<bool> {
    #[inline]
    fn from(_: Undeclared) -> Self {
        None
    }
}

impl PlainCall {
    #[inline]
    #[must_use]
    pub fn start() -> Self {
        Self(Course::since(Stopwatch::start()))
    }

    #[inline]
    pub fn attempt<I: Into<Option<bool>> + Copy, F>(idempotent: I, body: F) -> Attempt<I, F> {
        Attempt { body, sum: rules::begin_attempt(idempotent.into()), idempotent }
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        (result, effects): (R, Effects),
        plan: &Plan<'_>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> ControlFlow<R, Wait> {
        let Some(error) = result.error() else {
            self.0.succeeded(plan.name);
            return ControlFlow::Break(result);
        };
        match self.failed(plan, &classify(error), effects) {
            Some((retry, wait)) => {
                on_retry(error, &retry);
                ControlFlow::Continue(wait)
            }
            None => ControlFlow::Break(result),
        }
    }

    #[cold]
    fn failed(
        &mut self,
        plan: &Plan<'_>,
        failure: &Failure,
        effects: Effects,
    ) -> Option<(Retry, Wait)> {
        let delay = self.0.wait(plan, failure, Obey::UpToCap);
        let retry = self.0.failed(plan, failure, effects, delay, deadline::inherited())?;
        retry.announce(plan, failure);
        Some((retry, Box::pin(sleep(delay))))
    }
}

pin_project! {
    #[doc(hidden)]
    pub struct Attempt<I, F> {
        #[pin]
        body: F,
        sum: Effects,
        idempotent: I,
    }
}

impl<I: Into<Option<bool>> + Copy, F: Future> Future for Attempt<I, F> {
    type Output = (F::Output, Effects);

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let idempotent = (*this.idempotent).into();
        ledger::tally(this.sum, || rules::poll_body(idempotent, || this.body.poll(cx)))
    }
}
