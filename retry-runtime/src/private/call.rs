//! The driver, as the attribute's loop uses it.

use std::borrow::Borrow;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::call::{Call, Controls, Ending, Passes, Tries, frame};
use crate::fallible::Fallible;
use crate::lazy::Lazy;
use crate::plan::Plan;
use crate::telemetry::metrics::Stopwatch;
use crate::{Breaker, Classify, Failure, KsefApiError, Limiter, Retry, RetryPolicy};

/// A call that the library never has to hold back or cut off. Nothing can interrupt its waits, so
/// the loop awaits waits and attempts separately. An attempt is then as cheap to poll as its body.
pub struct Plain {
    plan: &'static Plan,
    tries: Lazy<Tries>,
    started: Stopwatch,
}

impl Plain {
    #[inline]
    pub fn new(plan: &'static Plan) -> Self {
        Self { plan, tries: Lazy::default(), started: Stopwatch::start() }
    }

    #[inline]
    pub fn attempt<F>(&mut self, body: F) -> PlainAttempt<'_, F> {
        PlainAttempt { plain: self, body }
    }

    /// For a function that has the `idempotent` option.
    #[inline]
    pub fn declared_attempt<F, E>(
        &mut self,
        convert: Option<fn(KsefApiError) -> E>,
        body: F,
    ) -> DeclaredAttempt<'_, F, E> {
        DeclaredAttempt { attempt: self.attempt(body), convert }
    }

    /// Ends a call that has succeeded with nothing to note. `settle` takes any other.
    #[inline]
    pub fn has_succeeded<R: Fallible>(&mut self, result: &R) -> bool {
        self.tries.is_none() && self.call().has_succeeded(result)
    }

    #[inline]
    pub fn wait(&mut self) -> impl Future<Output = ()> {
        poll_fn(|cx| Tries::poll_wait(&mut self.tries, cx))
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        result: R,
        convert: Option<fn(KsefApiError) -> R::Error>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.call().settle(Ok(result), convert, classify, on_retry)
    }

    /// The usual case, which compiles faster with no functions to pass.
    #[inline]
    pub fn settle_without_hooks<R: Fallible<Error: Classify>>(&mut self, result: R) -> Option<R> {
        self.settle(result, None, Classify::classify, super::ignore)
    }

    #[inline]
    fn call(&mut self) -> Call<'_> {
        Call { plan: self.plan, controls: None, tries: &mut self.tries, started: &mut self.started }
    }
}

/// `P` is a reference to a `Plan`, or a `Plan` if the policy is set at run time.
pub struct Controlled<P> {
    plan: P,
    controls: Controls,
    tries: Lazy<Tries>,
    started: Stopwatch,
}

impl<P: Borrow<Plan>> Controlled<P> {
    #[inline]
    pub fn new(plan: P) -> Self {
        let (controls, tries, started) = Default::default();
        Self { plan, controls, tries, started }
    }

    #[inline]
    pub fn attempt<X, F>(&mut self, cancel: X, body: F) -> Attempt<'_, P, X, F> {
        Attempt { controlled: self, cancel, body }
    }

    #[inline]
    pub fn limit(&mut self, limiter: &Limiter) {
        self.controls.permits.add(limiter.clone());
    }

    #[inline]
    pub fn breaker(&mut self, breaker: &Breaker) {
        self.controls.passes = Passes::of(breaker);
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        convert: impl FnMut(KsefApiError) -> R::Error,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.call().settle(ending, Some(convert), classify, on_retry)
    }

    #[inline]
    fn call(&mut self) -> Call<'_> {
        let Self { plan, controls, tries, started } = self;
        Call { plan: P::borrow(plan), controls: Some(controls), tries, started }
    }
}

impl Controlled<Plan> {
    #[inline]
    pub fn policy(&mut self, policy: &RetryPolicy) {
        self.plan.policy = *policy;
    }
}

pin_project! {
    pub struct PlainAttempt<'a, F> {
        plain: &'a mut Plain,
        #[pin]
        body: F,
    }
}

pin_project! {
    pub struct DeclaredAttempt<'a, F, E> {
        #[pin]
        attempt: PlainAttempt<'a, F>,
        convert: Option<fn(KsefApiError) -> E>,
    }
}

pin_project! {
    pub struct Attempt<'a, P, X, F> {
        controlled: &'a mut Controlled<P>,
        #[pin]
        cancel: X,
        #[pin]
        body: F,
    }
}

impl<F: Future> Future for PlainAttempt<'_, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        frame::enter(this.plain.plan, &mut this.plain.tries, None, || this.body.poll(cx))
    }
}

impl<F: Future<Output: Fallible<Error = E>>, E> Future for DeclaredAttempt<'_, F, E> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let attempt = this.attempt.project();
        let mut call = attempt.plain.call();
        let Some(convert) = this.convert else {
            // Its error type cannot hold a refusal.
            _ = call.declare_write();
            return frame::enter(call.plan, call.tries, None, || attempt.body.poll(cx));
        };
        let ending = call.poll_attempt(pin!(pending::<()>()), cx, |cx| attempt.body.poll(cx));
        ending.map(|it| it.unwrap_or_else(|refusal| Fallible::from_error(convert(refusal))))
    }
}

impl<P: Borrow<Plan>, X: Future, F: Future> Future for Attempt<'_, P, X, F> {
    type Output = Ending<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.controlled.call().poll_attempt(this.cancel, cx, |cx| this.body.poll(cx))
    }
}
