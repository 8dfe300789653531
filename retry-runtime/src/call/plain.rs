//! The steps of an annotated function that the library never has to interrupt.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};

use super::deadline;
use super::fallible::Fallible;
use super::ledger::{self, Effects, Tally};
use super::rules::{self, Course, Plan, Retry};
use crate::failure::Failure;
use crate::policy::Obey;
use crate::telemetry::Name;
use crate::telemetry::metrics::Stopwatch;

#[doc(hidden)]
pub struct PlainCall(Course);

/// Boxed, so that a call that succeeds does not carry room for a timer.
pub(crate) type Wait = Pin<Box<Sleep>>;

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
    /// For a future that is made before it is first polled; see `start_once`.
    pub(crate) const IDLE: Self = Self(Course::since(Stopwatch::IDLE));

    #[inline]
    pub(crate) fn start_once(&mut self) {
        self.0.started.start_once();
    }

    #[inline]
    pub(crate) fn succeeded(&self, name: Name) {
        self.0.succeeded(name);
    }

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
        (result, tally): (R, Tally),
        plan: &Plan<'_>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> ControlFlow<R, Wait> {
        let Some(error) = result.error() else {
            self.succeeded(plan.name);
            return ControlFlow::Break(result);
        };
        match self.failed(plan, &classify(error), tally.effects()) {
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
    type Output = (F::Output, Tally);

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let idempotent = (*this.idempotent).into();
        ledger::tally(this.sum, || rules::poll_body(idempotent, || this.body.poll(cx)))
    }
}
