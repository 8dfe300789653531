//! The driver, as the attribute's loop uses it.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use crate::call::{Call, Controls, Ending, NoControls};
use crate::fallible::Fallible;
use crate::plan::Plan;
use crate::{Breaker, Classify, Failure, KsefApiError, Limiter, Retry, RetryPolicy};

/// A call that the library never has to hold back or cut off.
#[inline]
pub fn plain(plan: &'static Plan) -> Call<&'static Plan, NoControls> {
    let mut call = Call::new(plan, NoControls);
    call.started.start_once();
    call
}

#[inline]
pub fn controlled(plan: &'static Plan) -> Call<&'static Plan, Controls> {
    Call::new(plan, Controls::default())
}

/// Without controls nothing can interrupt a wait, so the loop awaits waits and attempts separately.
/// An attempt is then as cheap to poll as its body.
impl Call<&'static Plan, NoControls> {
    #[inline]
    pub fn attempt<F>(&mut self, body: F) -> PlainAttempt<'_, F> {
        PlainAttempt { call: self, body }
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

    #[inline]
    pub fn has_succeeded<R: Fallible>(&mut self, result: &R) -> bool {
        result.error().is_none().then(|| self.succeed()).is_some()
    }

    #[inline]
    pub fn wait(&mut self) -> Waiting<'_> {
        Waiting(self)
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        result: R,
        convert: Option<fn(KsefApiError) -> R::Error>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.settle_attempt(Ok(result), convert, classify, on_retry)
    }

    /// The usual case, which compiles faster with no functions to pass.
    #[inline]
    pub fn settle_without_hooks<R: Fallible<Error: Classify>>(&mut self, result: R) -> Option<R> {
        self.settle(result, None, Classify::classify, super::ignore)
    }
}

impl<P: Borrow<Plan>> Call<P, Controls> {
    /// For a call whose policy is set at run time.
    #[inline]
    pub fn with_own_plan(self) -> Call<Plan, Controls> {
        Call::new(self.plan.borrow().clone(), self.controls)
    }

    #[inline]
    pub fn attempt<X, F>(&mut self, cancel: X, body: F) -> Attempt<'_, P, X, F> {
        Attempt { call: self, cancel, body }
    }

    #[inline]
    pub fn limit(&mut self, limiter: &Limiter) {
        self.controls.gates_mut().set_limiter(limiter.clone());
    }

    #[inline]
    pub fn breaker(&mut self, breaker: &Breaker) {
        self.controls.gates_mut().set_breaker(breaker.clone());
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        convert: impl FnMut(KsefApiError) -> R::Error,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.settle_attempt(ending, Some(convert), classify, on_retry)
    }
}

impl Call<Plan, Controls> {
    #[inline]
    pub fn policy(&mut self, policy: &RetryPolicy) {
        self.plan.policy = *policy;
    }
}

pin_project! {
    pub struct PlainAttempt<'a, F> {
        call: &'a mut Call<&'static Plan, NoControls>,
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

pub struct Waiting<'a>(&'a mut Call<&'static Plan, NoControls>);

pin_project! {
    pub struct Attempt<'a, P, X, F> {
        call: &'a mut Call<P, Controls>,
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
        this.call.poll_body(|| this.body.poll(cx))
    }
}

impl<F: Future<Output: Fallible<Error = E>>, E> Future for DeclaredAttempt<'_, F, E> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        match (this.attempt.as_mut().project().call.declare_write(), this.convert) {
            (Err(refusal), Some(convert)) => Poll::Ready(Fallible::from_error(convert(refusal))),
            _ => this.attempt.poll(cx),
        }
    }
}

impl Future for Waiting<'_> {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll_wait(cx)
    }
}

impl<P: Borrow<Plan>, X: Future, F: Future> Future for Attempt<'_, P, X, F> {
    type Output = Ending<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.call.poll_attempt(this.cancel, cx, |cx| this.body.poll(cx))
    }
}
