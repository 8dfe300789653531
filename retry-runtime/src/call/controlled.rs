//! The steps of an annotated function that needs [`Controls`].

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::controls::{Controls, Ending};
use super::fallible::Fallible;
use super::rules::{Plan, Retry};
use crate::breaker::Breaker;
use crate::error::KsefApiError;
use crate::failure::Failure;
use crate::limiter::Limiter;
use crate::policy::RetryPolicy;

#[doc(hidden)]
pub struct ControlledCall {
    plan: Plan<'static>,
    controls: Controls,
}

impl ControlledCall {
    #[inline]
    #[must_use]
    pub fn start(plan: &Plan<'static>) -> Self {
        Self { plan: *plan, controls: Controls::new() }
    }

    #[inline]
    pub fn policy(&mut self, policy: &RetryPolicy) {
        self.plan.policy = *policy;
    }

    #[inline]
    pub fn limit(&mut self, limiter: &Limiter) {
        self.controls.gates.limiter = Some(limiter.clone());
    }

    #[inline]
    pub fn breaker(&mut self, breaker: &Breaker) {
        self.controls.gates.breaker = Some(breaker.clone());
    }

    #[inline]
    pub fn attempt<C, F>(&mut self, cancel: C, body: F) -> Attempt<'_, C, F> {
        Attempt { call: self, cancel, body }
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        convert: impl FnOnce(KsefApiError) -> R::Error,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> ControlFlow<R> {
        self.controls.settle(ending, &self.plan, convert, classify, on_retry)
    }
}

pin_project! {
    #[doc(hidden)]
    pub struct Attempt<'a, C, F> {
        call: &'a mut ControlledCall,
        #[pin]
        cancel: C,
        #[pin]
        body: F,
    }
}

impl<C: Future, F: Future> Future for Attempt<'_, C, F> {
    type Output = Ending<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let ControlledCall { plan, controls } = &mut **this.call;
        controls.poll_attempt(plan, this.cancel, cx, |cx| this.body.poll(cx))
    }
}
